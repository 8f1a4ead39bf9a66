//! Finds the pairs that a config points at, and splits them by simulation number.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::patterns::{self, ID, numbered};
use super::{DataConfig, names, snapshot_tree};
use crate::io::fields::{CONTAINERS, FieldAddress, Role};
use crate::runtime::progress::Progress;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub id: u64,
    pub observation: FieldAddress,
    pub target: FieldAddress,
}

impl Pair {
    fn in_one_file(id: u64, path: &Path) -> Self {
        Self {
            id,
            observation: FieldAddress::whole_file(path),
            target: FieldAddress::whole_file(path),
        }
    }
}

/// The lowest simulation numbers train, the next validate and the highest test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Splits {
    pub train: Vec<Pair>,
    pub validation: Vec<Pair>,
    pub test: Vec<Pair>,
}

impl Splits {
    pub fn find(config: &DataConfig, progress: &dyn Progress) -> Result<Self> {
        let mut train = find_pairs(config, progress)?;
        let [training, validation] = config
            .split_sizes(train.len())
            .with_context(|| config.path.display().to_string())?;
        let test = train.split_off(training + validation);
        let validation = train.split_off(training);
        Ok(Self {
            train,
            validation,
            test,
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Pair> {
        [&self.train, &self.validation, &self.test]
            .into_iter()
            .flatten()
    }

    /// Points the held-out pairs at the same simulations in the place that `config` now names.
    pub fn relocate_held_out(
        &mut self,
        config: &DataConfig,
        progress: &dyn Progress,
    ) -> Result<()> {
        let found: BTreeMap<_, _> = find_pairs(config, progress)?
            .into_iter()
            .map(|pair| (pair.id, pair))
            .collect();
        let moved = |pair: &Pair| found.get(&pair.id).cloned();
        for pair in &mut self.test {
            *pair = moved(pair).with_context(|| {
                format!(
                    "{}: test simulation {} is not here",
                    config.path.display(),
                    pair.id
                )
            })?;
        }
        // The test split alone may have been copied.
        self.validation = self
            .validation
            .iter()
            .map(|pair| moved(pair).unwrap_or(pair.clone()))
            .collect();
        Ok(())
    }
}

fn find_pairs(config: &DataConfig, progress: &dyn Progress) -> Result<Vec<Pair>> {
    if let (Some(observation), Some(target)) = (&config.observation, &config.target) {
        return match_patterns(&config.path, observation, target, progress);
    }
    let in_files = |files: BTreeMap<u64, PathBuf>| {
        files
            .iter()
            .map(|(id, path)| Pair::in_one_file(*id, path))
            .collect()
    };
    let mut files = BTreeMap::new();
    for extension in CONTAINERS.iter().rev() {
        files.append(&mut numbered(&config.path, &format!("{ID}.{extension}"))?);
    }
    if !files.is_empty() {
        return Ok(in_files(files));
    }
    let folders = snapshot_tree::simulations(config)?;
    if !snapshot_tree::is_tree(config, &folders)?
        && let Some([observation, target]) = names::guess_patterns(config)?
    {
        progress.note(&format!(
            "by their names, the observations are {observation} and the targets {target}"
        ));
        return match_patterns(&config.path, &observation, &target, progress);
    }
    if folders.is_empty() {
        bail!(no_data(config));
    }
    snapshot_tree::cached_pairs(config, &folders, progress).map(in_files)
}

fn no_data(config: &DataConfig) -> String {
    let (path, grid, suite) = (config.path.display(), config.grid, config.suite.name());
    format!(
        "{path}: no training data here. Either\n  \
         - fetch Quijote's snapshots through Globus (https://quijote-simulations.readthedocs.io/en/latest/access.html) and\n    \
         pass --set data.path=FOLDER, where FOLDER holds 0/ICs, 0/snapdir_004, 1/ICs and so on; or\n  \
         - name your own grids with data.observation and data.target, such as \"z0_{{id}}.npy\"; or\n  \
         - make a stand-in: cosmoflow simulate --suite {suite} --grid {grid} --count 200 --out {}",
        shell_words::quote(&config.path.to_string_lossy())
    )
}

fn match_patterns(
    folder: &Path,
    observation: &str,
    target: &str,
    progress: &dyn Progress,
) -> Result<Vec<Pair>> {
    let observations = patterns::fields(folder, observation, Role::Observation)?;
    let targets = patterns::fields(folder, target, Role::Target)?;
    // A stack that lacks a row cannot say which, and every later one would be paired wrongly.
    ensure!(
        observation.contains(ID) && target.contains(ID) || observations.keys().eq(targets.keys()),
        "{}: a stack's row i is simulation i, but {observation} has {} fields and {target} {}, or they are numbered otherwise",
        folder.display(),
        observations.len(),
        targets.len()
    );
    for (own, others) in [(&observations, &targets), (&targets, &observations)] {
        for (id, field) in own.iter().filter(|(id, _)| !others.contains_key(id)) {
            progress.note(&format!(
                "leaving out simulation {id}: {field} has no partner"
            ));
        }
    }
    let pair = |(id, observation)| {
        Some(Pair {
            id,
            observation,
            target: targets.get(&id)?.clone(),
        })
    };
    Ok(observations.into_iter().filter_map(pair).collect())
}
