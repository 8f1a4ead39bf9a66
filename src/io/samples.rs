//! The file that `sample` writes.

use std::path::PathBuf;

use anyhow::Result;
use ndarray::ArrayView3;

use super::atomic::Output;
use super::fields::Entry;
use super::journal::Journal;
use super::{Attribute, h5};
use crate::grid::{Field, View};
use crate::runtime::interrupt;

pub const SAMPLES: &str = "samples";
pub const OBSERVATION: &str = "observation";

/// All but the samples themselves.
pub struct SamplesFile<'a> {
    pub observation: (&'a Field, View),
    pub count: usize,
    pub cubes: &'a [(&'a str, &'a [f32])],
    pub curves: &'a [(&'a str, &'a [f64])],
    pub settings: &'a [(&'a str, Attribute)],
}

impl SamplesFile<'_> {
    pub fn write(&self, output: Output, samples: &Journal) -> Result<PathBuf> {
        let (field, view) = self.observation;
        let grid = field.grid();
        h5::write(output, field.box_size(), self.settings, |file| {
            Entry {
                name: OBSERVATION,
                field,
                view,
            }
            .write(file)?;
            let stack = file
                .new_dataset::<f32>()
                .shape([self.count, grid, grid, grid])
                .create(SAMPLES)?;
            for index in 0..self.count {
                interrupt::check()?;
                stack.write_slice(
                    ArrayView3::from_shape([grid; 3], &samples.read(index)?)?,
                    (index, .., .., ..),
                )?;
            }
            for (name, values) in self.cubes {
                h5::write_cube(file, name, grid, values)?;
            }
            for (name, values) in self.curves {
                file.new_dataset_builder()
                    .with_data(*values)
                    .create(*name)?;
            }
            Ok(())
        })
    }
}
