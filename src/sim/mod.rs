//! A particle-mesh simulator that makes Quijote-like pairs of fields.

mod linear;
mod nbody;
mod suite;

use anyhow::{Result, ensure};
pub use suite::Suite;

use crate::cosmology::{Cosmology, GrowthHistory, LinearSpectrum, SpectrumTable};
use crate::fft::Fft3;
use crate::field::{BoxSize, Field};
use crate::mesh::{Scheme, overdensity};
use crate::random::Stream;
use nbody::Lagrangian;

/// Quijote's.
pub const START_REDSHIFT: f64 = 127.0;
pub const MAX_PARTICLES: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    pub grid: usize,
    /// A side of the particle lattice, which is also the force mesh.
    pub particles: usize,
    pub steps: usize,
    pub box_size: BoxSize,
}

impl Resolution {
    pub const DEFAULT_STEPS: usize = 6;

    pub fn new(grid: usize, particles: Option<usize>, steps: usize, box_size: BoxSize) -> Result<Self> {
        ensure!(
            (4..=MAX_PARTICLES / 2).contains(&grid),
            "the grid must be from 4 to {}, not {grid}",
            MAX_PARTICLES / 2
        );
        // Fewer particles than these miss the spread of Quijote's fields by more than 2%.
        let enough: usize = if grid <= 32 { 128 } else { 256 };
        let particles = particles.unwrap_or(enough.next_multiple_of(grid).max(2 * grid));
        ensure!(
            (1..=MAX_PARTICLES).contains(&particles),
            "--particles counts one side, from 1 to {MAX_PARTICLES}, not {particles}"
        );
        ensure!(
            particles.is_multiple_of(grid),
            "--particles ({particles}) must be a multiple of the grid ({grid}), or the starting lattice beats against it"
        );
        ensure!((1..=1000).contains(&steps), "--steps must be from 1 to 1000, not {steps}");
        Ok(Self { grid, particles, steps, box_size })
    }
}

/// One universe: δ at z = 127 and at z = 0, each gridded with its [`Scheme::for_redshift`].
pub fn simulate(
    cosmology: Cosmology,
    table: Option<&SpectrumTable>,
    resolution: Resolution,
    phases: Stream,
) -> Result<[Field; 2]> {
    let Resolution { grid, particles, steps, box_size } = resolution;
    let (fft, history) = (Fft3::new(particles), GrowthHistory::new(cosmology.omega_m));
    let spectrum = LinearSpectrum::new(cosmology, table)?;
    let lagrangian =
        Lagrangian::new(&fft, linear::density(&fft, particles, box_size, &spectrum, cosmology.f_nl, phases));
    let gridded = |positions: Vec<[f32; 3]>, redshift| {
        Field::new(overdensity(&positions, particles as f64, grid, Scheme::for_redshift(redshift)), grid, box_size)
    };
    let start = gridded(lagrangian.positions(history.at_scale_factor(1.0 / (1.0 + START_REDSHIFT))), START_REDSHIFT)?;
    Ok([start, gridded(lagrangian.evolve(&fft, &history, steps), 0.0)?])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::power_spectrum;

    /// In a box this large and faint, every mode grows as D.
    #[test]
    fn large_scales_grow_linearly_from_the_right_amplitude() {
        let cosmology = Cosmology { sigma_8: 0.4, ..Cosmology::FIDUCIAL };
        let resolution = Resolution::new(32, Some(64), 4, BoxSize::new(4000.0).unwrap()).unwrap();
        let [start, today] = simulate(cosmology, None, resolution, Stream::new(1)).unwrap();
        let (start, today) = (power_spectrum(&start, Some(Scheme::Cic)), power_spectrum(&today, Some(Scheme::Pcs)));
        let growth = GrowthHistory::new(cosmology.omega_m).at_scale_factor(1.0 / 128.0).d;
        for bin in 0..2 {
            let ratio = today.power[bin] * growth * growth / start.power[bin];
            assert!((ratio - 1.0).abs() < 0.02, "bin {bin} grew by {ratio} of linear theory");
        }
        let linear = LinearSpectrum::new(cosmology, None).unwrap();
        let ratio =
            (4..10).map(|bin| start.power[bin] / (growth * growth * linear.power(start.k[bin]))).sum::<f64>() / 6.0;
        assert!((ratio - 1.0).abs() < 0.07, "the start has {ratio} of the linear power");
    }
}
