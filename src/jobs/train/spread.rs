//! Matches the spread of a survey's trained flow to its errors on mocks.

use anyhow::Result;

use super::Job;
use crate::infer::wiener::{DrawnMock, HeldMocks, upload_matter};
use crate::model::{Model, Options};
use crate::run::Fit;
use crate::runtime::random::Stream;

/// The spread is measured with at least this many steps, even for a config that samples with none.
const LEAST_STEPS: usize = 2;

/// Measures the corrections for a flow that has taken these `steps`, and saves them with the fit.
/// It does nothing if that has been done for these weights.
pub(super) fn match_spread(job: Job, steps: usize) -> Result<()> {
    let Job { run, progress, .. } = job;
    let mut prior = run.prior()?;
    let is_matched = prior.spread.as_ref().is_some_and(|own| own.steps == steps);
    if is_matched || prior.is_from_0_6() {
        return Ok(());
    }
    prior.match_spread(&mut draw_mocks(job)?, steps, progress)?;
    run.save_fit(&Fit::Surveys(prior))
}

/// Runs the saved model's flow once on each of the validation mocks, and then on training mocks.
fn draw_mocks(job: Job) -> Result<Vec<DrawnMock>> {
    let Job { run, progress, .. } = job;
    let options = Options {
        samples: Some(1),
        steps: Some(run.config.sample.steps.max(LEAST_STEPS)),
        batch: Some(1),
        ..Options::default()
    };
    let model = Model::new(run.clone(), options, job.compute)?;
    let quantities = run.survey()?.quantities();
    let mocks = run.mocks()?;
    let enough = HeldMocks::FOR_SPREAD.count(mocks.frame.cells());
    let used: Vec<_> = mocks
        .validation
        .iter()
        .chain(&mocks.train)
        .take(enough)
        .collect();

    progress.begin("sampling mocks to match the spread", 0, used.len());
    let mut drawn = Vec::new();
    for (number, mock) in (0..).zip(used) {
        let (observed, truth) = mock.read(&run.config.data.path, &quantities)?;
        let conditioned = model.condition_survey(&observed)?;
        let stream = Stream::new(run.config.train.seed)
            .named("spread")
            .at(number);
        let (posterior, draw) = conditioned.uncorrected_draw(stream)?;
        drawn.push(DrawnMock {
            posterior,
            draw,
            truth: upload_matter(&truth, &quantities, conditioned.lattice()),
        });
        progress.advance(1);
    }
    Ok(drawn)
}
