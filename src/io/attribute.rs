//! The attributes of HDF5 files, groups and datasets.

use anyhow::Result;
use hdf5::types::{FixedAscii, FixedUnicode, VarLenAscii, VarLenUnicode};
use hdf5::{Container, H5Type, Location};

/// The longest string of fixed length that is read whole, in bytes.
const MAX_FIXED_TEXT: usize = 256;

/// A value that one of our files records by name.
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
            Self::Text(text) => write_scalar(location, name, &text.parse::<VarLenUnicode>()?),
            Self::Count(count) => write_scalar(location, name, count),
            Self::Number(number) => write_scalar(location, name, number),
            Self::Array(shape, values) => {
                let attribute = location.new_attr::<f64>().shape(&shape[..]).create(name)?;
                Ok(attribute.write_raw(values)?)
            }
        }
    }

    /// Tells whether `location` has this value under `name`. A number that is absent counts as
    /// zero, as the effects do in format version 1.
    pub(super) fn is_recorded(&self, location: &Location, name: &str) -> bool {
        match self {
            Self::Text(expected) => text(location, name).as_ref() == Some(expected),
            Self::Count(expected) => count(location, name).unwrap_or(0) == *expected,
            Self::Number(expected) => number(location, name).unwrap_or(0.0) == *expected,
            Self::Array(_, expected) => numbers(location, name).as_ref() == Some(expected),
        }
    }
}

fn write_scalar<T: H5Type>(location: &Location, name: &str, value: &T) -> Result<()> {
    let attribute = location.new_attr::<T>().create(name)?;
    Ok(attribute.write_scalar(value)?)
}

fn count(location: &Location, name: &str) -> Option<u64> {
    location.attr(name).ok()?.read_scalar().ok()
}

/// Reads an attribute's values, of any integer or float width.
pub(super) fn numbers(location: &Location, name: &str) -> Option<Vec<f64>> {
    location.attr(name).ok()?.read_raw().ok()
}

/// Reads an attribute's first value.
pub(super) fn number(location: &Location, name: &str) -> Option<f64> {
    numbers(location, name)?.first().copied()
}

pub(super) fn text(location: &Location, name: &str) -> Option<String> {
    let attribute = location.attr(name).ok()?;
    texts_in(&attribute)?.pop()
}

/// Reads the strings of an attribute or a dataset, in any of the ways that h5py stores them.
pub(super) fn texts_in(stored: &Container) -> Option<Vec<String>> {
    texts_as::<VarLenUnicode>(stored)
        .or_else(|| texts_as::<VarLenAscii>(stored))
        .or_else(|| texts_as::<FixedAscii<MAX_FIXED_TEXT>>(stored))
        .or_else(|| texts_as::<FixedUnicode<MAX_FIXED_TEXT>>(stored))
}

fn texts_as<T: H5Type + AsRef<[u8]>>(stored: &Container) -> Option<Vec<String>> {
    let texts = stored.read_raw::<T>().ok()?;
    texts
        .iter()
        .map(|text| String::from_utf8(text.as_ref().to_vec()).ok())
        .collect()
}
