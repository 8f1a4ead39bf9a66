//! What training does with pairs of periodic fields.

use std::path::Path;

use anyhow::{Result, bail};

use super::claim::agree_on_folder;
use super::small_boxes::adopt_small_boxes;
use super::{Job, correctors, piece_size};
use crate::compute::Compute;
use crate::config::{Config, DEFAULT_CACHE};
use crate::datasets::{DataSummary, Splits};
use crate::flow::Recipe;
use crate::grid::Grid;
use crate::infer::Encoding;
use crate::infer::stages::{Correcting, CorrectorConfig, Estimates, Fitting, Knowledge, Stages};
use crate::jobs::eval::{Scope, Split, evaluate_pairs};
use crate::model::footprint::check_training;
use crate::model::{Model, Options};
use crate::report::Evaluation;
use crate::run::{Pairs, RunFolder, TrainingData, plan};
use crate::runtime::progress::Progress;
use crate::runtime::ranks;
use crate::train::{ExampleKind, Examples, FlowTask};

/// So many cells give spread/skill to about 1% when the cosmology is fixed.
const CALIBRATION_CELLS: usize = 1 << 19;
const MAX_CALIBRATION_PAIRS: usize = 8;
const MAX_CALIBRATION_STEPS: usize = 10;
/// This many validation pairs join the training pairs in setting the limits on an observation.
const MAX_LIMITING_PAIRS: usize = 16;

/// Finds, checks and measures the pairs.
pub(super) fn find_data(
    mut config: Config,
    folder: &Path,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<RunFolder> {
    // From another working folder, a run still has its grids, whose snapshots may be gone.
    if let Ok(stored) = RunFolder::open(folder)
        && !config.data.cache.exists()
        && config.data.cache.ends_with(DEFAULT_CACHE)
        && stored.config.data.cache.exists()
    {
        config.data.cache = stored.config.data.cache;
    }
    let splits = Splits::find(&config.data, progress)?;
    adopt_small_boxes(&mut config, &splits.train[0], progress)?;
    if !config.corrector.is_unused() && config.train.pairs_used(splits.train.len()) < 2 {
        progress.note(
            "a corrector needs a second pair to measure its errors on, so the model is trained \
             without one",
        );
        config.corrector = CorrectorConfig::default();
    }
    // A batch that cannot fit is refused before every pair is read.
    let plan = plan(&config, splits.train.len(), splits.validation.len());
    check_training(&config, piece_size(&config, plan), compute)?;

    let (mut summary, splits) = ranks::lead(|| {
        DataSummary::measure(&config.data, &splits, RunFolder::exists(folder), progress)
    })?;
    if summary.rules.has_mass_weights && config.method.recipe != Recipe::Physics {
        progress.note("the published recipe takes the counts alone, without their mass weights");
        summary.rules.has_mass_weights = false;
    }
    config.data.box_size = summary.rules.box_size;
    if config.physics.cosmology == Knowledge::Given
        && let Some(pair) = splits
            .all()
            .find(|pair| !summary.cosmologies.contains_key(&pair.id))
    {
        bail!(
            "{}: physics.cosmology is given, but this file records none; name a table with \
             data.params",
            pair.observation
        );
    }
    Ok(RunFolder {
        folder: folder.to_owned(),
        config,
        data: TrainingData::Boxes(Pairs { summary, splits }),
    })
}

/// Returns the fit, and those of the training pairs' estimates that it had room to keep.
pub(super) fn fit(job: Job) -> Result<(Encoding, Estimates)> {
    let Job {
        run,
        plan,
        progress,
        ..
    } = job;
    let Pairs { summary, splits } = run.pairs()?;
    if run.config.method.recipe != Recipe::Physics {
        let encoding = Encoding::Standardised(summary.normalisation, summary.rules.setting());
        return Ok((encoding, Estimates::default()));
    }

    let stages = Stages {
        finished: run.finished_stages(),
        save: &|filters, correctors| ranks::lead(|| run.save_stages(filters, correctors)),
    };
    let finished = stages.finished.filters.len();
    agree_on_folder(&(finished, stages.finished.correctors.len()))?;
    if finished > 0 {
        progress.note(&format!("resuming the fit after {finished} stages"));
    } else {
        // Any checkpoints of correctors are those of a fit with other settings.
        ranks::lead(|| {
            run.discard_stages();
            Ok(())
        })?;
    }

    let training = &splits.train[..plan.used_pairs()];
    // A fit to one box knows one cosmology, and other boxes must not widen its limits to theirs.
    let limiting = if training.len() > 1 {
        MAX_LIMITING_PAIRS
    } else {
        0
    };
    let validation = splits.validation.iter().take(limiting);
    let pairs: Vec<_> = training.iter().chain(validation).collect();
    let names: Vec<_> = pairs
        .iter()
        .map(|pair| pair.observation.to_string())
        .collect();
    let (names, validation_names) = names.split_at(training.len());
    let correcting = Correcting {
        config: &run.config.corrector,
        pairs: plan.corrector_pairs,
        steps: run.corrector_steps(),
        train: &|lesson| correctors::train(job, lesson),
    };
    let fitting = Fitting {
        config: run.config.physics,
        correcting,
        precision: job.compute.precision,
        setting: summary.rules.setting(),
        names,
        validation_names,
        read: &|index| summary.read_pair(pairs[index]),
        device: &job.room.physics_device,
        keep_bytes: job.room.fit_bytes(&run.config, plan),
        overflow: Some(job.room.fit_overflow(&run.config)),
        progress,
    };
    let (physics, estimates) = fitting.run(stages)?;
    Ok((Encoding::Whitened(physics.into()), estimates))
}

pub(super) fn flow_task(
    job: Job<'_>,
    encoding: Encoding,
    estimates: Estimates,
) -> Result<FlowTask<'_>> {
    let Job {
        run, plan, compute, ..
    } = job;
    let Pairs { summary, splits } = run.pairs()?;
    let training = &splits.train[plan.corrector_pairs..plan.used_pairs()];
    let pairs: Vec<_> = training.iter().chain(&splits.validation).collect();

    let cache = encoding
        .is_costly()
        .then_some(run.config.data.cache.as_path());
    let budget = job.room.budget(cache);
    let workplace = job.room.workplace(encoding.is_costly());
    let make = move |index: usize| {
        let (observation, target) = summary.read_pair(pairs[index])?;
        let kept = estimates.take(plan.corrector_pairs + index);
        let fields = encoding.example(&observation, &target, kept, &workplace)?;
        Ok(Grid::stack(&fields))
    };
    let grid = run.config.data.grid;
    Ok(FlowTask {
        examples: Examples::prepare(plan, grid, &compute.device, budget, make, job.progress)?,
        kind: ExampleKind::PeriodicBox {
            keeps_z: summary.rules.effects().redshift_space,
        },
        objective: run.config.objective(compute),
        config: &run.config.train,
    })
}

/// Draws two samples for each of a few validation pairs.
pub(super) fn score_validation(
    run: &RunFolder,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<Evaluation> {
    let config = &run.config;
    let options = Options {
        samples: Some(2),
        steps: Some(config.sample.steps.min(MAX_CALIBRATION_STEPS)),
        solver: None,
        seed: Some(config.train.seed),
        batch: Some(1),
        ..Options::default()
    };
    let model = Model::new(run.clone(), options, compute)?;
    let pairs = CALIBRATION_CELLS / config.data.grid.pow(3);
    let scope = Scope {
        split: Split::Validation,
        pairs: Some(pairs.clamp(1, MAX_CALIBRATION_PAIRS)),
        evolved: 0,
        grid: None,
    };
    evaluate_pairs(&model, scope, progress)
}
