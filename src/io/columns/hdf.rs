//! HDF5 tables: a group with a dataset for each column, or one dataset of records, as Astropy
//! writes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use hdf5::types::{CompoundField, CompoundType, TypeDescriptor};
use hdf5::{Dataset, File, H5Type};

use super::names::{Candidate, Wanted, choose_table, find};
use super::source::Source;
use crate::io::{attribute, h5};
use crate::runtime::memory::Limit;

pub(super) struct HdfTable {
    columns: Vec<Column>,
    rows: usize,
}

struct Column {
    name: String,
    dataset: Dataset,
    /// Whether the dataset holds records, of which this column is the member called `name`.
    is_in_records: bool,
}

/// Returns the table that has the `wanted` columns, and the names of all its columns.
pub(super) fn open(
    path: &Path,
    table_name: Option<&str>,
    wanted: Wanted,
) -> Result<(HdfTable, Vec<String>)> {
    let mut tables = Vec::new();
    for (name, columns) in columns_by_table(&h5::open(path)?)? {
        tables.push(Candidate {
            name,
            column_names: columns.iter().map(|column| column.name.clone()).collect(),
            table: columns,
        });
    }
    let chosen = choose_table(tables, table_name, wanted)?;
    let names = chosen.column_names;
    let columns = chosen.table;

    // A group may hold other arrays too, so it is a wanted column that gives the length.
    let first_wanted = wanted.first().and_then(|synonyms| find(&names, synonyms));
    let rows = columns[first_wanted.unwrap_or(0)].dataset.shape()[0];
    Ok((HdfTable { columns, rows }, names))
}

/// Sorts every array that could be a column under the name of its group or its dataset of records.
fn columns_by_table(file: &File) -> Result<BTreeMap<String, Vec<Column>>> {
    let mut tables: BTreeMap<String, Vec<Column>> = BTreeMap::new();
    for h5::Listing { name, shape } in h5::contents(file)? {
        if !(1..=2).contains(&shape.len()) {
            continue;
        }
        let dataset = file.dataset(&name)?;
        if let Ok(TypeDescriptor::Compound(record)) = dataset.dtype()?.to_descriptor() {
            for member in record.fields {
                tables.entry(name.clone()).or_default().push(Column {
                    name: member.name,
                    dataset: dataset.clone(),
                    is_in_records: true,
                });
            }
        } else {
            let (group, leaf) = name.rsplit_once('/').unwrap_or(("", &name));
            tables.entry(group.to_owned()).or_default().push(Column {
                name: leaf.to_owned(),
                dataset,
                is_in_records: false,
            });
        }
    }
    Ok(tables)
}

impl Source for HdfTable {
    fn numbers(&self, column: usize) -> Result<Vec<f64>> {
        let column = &self.columns[column];
        let dataset = &column.dataset;
        let bytes = dataset.size() as f64 * size_of::<f64>() as f64;
        Limit::of_host().check(bytes, "this column", "use a part of the table")?;
        if dataset.size() == 0 {
            return Ok(Vec::new());
        }
        h5::check_written(dataset)?;

        if !column.is_in_records {
            return h5::decoded(dataset, dataset.read_raw());
        }
        MEMBER_NAME.set(column.name.clone());
        let members: Vec<RecordMember> = h5::decoded(dataset, dataset.read_raw())?;
        Ok(members.into_iter().map(|member| member.0).collect())
    }

    fn texts(&self, column: usize) -> Result<Vec<String>> {
        attribute::texts_in(&self.columns[column].dataset).context("it is not a dataset of strings")
    }

    fn rows(&self) -> usize {
        self.rows
    }
}

thread_local! {
    /// The name under which [`RecordMember`] describes itself.
    static MEMBER_NAME: RefCell<String> = RefCell::default();
}

/// One member of a record. HDF5 picks it by name, which is known only at run time.
#[repr(transparent)]
struct RecordMember(f64);

// SAFETY: under any name, this describes one f64 at offset 0.
#[allow(unsafe_code)]
unsafe impl H5Type for RecordMember {
    fn type_descriptor() -> TypeDescriptor {
        let member = MEMBER_NAME.with_borrow(|name| CompoundField::typed::<f64>(name, 0, 0));
        TypeDescriptor::Compound(CompoundType {
            fields: vec![member],
            size: size_of::<Self>(),
        })
    }
}
