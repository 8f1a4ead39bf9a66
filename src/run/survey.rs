//! The run folder of a survey's model.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Checkpoints, PHYSICS, RECORD};
use crate::config::Config;
use crate::datasets::survey::{MockEntry, Mocks};
use crate::infer::survey::{Prior, SurveyConfig};
use crate::io::tensors;

pub struct SurveyRun {
    pub folder: PathBuf,
    pub config: Config,
    pub mocks: Mocks,
}

#[derive(Serialize, Deserialize)]
struct Record {
    mocks: Mocks,
}

impl SurveyRun {
    pub fn is_one(folder: &Path) -> bool {
        #[derive(Deserialize)]
        struct Peek {
            #[serde(rename = "mocks")]
            _mocks: serde::de::IgnoredAny,
        }
        fs::read(folder.join(RECORD))
            .is_ok_and(|record| serde_json::from_slice::<Peek>(&record).is_ok())
    }

    pub fn open(folder: &Path) -> Result<Self> {
        if !Self::is_one(folder) {
            // This names whatever else may be wrong with the folder.
            super::Run::open(folder)?;
            bail!(
                "{}: this model is for periodic boxes, not surveys",
                folder.display()
            );
        }
        let (config, Record { mocks }) =
            super::read_settings(folder, |record: &Record| record.mocks.frame.grid)?;
        Ok(Self {
            folder: folder.to_owned(),
            config,
            mocks,
        })
    }

    pub fn survey(&self) -> &SurveyConfig {
        self.config
            .survey
            .as_ref()
            .expect("a survey's run has that section")
    }

    pub fn checkpoints(&self) -> Checkpoints<'_> {
        Checkpoints(&self.folder)
    }

    /// As many as `train.max_pairs` allows.
    pub fn training_mocks(&self) -> &[MockEntry] {
        &self.mocks.train[..self.config.train.pairs_used(self.mocks.train.len())]
    }

    pub fn save_settings(&self) -> Result<()> {
        super::save_settings(
            &self.folder,
            &self.config,
            &Record {
                mocks: self.mocks.clone(),
            },
        )
    }

    pub fn prior(&self) -> Result<Prior> {
        tensors::read(&self.folder.join(PHYSICS), |prior: &mut Prior, _| {
            prior.check(self.config.data.grid)
        })
    }

    pub fn save_prior(&self, prior: &Prior) -> Result<()> {
        tensors::write(&self.folder.join(PHYSICS), &[], prior)
    }

    /// Of all that turns an observation and a seed into a sample.
    pub fn model_checksum(&self) -> Result<u32> {
        super::model_checksum(
            &self.folder,
            &(self.config.method, &self.config.model, self.survey()),
        )
    }
}
