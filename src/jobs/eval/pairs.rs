//! Scores a model of periodic boxes on its held-out pairs.

use anyhow::{Context, Result};

use super::Scope;
use super::predictive::PredictiveCheck;
use crate::gravity::Resolution;
use crate::grid::{Field, Grid, Lattice};
use crate::infer::periodic::Observation;
use crate::io::fields::Provenance;
use crate::jobs::sample::Posterior;
use crate::report::{Evaluation, MiddlePlanes};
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

pub fn evaluate_model(
    posterior: &Posterior,
    scope: Scope,
    progress: &dyn Progress,
) -> Result<Evaluation> {
    let run = posterior.run;
    let grid = run.config.data.grid;
    let sampler = posterior.sampler(grid)?;
    let split = scope.split.name();
    let pairs = scope.select(&run.splits.validation, &run.splits.test);
    let rules = &run.data.rules;
    if scope.evolved > 0 {
        Resolution::new(grid, None, 1, rules.box_size).context(Choice::Predictive)?;
        let remedy = format!("lower {}", Choice::Predictive);
        let bytes = 4.0 * scope.evolved as f64;
        crate::runtime::memory::check_cube(grid, bytes, "keeping samples to evolve", &remedy)?;
    }

    let numbers: Vec<usize> = (0..sampler.config.samples).collect();
    let passes = sampler.config.passes(pairs.len() * numbers.len());
    progress.begin(&format!("sampling the {split} split"), 0, passes);
    let lattice = Lattice::new(grid, rules.box_size, &posterior.compute.device);
    let mut scores = Vec::new();
    let mut first = None;
    for pair in pairs {
        let (observation, truth) = run.data.read_pair(pair).with_context(|| {
            format!(
                "cannot read the {split} split; if the data has moved, pass {}",
                Choice::Data
            )
        })?;
        let mut scorer = PairScorer::new(&lattice.grid(&truth))?;
        let wanted = if first.is_none() {
            scope.evolved.max(1)
        } else {
            0
        };
        let mut samples = Vec::new();
        let stream = posterior.stream().at(pair.id);
        let growth = sampler.draw(&observation, stream, &numbers, progress, |_, sample| {
            let sample = lattice.grid(&sample);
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
            inferred_omega_m: growth.map(|growth| posterior.omega_m(growth)),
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
        compute: posterior.compute,
    };
    let evolved = scope.evolved.min(first.samples.len());
    Ok(Evaluation {
        scores: Some(Scores::of(&scores)),
        prediction: check.run(evolved, |index| Ok(first.samples[index].clone()), progress)?,
        subject: format!(
            "the {split} split of {}, with {}",
            run.folder.display(),
            sampler.config.describe()
        ),
        origin: run.data.origin.clone(),
        planes: MiddlePlanes::of_fields(
            Some(&first.observation.field),
            Some(&first.truth),
            &first.samples[0].to_field()?,
        ),
    })
}
