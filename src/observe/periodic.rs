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
    /// Gives f = d ln D/d ln a in Quijote's fiducial cosmology, or 0 in real space.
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
    fiducial_rate: f64,
    excess_rate: f64,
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
            fiducial_rate: setting.line_of_sight_rate(),
            excess_rate: 0.0,
        }
    }

    /// Gives f = d ln D/d ln a in redshift space, and 0 in real space.
    pub fn line_of_sight_rate(&self) -> f64 {
        self.fiducial_rate + self.excess_rate
    }

    /// Gives how much f exceeds the fiducial rate.
    pub fn excess_rate(&self) -> f64 {
        self.excess_rate
    }

    pub fn set_excess_rate(&mut self, excess: f64) {
        self.excess_rate = excess;
    }

    /// Gives Kaiser's mean boost of the amplitude, over what it is at the fiducial rate.
    pub fn excess_boost(&self) -> f64 {
        1.0 + self.excess_rate / (3.0 + self.fiducial_rate)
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
