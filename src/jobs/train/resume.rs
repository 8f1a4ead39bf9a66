//! Whether a run may go on under the config and the data that it is now given.

use anyhow::{Result, ensure};

use crate::compute::Precision;
use crate::config::{Config, TrainConfig};
use crate::datasets::FieldRules;
use crate::flow::Recipe;
use crate::infer::Encoding;
use crate::infer::stages::Knowledge;
use crate::run::{Checkpoints, Fit, Pairs, RunFolder, TrainingData};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// Checks a run against the one that its folder holds, and gives it the rules that it was fitted
/// under.
pub(super) fn check_resumable(run: &mut RunFolder) -> Result<()> {
    let mut stored = RunFolder::open(&run.folder)?;
    let has_same_data = match &mut run.data {
        TrainingData::Boxes(pairs) => {
            let stored_pairs = stored.pairs()?;
            let is_same = has_same_pairs(stored_pairs, pairs, run.config.physics.cosmology);
            let stored_rules = stored_pairs.summary.rules.clone();
            // It makes no difference whether the config or the files' labels name the schemes.
            if has_same_schemes(&stored_rules, &pairs.summary.rules) {
                stored.config.data.mas = run.config.data.mas;
                stored.config.data.target_mas = run.config.data.target_mas;
            }
            pairs.summary.rules = stored_rules;
            is_same
        }
        TrainingData::Surveys(mocks) => stored.mocks()?.has_the_files_of(mocks),
    };

    let has_same_split = training_ids(&stored) == training_ids(run);
    check_settings(stored.config, run)?;
    ensure!(
        has_same_data,
        "{}: the data has changed since this run began; train into another folder with {}",
        run.folder.display(),
        Choice::Out
    );
    // An older release did not look at the boxes' phases when it split them.
    ensure!(
        has_same_split,
        "{}: this run's held-out boxes share their phases with its training boxes, and it cannot \
         change its splits; train into another folder with {}",
        run.folder.display(),
        Choice::Out
    );
    Ok(())
}

/// Tells whether the run's correctors are now to have more steps than they had. All that follows
/// them in a run rests on their weights, so it must be made again too.
///
/// A survey's stages are free to change until its network has a checkpoint, so until then they are
/// fitted again.
pub(super) fn must_start_again(run: &RunFolder, progress: &dyn Progress) -> Result<bool> {
    if run.is_survey() {
        let has_stages = RunFolder::open(&run.folder)?.prior()?.has_stages();
        return Ok(!run.checkpoints().has_network() && (has_stages || run.fits_survey_stages()));
    }
    if run.config.corrector.is_unused() {
        return Ok(false);
    }
    let wanted = run.corrector_steps();
    let mut had = 0;
    let stored = RunFolder::open(&run.folder)?.fit(Precision::F32)?;
    if let Fit::Boxes(Encoding::Whitened(physics)) = stored
        && let Some(corrector) = physics.correctors().first()
    {
        had = corrector.steps;
    }
    if had < wanted {
        progress.note(&format!(
            "this run's correctors had {had} steps and are now to have {wanted}, so its training \
             starts again; its model stays as it is until the new fit is made"
        ));
    }
    Ok(had < wanted)
}

/// Lists the numbers of the training boxes. A survey's run has none.
fn training_ids(run: &RunFolder) -> Vec<u64> {
    match &run.data {
        TrainingData::Boxes(pairs) => pairs.splits.train.iter().map(|pair| pair.id).collect(),
        TrainingData::Surveys(_) => Vec::new(),
    }
}

fn has_same_schemes(stored: &FieldRules, now: &FieldRules) -> bool {
    stored.setting().scheme == now.setting().scheme
        && stored.setting().target_scheme == now.setting().target_scheme
}

fn has_same_pairs(stored: &Pairs, now: &Pairs, cosmology: Knowledge) -> bool {
    // These are compared as text, since JSON may round an f64's last bit.
    let cosmologies = |pairs: &Pairs| -> Vec<String> {
        pairs
            .summary
            .cosmologies
            .values()
            .map(ToString::to_string)
            .collect()
    };
    stored.summary.checksums == now.summary.checksums
        && stored.summary.mass_checksums == now.summary.mass_checksums
        && stored.summary.rules.agree_with(&now.summary.rules)
        && (cosmology == Knowledge::Unknown || cosmologies(stored) == cosmologies(now))
}

fn check_settings(mut stored: Config, run: &RunFolder) -> Result<()> {
    adopt_free_settings(&mut stored, &run.config, run.checkpoints());
    let before = toml::to_string(&stored)?;
    let now = toml::to_string(&run.config)?;
    let folder = run.folder.to_string_lossy();
    let quoted = shell_words::quote(&folder);
    ensure!(
        stored == run.config,
        "{folder}: this run was trained with [{}], not [{}]; resume it with `train {config} \
         {quoted}/config.toml {out} {quoted}`, or train into another folder with {out}",
        lines_only_in(&before, &now),
        lines_only_in(&now, &before),
        config = Choice::Config,
        out = Choice::Out
    );
    Ok(())
}

/// Copies into the `stored` config all that a restart may change.
fn adopt_free_settings(stored: &mut Config, now: &Config, files: Checkpoints) {
    // The network's settings are free until it has a checkpoint.
    if !files.has_network() {
        stored.train = TrainConfig {
            max_pairs: stored.train.max_pairs,
            ..now.train.clone()
        };
        stored.model = now.model.clone();
        if let Some((stored, now)) = stored.survey.as_mut().zip(now.survey.as_ref()) {
            stored.refinements = now.refinements;
        }
        // A run with no network at all may take on correctors, in place of its refinements.
        if stored.corrector.is_unused() && !now.corrector.is_unused() {
            stored.corrector = now.corrector.clone();
            stored.physics.refinements = now.physics.refinements;
        }
    }
    // A survey's model takes nothing from `[physics]`.
    if now.survey.is_some() {
        stored.physics = now.physics;
    }
    // The other recipes use none of these.
    if now.method.recipe != Recipe::Physics {
        stored.physics = now.physics;
        stored.model.stem_width = now.model.stem_width;
        stored.model.stem_blocks = now.model.stem_blocks;
    }
    if files.has_diverged() {
        stored.train.learning_rate = stored.train.learning_rate.min(now.train.learning_rate);
    }

    // The length of training, and the defaults for sampling.
    stored.train.epochs = now.train.epochs;
    stored.train.max_steps = now.train.max_steps;
    stored.sample = now.sample;

    // What the machine has to offer, and where the data lies on it.
    stored.train.checkpoint_seconds = now.train.checkpoint_seconds;
    stored.train.micro_batch = now.train.micro_batch;
    stored.data.memory_gb = now.data.memory_gb;
    stored.data.path.clone_from(&now.data.path);
    stored.data.cache.clone_from(&now.data.cache);
    stored.data.params.clone_from(&now.data.params);
}

fn lines_only_in(text: &str, other: &str) -> String {
    let is_shared = |line: &str| other.lines().any(|shared| shared == line);
    let lines: Vec<_> = text.lines().filter(|line| !is_shared(line)).collect();
    lines.join(", ")
}
