//! Galaxies' magnitudes, in the z band as it is seen from z = 0.5, with h = 1.

use std::f64::consts::LN_10;

use anyhow::{Result, bail};

const BRIGHTEST: f64 = -28.0;
const FAINTEST: f64 = -12.0;
const STEP: f64 = 0.002;

/// m − M at a comoving distance in Mpc/h: the distance modulus, and the DarkAI paper's K-correction (Eq. 2).
pub(super) fn dimming(distance: f64, z: f64) -> f64 {
    5.0 * (distance * (1.0 + z)).log10() + 25.0 + 0.73 * z * z - 0.54 * z - 0.33
}

/// dn/dx = φ* x^α e⁻ˣ, with x = L/L*.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Schechter {
    /// In (h/Mpc)³.
    pub phi_star: f64,
    pub m_star: f64,
    pub alpha: f64,
}

impl std::str::FromStr for Schechter {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text
            .split(',')
            .map(|number| number.trim().parse())
            .collect::<Result<Vec<f64>, _>>()
            .as_deref()
        {
            Ok(
                &[
                    phi_star @ 1e-6..=1.0,
                    m_star @ -25.0..=-15.0,
                    alpha @ -2.0..=1.0,
                ],
            ) => Ok(Self {
                phi_star,
                m_star,
                alpha,
            }),
            _ => bail!(
                "expected φ* from 1e-6 to 1, M* from -25 to -15 and α from -2 to 1, as 0.0235,-20.28,-0.94"
            ),
        }
    }
}

/// The density of galaxies brighter than each absolute magnitude, in (h/Mpc)³.
pub struct LuminosityFunction(Vec<f64>);

impl LuminosityFunction {
    pub fn new(
        Schechter {
            phi_star,
            m_star,
            alpha,
        }: Schechter,
    ) -> Self {
        let mut cumulative = vec![0.0];
        for node in 0..((FAINTEST - BRIGHTEST) / STEP) as usize {
            let x = 10f64.powf(0.4 * (m_star - BRIGHTEST - (node as f64 + 0.5) * STEP));
            cumulative.push(
                cumulative[node] + 0.4 * LN_10 * phi_star * x.powf(alpha + 1.0) * (-x).exp() * STEP,
            );
        }
        Self(cumulative)
    }

    pub(super) fn brighter_than(&self, magnitude: f64) -> f64 {
        self.0[(((magnitude - BRIGHTEST) / STEP).round() as usize).min(self.0.len() - 1)]
    }

    /// The inverse.
    pub(super) fn magnitude(&self, density: f64) -> f64 {
        BRIGHTEST + STEP * (self.0.partition_point(|&brighter| brighter < density) as f64 - 0.5)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For α = 0, n(> L) = φ* exp(−L/L*).
    #[test]
    fn the_counts_have_their_closed_form() {
        let function = LuminosityFunction::new(Schechter {
            phi_star: 0.02,
            m_star: -20.0,
            alpha: 0.0,
        });
        let exact = 0.02 * (-(10f64.powf(0.4))).exp();
        assert!((function.brighter_than(-21.0) / exact - 1.0).abs() < 1e-4);
        assert!((function.magnitude(exact) + 21.0).abs() < STEP);
        assert!((dimming(1000.0, 0.5) - (40.0 + 5.0 * 1.5_f64.log10() - 0.4175)).abs() < 1e-12);
    }
}
