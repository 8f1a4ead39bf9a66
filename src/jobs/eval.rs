//! Scores a model on held-out pairs, or a file of samples against a truth and its own observation.

use anyhow::{Context, Result, ensure};

use super::predictive::PredictiveCheck;
use super::sample::Posterior;
use crate::cosmology::Cosmology;
use crate::datasets::{FieldRules, Pair};
use crate::gravity::Resolution;
use crate::grid::{BoxSize, mean_and_variance, mean_of};
use crate::infer::periodic::Observation;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Provenance, Role, read_field};
use crate::io::samples::{OBSERVATION, SAMPLES};
use crate::report::{Evaluation, Example};
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;
use crate::score::Scorer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Validation,
    Test,
}

/// Which pairs to score, and how many of the first one's samples to evolve forward.
#[derive(Clone, Copy)]
pub struct Scope {
    pub split: Split,
    pub pairs: Option<usize>,
    pub evolved: usize,
}

pub fn evaluate_model(
    posterior: &Posterior,
    scope: Scope,
    progress: &dyn Progress,
) -> Result<Evaluation> {
    let (run, sampler) = (
        posterior.run,
        posterior.sampler(posterior.run.config.data.grid)?,
    );
    let (name, pairs): (_, &[Pair]) = match scope.split {
        Split::Validation => ("validation", &run.splits.validation),
        Split::Test => ("test", &run.splits.test),
    };
    let pairs = &pairs[..pairs.len().min(scope.pairs.unwrap_or(usize::MAX))];
    if scope.evolved > 0 {
        Resolution::new(run.config.data.grid, None, 1, run.data.rules.box_size)
            .context("--predictive")?;
        check_cube(
            run.config.data.grid,
            4.0 * scope.evolved as f64,
            "keeping samples to evolve",
            "lower --predictive",
        )?;
    }
    let (mut scorer, mut first) = (Scorer::default(), None);
    let numbers = Vec::from_iter(0..sampler.config.samples);
    progress.begin(
        &format!("sampling the {name} split"),
        0,
        sampler.config.passes(pairs.len() * numbers.len()),
    );
    for pair in pairs {
        let (observation, truth) = (run.data.read_pair(pair)).with_context(|| {
            format!("cannot read the {name} split; if the data has moved, pass --data")
        })?;
        let (mut kept, wanted) = (
            Vec::new(),
            if first.is_none() {
                scope.evolved.max(1)
            } else {
                0
            },
        );
        let mut growth = None;
        scorer.add_pair(&truth, |score| {
            growth = sampler.draw(
                &observation,
                posterior.stream().at(pair.id),
                &numbers,
                progress,
                |_, sample| {
                    score(&sample);
                    kept.extend((kept.len() < wanted).then_some(sample));
                    Ok(())
                },
            )?;
            Ok(())
        })?;
        first.get_or_insert((observation, truth, kept, growth));
    }
    let (observation, truth, mut kept, growth) =
        first.with_context(|| format!("the run has no {name} pairs"))?;
    let rules = &run.data.rules;
    let target = Provenance {
        inferred_omega_m: growth.map(|growth| posterior.omega_m(growth)),
        ..rules.target.clone()
    };
    let check = PredictiveCheck {
        observation: &observation,
        provenances: [&target, &rules.observation],
    };
    Ok(Evaluation {
        scores: Some(scorer.finish()),
        prediction: check.run(
            scope.evolved.min(kept.len()),
            |index| Ok(kept[index].clone()),
            progress,
        )?,
        subject: format!(
            "the {name} split of {}, with {}",
            run.folder.display(),
            sampler.config.describe()
        ),
        origin: run.data.origin.clone(),
        example: Example {
            observation: Some(observation.field),
            truth: Some(truth),
            sample: kept.swap_remove(0),
        },
    })
}

/// A stack of samples, and what to compare it with.
pub struct SampleFiles<'a> {
    pub samples: &'a FieldAddress,
    pub truth: Option<&'a FieldAddress>,
    /// In place of the one that `sample` stores beside its samples.
    pub observation: Option<&'a FieldAddress>,
    pub stated_box: Option<BoxSize>,
    pub cosmology: Option<Cosmology>,
}

impl SampleFiles<'_> {
    /// Evolves the first `evolved` samples forward.
    pub fn evaluate(&self, evolved: usize, progress: &dyn Progress) -> Result<Evaluation> {
        let Self {
            samples,
            truth,
            stated_box,
            ..
        } = *self;
        // Any of the files may be the one that knows the box.
        let others = [(truth, Role::Target), (self.observation, Role::Observation)];
        let box_of = |(address, role): (Option<_>, Role)| {
            FieldStack::open(address?, role.dataset(), BoxRule::default()).ok()
        };
        let fallback = others
            .into_iter()
            .find_map(box_of)
            .map(|other| other.box_size);
        let stack = FieldStack::open(
            samples,
            SAMPLES,
            BoxRule {
                stated: stated_box,
                fallback,
            },
        )?;
        ensure!(
            stack.grid >= 4,
            "{samples}: a grid of {}³ is too small to score",
            stack.grid
        );
        let (grid, box_size) = (stack.grid, stack.box_size);
        check_cube(grid, 55.0, "scoring these samples", "use a coarser grid")?;
        stack.provenance.tell(samples, progress)?;
        let target = stack.provenance.clone().or_named(samples, Role::Target);
        let rules = FieldRules {
            grid,
            box_size,
            observation: Provenance::default(),
            target,
        };
        // Another program's samples need not average to exactly zero, so nothing can be converted by its mean.
        let read = |index| {
            let sample = stack.read(index)?;
            let mean = mean_of(sample.values(), |value| value);
            ensure!(
                mean.abs() < 0.5,
                "{samples}: a sample's mean is {mean:.3}, so it is not an overdensity δ = ρ/ρ̄ − 1"
            );
            Ok(sample)
        };

        let score = |truth: &FieldAddress| {
            let unsuited = || format!("the truth does not suit {samples}");
            let (field, provenance) = rules
                .read(truth, Role::Target, stated_box)
                .with_context(unsuited)?;
            provenance.tell(truth, progress)?;
            let ratio = (mean_and_variance(field.values()).1
                / mean_and_variance(read(0)?.values()).1)
                .sqrt();
            ensure!(
                !(20.0..f64::INFINITY).contains(&ratio),
                "{truth}: it varies {ratio:.0} times as much as the samples; is it the start, at their redshift?"
            );
            let mut scorer = Scorer::default();
            scorer.add_pair(&field, |score| {
                (0..stack.count).try_for_each(|index| read(index).map(|sample| score(&sample)))
            })?;
            anyhow::Ok((field, scorer.finish()))
        };
        let (true_field, scores) = truth.map(score).transpose()?.unzip();

        // The figure does without an observation, but the predictive check cannot.
        let observed = match self.read_observation(&rules) {
            Err(_) if evolved == 0 && self.observation.is_none() => None,
            observed => Some(
                observed
                    .context("the predictive check needs the observation, which --obs can name")?,
            ),
        };
        let mut prediction = None;
        if let Some((observation, provenance)) = &observed {
            provenance.tell(self.observation.unwrap_or(samples), progress)?;
            let check = PredictiveCheck {
                observation,
                provenances: [&rules.target, provenance],
            };
            prediction = check.run(evolved.min(stack.count), read, progress)?;
        }
        let observation = observed.map(|(observation, _)| observation.field);
        Ok(Evaluation {
            scores,
            prediction,
            subject: truth.map_or(samples.to_string(), |truth| {
                format!("{samples} against {truth}")
            }),
            example: Example {
                observation,
                truth: true_field,
                sample: stack.read(0)?,
            },
            origin: stack
                .provenance
                .origin
                .unwrap_or_else(|| "not recorded".into()),
        })
    }

    fn read_observation(&self, rules: &FieldRules) -> Result<(Observation, Provenance)> {
        let stored = FieldAddress {
            path: self.samples.path.clone(),
            dataset: Some(OBSERVATION.into()),
            index: None,
        };
        let address = self.observation.unwrap_or(&stored);
        let (_, own) = read_field(address, Role::Observation, BoxRule::or(rules.box_size))?;
        let rules = FieldRules {
            observation: own,
            ..rules.clone()
        };
        let (field, provenance) = rules.read(address, Role::Observation, self.stated_box)?;
        Ok((
            Observation {
                field,
                cosmology: self.cosmology.or(provenance.cosmology),
            },
            provenance,
        ))
    }
}
