//! Training: the closed-form fit if the recipe has one, then the network, then its calibration.

mod calibration;
mod learner;
mod plan;
mod position;
mod session;

use std::path::Path;

use anyhow::{Result, ensure};
pub use learner::Learner;
pub use plan::Plan;
use session::Session;

use super::footprint::check_training;
use crate::compute::Compute;
use crate::config::{Config, TrainConfig};
use crate::data::{DataSummary, Splits};
use crate::flow::Recipe;
use crate::posterior::{Knowledge, Physics, Stages};
use crate::progress::Progress;
use crate::report::{Evaluation, Report};
use crate::run::{EpochMetrics, Run};

pub struct Trained {
    pub run: Run,
    /// None without a network.
    pub best: Option<EpochMetrics>,
    pub validation: Evaluation,
}

/// Trains in `folder`, or carries on from its checkpoint.
pub fn train(mut config: Config, folder: &Path, compute: &Compute, progress: &dyn Progress) -> Result<Trained> {
    Run::check_usable(folder)?;
    // A new folder is made only once the data has passed its checks.
    let lock = folder.exists().then(|| Run::lock(folder, progress)).transpose()?;
    check_training(&config, 1, compute)?;
    let splits = Splits::find(&config.data, progress)?;
    let examples = Plan::new(&config, splits.train.len(), splits.validation.len()).examples_per_epoch;
    let spare_bytes = check_training(&config, config.train.batch.min(examples), compute)?;
    let data = DataSummary::measure(&config.data, &splits, progress)?;
    config.data.box_size = data.rules.box_size;
    if config.physics.cosmology == Knowledge::Given
        && let Some(pair) = splits.all().find(|pair| !data.cosmologies.contains_key(&pair.id))
    {
        anyhow::bail!(
            "{}: physics.cosmology is given, but this file records none; name a table with data.params",
            pair.observation
        );
    }
    let run = Run { folder: folder.to_owned(), config, data, splits };
    let (Splits { train: all, validation, test }, train) = (&run.splits, run.training_pairs());
    let unused = if train.len() < all.len() { format!(" (of {}; see train.max_pairs)", all.len()) } else { "".into() };
    progress.note(&format!(
        "data: {}; {} pairs to train{unused}, {} to validate, {} to test",
        run.data.origin,
        train.len(),
        validation.len(),
        test.len()
    ));

    let _lock = lock.map_or_else(|| Run::lock(folder, progress), Ok)?;
    let is_resumed = Run::exists(folder);
    if is_resumed {
        check_resumable(&run)?;
    }
    let physics = (run.config.method.recipe == Recipe::Physics && !is_resumed).then(|| {
        let names: Vec<String> = train.iter().map(|pair| pair.observation.to_string()).collect();
        let read = |index: usize| run.data.reread_pair(&train[index]);
        let stages = Stages { finished: run.finished_stages(), save: &|filters| run.save_stages(filters) };
        if !stages.finished.is_empty() {
            progress.note(&format!("resuming the fit after {} stages", stages.finished.len()));
        }
        Physics::fit(run.config.physics, run.data.rules.setting(), &names, read, stages, progress)
    });
    let physics = physics.transpose()?;
    let network = (run.config.train.epochs > 0).then(|| run.config.network());
    let session = network.as_ref().map(|network| Session::open(&run, network, compute, progress));
    let mut session = session.transpose()?;
    run.save_settings()?;
    physics.iter().try_for_each(|physics| run.save_physics(physics))?;

    // The estimate is rough, so examples take only part of what it leaves.
    let memory_gb = run.config.data.memory_gb.min(0.5 * spare_bytes / 1e9);
    session.iter_mut().try_for_each(|session| session.run(memory_gb))?;
    let validation = calibration::calibration(&run, compute, progress)?;
    let best = session.map(|mut session| session.record_calibration(&validation)).transpose()?;
    Report::of_evaluation(&validation, Some(&run))?.write(&run.report_path())?;
    Ok(Trained { run, best, validation })
}

/// Only the length of training, where the data lies, the memory budget, the checkpoint interval and the sampling
/// defaults may change on a restart, and the network's settings until it has a checkpoint.
fn check_resumable(run: &Run) -> Result<()> {
    let (mut stored, folder) = (Run::open(&run.folder)?, run.folder.display());
    let Config { data, method, physics, model, train, sample } = &run.config;
    if !run.has_network() {
        stored.config.train = TrainConfig { max_pairs: stored.config.train.max_pairs, ..train.clone() };
        stored.config.model = model.clone();
    }
    if method.recipe != Recipe::Physics {
        stored.config.physics = *physics;
        (stored.config.model.stem_width, stored.config.model.stem_blocks) = (model.stem_width, model.stem_blocks);
    }
    (stored.config.train.epochs, stored.config.train.max_steps) = (train.epochs, train.max_steps);
    stored.config.train.checkpoint_seconds = train.checkpoint_seconds;
    (stored.config.data.memory_gb, stored.config.sample) = (data.memory_gb, *sample);
    (stored.config.data.path, stored.config.data.cache) = (data.path.clone(), data.cache.clone());
    stored.config.data.params.clone_from(&data.params);
    let (before, now) = (toml::to_string(&stored.config)?, toml::to_string(&run.config)?);
    let only_in = |own: &str, other: &str| {
        let lines = own.lines().filter(|line| !other.lines().any(|shared| shared == *line));
        lines.collect::<Vec<_>>().join(", ")
    };
    let quoted = shell_words::quote(&run.folder.to_string_lossy()).into_owned();
    ensure!(
        stored.config == run.config,
        "{folder}: this run was trained with [{}], not [{}]; resume it with `train --config {quoted}/config.toml \
         --out {quoted}`, or train into another folder with --out",
        only_in(&before, &now),
        only_in(&now, &before)
    );
    // JSON may round an f64's last bit.
    let given = |run: &Run| -> Vec<_> { run.data.cosmologies.values().map(ToString::to_string).collect() };
    ensure!(
        stored.data.checksums == run.data.checksums
            && (physics.cosmology == Knowledge::Unknown || given(&stored) == given(run)),
        "{folder}: the data has changed since this run began; train into another folder with --out"
    );
    Ok(())
}
