//! The forward model: where a linear field's matter is seen today, and what is observed of it.

use super::observed::ObservedBox;
use crate::gravity::{HALF_CELL, Steps, evolve_interleaved};
use crate::grid::{Grid, Modes, Positions};
use crate::observe::periodic::BoxModel;

/// Where two lattices of particles are seen.
pub(super) struct Evolved {
    pub from_points: Positions,
    pub from_centres: Positions,
}

impl Evolved {
    pub fn new(observed: &ObservedBox, linear: &Modes, force_steps: usize) -> Self {
        let steps = Steps::einstein_de_sitter(force_steps)
            .into_redshift_space(observed.model.line_of_sight_rate());
        let [from_points, from_centres] = evolve_interleaved(linear, &steps, observed.memory_use);
        Self {
            from_points: from_points.positions,
            from_centres: from_centres.positions,
        }
    }

    /// Gives the δ that would be observed, without its noise.
    ///
    /// Tracers form where the `linear` density is high, and then move with the matter. So each
    /// particle counts for 1 + (b − 1) δ of them, which gives Kaiser's b + f μ² on large scales.
    pub fn predicted(&self, model: &BoxModel, linear: &Modes) -> Grid {
        let matter = self.matter(model);
        match model.tracers() {
            Some(tracers) => {
                let lagrangian_bias = (tracers.bias - 1.0) as f32;
                (matter + self.carried(model, linear) * lagrangian_bias).stored()
            }
            None => matter,
        }
    }

    /// Gives the matter's own δ.
    pub fn matter(&self, model: &BoxModel) -> Grid {
        model.observe(&[&self.from_points, &self.from_centres])
    }

    /// Gives the `linear` density that each particle started in, carried to where it is seen.
    pub fn carried(&self, model: &BoxModel, linear: &Modes) -> Grid {
        let at_points = linear.grid();
        let at_centres = linear.shifted(HALF_CELL).grid();
        let sum = model.observe_weights(&self.from_points, &at_points)
            + model.observe_weights(&self.from_centres, &at_centres);
        sum / 2.0
    }
}
