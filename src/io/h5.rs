//! What our HDF5 readers and writers share.

use std::io::Read;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hdf5::dataset::Layout;
use hdf5::types::{FixedAscii, FixedUnicode, VarLenAscii, VarLenUnicode};
use hdf5::{Container, Dataset, File, Location};

use super::atomic::Output;
use super::{FORMAT_VERSION, PROGRAM, check_format_version};
use crate::grid::BoxSize;

pub(super) const SIGNATURE: [u8; 4] = *b"\x89HDF";

#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    Text(String),
    Count(u64),
    Number(f64),
    /// A shape, and values in C order.
    Array(Vec<usize>, Vec<f64>),
}

impl Attribute {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub(super) fn write(&self, location: &Location, name: &str) -> Result<()> {
        match self {
            Self::Text(text) => location
                .new_attr::<VarLenUnicode>()
                .create(name)?
                .write_scalar(&text.parse::<VarLenUnicode>()?)?,
            Self::Count(count) => location
                .new_attr::<u64>()
                .create(name)?
                .write_scalar(count)?,
            Self::Number(number) => location
                .new_attr::<f64>()
                .create(name)?
                .write_scalar(number)?,
            Self::Array(shape, values) => location
                .new_attr::<f64>()
                .shape(&shape[..])
                .create(name)?
                .write_raw(values)?,
        }
        Ok(())
    }

    /// A number that is absent counts as zero, as the effects do in format version 1.
    pub(super) fn is_recorded(&self, location: &Location, name: &str) -> bool {
        match self {
            Self::Text(expected) => text(location, name).as_ref() == Some(expected),
            Self::Count(expected) => {
                location
                    .attr(name)
                    .and_then(|attribute| attribute.read_scalar::<u64>())
                    .unwrap_or(0)
                    == *expected
            }
            Self::Number(expected) => number(location, name).unwrap_or(0.0) == *expected,
            Self::Array(_, expected) => numbers(location, name).as_ref() == Some(expected),
        }
    }
}

/// The first bytes of a file, by which we tell formats apart.
pub(super) fn signature(path: &Path) -> Result<[u8; 4]> {
    let mut bytes = [0; 4];
    std::fs::File::open(path)?
        .read_exact(&mut bytes)
        .context("the file is empty or truncated, or is a folder")?;
    Ok(bytes)
}

pub(super) fn open(path: &Path) -> Result<File> {
    // This gives the system's plain message for a missing file.
    signature(path)?;
    let file = File::open(path).map_err(|error| match error.to_string().contains("lock") {
        true => anyhow!("another program has it open for writing; close it there ({error})"),
        false => anyhow!(
            "not a whole HDF5 file; if it is a truncated download, fetch it again ({error})"
        ),
    })?;
    if text(&file, "program").is_some_and(|program| is_our_program(&program)) {
        check_format_version(number(&file, "format_version").unwrap_or_default() as u32)?;
    }
    Ok(file)
}

pub(super) fn is_our_program(program: &str) -> bool {
    program.starts_with("cosmoflow")
}

/// The shape and the name of each dataset, in groups too. Links can form a circle, hence the limit on depth.
pub(super) fn contents(file: &File) -> Result<Vec<(Vec<usize>, String)>> {
    let (mut found, mut groups) = (Vec::new(), vec![String::new()]);
    for _ in 0..5 {
        for prefix in std::mem::take(&mut groups) {
            for name in file.group(&format!("/{prefix}"))?.member_names()? {
                let name = format!("{prefix}{name}");
                match file.dataset(&name) {
                    Ok(dataset) => found.push((dataset.shape(), name)),
                    Err(_) => groups.extend(file.group(&name).ok().map(|_| name + "/")),
                }
            }
        }
    }
    Ok(found)
}

/// HDF5 gives zeros, without a word, for values that were never written.
pub(super) fn check_written(dataset: &Dataset) -> Result<()> {
    let is_whole = match (dataset.layout(), dataset.chunk()) {
        (Layout::Virtual, _) => true,
        (_, Some(chunk)) => {
            let chunks = dataset
                .shape()
                .iter()
                .zip(chunk)
                .map(|(side, chunk)| side.div_ceil(chunk))
                .product();
            dataset.num_chunks().is_none_or(|written| written >= chunks)
        }
        _ => dataset.storage_size() > 0,
    };
    ensure!(
        is_whole,
        "{} has shape {:?}, but not all of it was ever written",
        dataset.name(),
        dataset.shape()
    );
    Ok(())
}

/// Explains a failure to read a dataset's values.
pub(super) fn decoded<T>(dataset: &Dataset, values: hdf5::Result<T>) -> Result<T> {
    values.with_context(|| {
        format!(
            "{} is damaged, does not hold real numbers, or has a filter other than gzip, LZF or Blosc (without Snappy)",
            dataset.name()
        )
    })
}

/// A new file that says what made it.
pub(super) fn write(
    output: Output,
    box_size: BoxSize,
    settings: &[(&str, Attribute)],
    fill: impl FnOnce(&File) -> Result<()>,
) -> Result<PathBuf> {
    output.write_with(|path| {
        // The staged file is locked already. HDF5 can crash as it closes what it has failed to write, as on a
        // full disk, so it buffers no values, and a file that fails stays open.
        let mut options = File::with_options();
        let file = ManuallyDrop::new(
            options
                .with_fapl(|access| access.file_locking(false).sieve_buf_size(0))
                .create(path)?,
        );
        let stamp = [
            ("format_version", Attribute::Count(FORMAT_VERSION.into())),
            ("program", Attribute::text(PROGRAM)),
            ("box_size", Attribute::Number(box_size.mpc_per_h())),
        ];
        let others = settings
            .iter()
            .filter(|(name, _)| stamp.iter().all(|(stamped, _)| stamped != name));
        stamp
            .iter()
            .chain(others)
            .try_for_each(|(name, value)| value.write(&file, name))?;
        fill(&file)?;
        file.flush()?;
        Ok(ManuallyDrop::into_inner(file).close()?)
    })
}

pub(super) fn write_cube(file: &File, name: &str, grid: usize, values: &[f32]) -> Result<Dataset> {
    let dataset = file.new_dataset::<f32>().shape([grid; 3]).create(name)?;
    dataset.write_raw(values)?;
    Ok(dataset)
}

/// An attribute's values, of any integer or float width.
pub(super) fn numbers(location: &Location, name: &str) -> Option<Vec<f64>> {
    location.attr(name).ok()?.read_raw().ok()
}

pub(super) fn number(location: &Location, name: &str) -> Option<f64> {
    numbers(location, name)?.first().copied()
}

pub(super) fn text(location: &Location, name: &str) -> Option<String> {
    texts_in(&*location.attr(name).ok()?)?.pop()
}

/// Of an attribute or a dataset, in any of the ways that h5py stores one.
pub(super) fn texts_in(stored: &Container) -> Option<Vec<String>> {
    fn read<T: hdf5::H5Type + AsRef<[u8]>>(stored: &Container) -> Option<Vec<String>> {
        stored
            .read_raw::<T>()
            .ok()?
            .iter()
            .map(|text| String::from_utf8(text.as_ref().to_vec()).ok())
            .collect()
    }
    let ways = [
        read::<VarLenUnicode>,
        read::<VarLenAscii>,
        read::<FixedAscii<256>>,
        read::<FixedUnicode<256>>,
    ];
    ways.iter().find_map(|read| read(stored))
}
