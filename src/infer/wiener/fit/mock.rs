//! One training mock, on the device.

use anyhow::{Context, Result};

use super::window::Window;
use crate::grid::Grid;
use crate::infer::wiener::geometry::Geometry;
use crate::infer::wiener::upload::Galaxies;
use crate::observe::survey::{Matter, Observed, Quantity};

/// A mock's galaxies, and the true fields behind them.
pub(super) struct Mock {
    pub galaxies: Galaxies,
    /// The window through which the galaxies are compared with the matter.
    pub galaxy_window: Window,
    pub density: Grid,
    /// There is a grid for each axis.
    pub velocity: Vec<Grid>,
    pub initial: Option<Grid>,
}

impl Mock {
    pub fn upload(observed: Observed, mut truth: Matter, geometry: &Geometry) -> Result<Self> {
        const INCOMPLETE: &str = "the linear model needs each mock's density and velocity";
        let density = truth.0.remove(&Quantity::Density).context(INCOMPLETE)?;
        let velocity = truth.0.remove(&Quantity::Velocity).context(INCOMPLETE)?;
        let initial = truth.0.remove(&Quantity::Initial);

        let lattice = &geometry.lattice;
        let selection = observed.survey.selection.clone();
        let normalisation = observed.best_normalisation() as f32;
        let galaxies = Galaxies::upload(observed, normalisation, lattice);
        let components = velocity.chunks(lattice.cells());
        Ok(Self {
            galaxy_window: Window::of_galaxies(&galaxies, &selection, geometry)?,
            galaxies,
            density: lattice.upload(density),
            velocity: components
                .map(|values| lattice.upload(values.to_vec()))
                .collect(),
            initial: initial.map(|values| lattice.upload(values)),
        })
    }
}
