//! Samples a few validation pairs, since a falling loss does not show that the error bars are right.

use anyhow::Result;

use crate::compute::Compute;
use crate::flow::SamplingConfig;
use crate::jobs::eval::{Scope, Split, evaluate_model};
use crate::jobs::sample::Posterior;
use crate::progress::Progress;
use crate::report::Evaluation;
use crate::run::Run;

/// Enough to give spread/skill to about 1% when the cosmology is fixed.
const CELLS: usize = 1 << 19;

/// With the weights that the run has saved.
pub(super) fn calibration(run: &Run, compute: &Compute, progress: &dyn Progress) -> Result<Evaluation> {
    let sampling = SamplingConfig { steps: run.config.sample.steps.min(10), samples: 2, ..run.config.sample };
    let posterior = Posterior { run, sampling, seed: run.config.train.seed, batch: Some(1), compute };
    let pairs = Some((CELLS / run.config.data.grid.pow(3)).clamp(1, 8));
    evaluate_model(&posterior, Scope { split: Split::Validation, pairs, evolved: 0 }, progress)
}
