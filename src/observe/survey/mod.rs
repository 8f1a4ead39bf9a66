//! A galaxy survey: where it looks, what it selects, and its galaxies on a grid.

mod avoidance;
mod blocks;
mod census;
mod footprint;
mod frame;
mod gridding;
mod matter;
mod observed;
mod outline;
mod selection;
mod shot_noise;

pub use footprint::{Cap, Footprint, TILE_RADIUS};
pub use frame::{Frame, GRIDS};
pub use gridding::{GalaxyCounts, LeftOut};
pub use matter::{Matter, Quantity};
pub use observed::{NONLINEAR_POWER, Observed};
use rayon::prelude::*;
pub use selection::{
    Abundance, CountBin, Selection, Source, check_one_depth, cosmic_variance, shell_index,
};
pub use shot_noise::ShotNoise;

use crate::cosmology::{Cosmology, Distances};
use crate::sky::{Vector, direction};

/// All that is known of a survey apart from its galaxies.
#[derive(Clone)]
pub struct Survey {
    pub cosmology: Cosmology,
    pub frame: Frame,
    pub footprint: Footprint,
    pub selection: Selection,
}

impl Survey {
    /// Tabulates the relation between redshift and distance in the survey's cosmology.
    pub fn distances(&self) -> Distances {
        Distances::new(self.cosmology.omega_m)
    }

    /// Returns the survey's lowest and highest redshift.
    pub fn redshifts(&self) -> [f64; 2] {
        let distances = self.distances();
        self.selection
            .reach
            .map(|distance| distances.redshift(distance))
    }

    /// Lists the `galaxies` that lie in the footprint and the redshifts.
    pub fn sightings(&self, galaxies: &[Galaxy]) -> Vec<Sighting> {
        let reach = self.selection.reach;
        Sighting::all(galaxies, None, &self.footprint, reach, &self.distances())
    }

    /// Counts the galaxies expected in the whole footprint, some of which a given box may cut off.
    pub fn expected_galaxies(&self) -> f64 {
        self.selection.galaxies_per_steradian() * self.footprint.solid_angle()
    }
}

/// A row of a catalogue, with its angles in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Galaxy {
    pub ra: f32,
    pub dec: f32,
    pub redshift: f32,
    pub weight: f32,
}

impl Galaxy {
    /// Returns the unit vector towards the galaxy, in equatorial axes.
    pub fn direction(&self) -> Vector {
        direction(self.ra.into(), self.dec.into())
    }
}

/// A galaxy that lies in a survey.
#[derive(Clone, Copy)]
pub struct Sighting {
    /// The unit vector towards it, in equatorial axes.
    pub direction: Vector,
    /// The distance that its redshift gives, in Mpc/h.
    pub distance: f64,
    /// Its weight, over the mean of all that lie in the survey.
    pub weight: f64,
    /// Its apparent magnitude.
    pub magnitude: Option<f64>,
}

impl Sighting {
    /// Lists the `galaxies` that lie in a footprint and `reach`. Any `magnitudes` are in the same
    /// order, with NaN for none.
    pub fn all(
        galaxies: &[Galaxy],
        magnitudes: Option<&[f32]>,
        footprint: &Footprint,
        reach: [f64; 2],
        distances: &Distances,
    ) -> Vec<Self> {
        let [near, far] = reach;
        let sight = |(row, galaxy): (usize, &Galaxy)| {
            let magnitude = magnitudes.map(|magnitudes| f64::from(magnitudes[row]));
            let sighting = Self {
                direction: galaxy.direction(),
                distance: distances.comoving(galaxy.redshift.into()),
                weight: galaxy.weight.into(),
                magnitude: magnitude.filter(|magnitude| magnitude.is_finite()),
            };
            let is_in_reach = (near..=far).contains(&sighting.distance);
            (is_in_reach && footprint.at(sighting.direction) > 0.0).then_some(sighting)
        };
        let mut sightings: Vec<Self> = galaxies.par_iter().enumerate().filter_map(sight).collect();

        let total: f64 = sightings.iter().map(|own| own.weight).sum();
        let mean_weight = total / sightings.len() as f64;
        for sighting in &mut sightings {
            sighting.weight /= mean_weight;
        }
        sightings
    }
}
