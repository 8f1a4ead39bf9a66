//! What the stages conclude of one observation, in the terms of the flow that follows them.

use anyhow::Result;

use super::{Features, InitialError, Settling, StageFilter, Stages};
use crate::grid::{Grid, Modes, Noise};
use crate::infer::wiener::LinearModel;
use crate::infer::wiener::posterior::Colouring;
use crate::runtime::random::Stream;

#[derive(Clone)]
pub struct Staged {
    /// The last stage's δ.
    pub density: Grid,
    /// The last stage's initial conditions, and about the σ of their error.
    pub(in crate::infer::wiener) initial: Colouring,
    /// The network is shown these. Each has an rms of about 1 in the mask.
    pub hints: Vec<Grid>,
    error: InitialError,
    settling: StageFilter,
    /// This takes the initial conditions to the linear field.
    growth: f32,
}

/// A sample's initial conditions once they have settled.
pub struct Settled {
    pub initial: Grid,
    /// This is the δ that they led to before, which still holds outside the survey.
    pub evolved: Grid,
}

impl Stages {
    /// Takes an observation through all the stages, from the `wiener` filter's δ.
    pub fn run(&self, model: &LinearModel, wiener: &Grid) -> Result<Staged> {
        let mut last = None;
        for (stage, filters) in self.filters.iter().enumerate() {
            let is_last = stage + 1 == self.filters.len();
            let features = Features::after(last.take(), model, wiener, is_last)?;
            last = Some(filters.conclude(features));
        }
        let estimate = last.expect("a checked prior has stages");

        let growth = model.geometry.growth_since_start();
        let hints = estimate.hints.iter().zip(&self.hint_sigmas);
        Ok(Staged {
            density: estimate.density,
            initial: Colouring {
                centre: estimate.linear.grid() / growth,
                scale: self.error.scale(model)? / growth,
            },
            hints: hints.map(|(hint, &sigma)| hint / sigma).collect(),
            error: self.error.clone(),
            settling: self.settling.clone(),
            growth,
        })
    }
}

impl Staged {
    /// Draws the residual of the initial conditions that goes with a draw of the Wiener filter's
    /// error.
    pub fn draw_residual(&self, wiener_error: &Modes, noise: &dyn Noise, stream: Stream) -> Grid {
        let error = self.error.draw(wiener_error, noise, stream).grid() / self.growth;
        (error / &self.initial.scale).stored()
    }

    /// Moves a sample's `initial` conditions towards those that lead to its `density`.
    pub fn settle(&self, model: &LinearModel, initial: &Grid, density: &Grid) -> Result<Settled> {
        let linear = (initial * self.growth).modes();
        let mean = &self.initial.centre * self.growth;
        let Settling { evolved, features } = Settling::new(model, &linear, &mean, density)?;
        let step = self.settling.applied_to(features).grid();
        Ok(Settled {
            initial: (initial + step / self.growth).stored(),
            evolved,
        })
    }
}
