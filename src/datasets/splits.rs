//! Finds the pairs that a config points at, and splits them by simulation number.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::patterns::{self, ID, numbered};
use super::quijote_starts::pairs_with_remade_starts;
use super::{DataConfig, names, snapshot_tree};
use crate::cosmology::Suite;
use crate::io::fields::{CONTAINERS, FieldAddress, Role};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// A data set's pairs. The lowest simulation numbers train, the next validate and the highest test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Splits {
    pub train: Vec<Pair>,
    pub validation: Vec<Pair>,
    pub test: Vec<Pair>,
}

/// Where one simulation's observation and its initial conditions are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub id: u64,
    pub observation: FieldAddress,
    pub target: FieldAddress,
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
        self.train.iter().chain(&self.validation).chain(&self.test)
    }

    /// Points the pairs at the same simulations in the place that `config` now names.
    pub fn relocate(&mut self, config: &DataConfig, progress: &dyn Progress) -> Result<()> {
        let found: BTreeMap<u64, Pair> = find_pairs(config, progress)?
            .into_iter()
            .map(|pair| (pair.id, pair))
            .collect();

        for pair in &mut self.test {
            let Some(moved) = found.get(&pair.id) else {
                let folder = config.path.display();
                bail!(
                    "{folder}: the run's test simulation {} is not here",
                    pair.id
                );
            };
            pair.clone_from(moved);
        }
        // The test split alone may have been copied.
        for pair in self.train.iter_mut().chain(&mut self.validation) {
            if let Some(moved) = found.get(&pair.id) {
                pair.clone_from(moved);
            }
        }
        Ok(())
    }
}

/// Tries in turn the config's patterns, numbered pair files, grids whose names give their
/// redshifts, and a tree of snapshots.
fn find_pairs(config: &DataConfig, progress: &dyn Progress) -> Result<Vec<Pair>> {
    if let Some(observation) = &config.observation {
        return pairs_by_patterns(config, observation, config.target.as_deref(), progress);
    }

    // Where a simulation has files of several kinds, the earliest of the extensions wins.
    let mut files = BTreeMap::new();
    for extension in CONTAINERS.iter().rev() {
        files.append(&mut numbered(&config.path, &format!("{ID}.{extension}"))?);
    }
    if !files.is_empty() {
        return Ok(pairs_in_files(&files));
    }

    let folders = snapshot_tree::simulations(config)?;
    if !snapshot_tree::is_tree(config, &folders)?
        && let Some(patterns) = names::guess_patterns(config)?
    {
        let observation = &patterns.observation;
        let target = patterns.target.as_deref();
        let of_targets = target.map(|target| format!(" and the targets {target}"));
        progress.note(&format!(
            "by their names, the observations are {observation}{}",
            of_targets.unwrap_or_default()
        ));
        return pairs_by_patterns(config, observation, target, progress);
    }

    ensure!(!folders.is_empty(), how_to_get_data(config));
    let files = snapshot_tree::cached_pairs(config, &folders, progress)?;
    Ok(pairs_in_files(&files))
}

/// Without a `target`, the observations must be of Quijote's runs, whose starts can be remade.
fn pairs_by_patterns(
    config: &DataConfig,
    observation: &str,
    target: Option<&str>,
    progress: &dyn Progress,
) -> Result<Vec<Pair>> {
    if let Some(target) = target {
        return match_patterns(&config.path, observation, target, progress);
    }
    let observations = patterns::fields(&config.path, observation, Role::Observation)?;
    pairs_with_remade_starts(config, observations, progress)
}

/// Makes a pair of each file, which holds both fields.
fn pairs_in_files(files: &BTreeMap<u64, PathBuf>) -> Vec<Pair> {
    let pair = |(&id, path): (&u64, &PathBuf)| Pair {
        id,
        observation: FieldAddress::whole_file(path),
        target: FieldAddress::whole_file(path),
    };
    files.iter().map(pair).collect()
}

fn how_to_get_data(config: &DataConfig) -> String {
    let simulate = |kind: Choice| {
        format!(
            "cosmoflow simulate {kind} {} {} {} {} 200 {} {}",
            config.suite.name(),
            Choice::Grid,
            config.grid,
            Choice::Count,
            Choice::Out,
            shell_words::quote(&config.path.to_string_lossy())
        )
    };
    let mut without_download = String::new();
    if config.suite == Suite::Lh {
        without_download = format!(
            "- re-simulate Quijote's own runs, with no download:\n    {}\n  - fetch only its grids \
             3D_cubes/latin_hypercube/{ID}/df_m_{}_PCS_z=0.npy, whose initial conditions are \
             remade; or\n  ",
            simulate(Choice::Quijote),
            config.grid
        );
    }
    format!(
        "{}: no training data here. Either\n  \
         {without_download}- fetch Quijote's snapshots through Globus \
         (https://quijote-simulations.readthedocs.io/en/latest/access.html) and\n    \
         pass {} data.path=FOLDER, where FOLDER holds 0/ICs, 0/snapdir_004, 1/ICs and so on; or\n  \
         - name your own grids with data.observation and data.target, such as \"z0_{ID}.npy\"; \
         or\n  \
         - make a stand-in: {}",
        config.path.display(),
        Choice::Set,
        simulate(Choice::Suite)
    )
}

/// Pairs the fields that two patterns name, by simulation number.
fn match_patterns(
    folder: &Path,
    observation: &str,
    target: &str,
    progress: &dyn Progress,
) -> Result<Vec<Pair>> {
    let observations = patterns::fields(folder, observation, Role::Observation)?;
    let mut targets = patterns::fields(folder, target, Role::Target)?;

    // A stack that lacks a row cannot say which, and every later one would be paired wrongly.
    let has_stack = !observation.contains(ID) || !target.contains(ID);
    ensure!(
        !has_stack || observations.keys().eq(targets.keys()),
        "{}: a stack's row i is simulation i, but {observation} has {} fields and {target} {}, or \
         they are numbered otherwise",
        folder.display(),
        observations.len(),
        targets.len()
    );

    let leave_out = |id: u64, field: FieldAddress| {
        progress.note(&format!(
            "leaving out simulation {id}: {field} has no partner"
        ));
    };
    let mut pairs = Vec::new();
    for (id, observation) in observations {
        match targets.remove(&id) {
            Some(target) => pairs.push(Pair {
                id,
                observation,
                target,
            }),
            None => leave_out(id, observation),
        }
    }
    for (id, target) in targets {
        leave_out(id, target);
    }
    Ok(pairs)
}
