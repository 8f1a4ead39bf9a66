//! The two older views of a run folder, which stay until their users have moved to [`RunFolder`].

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Checkpoints, Pairs, RunFolder, TrainingData};
use crate::compute::Compute;
use crate::config::Config;
use crate::datasets::survey::Mocks;
use crate::datasets::{DataSummary, Splits};
use crate::flow::{Encoding, Recipe, Sampler, SamplingConfig, Tiling};
use crate::grid::BoxSize;
use crate::infer::survey::{Prior, SurveyConfig};

pub struct Run {
    pub folder: PathBuf,
    pub config: Config,
    pub data: DataSummary,
    pub splits: Splits,
}

impl Run {
    pub fn of(run: &RunFolder) -> Result<Self> {
        let Pairs { summary, splits } = run.pairs()?.clone();
        Ok(Self {
            folder: run.folder.clone(),
            config: run.config.clone(),
            data: summary,
            splits,
        })
    }
    pub fn unified(&self) -> RunFolder {
        let pairs = Pairs {
            summary: self.data.clone(),
            splits: self.splits.clone(),
        };
        RunFolder {
            folder: self.folder.clone(),
            config: self.config.clone(),
            data: TrainingData::Boxes(pairs),
        }
    }
    pub fn exists(folder: &Path) -> bool {
        RunFolder::exists(folder)
    }
    pub fn check_usable(folder: &Path) -> Result<()> {
        RunFolder::check_usable(folder)
    }
    pub fn open(folder: &Path) -> Result<Self> {
        Self::of(&RunFolder::open(folder)?)
    }
    pub fn newest(grid: usize, box_size: Option<BoxSize>) -> Result<Self> {
        Self::of(&RunFolder::newest_for_box(grid, box_size)?)
    }
    pub fn checkpoints(&self) -> Checkpoints<'_> {
        Checkpoints(&self.folder)
    }
    pub fn model_checksum(&self) -> Result<u32> {
        self.unified().model_checksum()
    }
    pub fn steps(&self, sampling: SamplingConfig) -> usize {
        self.unified().steps(sampling)
    }
    pub fn encoding(&self) -> Result<Encoding> {
        self.unified().encoding()
    }

    pub fn sampler(
        &self,
        sampling: SamplingConfig,
        tiling: Option<Tiling>,
        compute: &Compute,
    ) -> Result<Sampler> {
        let method = self.config.method;
        let config = SamplingConfig {
            steps: self.steps(sampling),
            ..sampling
        };
        ensure!(
            config.steps > 0 || method.recipe == Recipe::Physics,
            "{}: --steps 0 asks for the Gaussian posterior, which only method.recipe = \"physics\" has",
            self.folder.display()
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

pub struct SurveyRun {
    pub folder: PathBuf,
    pub config: Config,
    pub mocks: Mocks,
}

impl SurveyRun {
    pub fn of(run: &RunFolder) -> Result<Self> {
        Ok(Self {
            folder: run.folder.clone(),
            config: run.config.clone(),
            mocks: run.mocks()?.clone(),
        })
    }
    pub fn unified(&self) -> RunFolder {
        RunFolder {
            folder: self.folder.clone(),
            config: self.config.clone(),
            data: TrainingData::Surveys(self.mocks.clone()),
        }
    }
    pub fn is_one(folder: &Path) -> bool {
        RunFolder::holds_survey(folder)
    }
    pub fn open(folder: &Path) -> Result<Self> {
        Self::of(&RunFolder::open(folder)?)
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
    pub fn prior(&self) -> Result<Prior> {
        crate::io::tensors::read(&self.folder.join(super::PHYSICS), |prior: &mut Prior, _| {
            prior.check(self.config.data.grid)
        })
    }
    pub fn model_checksum(&self) -> Result<u32> {
        self.unified().model_checksum()
    }
}
