//! The Gaussian posterior's files.

use std::fs;

use anyhow::{Result, ensure};

use super::{PHYSICS, Run};
use crate::flow::{Encoding, Recipe};
use crate::infer::periodic::{Physics, Table};
use crate::io::PROGRAM;
use crate::io::tensors::{self, Copier, NamedArray};

/// An unfinished fit.
const STAGES: &str = "stages.safetensors";

impl Run {
    pub fn encoding(&self) -> Result<Encoding> {
        if self.config.method.recipe != Recipe::Physics {
            return Ok(Encoding::Standardised(self.data.normalisation));
        }
        let physics = tensors::read(&self.folder.join(PHYSICS), |physics: &mut Physics, copy| {
            physics.check(self.config.physics)?;
            physics
                .tables_mut()
                .try_for_each(|(name, table)| fill(table, &name, copy))
        })?;
        Ok(Encoding::Whitened(physics.into()))
    }

    pub fn save_physics(&self, physics: &Physics) -> Result<()> {
        let arrays = physics.tables().map(|(name, table)| NamedArray {
            name,
            shape: &table.shape,
            values: &table.values,
        });
        tensors::write(
            &self.folder.join(PHYSICS),
            &arrays.collect::<Vec<_>>(),
            physics,
        )?;
        fs::remove_file(self.folder.join(STAGES)).ok();
        Ok(())
    }

    pub fn save_stages(&self, filters: &[Table]) -> Result<()> {
        let arrays = (filters.iter().enumerate()).map(|(stage, table)| NamedArray {
            name: stage.to_string(),
            shape: &table.shape,
            values: &table.values,
        });
        tensors::write(
            &self.folder.join(STAGES),
            &arrays.collect::<Vec<_>>(),
            &(self.fit_checksum()?, filters),
        )
    }

    /// Those of a killed fit, if it had these settings and pairs.
    pub fn finished_stages(&self) -> Vec<Table> {
        let stages = tensors::read(
            &self.folder.join(STAGES),
            |(checksum, filters): &mut (u32, Vec<Table>), copy| {
                ensure!(*checksum == self.fit_checksum()?, "this is another fit");
                filters
                    .iter_mut()
                    .enumerate()
                    .try_for_each(|(stage, table)| fill(table, &stage.to_string(), copy))
            },
        );
        stages.map_or(Vec::new(), |(_, filters)| filters)
    }

    fn fit_checksum(&self) -> Result<u32> {
        let pairs: Vec<_> = self
            .training_pairs()
            .iter()
            .map(|pair| self.data.checksums.get(&pair.id))
            .collect();
        Ok(crc32fast::hash(&serde_json::to_vec(&(
            PROGRAM,
            self.config.physics,
            &self.data.rules,
            pairs,
        ))?))
    }
}

fn fill(table: &mut Table, name: &str, copy: Copier) -> Result<()> {
    table.values = vec![0.0; table.shape.iter().product()];
    copy(name, &table.shape, &mut table.values)
}
