//! The modes of a sample's white noise, and the cubes that are made from them.

use std::f32::consts::TAU;

use anyhow::Result;

use super::finer_noise::finer_noise;
use crate::cosmology::LinearSpectrum;
use crate::grid::host_modes::HostModes;
use crate::grid::{Field, Filter, Grid, Lattice, Modes};
use crate::runtime::random::Stream;

/// The transform of white noise that has unit variance in a cell, on the grid points.
pub struct NoiseModes(Modes);

impl NoiseModes {
    pub(super) fn new(modes: Modes) -> Self {
        Self(modes)
    }

    pub fn of(noise: &Field) -> Self {
        let lattice = Lattice::on_host(noise.grid(), noise.box_size());
        Self(lattice.grid(noise).modes())
    }

    pub fn into_host(self) -> Result<HostModes> {
        HostModes::of(self.0)
    }

    /// Keeps these modes, and draws the others of a grid of this `side`, which is no coarser.
    pub fn on_grid(self, side: usize, stream: Stream) -> Result<Self> {
        if side == self.0.lattice().side() {
            return Ok(self);
        }
        let lattice = self.0.lattice().with_side(side);
        let coarse = HostModes::of(self.0)?;
        Ok(Self(finer_noise(&coarse, side, stream).upload(&lattice)))
    }

    /// Gives the noise at the grid points.
    pub fn at_points(self) -> Result<Field> {
        self.0.grid().to_field()
    }

    /// Gives the noise at the cells' centres.
    pub fn at_centres(self) -> Result<Field> {
        shifted(self.0, 0.5).grid().to_field()
    }

    /// Gives the linear δ today at the grid points, with no window.
    pub fn linear_density(self, spectrum: &LinearSpectrum) -> Result<Field> {
        (&self.0 * self.amplitudes(spectrum)).grid().to_field()
    }

    /// Averages the linear displacement today, in Mpc/h, with these `weights` for the cells.
    pub fn mean_displacement(&self, spectrum: &LinearSpectrum, weights: &Grid) -> Result<[f64; 3]> {
        let delta = &self.0 * self.amplitudes(spectrum);
        let mut means = [0.0; 3];
        for (axis, mean) in means.iter_mut().enumerate() {
            let weighted = delta.displacement(axis).grid() * weights;
            let [sum, total] = Grid::sums([&weighted, weights])?;
            *mean = sum / total * self.0.lattice().cell_size();
        }
        Ok(means)
    }

    /// Gives √(P(k)/V), which takes the noise to δ today. V is a cell's volume in (Mpc/h)³.
    fn amplitudes(&self, spectrum: &LinearSpectrum) -> Filter {
        let lattice = self.0.lattice();
        let cell_volume = lattice.cell_size().powi(3);
        lattice.radial(|norm_squared| {
            let k = lattice.box_size().k_fundamental() * (norm_squared.max(1) as f64).sqrt();
            (spectrum.power(k) / cell_volume).sqrt() as f32
        })
    }
}

/// Moves the grid points on by `offset` cells along each axis. A wave at the Nyquist frequency has
/// no direction. [`Modes::shifted`] would weaken it, but here it must stay as it is, to stay white.
fn shifted(mut modes: Modes, offset: f32) -> Modes {
    let lattice = modes.lattice().clone();
    let side = lattice.side() as i32;
    let phase = |n: i32| {
        if 2 * n == side {
            0.0
        } else {
            TAU * offset * n as f32 / side as f32
        }
    };

    for axis in 0..3 {
        modes = modes.times(&Modes {
            re: lattice.along_frequency(axis, |n| phase(n).cos()),
            im: lattice.along_frequency(axis, |n| phase(n).sin()),
        });
    }
    modes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};

    #[test]
    fn a_shift_moves_a_wave_but_leaves_one_at_the_nyquist_frequency() {
        let lattice = Lattice::on_host(8, BoxSize::QUIJOTE);
        let wave = |offset: f32| lattice.along_axis(0, |x| (TAU * (x as f32 + offset) / 8.0).sin());
        let nyquist = lattice.along_axis(1, |y| if y % 2 == 0 { 1.0 } else { -1.0 });

        let found = shifted((wave(0.0) + &nyquist).modes(), 0.5).grid();
        let error = found - wave(0.5) - nyquist;
        assert!(error.abs().mean().unwrap() < 1e-6);
    }
}
