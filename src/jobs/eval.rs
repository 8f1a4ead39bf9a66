//! Scores a model on its test split, or a file of samples against a truth.

use anyhow::{Context, Result, ensure};

use super::sample::Posterior;
use crate::data::FieldRules;
use crate::field::BoxSize;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Provenance, Role, read_field};
use crate::io::samples::{OBSERVATION, SAMPLES};
use crate::progress::Progress;
use crate::report::{Evaluation, Example};
use crate::stats::Scorer;

/// Scores the first `pairs` of the test split, or all of it.
pub fn evaluate_model(posterior: &Posterior, pairs: Option<usize>, progress: &dyn Progress) -> Result<Evaluation> {
    let Posterior { run, sampling, compute, .. } = *posterior;
    let test = &run.splits.test[..run.splits.test.len().min(pairs.unwrap_or(usize::MAX))];
    let sampler = run.sampler(compute)?;
    let (mut scorer, mut example) = (Scorer::default(), None);
    progress.begin("sampling the test split", 0, test.len() * sampling.passes());
    for pair in test {
        let [observation, truth] =
            run.data.read_pair(pair).context("cannot read the test split; if the data has moved, pass --data")?;
        scorer.add_pair(&truth, |score| {
            sampler.draw(&observation, sampling, posterior.stream().at(pair.id), progress, |sample| {
                score(&sample);
                example.get_or_insert_with(|| Example {
                    observation: Some(observation.clone()),
                    truth: truth.clone(),
                    sample,
                });
                Ok(())
            })
        })?;
    }
    let example = example.context("the run has no test pairs")?;
    let subject =
        format!("the test split of {}, with {} {} steps", run.folder.display(), sampling.steps, sampling.solver.name());
    Ok(Evaluation { scores: scorer.finish(), subject, origin: run.data.origin.clone(), example })
}

pub fn evaluate_samples(
    samples: &FieldAddress,
    truth: &FieldAddress,
    stated_box: Option<BoxSize>,
) -> Result<Evaluation> {
    // Either file may be the one that knows the box.
    let truths_box =
        FieldStack::open(truth, Role::Target.dataset(), BoxRule::default()).ok().map(|truth| truth.box_size);
    let stack = FieldStack::open(samples, SAMPLES, BoxRule { stated: stated_box, fallback: truths_box })?;
    let rules = FieldRules {
        grid: stack.grid,
        box_size: stack.box_size,
        observation: Provenance::default(),
        target: stack.provenance.clone(),
    };
    ensure!(stack.grid >= 4, "{samples}: a grid of {}³ is too small to score", stack.grid);
    let (true_field, _) =
        rules.read(truth, Role::Target, stated_box).with_context(|| format!("the truth does not suit {samples}"))?;

    let mut scorer = Scorer::default();
    scorer.add_pair(&true_field, |score| {
        (0..stack.count).try_for_each(|index| stack.read(index).map(|sample| score(&sample)))
    })?;

    // Only our own sample files hold the observation; the figure does without it otherwise.
    let address = FieldAddress { path: samples.path.clone(), dataset: Some(OBSERVATION.into()) };
    let observation = read_field(&address, Role::Observation, BoxRule::or(stack.box_size)).ok().map(|(field, _)| field);
    Ok(Evaluation {
        scores: scorer.finish(),
        subject: format!("{samples} against {truth}"),
        example: Example { observation, truth: true_field, sample: stack.read(0)? },
        origin: stack.provenance.origin.unwrap_or_else(|| "not recorded".into()),
    })
}
