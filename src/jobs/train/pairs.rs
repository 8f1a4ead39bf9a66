//! Training on pairs of periodic fields.

use std::path::Path;

use anyhow::Result;

use super::claim::{Claim, UNSHARED};
use super::course::{Calibration, Examples, FlowCourse};
use super::session::Session;
use super::{Plan, resume};
use crate::compute::Compute;
use crate::config::{Config, DEFAULT_CACHE};
use crate::datasets::{Cut, DataSummary, Loader, Splits};
use crate::flow::{Batch, Encoding, Recipe, SamplingConfig, Slots};
use crate::infer::periodic::{Knowledge, Physics, Stages};
use crate::jobs::eval::{Scope, Split, evaluate_model};
use crate::jobs::footprint::check_training;
use crate::jobs::sample::Posterior;
use crate::report::{Evaluation, Report};
use crate::run::{EpochMetrics, Run, report_path};
use crate::runtime::progress::{Progress, Silent};
use crate::runtime::random::Stream;
use crate::runtime::ranks;
use crate::score::Metric;

/// Enough to give spread/skill to about 1% when the cosmology is fixed.
const CALIBRATION_CELLS: usize = 1 << 19;

pub struct Trained {
    pub run: Run,
    /// None without a network.
    pub best: Option<EpochMetrics>,
    pub validation: Evaluation,
}

/// Trains in `folder`, or carries on from its checkpoint.
pub fn train(
    mut config: Config,
    folder: &Path,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<Trained> {
    let mut claim = Claim::new(&config, folder, compute, progress)?;
    // From another working folder, a run still has its grids, whose snapshots may be gone.
    if let Ok(stored) = Run::open(folder)
        && !config.data.cache.exists()
        && config.data.cache.ends_with(DEFAULT_CACHE)
        && stored.config.data.cache.exists()
    {
        config.data.cache = stored.config.data.cache;
    }
    check_training(&config, 1, compute)?;
    let splits = Splits::find(&config.data, progress)?;
    let plan = Plan::new(&config, splits.train.len(), splits.validation.len());
    let spare_bytes = check_training(
        &config,
        config
            .train
            .piece(ranks::count())
            .min(plan.examples_per_epoch),
        compute,
    )?;
    let data = ranks::lead(|| DataSummary::measure(&config.data, &splits, progress))?;
    config.data.box_size = data.rules.box_size;
    if config.physics.cosmology == Knowledge::Given
        && let Some(pair) = splits
            .all()
            .find(|pair| !data.cosmologies.contains_key(&pair.id))
    {
        anyhow::bail!(
            "{}: physics.cosmology is given, but this file records none; name a table with data.params",
            pair.observation
        );
    }
    let is_resumed = claim.complete(progress)?;
    let mut run = Run {
        folder: folder.to_owned(),
        config,
        data,
        splits,
    };
    if is_resumed {
        run.data.rules = resume::check_resumable(&run)?;
    }
    let (
        Splits {
            train: all,
            validation,
            test,
        },
        train,
    ) = (&run.splits, run.training_pairs());
    let unused = if train.len() < all.len() {
        format!(" (of {}; see train.max_pairs)", all.len())
    } else {
        "".into()
    };
    progress.note(&format!(
        "data: {}; {} pairs to train{unused}, {} to validate, {} to test",
        run.data.origin,
        train.len(),
        validation.len(),
        test.len()
    ));

    let physics = (run.config.method.recipe == Recipe::Physics && !is_resumed).then(|| {
        let names: Vec<String> = train
            .iter()
            .map(|pair| pair.observation.to_string())
            .collect();
        let read = |index: usize| run.data.read_pair(&train[index]);
        let stages = Stages {
            finished: run.finished_stages(),
            save: &|filters| ranks::lead(|| run.save_stages(filters)),
        };
        ranks::agree(&stages.finished.len(), UNSHARED)?;
        if !stages.finished.is_empty() {
            progress.note(&format!(
                "resuming the fit after {} stages",
                stages.finished.len()
            ));
        }
        Physics::fit(
            run.config.physics,
            run.data.rules.setting(),
            &names,
            read,
            stages,
            progress,
        )
    });
    let physics = physics.transpose()?.map(std::sync::Arc::new);
    let network = (run.config.train.epochs > 0 || run.checkpoints().has_network())
        .then(|| run.config.network());
    let session = network.as_ref().map(|network| {
        Session::open(
            run.checkpoints(),
            &run.config,
            network,
            plan,
            compute,
            progress,
        )
    });
    let mut session = session.transpose()?;
    let was_finished = is_resumed && session.as_ref().is_none_or(Session::is_finished);
    ranks::lead(|| {
        if !session.as_ref().is_some_and(Session::keeps_settings) {
            run.save_settings()?;
        }
        physics
            .iter()
            .try_for_each(|physics| run.save_physics(physics))
    })?;

    // The estimate is rough, so examples take only part of what it leaves.
    let memory_gb = run.config.data.memory_gb.min(0.5 * spare_bytes / 1e9);
    let encoding = match physics.filter(|_| !ranks::is_leader()) {
        // Over NFS, another node may not see the new file yet.
        Some(physics) => Encoding::Whitened(physics),
        None => run.encoding()?,
    };
    session.iter_mut().try_for_each(|session| {
        session.run(|| course(&run, &encoding, plan, memory_gb, compute, progress))
    })?;
    ranks::dismiss();
    let validation = sample_validation(&run, compute, progress)?;
    let best = session
        .map(|mut session| session.record_calibration(&calibration(&validation)))
        .transpose()?;
    // The report may by now be `eval`'s.
    if !(was_finished && report_path(folder).exists()) {
        Report::of_evaluation(&validation, Some(&run))?.write(&report_path(folder))?;
    }
    Ok(Trained {
        run,
        best,
        validation,
    })
}

struct Pairs<'a> {
    run: &'a Run,
    training: Loader<'a>,
    validation: Loader<'a>,
    compute: &'a Compute,
}

/// `memory_gb` of the examples stay in memory, which the two splits share in proportion to their sizes.
fn course<'a>(
    run: &'a Run,
    encoding: &'a Encoding,
    plan: Plan,
    memory_gb: f64,
    compute: &'a Compute,
    progress: &dyn Progress,
) -> Result<FlowCourse<'a, Pairs<'a>>> {
    let (training, validation) = (
        run.training_pairs(),
        &run.splits.validation[..plan.validation_pairs],
    );
    let pairs = training.len() + validation.len();
    progress.begin("preparing examples", 0, pairs);
    let load = |own| {
        let memory_gb = memory_gb * <[_]>::len(own) as f64 / pairs as f64;
        Loader::new(
            own,
            &run.data,
            encoding,
            memory_gb,
            &run.config.data.cache,
            progress,
        )
    };
    Ok(FlowCourse {
        examples: Pairs {
            run,
            training: load(training)?,
            validation: load(validation)?,
            compute,
        },
        validation: [plan.validation_pairs, plan.validation_draws()],
        objective: run.config.objective(compute),
        config: &run.config.train,
        compute,
    })
}

impl Examples for Pairs<'_> {
    fn batch(
        &self,
        is_training: bool,
        indices: &[usize],
        slots: Slots,
        stream: Stream,
    ) -> Result<Batch> {
        let cut = Cut {
            side: self.run.config.example_shape().0,
            augment: is_training && self.run.config.train.augment,
        };
        if is_training {
            &self.training
        } else {
            &self.validation
        }
        .batch(indices, slots, cut, stream)
    }

    fn calibrate(&self) -> Result<Calibration> {
        Ok(calibration(&sample_validation(
            self.run,
            self.compute,
            &Silent,
        )?))
    }
}

/// Samples a few pairs with the saved weights, since a falling loss does not show that the error bars are right.
fn sample_validation(run: &Run, compute: &Compute, progress: &dyn Progress) -> Result<Evaluation> {
    let sampling = SamplingConfig {
        steps: run.config.sample.steps.min(10),
        samples: 2,
        ..run.config.sample
    };
    let posterior = Posterior {
        run,
        sampling,
        seed: run.config.train.seed,
        batch: Some(1),
        compute,
    };
    let pairs = Some((CALIBRATION_CELLS / run.config.data.grid.pow(3)).clamp(1, 8));
    evaluate_model(
        &posterior,
        Scope {
            split: Split::Validation,
            pairs,
            evolved: 0,
        },
        progress,
    )
}

fn calibration(validation: &Evaluation) -> Calibration {
    let score = |metric| validation.scores.as_ref()?.get(metric);
    Calibration {
        vrmse: score(Metric::Vrmse),
        spread_skill: score(Metric::SpreadSkill),
        summary: validation.summary(),
    }
}
