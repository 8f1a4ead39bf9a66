//! HDF5 tables: a group with a dataset for each column, or one dataset of records, as Astropy writes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use hdf5::types::{CompoundField, CompoundType, TypeDescriptor};
use hdf5::{Dataset, H5Type};

use super::{Source, Wanted, choose, find};
use crate::io::h5;
use crate::runtime::memory::Limit;

/// Each column's dataset, and its field if that holds records.
struct Table {
    columns: Vec<(Dataset, Option<String>)>,
    rows: usize,
}

pub(super) fn open(
    path: &Path,
    table: Option<&str>,
    wanted: Wanted,
) -> Result<(Vec<String>, Box<dyn Source>)> {
    let file = h5::open(path)?;
    let mut tables: BTreeMap<String, (Vec<String>, Vec<_>)> = BTreeMap::new();
    for (_, name) in h5::contents(&file)?
        .into_iter()
        .filter(|(shape, _)| (1..=2).contains(&shape.len()))
    {
        let (dataset, (group, leaf)) = (
            file.dataset(&name)?,
            name.rsplit_once('/').unwrap_or(("", &name)),
        );
        let fields = match dataset.dtype()?.to_descriptor() {
            Ok(TypeDescriptor::Compound(record)) => record
                .fields
                .into_iter()
                .map(|field| Some(field.name))
                .collect(),
            _ => vec![None],
        };
        for field in fields {
            let (names, columns) = tables
                .entry(if field.is_some() { &name } else { group }.to_owned())
                .or_default();
            names.push(field.clone().unwrap_or(leaf.to_owned()));
            columns.push((dataset.clone(), field));
        }
    }
    let (names, columns) = choose(
        tables
            .into_iter()
            .map(|(name, (names, columns))| (name, names, columns))
            .collect(),
        table,
        wanted,
    )?;
    let first = wanted
        .first()
        .and_then(|spellings| find(&names, spellings))
        .unwrap_or(0);
    Ok((
        names,
        Box::new(Table {
            rows: columns[first].0.shape()[0],
            columns,
        }),
    ))
}

impl Source for Table {
    fn numbers(&self, column: usize) -> Result<Vec<f64>> {
        let (dataset, field) = &self.columns[column];
        Limit::of_host().check(
            8.0 * dataset.size() as f64,
            "this column",
            "use a part of the table",
        )?;
        if dataset.size() == 0 {
            return Ok(Vec::new());
        }
        h5::check_written(dataset)?;
        let Some(field) = field else {
            return h5::decoded(dataset, dataset.read_raw());
        };
        FIELD_NAME.set(field.clone());
        Ok(h5::decoded(dataset, dataset.read_raw())?
            .into_iter()
            .map(|NamedField(value)| value)
            .collect())
    }

    fn texts(&self, column: usize) -> Result<Vec<String>> {
        h5::texts_in(&self.columns[column].0).context("it is not a dataset of strings")
    }

    fn rows(&self) -> usize {
        self.rows
    }
}

thread_local! {
    static FIELD_NAME: RefCell<String> = RefCell::default();
}

/// One field of a record. HDF5 picks it by name, which is known only at run time.
#[repr(transparent)]
struct NamedField(f64);

// SAFETY: under any name, this describes one f64 at offset 0.
#[allow(unsafe_code)]
unsafe impl H5Type for NamedField {
    fn type_descriptor() -> TypeDescriptor {
        let field = FIELD_NAME.with_borrow(|name| CompoundField::typed::<f64>(name, 0, 0));
        TypeDescriptor::Compound(CompoundType {
            fields: vec![field],
            size: size_of::<Self>(),
        })
    }
}
