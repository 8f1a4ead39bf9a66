//! Training: the closed-form fit if the recipe has one, then the network, then its calibration.

mod calibration;
mod learner;
mod plan;
mod position;
mod resume;
mod session;

use std::path::Path;

use anyhow::Result;
pub use learner::Learner;
pub use plan::Plan;
use session::Session;

use super::footprint::check_training;
use crate::compute::Compute;
use crate::config::{Config, DEFAULT_CACHE};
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
    let _lock = lock.map_or_else(|| Run::lock(folder, progress), Ok)?;
    let (mut run, is_resumed) = (Run { folder: folder.to_owned(), config, data, splits }, Run::exists(folder));
    if is_resumed {
        run.data.rules = resume::check_resumable(&run)?;
    }
    let (Splits { train: all, validation, test }, train) = (&run.splits, run.training_pairs());
    let unused = if train.len() < all.len() { format!(" (of {}; see train.max_pairs)", all.len()) } else { "".into() };
    progress.note(&format!(
        "data: {}; {} pairs to train{unused}, {} to validate, {} to test",
        run.data.origin,
        train.len(),
        validation.len(),
        test.len()
    ));

    let physics = (run.config.method.recipe == Recipe::Physics && !is_resumed).then(|| {
        let names: Vec<String> = train.iter().map(|pair| pair.observation.to_string()).collect();
        let read = |index: usize| run.data.read_pair(&train[index]);
        let stages = Stages { finished: run.finished_stages(), save: &|filters| run.save_stages(filters) };
        if !stages.finished.is_empty() {
            progress.note(&format!("resuming the fit after {} stages", stages.finished.len()));
        }
        Physics::fit(run.config.physics, run.data.rules.setting(), &names, read, stages, progress)
    });
    let physics = physics.transpose()?;
    let network = (run.config.train.epochs > 0 || run.has_network()).then(|| run.config.network());
    let session = network.as_ref().map(|network| Session::open(&run, network, compute, progress));
    let mut session = session.transpose()?;
    let was_finished = is_resumed && session.as_ref().is_none_or(Session::is_finished);
    if session.as_ref().is_some_and(Session::is_ahead) {
        progress.note("this config is shorter than the run so far, so the run's stored settings stay as they are");
    } else {
        run.save_settings()?;
    }
    physics.iter().try_for_each(|physics| run.save_physics(physics))?;

    // The estimate is rough, so examples take only part of what it leaves.
    let memory_gb = run.config.data.memory_gb.min(0.5 * spare_bytes / 1e9);
    session.iter_mut().try_for_each(|session| session.run(memory_gb))?;
    let validation = calibration::calibration(&run, compute, progress)?;
    let best = session.map(|mut session| session.record_calibration(&validation)).transpose()?;
    // The report may by now be `eval`'s.
    if !(was_finished && run.report_path().exists()) {
        Report::of_evaluation(&validation, Some(&run))?.write(&run.report_path())?;
    }
    Ok(Trained { run, best, validation })
}
