//! Scores a model of periodic boxes on its held-out pairs.

use anyhow::{Context, Result};

use super::Scope;
use super::predictive::PredictiveCheck;
use crate::gravity::Resolution;
use crate::grid::{DeviceNoise, Field, Grid};
use crate::infer::periodic::Observation;
use crate::io::fields::Provenance;
use crate::model::Model;
use crate::report::{Evaluation, MiddlePlanes};
use crate::run::Pairs;
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
use crate::score::{PairScorer, Scores};

/// The first pair, which is kept for the report's slices and for the predictive check.
struct FirstPair {
    observation: Observation,
    truth: Field,
    /// There is at least one.
    samples: Vec<Grid>,
    inferred_omega_m: Option<f64>,
}

pub fn evaluate_model(model: &Model, scope: Scope, progress: &dyn Progress) -> Result<Evaluation> {
    let run = model.run();
    let Pairs { summary, splits } = run.pairs()?;
    let grid = run.config.data.grid;
    let sampling = model.sampling();
    let split = scope.split.name();
    let pairs = scope.select(&splits.validation, &splits.test);
    let rules = &summary.rules;
    if scope.evolved > 0 {
        Resolution::new(grid, None, 1, rules.box_size).context(Choice::Predictive)?;
        let remedy = format!("lower {}", Choice::Predictive);
        let bytes = 4.0 * scope.evolved as f64;
        crate::runtime::memory::check_cube(grid, bytes, "keeping samples to evolve", &remedy)?;
    }

    let numbers: Vec<usize> = (0..sampling.samples).collect();
    let passes = sampling.passes(pairs.len() * numbers.len());
    progress.begin(&format!("sampling the {split} split"), 0, passes);
    let mut scores = Vec::new();
    let mut first = None;
    for pair in pairs {
        let (observation, truth) = summary.read_pair(pair).with_context(|| {
            format!(
                "cannot read the {split} split; if the data has moved, pass {}",
                Choice::Data
            )
        })?;
        let posterior = model.condition_box(&observation)?;
        let mut scorer = PairScorer::new(&posterior.lattice().grid(&truth))?;
        let wanted = if first.is_none() {
            scope.evolved.max(1)
        } else {
            0
        };
        let mut samples = Vec::new();
        let stream = model.stream().at(pair.id);
        posterior.draw(&DeviceNoise, stream, &numbers, progress, |_, mut fields| {
            let sample = fields.remove(0);
            scorer.add(&sample)?;
            if samples.len() < wanted {
                samples.push(sample);
            }
            Ok(())
        })?;
        scores.push(scorer.finish()?);
        first.get_or_insert(FirstPair {
            observation,
            truth,
            samples,
            inferred_omega_m: posterior.inferred_omega_m(),
        });
    }
    let first = first.with_context(|| format!("the run has no {split} pairs"))?;

    let check = PredictiveCheck {
        observation: &first.observation,
        observation_provenance: &rules.observation,
        sample_provenance: &Provenance {
            inferred_omega_m: first.inferred_omega_m,
            ..rules.target.clone()
        },
        compute: model.compute(),
    };
    let evolved = scope.evolved.min(first.samples.len());
    Ok(Evaluation {
        scores: Some(Scores::of(&scores)),
        prediction: check.run(evolved, |index| Ok(first.samples[index].clone()), progress)?,
        subject: format!(
            "the {split} split of {}, with {}",
            run.folder.display(),
            sampling.describe()
        ),
        origin: summary.origin.clone(),
        planes: MiddlePlanes::of_fields(
            Some(&first.observation.field),
            Some(&first.truth),
            &first.samples[0].to_field()?,
        ),
    })
}
