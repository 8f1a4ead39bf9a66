//! Spectra and filters as tables over |n|. A spectrum is 1 for white noise of unit variance.

use std::f32::consts::PI;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::cosmology::interpolate;
use crate::grid::{Filter, Lattice, Modes, Noise, Shells};
use crate::runtime::random::Stream;

/// A function of |n|, whose entry i is for the modes whose |n| is nearest to i.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ShellTable(pub Vec<f32>);

impl ShellTable {
    /// Gives the shells that such a table has, which reach the cube's corners.
    pub fn shells(side: usize) -> Shells {
        let corner = 3.0_f64.sqrt() * (side / 2) as f64;
        Shells::nearest(corner.round() as usize + 1)
    }

    pub fn from_fn(side: usize, value: impl Fn(usize) -> f64) -> Self {
        let shells = 0..Self::shells(side).count();
        Self(shells.map(|shell| value(shell) as f32).collect())
    }

    /// Joins `points` of |n| and a value by straight lines, and is constant beyond the outer ones.
    pub fn through(side: usize, points: &[(f64, f64)]) -> Self {
        let (lowest, _) = points[0];
        let (highest, _) = points[points.len() - 1];
        Self::from_fn(side, |shell| {
            interpolate(points, (shell as f64).clamp(lowest, highest))
        })
    }

    /// Reads a table of a grid of `own_side` at the wavenumbers of another `side`, of the same cells.
    pub fn on_other_grid(&self, own_side: usize, side: usize) -> Self {
        // The first shell has too few modes to stand for all the longer waves.
        const FIRST_TRUSTED: usize = 2;

        let stretch = side as f64 / own_side as f64;
        let point = |shell: usize| (shell as f64 * stretch, f64::from(self.0[shell]));
        let points: Vec<_> = (FIRST_TRUSTED..self.0.len()).map(point).collect();
        let mut table = Self::through(side, &points);
        table.0[0] = self.0[0];
        table
    }

    /// Averages a `spectrum` over the [`cloud_spectrum`] in each shell.
    pub fn of_spectrum(spectrum: &Filter) -> Result<Self> {
        let lattice = spectrum.lattice();
        let side = lattice.side();
        let terms = [
            &lattice.constant_filter(1.0),
            &(spectrum / cloud_spectrum(lattice)),
        ];
        let [modes, sums] = Self::shells(side).sums(terms)?;
        Ok(Self::from_fn(side, |shell| {
            sums[shell] / modes[shell].max(1.0)
        }))
    }

    /// Gives each shell's share of the variance of [`cloud_noise`].
    pub fn variance_shares(lattice: &Lattice) -> Result<Self> {
        let side = lattice.side();
        let [sums] = Self::shells(side).sums([&cloud_spectrum(lattice)])?;
        let stored_modes = (side * side * (side / 2 + 1)) as f64;
        Ok(Self::from_fn(side, |shell| sums[shell] / stored_modes))
    }

    /// Says whether this has a finite value for each shell of this grid.
    pub fn is_complete(&self, side: usize) -> bool {
        self.0.len() == Self::shells(side).count() && self.0.iter().all(|value| value.is_finite())
    }

    /// Gives each mode its shell's entry.
    pub fn filter(&self, lattice: &Lattice) -> Filter {
        let nearest_shell = lattice.norm_squared().sqrt() + 0.5;
        nearest_shell.look_up(self.0.as_slice())
    }

    /// Draws a Gaussian field whose spectrum is this one times the [`cloud_spectrum`].
    pub fn draw(&self, lattice: &Lattice, noise: &dyn Noise, stream: Stream) -> Modes {
        cloud_noise(lattice, noise, stream) * self.filter(lattice).sqrt()
    }
}

/// Gives the spectrum of Poisson noise by cloud in cell, with its aliases (Jing 2005). Dividing by
/// it also takes most of the grid's imprint out of a field's spectrum, leaving a function of |n|.
pub fn cloud_spectrum(lattice: &Lattice) -> Filter {
    let side = lattice.side() as f32;
    lattice.separable(|n| 1.0 - 2.0 / 3.0 * (PI * n as f32 / side).sin().powi(2))
}

/// Draws a Gaussian field with the [`cloud_spectrum`].
pub(super) fn cloud_noise(lattice: &Lattice, noise: &dyn Noise, stream: Stream) -> Modes {
    noise.white(lattice, stream).modes() * cloud_spectrum(lattice).sqrt()
}
