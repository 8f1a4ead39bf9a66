//! A run folder: everything that training leaves for `sample`, `eval` and a restart.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use burn::tensor::{Tensor, TensorData};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::compute::Compute;
use crate::config::Config;
use crate::data::{DataSummary, Splits};
use crate::flow::Sampler;
use crate::io::tensors::{self, NamedArray};
use crate::io::{FORMAT_VERSION, PROGRAM, atomic, check_format_version, in_file};
use crate::nn::Network;
use crate::random::Stream;

/// Where runs go, and are looked for, by default.
pub const RUNS: &str = "runs";
const RECORD: &str = "run.json";
const CONFIG: &str = "config.toml";
const WEIGHTS: &str = "weights.safetensors";
const STATE: &str = "state.safetensors";
/// The runs of the optimiser's state, in order.
const STATE_PREFIXES: [&str; 4] = ["weights/", "average/", "moment1/", "moment2/"];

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
}

impl Run {
    pub fn exists(folder: &Path) -> bool {
        folder.join(STATE).exists() || folder.join(WEIGHTS).exists()
    }

    /// Training writes a config.toml, which must not replace one of the user's own.
    pub fn check_usable(folder: &Path) -> Result<()> {
        let is_foreign = folder.join(CONFIG).exists() && !folder.join(RECORD).exists();
        ensure!(
            !is_foreign,
            "{}: this is not a run folder, and training would replace its {CONFIG}; choose another --out",
            folder.display()
        );
        Ok(())
    }

    /// Holds the folder for this process until the file is dropped.
    pub fn lock(folder: &Path) -> Result<File> {
        in_file(folder, || {
            fs::create_dir_all(folder)?;
            let file = File::create(folder.join(".lock"))?;
            // Some cluster file systems have no locks, and training must still work there.
            ensure!(
                !matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)),
                "another process is training in this folder"
            );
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
            let config: Config = toml::from_str(&fs::read_to_string(&config_path)?)?;
            config.validate()?;
            ensure!(config.data.grid == data.rules.grid, "data.grid is not the one that was trained");
            Ok(config)
        })?;
        Ok(Self { folder: folder.to_owned(), config, data, splits })
    }

    /// The run under `runs/` with the latest weights, among those for `grid` if given.
    pub fn newest(grid: Option<usize>) -> Result<Self> {
        let folders = fs::read_dir(RUNS).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut dated: Vec<_> = folders
            .filter_map(|folder| Some((folder.join(WEIGHTS).metadata().ok()?.modified().ok()?, folder)))
            .collect();
        dated.sort();
        for (_, folder) in dated.iter().rev() {
            let run = Self::open(folder)?;
            if grid.is_none_or(|grid| grid == run.config.data.grid) {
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
        atomic::write(&self.folder.join(CONFIG), toml::to_string(&self.config)?)
    }

    pub fn report_path(&self) -> PathBuf {
        self.folder.join("report.html")
    }

    pub fn network(&self) -> Network {
        Network::new(&self.config.model, Stream::new(self.config.train.seed).named("weights"))
    }

    pub fn sampler(&self, compute: &Compute) -> Result<Sampler> {
        let path = self.folder.join(WEIGHTS);
        ensure!(
            path.exists(),
            "{}: there are no weights yet; they appear after the first epoch",
            self.folder.display()
        );
        let network = self.network();
        let (weights, _): (_, EpochMetrics) = read_flat(&path, &network, &[""])?;
        let weights = Tensor::from_data(TensorData::new(weights, [network.flat_length()]), &compute.device);
        Ok(Sampler {
            network: network.with_weights(weights),
            normalisation: self.data.normalisation,
            compute: compute.clone(),
        })
    }

    pub fn save_weights(&self, network: &Network, weights: &[f32], metrics: &EpochMetrics) -> Result<()> {
        write_flat(&self.folder.join(WEIGHTS), network, &[""], weights, metrics)
    }

    pub fn save_state(&self, network: &Network, state: &[f32], position: &impl Serialize) -> Result<()> {
        write_flat(&self.folder.join(STATE), network, &STATE_PREFIXES, state, position)
    }

    pub fn load_state<Position: DeserializeOwned>(&self, network: &Network) -> Result<(Vec<f32>, Position)> {
        read_flat(&self.folder.join(STATE), network, &STATE_PREFIXES)
            .context("cannot resume this run; train into another folder with --out")
    }

    pub fn save_history(&self, history: &[EpochMetrics]) -> Result<()> {
        let lines: Result<String> = history.iter().map(|epoch| Ok(serde_json::to_string(epoch)? + "\n")).collect();
        atomic::write(&self.folder.join("metrics.jsonl"), lines?)
    }

    /// Empty for a run that was shared without its metrics.
    pub fn history(&self) -> Result<Vec<EpochMetrics>> {
        let path = self.folder.join("metrics.jsonl");
        if !path.exists() {
            return Ok(Vec::new());
        }
        in_file(&path, || fs::read_to_string(&path)?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect())
    }
}

/// Stores flat vectors, one for each prefix, by parameter name, so files outlive a change of layout.
pub fn named_arrays<'a>(network: &'a Network, prefixes: &[&str], values: &'a [f32]) -> Vec<NamedArray<'a>> {
    let mut arrays = Vec::new();
    for (prefix, flat) in prefixes.iter().zip(values.chunks(network.flat_length())) {
        for slot in network.slots() {
            arrays.push(NamedArray {
                name: format!("{prefix}{}", slot.name),
                shape: &slot.shape,
                values: &flat[slot.range.clone()],
            });
        }
    }
    arrays
}

fn write_flat(path: &Path, network: &Network, prefixes: &[&str], values: &[f32], note: &impl Serialize) -> Result<()> {
    tensors::write(path, &named_arrays(network, prefixes, values), note)
}

fn read_flat<Note: DeserializeOwned>(path: &Path, network: &Network, prefixes: &[&str]) -> Result<(Vec<f32>, Note)> {
    let mut values = vec![0.0; prefixes.len() * network.flat_length()];
    let note = tensors::read(path, |copy| {
        for (prefix, flat) in prefixes.iter().zip(values.chunks_mut(network.flat_length())) {
            for slot in network.slots() {
                copy(&format!("{prefix}{}", slot.name), &slot.shape, &mut flat[slot.range.clone()])?;
            }
        }
        Ok(())
    })?;
    Ok((values, note))
}
