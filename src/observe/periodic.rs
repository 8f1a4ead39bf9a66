//! The observation model of a periodic box: matter is assigned to a grid, perhaps in redshift
//! space, perhaps from sparse tracers, and perhaps with noise.

use serde::{Deserialize, Serialize};

use crate::cosmology::{Cosmology, GrowthHistory};
use crate::grid::{Effects, Grid, Lattice, Modes, Positions, Scheme};

/// How the fields of a training set were made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Setting {
    /// The observation's redshift.
    pub redshift: f64,
    pub scheme: Scheme,
    pub effects: Effects,
    pub target_scheme: Scheme,
    /// The redshift of the initial conditions.
    #[serde(default)]
    pub start_redshift: f64,
}

impl Setting {
    /// Gives the f = d ln D/d ln a that the forward model takes in redshift space, which is that of
    /// Quijote's fiducial cosmology. In real space it is 0.
    pub fn line_of_sight_rate(&self) -> f64 {
        if !self.effects.redshift_space {
            return 0.0;
        }
        let history = GrowthHistory::new(Cosmology::FIDUCIAL.omega_m);
        history.at_scale_factor(1.0 / (1.0 + self.redshift)).rate
    }
}

/// Says what would be seen of a box's matter, and how to weigh what is seen.
#[derive(Clone)]
pub struct BoxModel {
    lattice: Lattice,
    scheme: Scheme,
    /// The density, over the mean, below which a logarithm would only magnify the noise.
    floor: f32,
    line_of_sight_rate: f64,
}

impl BoxModel {
    pub fn new(setting: Setting, lattice: &Lattice) -> Self {
        let Effects {
            noise,
            tracer_density,
            ..
        } = setting.effects;
        let tracers_per_cell = tracer_density * lattice.cell_size().powi(3);
        let shot_noise = if tracer_density > 0.0 {
            tracers_per_cell.recip()
        } else {
            0.0
        };

        Self {
            lattice: lattice.clone(),
            scheme: setting.scheme,
            floor: (0.02 + 3.0 * noise + shot_noise) as f32,
            line_of_sight_rate: setting.line_of_sight_rate(),
        }
    }

    /// Gives f = d ln D/d ln a in redshift space, and 0 in real space.
    pub fn line_of_sight_rate(&self) -> f64 {
        self.line_of_sight_rate
    }

    /// Gives the δ that would be observed of particles at these places, without its noise.
    pub fn observe(&self, sets: &[&Positions]) -> Grid {
        Positions::overdensity(sets, &self.lattice, self.scheme)
    }

    /// Gives ℓ = ln(1 + δ + floor).
    pub fn log_density(&self, delta: &Grid) -> Grid {
        ((delta + 1.0).max(0.0) + self.floor).ln()
    }

    /// Divides this many `times` by the observation's window. A negative number blurs.
    pub fn sharpened(&self, modes: &Modes, times: i32) -> Modes {
        if times == 0 {
            return modes.clone();
        }
        modes * self.lattice.sinc_power(-times * self.scheme as i32)
    }
}
