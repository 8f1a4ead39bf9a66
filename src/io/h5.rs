//! What our HDF5 readers and writers share.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use hdf5::types::{VarLenAscii, VarLenUnicode};
use hdf5::{Dataset, File, Location};

use super::{FORMAT_VERSION, PROGRAM, check_format_version};
use crate::field::BoxSize;

pub(super) const SIGNATURE: [u8; 4] = *b"\x89HDF";

#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    Text(String),
    Count(u64),
    Number(f64),
}

impl Attribute {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub(super) fn write(&self, location: &Location, name: &str) -> Result<()> {
        match self {
            Self::Text(text) => {
                location.new_attr::<VarLenUnicode>().create(name)?.write_scalar(&text.parse::<VarLenUnicode>()?)?
            }
            Self::Count(count) => location.new_attr::<u64>().create(name)?.write_scalar(count)?,
            Self::Number(number) => location.new_attr::<f64>().create(name)?.write_scalar(number)?,
        }
        Ok(())
    }

    /// A number that is absent counts as zero, as the effects do in format version 1.
    pub(super) fn is_recorded(&self, location: &Location, name: &str) -> bool {
        match self {
            Self::Text(expected) => text(location, name).as_ref() == Some(expected),
            Self::Count(expected) => {
                location.attr(name).and_then(|attribute| attribute.read_scalar::<u64>()).unwrap_or(0) == *expected
            }
            Self::Number(expected) => number(location, name).unwrap_or(0.0) == *expected,
        }
    }
}

/// The first bytes of a file, by which we tell formats apart.
pub(super) fn signature(path: &Path) -> Result<[u8; 4]> {
    let mut bytes = [0; 4];
    std::fs::File::open(path)?.read_exact(&mut bytes).context("the file is empty or truncated, or is a folder")?;
    Ok(bytes)
}

pub(super) fn open(path: &Path) -> Result<File> {
    // This gives the system's plain message for a missing file.
    signature(path)?;
    let file = File::open(path)
        .map_err(|error| anyhow!("not a whole HDF5 file; if it is a truncated download, fetch it again ({error})"))?;
    if is_ours(&file) {
        check_format_version(number(&file, "format_version").unwrap_or_default() as u32)?;
    }
    Ok(file)
}

pub(super) fn is_ours(file: &File) -> bool {
    text(file, "program").is_some_and(|program| program.starts_with("cosmoflow"))
}

/// A new file that says what made it.
pub(super) fn create(path: &Path, box_size: BoxSize, settings: &[(&str, Attribute)]) -> Result<File> {
    let file = File::create(path)?;
    let stamp = [
        ("format_version", Attribute::Count(FORMAT_VERSION.into())),
        ("program", Attribute::text(PROGRAM)),
        ("box_size", Attribute::Number(box_size.mpc_per_h())),
    ];
    let others = settings.iter().filter(|(name, _)| stamp.iter().all(|(stamped, _)| stamped != name));
    stamp.iter().chain(others).try_for_each(|(name, value)| value.write(&file, name))?;
    Ok(file)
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
    let attribute = location.attr(name).ok()?;
    let unicode = attribute.read_scalar::<VarLenUnicode>().map(|text| text.to_string());
    unicode.or_else(|_| attribute.read_scalar::<VarLenAscii>().map(|text| text.to_string())).ok()
}
