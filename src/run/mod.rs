//! A run folder: everything that training leaves for `sample`, `eval` and a restart.

mod checkpoints;
mod fit;
mod survey;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
pub use checkpoints::{Checkpoints, named_arrays};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use survey::SurveyRun;

use crate::compute::Compute;
use crate::config::Config;
use crate::datasets::{DataSummary, Pair, Splits};
use crate::flow::{Recipe, Sampler, SamplingConfig, Tiling};
use crate::grid::BoxSize;
use crate::io::{FORMAT_VERSION, PROGRAM, atomic, check_format_version, in_file};
use crate::runtime::progress::Progress;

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
    /// The DarkAI paper's measure, for its network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub f_sc: Option<f64>,
}

impl Run {
    pub fn exists(folder: &Path) -> bool {
        [STATE, WEIGHTS, PHYSICS]
            .iter()
            .any(|name| folder.join(name).exists())
    }

    pub fn checkpoints(&self) -> Checkpoints<'_> {
        Checkpoints(&self.folder)
    }

    /// As many as `train.max_pairs` allows.
    pub fn training_pairs(&self) -> &[Pair] {
        &self.splits.train[..self.config.train.pairs_used(self.splits.train.len())]
    }

    /// Training must not replace files of the user's own that have the names of a run's.
    pub fn check_usable(folder: &Path) -> Result<()> {
        let is_run =
            fs::read_to_string(folder.join(RECORD)).is_ok_and(|text| text.contains("\"cosmoflow "));
        if let Some(name) = [CONFIG, RECORD, METRICS, REPORT]
            .iter()
            .find(|name| !is_run && folder.join(name).exists())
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
        ensure!(
            !SurveyRun::is_one(folder),
            "{}: this is a survey's model, which takes only surveys",
            folder.display()
        );
        let (config, Record { data, splits }) =
            read_settings(folder, |record: &Record| record.data.rules.grid)?;
        Ok(Self {
            folder: folder.to_owned(),
            config,
            data,
            splits,
        })
    }

    /// The one under `runs/` for a periodic box on this grid, or else for a smaller box of the same cells.
    pub fn newest(grid: usize, box_size: Option<BoxSize>) -> Result<Self> {
        let larger = if box_size.is_none() {
            " (a larger box of a model's cells needs --box-size)"
        } else {
            ""
        };
        let description = format!(" for a {grid}³ grid{larger}");
        let find = |fits: &dyn Fn(&Config) -> bool| {
            newest(&description, |config| {
                config.survey.is_none() && fits(config)
            })
        };
        let has_cells = |Config { data, .. }: &Config| {
            box_size.is_some_and(|size| data.box_size.has_cells_of(data.grid, size, grid))
        };
        let extends = |config: &Config| {
            config.data.grid < grid && config.has_stem() && config.model.is_local()
        };
        // The last is of another box, which it will say.
        let folder =
            find(&|config| config.data.grid == grid && (box_size.is_none() || has_cells(config)))
                .or_else(|_| find(&|config| extends(config) && has_cells(config)))
                .or_else(|_| find(&|config| config.data.grid == grid));
        Self::open(&folder?)
    }

    pub fn save_settings(&self) -> Result<()> {
        save_settings(
            &self.folder,
            &self.config,
            &Record {
                data: self.data.clone(),
                splits: self.splits.clone(),
            },
        )
    }

    /// Of all that turns an observation and a seed into a sample.
    pub fn model_checksum(&self) -> Result<u32> {
        model_checksum(
            &self.folder,
            &(
                self.config.method,
                &self.config.model,
                self.data.normalisation,
            ),
        )
    }

    /// A run that trains no network takes no steps, whatever `sampling` asks.
    pub fn steps(&self, sampling: SamplingConfig) -> usize {
        if self.config.train.epochs == 0 && !self.checkpoints().has_network() {
            0
        } else {
            sampling.steps
        }
    }

    pub fn sampler(
        &self,
        sampling: SamplingConfig,
        tiling: Option<Tiling>,
        compute: &Compute,
    ) -> Result<Sampler> {
        let (method, folder) = (self.config.method, self.folder.display());
        let config = SamplingConfig {
            steps: self.steps(sampling),
            ..sampling
        };
        ensure!(
            config.steps > 0 || method.recipe == Recipe::Physics,
            "{folder}: --steps 0 asks for the Gaussian posterior, which only method.recipe = \"physics\" has"
        );
        let network = (config.steps > 0)
            .then(|| self.checkpoints().trained(&self.config.network(), compute))
            .transpose()?;
        Ok(Sampler {
            method,
            encoding: self.encoding()?,
            network,
            config,
            tiling,
            compute: compute.clone(),
        })
    }
}

pub fn report_path(folder: &Path) -> PathBuf {
    folder.join(REPORT)
}

/// Those that make up the model.
pub fn files(folder: &Path) -> [PathBuf; 5] {
    [CONFIG, RECORD, PHYSICS, WEIGHTS, STATE].map(|name| folder.join(name))
}

/// Of either kind of run.
pub fn read_config(folder: &Path) -> Result<Config> {
    Ok(if SurveyRun::is_one(folder) {
        SurveyRun::open(folder)?.config
    } else {
        Run::open(folder)?.config
    })
}

/// The run under `runs/` with the latest weights, among those that are `wanted`, which `description` puts in words.
pub fn newest(description: &str, wanted: impl Fn(&Config) -> bool) -> Result<PathBuf> {
    let folders = fs::read_dir(RUNS)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let fitted = |folder: &Path| {
        [WEIGHTS, PHYSICS]
            .iter()
            .find_map(|name| folder.join(name).metadata().ok()?.modified().ok())
    };
    let mut dated: Vec<_> = folders
        .filter_map(|folder| Some((fitted(&folder)?, folder)))
        .collect();
    dated.sort();
    for (_, folder) in dated.into_iter().rev() {
        let config = read_config(&folder)?;
        if (config.train.epochs == 0 || folder.join(WEIGHTS).exists()) && wanted(&config) {
            return Ok(folder);
        }
    }
    bail!(
        "there is no trained run{description} in {RUNS}/; pass --model, or make one with `cosmoflow train` or `cosmoflow demo`"
    )
}

/// `grid` finds the one that the record was made for.
fn read_settings<R: DeserializeOwned>(
    folder: &Path,
    grid: impl FnOnce(&R) -> usize,
) -> Result<(Config, R)> {
    let (record_path, config_path) = (folder.join(RECORD), folder.join(CONFIG));
    ensure!(
        record_path.exists(),
        "{}: this is not a run folder, as it has no {RECORD}",
        folder.display()
    );
    let record = in_file(&record_path, || {
        let record: serde_json::Value = serde_json::from_slice(&fs::read(&record_path)?)?;
        check_format_version(u32::deserialize(&record["format_version"])?)?;
        Ok(R::deserialize(record)?)
    })?;
    let config = in_file(&config_path, || {
        let config = Config::from_stored(&fs::read_to_string(&config_path)?)?;
        ensure!(
            config.data.grid == grid(&record),
            "data.grid is not the one that was trained"
        );
        ensure!(
            config.survey.is_some() == SurveyRun::is_one(folder),
            "[survey] is not as it was in training"
        );
        Ok(config)
    })?;
    Ok((config, record))
}

fn save_settings(folder: &Path, config: &Config, record: &impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Stamped<R> {
        format_version: u32,
        program: &'static str,
        #[serde(flatten)]
        record: R,
    }
    let stamped = Stamped {
        format_version: FORMAT_VERSION,
        program: PROGRAM,
        record,
    };
    atomic::write(
        &folder.join(RECORD),
        serde_json::to_string_pretty(&stamped)?,
    )?;
    atomic::write(&folder.join(CONFIG), toml::to_string(config)?)?;
    fs::remove_file(folder.join(DIVERGED)).ok();
    Ok(())
}

fn model_checksum(folder: &Path, settings: &impl Serialize) -> Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&serde_json::to_vec(settings)?);
    for path in [WEIGHTS, PHYSICS]
        .map(|name| folder.join(name))
        .iter()
        .filter(|path| path.exists())
    {
        hasher.update(&in_file(path, || Ok(fs::read(path)?))?);
    }
    Ok(hasher.finalize())
}
