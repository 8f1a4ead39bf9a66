//! Spectra of mocks, measured through a window that fades towards the survey's edge.

use std::ops::Range;

use anyhow::Result;

use crate::grid::{Grid, Modes};
use crate::infer::wiener::geometry::Geometry;
use crate::infer::wiener::radial::RadialModes;
use crate::infer::wiener::shell_table::{ShellTable, cloud_spectrum};
use crate::infer::wiener::upload::Galaxies;
use crate::observe::survey::Selection;

/// The side, in cells, of the average by which the mask fades.
const FADING_WIDTH: usize = 5;
/// No cell counts for more than this many galaxies' worth.
const MOST_WEIGHT: f32 = 10.0;

/// A weight for each cell, by which fields are multiplied before they are transformed.
pub(super) struct Window {
    pub values: Grid,
    pub mean_square: f64,
    /// What a field loses in the window: its mean, and any errors of the selection.
    lost: RadialModes,
}

impl Window {
    /// Makes the window for the matter, which weighs all of the survey's interior alike.
    pub fn of_mask(galaxies: &Galaxies, geometry: &Geometry) -> Result<Self> {
        Self::new(faded(&galaxies.mask), &[], geometry)
    }

    /// Makes the window for the initial conditions. A sample of them is simulated throughout its
    /// box, so their spectrum must not be blurred by a narrow mask.
    pub fn of_box(geometry: &Geometry) -> Result<Self> {
        Self::new(geometry.lattice.constant(1.0), &[], geometry)
    }

    /// Makes the window for the galaxies, which weighs cells by the inverse of their noise. Radial
    /// modes that the `selection` took from the galaxies must leave the matter too, or the galaxies
    /// would seem less biased than they are.
    pub fn of_galaxies(
        galaxies: &Galaxies,
        selection: &Selection,
        geometry: &Geometry,
    ) -> Result<Self> {
        let weight = &galaxies.expected / (1.0 + &galaxies.expected / MOST_WEIGHT);
        Self::new(faded(&galaxies.mask) * weight, selection.errors(), geometry)
    }

    fn new(values: Grid, errors: &[Vec<f32>], geometry: &Geometry) -> Result<Self> {
        let values = values.stored();
        Ok(Self {
            mean_square: values.squared().mean()?,
            lost: RadialModes::new(errors, geometry, &values)?,
            values,
        })
    }

    /// Multiplies a field by the window, less the modes that it loses there.
    pub fn applied_to(&self, field: &Grid) -> Result<Grid> {
        self.lost.removed_from(&self.values * field, &self.values)
    }

    pub fn modes(&self, field: &Grid) -> Result<Modes> {
        Ok(self.applied_to(field)?.modes())
    }
}

fn faded(mask: &Grid) -> Grid {
    mask * mask.boxcar(FADING_WIDTH).squared().squared()
}

/// The mean cross-spectrum of several pairs of fields, over the [`cloud_spectrum`].
#[derive(Default)]
pub(super) struct MeanSpectrum {
    shells: Vec<ShellSum>,
}

#[derive(Clone, Copy, Default)]
struct ShellSum {
    modes: f64,
    power: f64,
}

impl MeanSpectrum {
    /// Adds two fields that were multiplied by a window with this mean square.
    pub fn add_cross(&mut self, a: &Modes, b: &Modes, window_square: f64) -> Result<()> {
        let lattice = a.lattice();
        let shells = ShellTable::shells(lattice.side());
        let cross = a.cross(b) / cloud_spectrum(lattice);
        let [modes, power] = shells.sums([&lattice.constant_filter(1.0), &cross])?;

        let normalisation = lattice.cells() as f64 * window_square;
        self.shells.resize(shells.count(), ShellSum::default());
        for (shell, sum) in self.shells.iter_mut().enumerate() {
            sum.modes += modes[shell];
            sum.power += power[shell] / normalisation;
        }
        Ok(())
    }

    /// Adds one field's own power.
    pub fn add(&mut self, modes: &Modes, window_square: f64) -> Result<()> {
        self.add_cross(modes, modes, window_square)
    }

    pub fn at(&self, shell: usize) -> f64 {
        self.over(shell..shell + 1)
    }

    /// Averages over all the modes of these shells. It gives zero if any shell is missing.
    pub fn over(&self, shells: Range<usize>) -> f64 {
        let sums = self.shells.get(shells).unwrap_or_default();
        let modes: f64 = sums.iter().map(|sum| sum.modes).sum();
        let power: f64 = sums.iter().map(|sum| sum.power).sum();
        power / modes.max(1.0)
    }
}
