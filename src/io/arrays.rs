//! Our own HDF5 files of named arrays, of any shape.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayViewD, SliceInfo, SliceInfoElem};

use super::atomic::Output;
use super::{Attribute, h5, in_file};
use crate::grid::BoxSize;
use crate::runtime::interrupt;
use crate::runtime::memory::Limit;

pub struct ArrayWriter<'a>(&'a hdf5::File);

pub fn write_arrays(
    output: Output,
    box_size: BoxSize,
    settings: &[(&str, Attribute)],
    fill: impl FnOnce(&ArrayWriter) -> Result<()>,
) -> Result<PathBuf> {
    h5::write(output, box_size, settings, |file| fill(&ArrayWriter(file)))
}

impl ArrayWriter<'_> {
    /// A `name` with a slash makes its group.
    pub fn array<T: hdf5::H5Type>(&self, name: &str, shape: &[usize], values: &[T]) -> Result<()> {
        interrupt::check()?;
        Ok(self
            .0
            .new_dataset::<T>()
            .shape(shape)
            .create(name)?
            .write_raw(values)?)
    }

    /// `count` arrays along a leading axis, made one at a time.
    pub fn stack(
        &self,
        name: &str,
        count: usize,
        shape: &[usize],
        array: impl Fn(usize) -> Result<Vec<f32>>,
    ) -> Result<()> {
        let stack = self
            .0
            .new_dataset::<f32>()
            .shape([&[count], shape].concat())
            .create(name)?;
        for index in 0..count {
            interrupt::check()?;
            let place = [index.into()]
                .into_iter()
                .chain(shape.iter().map(|_| (..).into()))
                .collect::<Vec<SliceInfoElem>>();
            let place = SliceInfo::<_, ndarray::IxDyn, ndarray::IxDyn>::try_from(place)?;
            stack.write_slice(ArrayViewD::from_shape(shape, &array(index)?)?, place)?;
        }
        Ok(())
    }
}

pub struct ArrayFile(hdf5::File);

impl ArrayFile {
    pub fn open(path: &Path) -> Result<Self> {
        in_file(path, || h5::open(path).map(Self))
    }

    pub fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.0.dataset(name).ok().map(|dataset| dataset.shape())
    }

    /// The whole array, or with an `index` one of a stack. It must have this `shape`, if one is given, and be finite.
    pub fn read(
        &self,
        name: &str,
        index: Option<usize>,
        shape: Option<&[usize]>,
    ) -> Result<Vec<f32>> {
        let dataset = self
            .0
            .dataset(name)
            .ok()
            .with_context(|| format!("it has no dataset {name}"))?;
        let own: Vec<usize> = dataset
            .shape()
            .into_iter()
            .skip(index.iter().count())
            .collect();
        ensure!(
            shape.is_none_or(|shape| shape == own),
            "{name} has shape {own:?}, not {:?}",
            shape.unwrap_or_default()
        );
        Limit::of_host().check(
            own.iter().map(|&side| side as f64).product::<f64>() * 4.0,
            name,
            "use a coarser grid",
        )?;
        h5::check_written(&dataset)?;
        let place: Vec<SliceInfoElem> = index
            .map(Into::into)
            .into_iter()
            .chain(own.iter().map(|_| (..).into()))
            .collect();
        let array = dataset.read_slice::<f32, _, ndarray::IxDyn>(SliceInfo::<
            _,
            ndarray::IxDyn,
            ndarray::IxDyn,
        >::try_from(place)?);
        let values = h5::decoded(&dataset, array)?.into_raw_vec_and_offset().0;
        ensure!(
            values
                .iter()
                .fold(true, |finite, value| finite & value.is_finite()),
            "{name} has a value that is not finite"
        );
        Ok(values)
    }

    pub fn numbers<const N: usize>(&self, attribute: &str) -> Result<[f64; N]> {
        let numbers = h5::numbers(&self.0, attribute)
            .filter(|numbers| numbers.iter().all(|number| number.is_finite()));
        numbers
            .and_then(|numbers| numbers.try_into().ok())
            .with_context(|| format!("its attribute {attribute} is missing or damaged"))
    }

    pub fn text(&self, attribute: &str) -> Option<String> {
        h5::text(&self.0, attribute)
    }
}
