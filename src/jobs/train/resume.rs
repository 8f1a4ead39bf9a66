//! Whether a run may go on under the config and the data that it is now given.

use anyhow::{Result, ensure};

use crate::config::{Config, TrainConfig};
use crate::data::FieldRules;
use crate::flow::Recipe;
use crate::posterior::Knowledge;
use crate::run::Run;

/// Only the length of training, where the data lies, the memory budget, the checkpoint interval and the sampling
/// defaults may change on a restart, and the network's settings until it has a checkpoint. Returns the rules that
/// the run was fitted under.
pub(super) fn check_resumable(run: &Run) -> Result<FieldRules> {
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
    let schemes = |rules: &FieldRules| (rules.setting().scheme, rules.setting().target_scheme);
    if schemes(&stored.data.rules) == schemes(&run.data.rules) {
        (stored.config.data.mas, stored.config.data.target_mas) = (data.mas, data.target_mas);
    }
    if run.has_diverged() {
        stored.config.train.learning_rate = stored.config.train.learning_rate.min(train.learning_rate);
    }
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
            && stored.data.rules.agree_with(&run.data.rules)
            && (physics.cosmology == Knowledge::Unknown || given(&stored) == given(run)),
        "{folder}: the data has changed since this run began; train into another folder with --out"
    );
    Ok(stored.data.rules)
}
