//! Turns the residuals that a survey's network gives into fields, with the corrections that a
//! briefly trained network needs.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::posterior::Fields;
use super::shell_table::ShellTable;
use super::skew::unskewed;
use super::spread::FieldSpread;
use super::stages::{Settled, Settling, Staged};
use super::velocity_gain::VelocityGain;
use super::zones::zone_shares;
use super::{SpreadGain, WienerPosterior, floored};
use crate::grid::Grid;
use crate::infer::Conditioned;
use crate::runtime::random::Stream;

/// A survey's posterior, with the mean residuals that the network finds for it. Clones share their
/// grids.
#[derive(Clone)]
pub struct NetworkPosterior {
    gaussian: WienerPosterior,
    mean: Fields,
    /// These are the prior's, except while they are being found.
    pub(super) density_gain: Option<SpreadGain>,
    pub(super) derived_gain: Option<DerivedSpread>,
}

/// One run of the flow.
pub struct FlowDraw {
    /// This is the density's x₀.
    pub start: Grid,
    /// This is x₁.
    pub end: Vec<Grid>,
}

/// A draw whose density is finished, and whose initial conditions lead to it.
pub(super) struct SettledDraw {
    density: Grid,
    settled: Settled,
    residuals: Fields,
}

/// The corrections to the fields that follow from the density, in a model that has stages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct DerivedSpread {
    pub initial: SpreadGain,
    /// The size of the quadratic term that is taken from the initial conditions.
    pub skew: f32,
    pub velocity: VelocityGain,
}

impl DerivedSpread {
    pub fn tables_mut(&mut self) -> Vec<&mut ShellTable> {
        let mut tables = vec![&mut self.velocity.along, &mut self.velocity.across];
        tables.extend(self.initial.tables_mut());
        tables
    }
}

impl NetworkPosterior {
    pub fn new(gaussian: WienerPosterior, mean: Vec<Grid>) -> Result<Self> {
        let prior = &gaussian.model.prior;
        Ok(Self {
            mean: gaussian.named(mean)?,
            density_gain: prior.spread.clone(),
            derived_gain: prior.derived_spread.clone(),
            gaussian,
        })
    }

    pub fn gaussian(&self) -> &WienerPosterior {
        &self.gaussian
    }

    /// Gives the fields of the mean.
    pub fn mean(&self) -> Result<Vec<Grid>> {
        let density = self.mean_density()?;
        let initial = match &self.gaussian.staged {
            Some(staged) => {
                let initial = self.initial_spread(staged)?.mean();
                Some(self.with_radial_modes_from(&density, initial)?)
            }
            None => None,
        };
        self.gaussian
            .complete(density, initial, self.mean.clone(), None)
    }

    /// Gives the fields of a sample.
    pub fn sample(&self, draw: &FlowDraw, stream: Stream) -> Result<Vec<Grid>> {
        let gaussian = &self.gaussian;
        let bias_change = gaussian.bias_change(stream);
        if gaussian.staged.is_none() {
            let density = self.sample_density(draw, bias_change)?;
            let residuals = gaussian.named(draw.end.clone())?;
            return gaussian.complete(density, None, residuals, Some(stream));
        }
        self.finish_sample(&self.settle(draw, bias_change)?, Some(stream))
    }

    /// Finishes a draw's density, and settles its initial conditions onto that.
    pub(super) fn settle(&self, draw: &FlowDraw, bias_change: f32) -> Result<SettledDraw> {
        let gaussian = &self.gaussian;
        let staged = gaussian.stages()?;
        let residuals = gaussian.named(draw.end.clone())?;
        let density = self.sample_density(draw, bias_change)?;
        let initial = staged.initial.field(residuals.initial()?);
        let initial = initial - &staged.initial.centre * bias_change;
        Ok(SettledDraw {
            settled: staged.settle(&gaussian.model, &initial, &density)?,
            density,
            residuals,
        })
    }

    /// Corrects the fields that follow from a draw's density. Without a `stream`, the sample has no
    /// matter outside its box.
    pub(super) fn finish_sample(
        &self,
        draw: &SettledDraw,
        stream: Option<Stream>,
    ) -> Result<Vec<Grid>> {
        let gaussian = &self.gaussian;
        let staged = gaussian.stages()?;
        let SettledDraw {
            density, settled, ..
        } = draw;
        // Settling would undo much of a correction that came before it.
        let residual = staged.initial.residual(&settled.initial).stored();
        let initial = self.initial_spread(staged)?.sample(&residual).stored();
        let skew = self.derived_gain.as_ref().map_or(0.0, |gain| gain.skew);
        let initial = unskewed(&initial, skew, &Settling::weight(&gaussian.model))?;
        let initial = self.with_radial_modes_from(density, initial)?;
        // Outside the survey the sample's density is the one that its initial conditions lead to.
        let density = self.mask().select(density, &settled.evolved).stored();

        let mut residuals = draw.residuals.clone();
        residuals.velocity = self.corrected_velocity(residuals.velocity);
        gaussian.complete(density, Some(initial), residuals, stream)
    }

    pub(super) fn corrected_velocity(&self, residuals: Vec<Grid>) -> Vec<Grid> {
        match &self.derived_gain {
            Some(gain) => gain.velocity.applied_to(&residuals),
            None => residuals,
        }
    }

    pub(super) fn mean_density(&self) -> Result<Grid> {
        let no_start = self.gaussian.lattice().constant(0.0);
        self.finish_density(self.density_spread().mean(), &no_start)
    }

    pub(super) fn sample_density(&self, draw: &FlowDraw, bias_change: f32) -> Result<Grid> {
        let density = self.density_spread().sample(&draw.end[0]);
        let density = self.finish_density(density, &draw.start)?;
        let density = (density - &self.gaussian.density * bias_change).stored();
        if self.gaussian.model.prior.is_from_0_6() {
            return Ok(density);
        }
        // The spread was matched with the floor, so the velocity must follow from that density.
        Ok(floored(&density, self.mask()))
    }

    /// Gives a network's `density` the broad radial modes of the Gaussian posterior's, whose
    /// residual is `start`. Those modes are linear, so that has them right. A network sees only a
    /// few in all its mocks, and would learn their chance values.
    ///
    /// A run from 0.6.0 has its density clipped at −1 instead.
    fn finish_density(&self, density: Grid, start: &Grid) -> Result<Grid> {
        let model = &self.gaussian.model;
        if model.prior.is_from_0_6() {
            return Ok(self.mask().select(density.max(-1.0), &density).stored());
        }
        let gaussian = &self.gaussian.density + &model.error_scale * start;
        Ok((model.without_radial_modes(&(density - &gaussian))? + gaussian).stored())
    }

    /// Gives the `initial` conditions the broad radial modes that grow into those of a `density`.
    fn with_radial_modes_from(&self, density: &Grid, initial: Grid) -> Result<Grid> {
        let model = &self.gaussian.model;
        let linear = model
            .prior
            .predict_initial(&model.geometry.ungrown(density));
        Ok((model.without_radial_modes(&(initial - &linear))? + linear).stored())
    }

    fn density_spread(&self) -> FieldSpread<'_> {
        FieldSpread {
            gain: self.density_gain.as_ref(),
            colouring: self.gaussian.density_colouring(),
            mean_residual: &self.mean.density,
            mask: self.mask(),
            zone_shares: zone_shares(&self.gaussian.model),
        }
    }

    fn initial_spread(&self, staged: &Staged) -> Result<FieldSpread<'_>> {
        Ok(FieldSpread {
            gain: self.derived_gain.as_ref().map(|gain| &gain.initial),
            colouring: staged.initial.clone(),
            mean_residual: self.mean.initial()?,
            mask: self.mask(),
            zone_shares: zone_shares(&self.gaussian.model),
        })
    }

    pub(super) fn mask(&self) -> &Grid {
        self.gaussian.model.mask()
    }
}
