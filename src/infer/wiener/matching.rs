//! Finds the corrections to a trained network's fields, from one run of its flow on each of some
//! mocks.
//!
//! The floor at δ = −1 is not linear, and the bands are not independent. So the fields are
//! finished with the corrections so far, and what is still amiss improves them, a few times over.

use anyhow::Result;

use super::network::{DerivedSpread, SettledDraw};
use super::skew::SkewSums;
use super::spread::{SpreadSearch, SpreadSums};
use super::stages::Settling;
use super::velocity_gain::{VelocitySearch, VelocitySums};
use super::zones::zone_shares;
use super::{FlowDraw, NetworkPosterior, Prior, floored};
use crate::grid::Grid;
use crate::runtime::progress::Progress;

const ROUNDS: usize = 4;
/// A larger quadratic term would turn the highest peaks of the initial conditions over.
const GREATEST_SKEW: f32 = 0.08;

/// A mock, with what the network makes of it.
pub struct DrawnMock {
    pub posterior: NetworkPosterior,
    pub draw: FlowDraw,
    /// There is a grid for each of the flow's fields.
    pub truth: Vec<Grid>,
}

impl Prior {
    /// Sets the corrections for a network that has taken these `steps`.
    pub fn match_spread(
        &mut self,
        mocks: &mut [DrawnMock],
        steps: usize,
        progress: &dyn Progress,
    ) -> Result<()> {
        let side = mocks[0].draw.start.lattice().side();
        let parts = if self.has_stages() { 2 } else { 1 };
        progress.begin("matching the spread to the error", 0, parts * ROUNDS);

        let mut density = SpreadSearch::new();
        for _ in 0..ROUNDS {
            let mut sums = SpreadSums::default();
            for mock in mocks.iter_mut() {
                mock.posterior.density_gain = Some(density.gain(side, steps));
                mock.add_density(&mut sums)?;
            }
            density.improve(&sums);
            progress.advance(1);
        }
        self.spread = Some(density.gain(side, steps));
        if !self.has_stages() {
            return Ok(());
        }

        // The other fields follow from the corrected density. Their errors have fewer rare peaks,
        // so half of the mocks will do.
        let count = mocks.len().div_ceil(2);
        let mut settled = Vec::new();
        for mock in &mut mocks[..count] {
            mock.posterior.density_gain.clone_from(&self.spread);
            settled.push(mock.posterior.settle(&mock.draw, 0.0)?);
        }
        let mut derived = DerivedSearch {
            initial: SpreadSearch::new(),
            skew: 0.0,
            velocity: VelocitySearch::new(),
        };
        for _ in 0..ROUNDS {
            let mut sums = DerivedSums::default();
            for (mock, settled) in mocks.iter_mut().zip(&settled) {
                mock.posterior.derived_gain = Some(derived.gain(side, steps));
                mock.add_derived(settled, &mut sums)?;
            }
            derived.improve(&sums);
            progress.advance(1);
        }
        self.derived_spread = Some(derived.gain(side, steps));
        Ok(())
    }
}

/// A [`DerivedSpread`], while it is being found.
struct DerivedSearch {
    initial: SpreadSearch,
    skew: f32,
    velocity: VelocitySearch,
}

#[derive(Default)]
struct DerivedSums {
    initial: SpreadSums,
    skew: SkewSums,
    velocity: VelocitySums,
}

impl DerivedSearch {
    fn improve(&mut self, sums: &DerivedSums) {
        self.initial.improve(&sums.initial);
        self.skew = (self.skew + sums.skew.excess()).clamp(-GREATEST_SKEW, GREATEST_SKEW);
        self.velocity.improve(&sums.velocity);
    }

    fn gain(&self, side: usize, steps: usize) -> DerivedSpread {
        DerivedSpread {
            initial: self.initial.gain(side, steps),
            skew: self.skew,
            velocity: self.velocity.gain(side),
        }
    }
}

impl DrawnMock {
    fn add_density(&self, sums: &mut SpreadSums) -> Result<()> {
        let posterior = &self.posterior;
        let mask = posterior.mask();
        let mean = floored(&posterior.mean_density()?, mask);
        let sample = posterior.sample_density(&self.draw, 0.0)?;
        let zone_shares = zone_shares(&posterior.gaussian().model);
        sums.add([&self.truth[0], &mean, &sample], mask, &zone_shares)
    }

    fn add_derived(&self, settled: &SettledDraw, sums: &mut DerivedSums) -> Result<()> {
        let posterior = &self.posterior;
        let gaussian = posterior.gaussian();
        let mask = posterior.mask();
        let truth = gaussian.named(self.truth.clone())?;
        let mean = gaussian.named(posterior.mean()?)?;
        let sample = gaussian.named(posterior.finish_sample(settled, None)?)?;
        let true_initial = truth.initial()?;
        let fields = [true_initial, mean.initial()?, sample.initial()?];
        sums.initial
            .add(fields, mask, &zone_shares(&gaussian.model))?;
        let weight = Settling::weight(&gaussian.model);
        sums.skew.add(true_initial, sample.initial()?, &weight)?;

        let residuals = gaussian.named(self.draw.end.clone())?;
        let remainder: Vec<Grid> = posterior
            .corrected_velocity(residuals.velocity)
            .into_iter()
            .map(|residual| (residual * gaussian.model.prior.velocity.sigma).stored())
            .collect();
        let interior = gaussian.model.galaxies.interior().stored();
        let velocity = &mut sums.velocity;
        velocity.truth.add(&truth.velocity, &interior)?;
        velocity.sample.add(&sample.velocity, &interior)?;
        velocity.remainder.add(&remainder, &interior)
    }
}
