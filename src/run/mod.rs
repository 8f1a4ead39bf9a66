//! A run folder: everything that training leaves for `sample`, `eval` and a restart.

mod checkpoints;
mod completion;
mod files;
mod fit;
mod ready_made;
mod record;
mod search;
mod seen;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
pub use checkpoints::{Checkpoints, named_arrays};
pub use completion::{Completion, corrector_plan, plan};
pub use fit::Fit;
pub use record::{Pairs, TrainingData};
pub use search::{BoxKind, newest, newest_first};
pub use seen::SeenData;

use crate::config::Config;
use crate::config::SurveyConfig;
use crate::datasets::survey::Mocks;
use crate::flow::SamplingConfig;
use crate::io::{atomic, in_file};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
pub use crate::train::EpochMetrics;

/// The folder that runs go to, and are looked for in, by default.
pub const RUNS: &str = "runs";

const RECORD: &str = "run.json";
const CONFIG: &str = "config.toml";
const WEIGHTS: &str = "weights.safetensors";
const PHYSICS: &str = "physics.safetensors";
const STATE: &str = "state.safetensors";
const METRICS: &str = "metrics.jsonl";
/// This file says why training stopped, if its loss was not finite.
const DIVERGED: &str = "diverged.txt";
const REPORT: &str = "report.html";

/// A model of periodic boxes or of a survey, with the settings and the data that it was trained on.
#[derive(Clone)]
pub struct RunFolder {
    pub folder: PathBuf,
    pub config: Config,
    pub data: TrainingData,
}

impl RunFolder {
    /// Returns whether anything has been fitted or trained in the folder.
    pub fn exists(folder: &Path) -> bool {
        [STATE, WEIGHTS, PHYSICS]
            .iter()
            .any(|name| folder.join(name).exists())
    }

    /// Checks that training would replace none of the user's own files.
    pub fn check_usable(folder: &Path) -> Result<()> {
        let record = fs::read_to_string(folder.join(RECORD));
        if record.is_ok_and(|text| text.contains("\"cosmoflow ")) {
            return Ok(());
        }
        for name in [CONFIG, RECORD, METRICS, REPORT] {
            if folder.join(name).exists() {
                bail!(
                    "{}: this is not a run folder, and training would replace its {name}; choose \
                     another {}",
                    folder.display(),
                    Choice::Out
                );
            }
        }
        Ok(())
    }

    /// Holds the folder for this process until the file is dropped.
    pub fn lock(folder: &Path, progress: &dyn Progress) -> Result<File> {
        in_file(folder, || {
            fs::create_dir_all(folder)?;
            let file = File::create(folder.join(".lock"))?;
            if !atomic::lock(&file, "training in this folder")? {
                progress.note(
                    "this file system has no locks, so a second process in this run folder would \
                     go unnoticed",
                );
            }
            Ok(file)
        })
    }

    pub fn is_survey(&self) -> bool {
        matches!(self.data, TrainingData::Surveys(_))
    }

    /// Names the model in a way that holds in any working folder.
    pub fn address(&self) -> Result<PathBuf> {
        if self.is_ready_made() {
            return Ok(self.folder.clone());
        }
        Ok(std::path::absolute(&self.folder)?)
    }

    /// Describes the training data in words.
    pub fn origin(&self) -> &str {
        match &self.data {
            TrainingData::Boxes(pairs) => &pairs.summary.origin,
            TrainingData::Surveys(mocks) => &mocks.origin,
        }
    }

    /// Returns the data of a model of periodic boxes, and refuses a survey's model.
    pub fn pairs(&self) -> Result<&Pairs> {
        match &self.data {
            TrainingData::Boxes(pairs) => Ok(pairs),
            TrainingData::Surveys(_) => bail!(not_for_boxes(&self.folder)),
        }
    }

    pub fn pairs_mut(&mut self) -> Result<&mut Pairs> {
        match &mut self.data {
            TrainingData::Boxes(pairs) => Ok(pairs),
            TrainingData::Surveys(_) => bail!(not_for_boxes(&self.folder)),
        }
    }

    /// Returns the data of a survey's model, and refuses a model of periodic boxes.
    pub fn mocks(&self) -> Result<&Mocks> {
        match &self.data {
            TrainingData::Surveys(mocks) => Ok(mocks),
            TrainingData::Boxes(_) => bail!(not_for_surveys(&self.folder)),
        }
    }

    /// Returns the config's `[survey]`, and refuses a model of periodic boxes.
    pub fn survey(&self) -> Result<&SurveyConfig> {
        let survey = self.config.survey.as_ref();
        survey.with_context(|| not_for_surveys(&self.folder))
    }

    pub fn checkpoints(&self) -> Checkpoints<'_> {
        Checkpoints(&self.folder)
    }

    /// Returns whether the run has a network, or is going to train one.
    pub fn uses_network(&self) -> bool {
        self.config.train.epochs > 0 || self.checkpoints().has_network()
    }

    /// Returns whether the run is a survey's, whose network starts from stages.
    pub fn fits_survey_stages(&self) -> bool {
        self.uses_network() && self.survey().is_ok_and(SurveyConfig::has_stages)
    }

    /// Returns the flow's steps. A run that trains no network takes none, whatever is asked.
    pub fn steps(&self, sampling: SamplingConfig) -> usize {
        if self.uses_network() {
            sampling.steps
        } else {
            0
        }
    }

    /// Returns a checksum of all that turns an observation and a seed into a sample.
    pub fn model_checksum(&self) -> Result<u32> {
        let Config { method, model, .. } = &self.config;
        let settings = match &self.data {
            TrainingData::Boxes(pairs) => {
                serde_json::to_vec(&(method, model, pairs.summary.normalisation))?
            }
            TrainingData::Surveys(_) => serde_json::to_vec(&(method, model, self.survey()?))?,
        };

        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&settings);
        for name in [WEIGHTS, PHYSICS] {
            let path = self.folder.join(name);
            if files::exists(&path) {
                hasher.update(&in_file(&path, || files::read(&path))?);
            }
        }
        Ok(hasher.finalize())
    }
}

fn not_for_boxes(folder: &Path) -> String {
    format!(
        "{}: this is a survey's model, which takes only surveys",
        folder.display()
    )
}

fn not_for_surveys(folder: &Path) -> String {
    format!(
        "{}: this model is for periodic boxes, not surveys",
        folder.display()
    )
}

pub fn report_path(folder: &Path) -> PathBuf {
    folder.join(REPORT)
}

/// Lists the files that make up the model.
pub fn files(folder: &Path) -> [PathBuf; 5] {
    [CONFIG, RECORD, PHYSICS, WEIGHTS, STATE].map(|name| folder.join(name))
}

/// Lists every file that training may write, from the last to the first.
pub fn all_files(folder: &Path) -> [PathBuf; 8] {
    [
        REPORT, DIVERGED, METRICS, WEIGHTS, STATE, PHYSICS, RECORD, CONFIG,
    ]
    .map(|name| folder.join(name))
}

pub fn read_config(folder: &Path) -> Result<Config> {
    Ok(RunFolder::open(folder)?.config)
}
