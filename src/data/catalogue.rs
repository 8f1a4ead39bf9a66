//! Finds the pairs that a config points at, and splits them by simulation number.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{DataConfig, snapshot_tree};
use crate::io::fields::FieldAddress;
use crate::progress::Progress;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub id: u64,
    pub observation: FieldAddress,
    pub target: FieldAddress,
}

impl Pair {
    fn in_one_file(id: u64, path: &Path) -> Self {
        Self { id, observation: FieldAddress::whole_file(path), target: FieldAddress::whole_file(path) }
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
        let [training, validation] =
            config.split_sizes(train.len()).with_context(|| config.path.display().to_string())?;
        let test = train.split_off(training + validation);
        let validation = train.split_off(training);
        Ok(Self { train, validation, test })
    }

    pub fn all(&self) -> impl Iterator<Item = &Pair> {
        [&self.train, &self.validation, &self.test].into_iter().flatten()
    }

    /// Points the held-out pairs at the same simulations in the place that `config` now names.
    pub fn relocate_held_out(&mut self, config: &DataConfig, progress: &dyn Progress) -> Result<()> {
        let found = find_pairs(config, progress)?;
        let moved = |pair: &Pair| found.iter().find(|other| other.id == pair.id).cloned();
        for pair in &mut self.test {
            *pair = moved(pair)
                .with_context(|| format!("{}: test simulation {} is not here", config.path.display(), pair.id))?;
        }
        // The test split alone may have been copied.
        self.validation = self.validation.iter().map(|pair| moved(pair).unwrap_or(pair.clone())).collect();
        Ok(())
    }
}

fn find_pairs(config: &DataConfig, progress: &dyn Progress) -> Result<Vec<Pair>> {
    if let (Some(observation), Some(target)) = (&config.observation, &config.target) {
        return match_patterns(&config.path, observation, target, progress);
    }
    let mut files = numbered(&config.path, "{id}.h5")?;
    if files.is_empty() {
        let mut folders = numbered(&config.path, "{id}")?;
        folders.retain(|_, path| path.is_dir());
        if folders.is_empty() {
            bail!(no_data(config));
        }
        files = snapshot_tree::cached_pairs(config, &folders, progress)?;
    }
    Ok(files.iter().map(|(id, path)| Pair::in_one_file(*id, path)).collect())
}

fn no_data(config: &DataConfig) -> String {
    let (path, grid, suite) = (config.path.display(), config.grid, config.suite.name());
    format!(
        "{path}: no training data here. Either\n  \
         - fetch Quijote's snapshots through Globus (https://quijote-simulations.readthedocs.io/en/latest/access.html) and\n    \
         pass --set data.path=FOLDER, where FOLDER holds 0/ICs, 0/snapdir_004, 1/ICs and so on; or\n  \
         - name your own grids with data.observation and data.target, such as \"z0_{{id}}.npy\"; or\n  \
         - make a stand-in: cosmoflow simulate --suite {suite} --grid {grid} --count 200 --out {:?}",
        config.path
    )
}

fn match_patterns(folder: &Path, observation: &str, target: &str, progress: &dyn Progress) -> Result<Vec<Pair>> {
    let fields = |pattern: &str| {
        let FieldAddress { path, dataset } = FieldAddress::parse(pattern);
        let files = numbered(folder, &path.to_string_lossy())?;
        ensure!(!files.is_empty(), "{}: no file matches this pattern", folder.join(path).display());
        Ok(files
            .into_iter()
            .map(|(id, path)| (id, FieldAddress { path, dataset: dataset.clone() }))
            .collect::<BTreeMap<_, _>>())
    };
    let (observations, targets) = (fields(observation)?, fields(target)?);
    for (own, others) in [(&observations, &targets), (&targets, &observations)] {
        for (id, field) in own.iter().filter(|(id, _)| !others.contains_key(id)) {
            progress.note(&format!("leaving out simulation {id}: {field} has no partner"));
        }
    }
    let pair = |(id, observation)| Some(Pair { id, observation, target: targets.get(&id)?.clone() });
    Ok(observations.into_iter().filter_map(pair).collect())
}

/// The paths under `folder` that match `pattern`, where each `{id}` is the same number, padded or not.
fn numbered(folder: &Path, pattern: &str) -> Result<BTreeMap<u64, PathBuf>> {
    let in_folder = folder.join(pattern).components().collect::<PathBuf>();
    let in_folder = in_folder.to_string_lossy();
    let literals: Vec<&str> = in_folder.split("{id}").collect();
    let wildcard = literals.iter().map(|text| glob::Pattern::escape(text)).collect::<Vec<_>>().join("[0-9]*");
    let mut found = BTreeMap::new();
    for path in glob::glob(&wildcard)? {
        let path = path?;
        if let Some(id) = number_in(&path.to_string_lossy(), &literals)
            && let Some(other) = found.insert(id, path.clone())
        {
            bail!("{} and {} are both simulation {id}", other.display(), path.display());
        }
    }
    Ok(found)
}

fn number_in(path: &str, literals: &[&str]) -> Option<u64> {
    let (mut rest, mut id) = (path.strip_prefix(literals[0])?, None);
    for literal in &literals[1..] {
        let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let number = digits.parse().ok()?;
        rest = after.strip_prefix(literal).filter(|_| *id.get_or_insert(number) == number)?;
    }
    id.filter(|_| rest.is_empty())
}
