//! The file that `sample` writes, one sample at a time.

use std::path::Path;

use anyhow::{Context, Result};
use ndarray::ArrayView3;

use super::atomic::Staged;
use super::fields::Entry;
use super::{Attribute, h5};
use crate::field::Field;
use crate::mesh::View;

pub const SAMPLES: &str = "samples";
pub const OBSERVATION: &str = "observation";

pub struct SamplesFile {
    samples: hdf5::Dataset,
    file: hdf5::File,
    staged: Staged,
    grid: usize,
    written: usize,
}

impl SamplesFile {
    pub fn create(
        path: &Path,
        (observation, view): (&Field, View),
        count: usize,
        settings: &[(&str, Attribute)],
    ) -> Result<Self> {
        let (staged, grid) = (Staged::new(path)?, observation.grid());
        let file = h5::create(staged.path(), observation.box_size(), settings)?;
        Entry { name: OBSERVATION, field: observation, view }.write(&file)?;
        let samples = file.new_dataset::<f32>().shape([count, grid, grid, grid]).create(SAMPLES)?;
        Ok(Self { samples, file, staged, grid, written: 0 })
    }

    pub fn push(&mut self, sample: &Field) -> Result<()> {
        let cube = ArrayView3::from_shape([self.grid; 3], sample.values())?;
        self.samples
            .write_slice(cube, (self.written, .., .., ..))
            .context("cannot write a sample; is the disk full?")?;
        self.written += 1;
        Ok(())
    }

    pub fn finish(
        self,
        cubes: &[(&str, &[f32])],
        curves: &[(&str, &[f64])],
        findings: &[(&str, Attribute)],
    ) -> Result<()> {
        findings.iter().try_for_each(|(name, value)| value.write(&self.file, name))?;
        for (name, values) in cubes {
            h5::write_cube(&self.file, name, self.grid, values)?;
        }
        for (name, values) in curves {
            self.file.new_dataset_builder().with_data(*values).create(*name)?;
        }
        drop(self.samples);
        self.file.close()?;
        self.staged.commit()
    }
}
