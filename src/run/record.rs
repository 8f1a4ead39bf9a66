//! A run's settings and the record of its data: `config.toml` and `run.json`.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{CONFIG, DIVERGED, RECORD, RunFolder, files};
use crate::config::Config;
use crate::datasets::survey::Mocks;
use crate::datasets::{DataSummary, Splits};
use crate::io::{FORMAT_VERSION, PROGRAM, atomic, check_format_version, in_file};

/// What a model was trained on.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a process holds only one or two")]
pub enum TrainingData {
    Boxes(Pairs),
    Surveys(Mocks),
}

/// Periodic boxes, each as a pair of an observation and its initial conditions.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pairs {
    #[serde(rename = "data")]
    pub summary: DataSummary,
    pub splits: Splits,
}

/// The record of a survey's run, which is told from the other kind by its one key.
#[derive(Serialize, Deserialize)]
struct SurveyRecord<M> {
    mocks: M,
}

#[derive(Serialize)]
struct Stamped<R> {
    format_version: u32,
    program: &'static str,
    #[serde(flatten)]
    record: R,
}

impl RunFolder {
    pub fn open(folder: &Path) -> Result<Self> {
        let record_path = folder.join(RECORD);
        ensure!(
            files::exists(&record_path),
            "{}: this is not a run folder, as it has no {RECORD}; `cosmoflow models` lists the \
             available models",
            folder.display()
        );
        let data = in_file(&record_path, || {
            TrainingData::from_json(&files::read(&record_path)?)
        })?;

        let config_path = folder.join(CONFIG);
        let config = in_file(&config_path, || {
            let config = Config::from_stored(str::from_utf8(&files::read(&config_path)?)?)?;
            data.check_config(&config)?;
            Ok(config)
        })?;
        Ok(Self {
            folder: folder.to_owned(),
            config,
            data,
        })
    }

    pub fn save_settings(&self) -> Result<()> {
        atomic::write(&self.folder.join(RECORD), self.data.to_json()?)?;
        atomic::write(&self.folder.join(CONFIG), toml::to_string(&self.config)?)?;
        fs::remove_file(self.folder.join(DIVERGED)).ok();
        Ok(())
    }
}

impl TrainingData {
    fn from_json(json: &[u8]) -> Result<Self> {
        let record: serde_json::Value = serde_json::from_slice(json)?;
        check_format_version(u32::deserialize(&record["format_version"])?)?;
        if record.get("mocks").is_some() {
            Ok(Self::Surveys(SurveyRecord::deserialize(record)?.mocks))
        } else {
            Ok(Self::Boxes(Pairs::deserialize(record)?))
        }
    }

    fn to_json(&self) -> Result<String> {
        match self {
            Self::Boxes(pairs) => stamped(pairs),
            Self::Surveys(mocks) => stamped(SurveyRecord { mocks }),
        }
    }

    /// Checks that a stored config has not been edited into one for other data.
    fn check_config(&self, config: &Config) -> Result<()> {
        let grid = match self {
            Self::Boxes(pairs) => pairs.summary.rules.grid,
            Self::Surveys(mocks) => mocks.frame.grid,
        };
        ensure!(
            config.data.grid == grid,
            "data.grid is not the one that was trained; undo any edits to the run's config.toml"
        );
        ensure!(
            config.survey.is_some() == matches!(self, Self::Surveys(_)),
            "[survey] is not as it was in training; undo any edits to the run's config.toml"
        );
        Ok(())
    }
}

fn stamped(record: impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(&Stamped {
        format_version: FORMAT_VERSION,
        program: PROGRAM,
        record,
    })?)
}
