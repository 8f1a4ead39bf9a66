//! How far a field's spectrum is from isotropic.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Modes, Shells};

/// The quadrupole over the monopole about each axis, to first order that of the power, P₂/P₀.
///
/// It is twice that of the amplitude |F|, so that a few strong modes cannot decide it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Quadrupoles {
    pub by_axis: [f64; 3],
    /// This is how much each would scatter among isotropic Gaussian fields.
    pub chance: f64,
}

impl Quadrupoles {
    pub const AXES: [&str; 3] = ["x", "y", "z"];
    /// In redshift space the line of sight is z.
    pub const LINE_OF_SIGHT: usize = 2;

    /// Measures them in one `shell`. They are zero if it has no power.
    pub fn of(modes: &Modes, shell: &Shells) -> Result<Self> {
        let lattice = modes.lattice();
        let norm_squared = lattice.norm_squared().max(1.0);
        // Weighting by √|n| offsets the spectrum's fall, so that all modes count about equally.
        let amplitude = (modes.power() * norm_squared.sqrt()).sqrt() * lattice.multiplicity();
        let [along_x, along_y] = [0, 1].map(|axis| {
            &amplitude * lattice.along_frequency(axis, |n| (n * n) as f32) / &norm_squared
        });
        let [count, total, along_x, along_y] =
            shell.sums([&lattice.multiplicity(), &amplitude, &along_x, &along_y])?;
        if total[0] <= 0.0 {
            return Ok(Self::default());
        }

        // With μ the cosine to an axis, that is 2 × 5 ⟨(3μ² − 1)/2⟩, and the three μ² sum to 1.
        let x = along_x[0] / total[0];
        let y = along_y[0] / total[0];
        Ok(Self {
            by_axis: [x, y, 1.0 - x - y].map(|mu_squared| 5.0 * (3.0 * mu_squared - 1.0)),
            chance: 1.1 * (10.0 / count[0]).sqrt(),
        })
    }

    pub fn about_z(&self) -> f64 {
        self.by_axis[Self::LINE_OF_SIGHT]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};
    use crate::runtime::random::Stream;

    /// Kaiser's factor 1 + f μ² gives 2 (2f/3)/(1 + f/3).
    #[test]
    fn kaisers_boost_has_its_analytic_quadrupole() {
        let lattice = Lattice::on_host(64, BoxSize::QUIJOTE);
        let along_z = lattice.along_frequency(2, |n| (n * n) as f32);
        let boost = 1.0 + along_z / lattice.norm_squared().max(1.0) * 0.5;
        let modes = lattice.white_noise(Stream::new(0)).modes() * boost;

        let found = Quadrupoles::of(&modes, &Shells::single(1..900)).unwrap();
        let exact = 2.0 * (1.0 / 3.0) / (1.0 + 0.5 / 3.0);
        assert!((found.about_z() - exact).abs() < 4.0 * found.chance);
        assert!((found.by_axis[0] + exact / 2.0).abs() < 4.0 * found.chance);
    }
}
