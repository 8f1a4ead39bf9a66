//! How well a cosmology's linear spectrum fits band powers whose errors are correlated.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use nalgebra::{DMatrix, DVector};

use super::sigma_8::Sigma8Integral;
use super::{Cosmology, spectrum_shape};

/// Measured values of ln P, with P in (Mpc/h)³, and their Gaussian errors.
pub struct BandLikelihood {
    /// These are the bands' wavenumbers, in h/Mpc.
    k: Vec<f64>,
    log_powers: DVector<f64>,
    /// This turns errors in ln P into independent ones of unit variance.
    whitener: DMatrix<f64>,
    /// This is what the whitener makes of the same error in every band.
    white_level: DVector<f64>,
}

/// One shape's χ², as a parabola in the logarithm of its amplitude.
pub struct ShapeMisfit {
    pub least_chi_squared: f64,
    /// This is the best ratio of the measured power to that of σ₈ = 1, as a logarithm.
    best_level: f64,
    level_weight: f64,
}

impl BandLikelihood {
    pub fn new(k: Vec<f64>, log_powers: Vec<f64>, covariance: DMatrix<f64>) -> Result<Self> {
        let whitener = covariance
            .cholesky()
            .and_then(|factor| factor.unpack().try_inverse())
            .context("the errors of the box's spectrum are not finite")?;
        Ok(Self {
            white_level: whitener.column_sum(),
            k,
            log_powers: DVector::from_vec(log_powers),
            whitener,
        })
    }

    pub fn count(&self) -> usize {
        self.k.len()
    }

    /// Gives the error of ln σ₈ for a known shape.
    pub fn amplitude_error(&self) -> f64 {
        0.5 / self.white_level.norm()
    }

    /// Compares the shape of this cosmology's spectrum with the bands. Its σ₈ is ignored.
    pub fn misfit(&self, cosmology: Cosmology) -> Result<ShapeMisfit> {
        let unit = Cosmology {
            sigma_8: 1.0,
            ..cosmology
        };
        let predicted = DVector::from_vec(linear_log_powers(unit, &self.k)?);
        let white = &self.whitener * (&self.log_powers - predicted);

        let level_weight = self.white_level.norm_squared();
        let best_level = white.dot(&self.white_level) / level_weight;
        Ok(ShapeMisfit {
            least_chi_squared: white.norm_squared() - level_weight * best_level.powi(2),
            best_level,
            level_weight,
        })
    }
}

impl ShapeMisfit {
    /// The measured power is exp(`log_gain`) times the linear power today.
    pub fn best_sigma_8(&self, log_gain: f64) -> f64 {
        ((self.best_level - log_gain) / 2.0).exp()
    }

    pub fn chi_squared(&self, sigma_8: f64, log_gain: f64) -> f64 {
        let level = 2.0 * sigma_8.ln() + log_gain;
        self.least_chi_squared + self.level_weight * (level - self.best_level).powi(2)
    }
}

/// Gives ln P of the built-in spectrum today, at wavenumbers in h/Mpc.
pub fn linear_log_powers(cosmology: Cosmology, k: &[f64]) -> Result<Vec<f64>> {
    static INTEGRAL: LazyLock<Sigma8Integral> = LazyLock::new(Sigma8Integral::quick);

    let shape = spectrum_shape(cosmology)?;
    let amplitude = cosmology.sigma_8.powi(2) / INTEGRAL.of(&shape);
    Ok(k.iter().map(|&k| (amplitude * shape(k)).ln()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cosmology::{LinearSpectrum, Suite};
    use crate::runtime::random::Stream;

    #[test]
    fn the_quick_integral_scales_a_spectrum_as_the_fine_one_does() {
        for cosmology in Suite::Lh.cosmologies(20, Stream::new(0)) {
            let fine = LinearSpectrum::new(cosmology, None).unwrap().power(0.1);
            let quick = linear_log_powers(cosmology, &[0.1]).unwrap()[0];
            assert!((quick - fine.ln()).abs() < 0.004, "{cosmology}");
        }
    }
}
