//! One training mock, on the device.

use anyhow::{Context, Result};

use crate::grid::{Grid, Lattice};
use crate::infer::wiener::upload::Galaxies;
use crate::observe::survey::{Matter, Observed, Quantity};

/// A mock's galaxies, and the true fields behind them.
pub(super) struct Mock {
    pub galaxies: Galaxies,
    pub density: Grid,
    /// There is a grid for each axis.
    pub velocity: Vec<Grid>,
    pub initial: Option<Grid>,
}

impl Mock {
    pub fn upload(observed: Observed, mut truth: Matter, lattice: &Lattice) -> Result<Self> {
        const INCOMPLETE: &str = "the linear model needs each mock's density and velocity";
        let density = truth.0.remove(&Quantity::Density).context(INCOMPLETE)?;
        let velocity = truth.0.remove(&Quantity::Velocity).context(INCOMPLETE)?;
        let initial = truth.0.remove(&Quantity::Initial);

        let components = velocity.chunks(lattice.cells());
        Ok(Self {
            galaxies: Galaxies::upload(observed, lattice),
            density: lattice.upload(density),
            velocity: components
                .map(|values| lattice.upload(values.to_vec()))
                .collect(),
            initial: initial.map(|values| lattice.upload(values)),
        })
    }

    pub fn mean_square_in_mask(&self, field: &Grid) -> Result<f64> {
        let mask = &self.galaxies.mask;
        let [squares, cells] = Grid::sums([&(mask * field.squared()), mask])?;
        Ok(squares / cells)
    }
}
