//! A run folder: everything that training leaves for `sample`, `eval` and a restart.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use burn::tensor::{Tensor, TensorData};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::compute::Compute;
use crate::config::Config;
use crate::data::{DataSummary, Pair, Splits};
use crate::flow::{Encoding, Recipe, Sampler, SamplingConfig};
use crate::io::tensors::{self, NamedArray};
use crate::io::{FORMAT_VERSION, PROGRAM, atomic, check_format_version, in_file};
use crate::nn::{Network, UNet};
use crate::posterior::Physics;

/// Where runs go, and are looked for, by default.
pub const RUNS: &str = "runs";
const RECORD: &str = "run.json";
const CONFIG: &str = "config.toml";
const WEIGHTS: &str = "weights.safetensors";
const PHYSICS: &str = "physics.safetensors";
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
        atomic::write(&self.folder.join(CONFIG), toml::to_string(&self.config)?)
    }

    pub fn report_path(&self) -> PathBuf {
        self.folder.join("report.html")
    }

    pub fn encoding(&self) -> Result<Encoding> {
        if self.config.method.recipe != Recipe::Physics {
            return Ok(Encoding::Standardised(self.data.normalisation));
        }
        let physics = tensors::read(&self.folder.join(PHYSICS), |physics: &mut Physics, copy| {
            physics.check(self.config.physics)?;
            physics.tables_mut().try_for_each(|(name, table)| {
                table.values = vec![0.0; table.shape.iter().product()];
                copy(&name, &table.shape, &mut table.values)
            })
        })?;
        Ok(Encoding::Whitened(physics.into()))
    }

    pub fn save_physics(&self, physics: &Physics) -> Result<()> {
        let arrays =
            physics.tables().map(|(name, table)| NamedArray { name, shape: &table.shape, values: &table.values });
        tensors::write(&self.folder.join(PHYSICS), &arrays.collect::<Vec<_>>(), physics)
    }

    /// A run that trains no network takes no steps, whatever `sampling` asks.
    pub fn sampler(&self, sampling: SamplingConfig, compute: &Compute) -> Result<Sampler> {
        let (method, folder) = (self.config.method, self.folder.display());
        let has_no_network = self.config.train.epochs == 0 && !self.has_network();
        let config = SamplingConfig { steps: if has_no_network { 0 } else { sampling.steps }, ..sampling };
        ensure!(
            config.steps > 0 || method.recipe == Recipe::Physics,
            "{folder}: --steps 0 asks for the Gaussian posterior, which only method.recipe = \"physics\" has"
        );
        let network = (config.steps > 0).then(|| self.trained_network(compute)).transpose()?;
        Ok(Sampler { method, encoding: self.encoding()?, network, config, compute: compute.clone() })
    }

    fn trained_network(&self, compute: &Compute) -> Result<UNet> {
        let path = self.folder.join(WEIGHTS);
        ensure!(
            path.exists(),
            "{}: there are no weights yet; they appear after the first epoch",
            self.folder.display()
        );
        let network = self.config.network();
        let (weights, _): (_, EpochMetrics) = read_flat(&path, &network, &[""])?;
        Ok(network.with_weights(Tensor::from_data(TensorData::new(weights, [network.flat_length()]), &compute.device)))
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
    let note = tensors::read(path, |_, copy| {
        for (prefix, flat) in prefixes.iter().zip(values.chunks_mut(network.flat_length())) {
            for slot in network.slots() {
                copy(&format!("{prefix}{}", slot.name), &slot.shape, &mut flat[slot.range.clone()])?;
            }
        }
        Ok(())
    })?;
    Ok((values, note))
}
