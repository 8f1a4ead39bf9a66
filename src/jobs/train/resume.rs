//! Whether a run may go on under the config and the data that it is now given.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::config::{Config, TrainConfig};
use crate::datasets::FieldRules;
use crate::flow::Recipe;
use crate::infer::periodic::Knowledge;
use crate::run::{Checkpoints, Run};

/// Returns the rules that the run was fitted under.
pub(super) fn check_resumable(run: &Run) -> Result<FieldRules> {
    let mut stored = Run::open(&run.folder)?;
    let schemes = |rules: &FieldRules| (rules.setting().scheme, rules.setting().target_scheme);
    if schemes(&stored.data.rules) == schemes(&run.data.rules) {
        (stored.config.data.mas, stored.config.data.target_mas) =
            (run.config.data.mas, run.config.data.target_mas);
    }
    check_settings(run.checkpoints(), stored.config.clone(), &run.config)?;
    // JSON may round an f64's last bit.
    let given = |run: &Run| -> Vec<_> {
        run.data
            .cosmologies
            .values()
            .map(ToString::to_string)
            .collect()
    };
    let is_same = stored.data.checksums == run.data.checksums
        && stored.data.rules.agree_with(&run.data.rules)
        && (run.config.physics.cosmology == Knowledge::Unknown || given(&stored) == given(run));
    check_data(is_same, &run.folder)?;
    Ok(stored.data.rules)
}

pub(super) fn check_data(is_same: bool, folder: &Path) -> Result<()> {
    ensure!(
        is_same,
        "{}: the data has changed since this run began; train into another folder with --out",
        folder.display()
    );
    Ok(())
}

/// Only the length of training, where the data lies, the memory budgets, the checkpoint interval and the sampling
/// defaults may change on a restart, and the network's settings until it has a checkpoint.
pub(super) fn check_settings(
    files: Checkpoints,
    mut stored: Config,
    config: &Config,
) -> Result<()> {
    let (
        Config {
            data,
            method,
            physics,
            model,
            train,
            sample,
            ..
        },
        folder,
    ) = (config, files.0.display());
    if !files.has_network() {
        stored.train = TrainConfig {
            max_pairs: stored.train.max_pairs,
            ..train.clone()
        };
        stored.model = model.clone();
    }
    if method.recipe != Recipe::Physics {
        stored.physics = *physics;
        (stored.model.stem_width, stored.model.stem_blocks) = (model.stem_width, model.stem_blocks);
    }
    (stored.train.epochs, stored.train.max_steps) = (train.epochs, train.max_steps);
    if files.has_diverged() {
        stored.train.learning_rate = stored.train.learning_rate.min(train.learning_rate);
    }
    (stored.train.checkpoint_seconds, stored.train.micro_batch) =
        (train.checkpoint_seconds, train.micro_batch);
    (stored.data.memory_gb, stored.sample) = (data.memory_gb, *sample);
    (stored.data.path, stored.data.cache) = (data.path.clone(), data.cache.clone());
    stored.data.params.clone_from(&data.params);
    let (before, now) = (toml::to_string(&stored)?, toml::to_string(config)?);
    let only_in = |own: &str, other: &str| {
        let lines = own
            .lines()
            .filter(|line| !other.lines().any(|shared| shared == *line));
        lines.collect::<Vec<_>>().join(", ")
    };
    let quoted = shell_words::quote(&files.0.to_string_lossy()).into_owned();
    ensure!(
        stored == *config,
        "{folder}: this run was trained with [{}], not [{}]; resume it with `train --config {quoted}/config.toml \
         --out {quoted}`, or train into another folder with --out",
        only_in(&before, &now),
        only_in(&now, &before)
    );
    Ok(())
}
