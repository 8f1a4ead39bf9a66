//! A galaxy survey: where it looks, what it selects, and its galaxies on a grid.

mod footprint;
mod frame;
mod gridding;
mod matter;
mod selection;

pub use footprint::{Cap, Footprint, TILE_RADIUS};
pub use frame::Frame;
pub use gridding::{LeftOut, Observed};
pub use matter::{Matter, Quantity};
pub use selection::{CountBin, Selection};

use crate::cosmology::{Cosmology, Distances};
use crate::sky::{Vector, direction};

#[derive(Clone)]
pub struct Survey {
    pub cosmology: Cosmology,
    pub frame: Frame,
    pub footprint: Footprint,
    pub selection: Selection,
}

impl Survey {
    pub fn distances(&self) -> Distances {
        Distances::new(self.cosmology.omega_m)
    }

    /// The lowest and the highest.
    pub fn redshifts(&self) -> [f64; 2] {
        let distances = self.distances();
        self.selection
            .reach
            .map(|distance| distances.redshift(distance))
    }
}

/// Angles are in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Galaxy {
    pub ra: f32,
    pub dec: f32,
    pub redshift: f32,
    pub weight: f32,
}

impl Galaxy {
    pub fn direction(&self) -> Vector {
        direction(self.ra.into(), self.dec.into())
    }
}
