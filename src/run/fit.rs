//! The files of the closed-form fit, which gives the Gaussian posterior.

use std::fs;

use anyhow::{Result, ensure};

use super::{PHYSICS, RunFolder, TrainingData};
use crate::flow::Recipe;
use crate::infer::Encoding;
use crate::infer::stages::{Physics, Table};
use crate::infer::wiener::Prior;
use crate::io::PROGRAM;
use crate::io::tensors::{self, Copier, NamedArray};

/// This file holds the finished stages of a fit that is still going on.
const STAGES: &str = "stages.safetensors";

/// What was fitted to the data before any network was trained.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a process holds only one or two")]
pub enum Fit {
    Boxes(Encoding),
    Surveys(Prior),
}

impl RunFolder {
    pub fn fit(&self) -> Result<Fit> {
        match self.data {
            TrainingData::Boxes(_) => self.encoding().map(Fit::Boxes),
            TrainingData::Surveys(_) => self.prior().map(Fit::Surveys),
        }
    }

    /// Reads the fit of a model of periodic boxes.
    pub fn encoding(&self) -> Result<Encoding> {
        let summary = &self.pairs()?.summary;
        let setting = summary.rules.setting();
        if self.config.method.recipe != Recipe::Physics {
            return Ok(Encoding::Standardised(summary.normalisation, setting));
        }
        let physics = tensors::read(&self.folder.join(PHYSICS), |physics: &mut Physics, copy| {
            physics.check(self.config.physics)?;
            physics.set_start_redshift(setting.start_redshift);
            for (name, table) in physics.tables_mut() {
                read_table(table, &name, copy)?;
            }
            Ok(())
        })?;
        Ok(Encoding::Whitened(physics.into()))
    }

    /// Reads the fit of a survey's model.
    pub fn prior(&self) -> Result<Prior> {
        let grid = self.mocks()?.frame.grid;
        tensors::read(&self.folder.join(PHYSICS), |prior: &mut Prior, _| {
            prior.check(grid)
        })
    }

    pub fn save_fit(&self, fit: &Fit) -> Result<()> {
        let path = self.folder.join(PHYSICS);
        match fit {
            // The normalisation is part of the record of the data.
            Fit::Boxes(Encoding::Standardised(..)) => {}
            Fit::Boxes(Encoding::Whitened(physics)) => {
                let tables = physics.tables();
                let arrays: Vec<_> = tables.map(|(name, table)| named(name, table)).collect();
                tensors::write(&path, &arrays, physics.as_ref())?;
                fs::remove_file(self.folder.join(STAGES)).ok();
            }
            Fit::Surveys(prior) => tensors::write(&path, &[], prior)?,
        }
        Ok(())
    }

    /// Saves the filters of the stages that are fitted so far.
    pub fn save_stages(&self, filters: &[Table]) -> Result<()> {
        let stages = filters.iter().enumerate();
        let arrays: Vec<_> = stages
            .map(|(stage, table)| named(stage.to_string(), table))
            .collect();
        let note = (self.fit_checksum()?, filters);
        tensors::write(&self.folder.join(STAGES), &arrays, &note)
    }

    /// Reads the stages that a killed fit had finished, if it had these settings and pairs.
    pub fn finished_stages(&self) -> Vec<Table> {
        let read = |(checksum, filters): &mut (u32, Vec<Table>), copy: Copier| {
            ensure!(*checksum == self.fit_checksum()?, "this is another fit");
            for (stage, table) in filters.iter_mut().enumerate() {
                read_table(table, &stage.to_string(), copy)?;
            }
            Ok(())
        };
        match tensors::read(&self.folder.join(STAGES), read) {
            Ok((_, filters)) => filters,
            Err(_) => Vec::new(),
        }
    }

    fn fit_checksum(&self) -> Result<u32> {
        let pairs = self.pairs()?;
        let used = self.config.train.pairs_used(pairs.splits.train.len());
        let checksums: Vec<_> = pairs.splits.train[..used]
            .iter()
            .map(|pair| pairs.summary.checksums.get(&pair.id))
            .collect();
        let inputs = (
            PROGRAM,
            self.config.physics,
            &pairs.summary.rules,
            checksums,
        );
        Ok(crc32fast::hash(&serde_json::to_vec(&inputs)?))
    }
}

fn named(name: String, table: &Table) -> NamedArray<'_> {
    NamedArray {
        name,
        shape: &table.shape,
        values: &table.values,
    }
}

fn read_table(table: &mut Table, name: &str, copy: Copier) -> Result<()> {
    table.values = vec![0.0; table.shape.iter().product()];
    copy(name, &table.shape, &mut table.values)
}
