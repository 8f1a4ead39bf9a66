//! Where each cell lies on the observer's light cone, and linear theory's velocity there.
//!
//! Matter is displaced by ψ = −∇φ with ∇²φ = δ, in cells, and moves at v = aHfψ. The light cone is
//! cut into layers of depth, each of which has one redshift.

use std::sync::Arc;

use anyhow::Result;
use burn::tensor::Device;

use super::kaiser::{GentleSelection, Kaiser};
use super::shell_table::ShellTable;
use super::sight::Offsets;
use super::upload::lattice_of;
use crate::cosmology::{Cosmology, GrowthHistory};
use crate::gravity::{START_REDSHIFT, survey_start_power};
use crate::grid::{Grid, Lattice, Modes, Positions};
use crate::observe::survey::{Frame, Survey};

/// The number of layers between the survey's nearest and furthest distances.
pub(super) const LAYERS: usize = 256;

/// All that linear theory needs of a survey, which does not depend on its galaxies.
#[derive(Clone)]
pub(super) struct Geometry {
    pub lattice: Lattice,
    pub kaiser: Kaiser,
    /// The unit vector from the observer to each cell.
    pub line_of_sight: [Grid; 3],
    frame: Frame,
    selection: Option<GentleSelection>,
    /// Each cell's layer, before it is rounded down and held within the survey's depth.
    layer: Grid,
    /// For each layer, this is the growth factor D over its value halfway.
    growth: Arc<[f32]>,
    /// That value halfway, where D is 1 today.
    growth_halfway: f64,
    /// The same at the start of a simulation.
    growth_at_start: f64,
    /// For each layer, this is the growth rate f.
    growth_rate: Arc<[f32]>,
    /// For each layer, this is aHf times that growth, in km/s per cell.
    speed: Arc<[f32]>,
}

impl Geometry {
    pub fn new(survey: &Survey, device: &Device) -> Self {
        let lattice = lattice_of(&survey.frame, device);
        let grid_points = Offsets::new(&survey.frame, &lattice, 0.0);
        let corners = Offsets::new(&survey.frame, &lattice, 0.5);

        let layer = grid_points.shell(survey.selection.reach, LAYERS);

        let epochs = Epoch::of_layers(survey);
        let halfway = epochs[LAYERS / 2].growth;
        let table = |value: &dyn Fn(&Epoch) -> f64| -> Arc<[f32]> {
            epochs.iter().map(|epoch| value(epoch) as f32).collect()
        };
        let growth_rate = table(&|epoch| epoch.growth_rate);
        let speed = table(&|epoch| {
            epoch.expansion * epoch.growth_rate * epoch.growth / halfway * lattice.cell_size()
        });

        let selection = GentleSelection::new(&survey.selection, lattice.cell_size());
        let rate_in_cells = layer.look_up(growth_rate.clone());
        let history = GrowthHistory::new(survey.cosmology.omega_m);

        Self {
            kaiser: Kaiser::new(&grid_points, corners, &rate_in_cells, selection.as_ref()),
            frame: survey.frame,
            selection,
            growth_at_start: history.at_scale_factor(1.0 / (1.0 + START_REDSHIFT)).d,
            growth_rate,
            line_of_sight: grid_points.directions(),
            layer,
            growth: table(&|epoch| epoch.growth / halfway),
            growth_halfway: halfway,
            speed,
            lattice,
        }
    }

    /// Gives each cell its layer's entry, or the nearest layer's if it lies beyond them all.
    pub fn by_layer(&self, table: &[f32]) -> Grid {
        self.layer.look_up(table)
    }

    /// Gives each cell's place among `count` equally thick shells, to look up a table of them.
    pub fn shell_of(&self, count: usize) -> Grid {
        &self.layer * (count as f32 / LAYERS as f32)
    }

    pub fn growth_halfway(&self) -> f64 {
        self.growth_halfway
    }

    /// Gives the factor by which linear theory grows the initial conditions to the middle depth.
    pub fn growth_since_start(&self) -> f32 {
        (self.growth_halfway / self.growth_at_start) as f32
    }

    /// Gives the spectrum of the initial conditions, grown to the middle depth.
    pub fn linear_spectrum(&self, cosmology: Cosmology) -> Result<ShellTable> {
        let at_start = survey_start_power(&self.lattice, cosmology)?;
        ShellTable::of_spectrum(&(at_start * self.growth_since_start().powi(2)))
    }

    /// Gives each cell's D over its value at the middle depth.
    pub fn growth(&self) -> Grid {
        self.by_layer(&self.growth)
    }

    /// Gives each cell's f = d ln D/d ln a.
    pub fn growth_rate(&self) -> Grid {
        self.by_layer(&self.growth_rate)
    }

    pub fn offsets_of(&self, positions: &Positions) -> Offsets {
        Offsets::of_positions(&self.frame, positions)
    }

    /// Gives the selection where each particle is, up to a factor. It is 1 unless the survey picks
    /// its galaxies by their real distances.
    pub fn selection_at(&self, positions: &Positions) -> Grid {
        match &self.selection {
            Some(selection) => selection.at(&self.offsets_of(positions)),
            None => self.lattice.constant(1.0),
        }
    }

    /// Gives δ/D, which is the density as it would be at the survey's middle depth.
    pub fn ungrown(&self, density: &Grid) -> Modes {
        (density / self.growth()).modes()
    }

    /// Gives one component of linear theory's velocity in km/s, from δ/D.
    pub fn velocity(&self, ungrown: &Modes, axis: usize) -> Grid {
        self.velocity_of(&ungrown.displacement(axis).grid())
    }

    /// Gives the velocity in km/s that goes with a displacement in cells at the middle depth.
    pub fn velocity_of(&self, displacement: &Grid) -> Grid {
        displacement * self.by_layer(&self.speed)
    }

    /// Gives the km/s of a displacement of one cell, at the survey's middle depth.
    pub fn speed_halfway(&self) -> f32 {
        self.speed[LAYERS / 2]
    }
}

/// The universe at one layer's redshift.
struct Epoch {
    /// The growth factor D.
    growth: f64,
    /// The growth rate f.
    growth_rate: f64,
    /// The expansion rate aH, in km/s per Mpc/h.
    expansion: f64,
}

impl Epoch {
    fn of_layers(survey: &Survey) -> Vec<Self> {
        let distances = survey.distances();
        let history = GrowthHistory::new(survey.cosmology.omega_m);
        let [near, far] = survey.selection.reach;

        let of_layer = |layer: usize| {
            let redshift = distances.redshift(near + (far - near) * depth_of(layer, LAYERS));
            let growth = history.at_scale_factor(1.0 / (1.0 + redshift));
            Self {
                growth: growth.d,
                growth_rate: growth.rate,
                expansion: distances.hubble_rate(redshift) / (1.0 + redshift),
            }
        };
        (0..LAYERS).map(of_layer).collect()
    }
}

/// Gives the middle of one of `count` equal steps, as a share of the survey's depth.
pub(super) fn depth_of(step: usize, count: usize) -> f64 {
    (step as f64 + 0.5) / count as f64
}
