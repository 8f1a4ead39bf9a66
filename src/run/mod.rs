//! A run folder: everything that training leaves for `sample`, `eval` and a restart.

mod fit;
mod network;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
pub use network::named_arrays;
use serde::{Deserialize, Serialize};

use crate::compute::Compute;
use crate::config::Config;
use crate::data::{DataSummary, Pair, Splits};
use crate::flow::{Recipe, Sampler, SamplingConfig};
use crate::io::{FORMAT_VERSION, PROGRAM, atomic, check_format_version, in_file};
use crate::progress::Progress;

/// Where runs go, and are looked for, by default.
pub const RUNS: &str = "runs";
const RECORD: &str = "run.json";
const CONFIG: &str = "config.toml";
const WEIGHTS: &str = "weights.safetensors";
const PHYSICS: &str = "physics.safetensors";
const STATE: &str = "state.safetensors";
const METRICS: &str = "metrics.jsonl";
/// Why training stopped, if its loss was not finite.
const DIVERGED: &str = "diverged.txt";
const REPORT: &str = "report.html";

pub struct Run {
    pub folder: PathBuf,
    pub config: Config,
    pub data: DataSummary,
    pub splits: Splits,
}

#[derive(Serialize, Deserialize)]
struct Record {
    format_version: u32,
    program: String,
    data: DataSummary,
    splits: Splits,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EpochMetrics {
    pub epoch: usize,
    pub step: usize,
    pub train_loss: f64,
    pub validation_loss: f64,
    pub learning_rate: f64,
    /// Spent training so far, over all restarts.
    pub seconds: f64,
    /// Of samples for the validation pairs, at the few epochs where they were drawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vrmse: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread_skill: Option<f64>,
}

impl Run {
    pub fn exists(folder: &Path) -> bool {
        [STATE, WEIGHTS, PHYSICS].iter().any(|name| folder.join(name).exists())
    }

    /// Whether the network's training has begun.
    pub fn has_network(&self) -> bool {
        [STATE, WEIGHTS].iter().any(|name| self.folder.join(name).exists())
    }

    /// As many as `train.max_pairs` allows.
    pub fn training_pairs(&self) -> &[Pair] {
        &self.splits.train[..self.config.train.pairs_used(self.splits.train.len())]
    }

    /// Training must not replace files of the user's own that have the names of a run's.
    pub fn check_usable(folder: &Path) -> Result<()> {
        let is_run = fs::read_to_string(folder.join(RECORD)).is_ok_and(|text| text.contains("\"cosmoflow "));
        if let Some(name) = [CONFIG, RECORD, METRICS, REPORT].iter().find(|name| !is_run && folder.join(name).exists())
        {
            bail!(
                "{}: this is not a run folder, and training would replace its {name}; choose another --out",
                folder.display()
            );
        }
        Ok(())
    }

    /// Holds the folder for this process until the file is dropped.
    pub fn lock(folder: &Path, progress: &dyn Progress) -> Result<File> {
        in_file(folder, || {
            fs::create_dir_all(folder)?;
            let file = File::create(folder.join(".lock"))?;
            if !atomic::lock(&file, "training in this folder")? {
                progress
                    .note("this file system has no locks, so a second process in this run folder would go unnoticed");
            }
            Ok(file)
        })
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let (record_path, config_path) = (folder.join(RECORD), folder.join(CONFIG));
        ensure!(record_path.exists(), "{}: this is not a run folder, as it has no {RECORD}", folder.display());
        let Record { data, splits, .. } = in_file(&record_path, || {
            let record: serde_json::Value = serde_json::from_slice(&fs::read(&record_path)?)?;
            check_format_version(u32::deserialize(&record["format_version"])?)?;
            Ok(Record::deserialize(record)?)
        })?;
        let config = in_file(&config_path, || {
            let config = Config::from_stored(&fs::read_to_string(&config_path)?)?;
            ensure!(config.data.grid == data.rules.grid, "data.grid is not the one that was trained");
            Ok(config)
        })?;
        Ok(Self { folder: folder.to_owned(), config, data, splits })
    }

    /// The run under `runs/` with the latest weights, among those for `grid` if given.
    pub fn newest(grid: Option<usize>) -> Result<Self> {
        let folders = fs::read_dir(RUNS).into_iter().flatten().flatten().map(|entry| entry.path());
        let fitted = |folder: &Path| {
            [WEIGHTS, PHYSICS].iter().find_map(|name| folder.join(name).metadata().ok()?.modified().ok())
        };
        let mut dated: Vec<_> = folders.filter_map(|folder| Some((fitted(&folder)?, folder))).collect();
        dated.sort();
        for (_, folder) in dated.iter().rev() {
            let run = Self::open(folder)?;
            let is_ready = run.config.train.epochs == 0 || folder.join(WEIGHTS).exists();
            if is_ready && grid.is_none_or(|grid| grid == run.config.data.grid) {
                return Ok(run);
            }
        }
        let wanted = grid.map_or(String::new(), |grid| format!(" for a {grid}³ grid"));
        bail!(
            "there is no trained run{wanted} in {RUNS}/; pass --model, or make one with `cosmoflow train` or `cosmoflow demo`"
        )
    }

    pub fn save_settings(&self) -> Result<()> {
        let record = Record {
            format_version: FORMAT_VERSION,
            program: PROGRAM.into(),
            data: self.data.clone(),
            splits: self.splits.clone(),
        };
        atomic::write(&self.folder.join(RECORD), serde_json::to_string_pretty(&record)?)?;
        atomic::write(&self.folder.join(CONFIG), toml::to_string(&self.config)?)?;
        fs::remove_file(self.folder.join(DIVERGED)).ok();
        Ok(())
    }

    pub fn record_divergence(&self, cause: &str) -> Result<()> {
        atomic::write(&self.folder.join(DIVERGED), cause)
    }

    pub fn has_diverged(&self) -> bool {
        self.folder.join(DIVERGED).exists()
    }

    pub fn report_path(&self) -> PathBuf {
        self.folder.join(REPORT)
    }

    /// Of all that turns an observation and a seed into a sample.
    pub fn model_checksum(&self) -> Result<u32> {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&serde_json::to_vec(&(self.config.method, &self.config.model, self.data.normalisation))?);
        for path in [WEIGHTS, PHYSICS].map(|name| self.folder.join(name)).iter().filter(|path| path.exists()) {
            hasher.update(&in_file(path, || Ok(fs::read(path)?))?);
        }
        Ok(hasher.finalize())
    }

    /// A run that trains no network takes no steps, whatever `sampling` asks.
    pub fn steps(&self, sampling: SamplingConfig) -> usize {
        if self.config.train.epochs == 0 && !self.has_network() { 0 } else { sampling.steps }
    }

    pub fn sampler(&self, sampling: SamplingConfig, compute: &Compute) -> Result<Sampler> {
        let (method, folder) = (self.config.method, self.folder.display());
        let config = SamplingConfig { steps: self.steps(sampling), ..sampling };
        ensure!(
            config.steps > 0 || method.recipe == Recipe::Physics,
            "{folder}: --steps 0 asks for the Gaussian posterior, which only method.recipe = \"physics\" has"
        );
        let network = (config.steps > 0).then(|| self.trained_network(compute)).transpose()?;
        Ok(Sampler { method, encoding: self.encoding()?, network, config, compute: compute.clone() })
    }

    pub fn save_history(&self, history: &[EpochMetrics]) -> Result<()> {
        let lines: Result<String> = history.iter().map(|epoch| Ok(serde_json::to_string(epoch)? + "\n")).collect();
        atomic::write(&self.folder.join(METRICS), lines?)
    }

    /// Empty for a run that was shared without its metrics.
    pub fn history(&self) -> Result<Vec<EpochMetrics>> {
        let path = self.folder.join(METRICS);
        if !path.exists() {
            return Ok(Vec::new());
        }
        in_file(&path, || fs::read_to_string(&path)?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect())
    }
}
