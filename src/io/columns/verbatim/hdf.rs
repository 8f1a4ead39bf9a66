//! The cells of an HDF5 table.
//!
//! The `hdf5` crate reads only types that are known when it is compiled, so this calls the library.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use hdf5::types::TypeDescriptor;
use hdf5::{Dataset, Dataspace, Datatype, h5check};
use hdf5_sys::h5d::H5Dread;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5s::H5S_ALL;
use hdf5_sys::h5t::H5Treclaim;

use super::stored::{self, Bytes, RawColumn, StoredColumn, Strides, cannot_copy, padded_text};
use super::{Transcript, Verbatim};
use crate::io::binary::ElementType;
use crate::io::columns::hdf::{Column, HdfTable};
use crate::io::columns::source::Source;
use crate::io::h5;
use crate::runtime::memory::Limit;

impl Verbatim for HdfTable {
    fn transcript(&self, names: &[String]) -> Result<Transcript<'_>> {
        // The members of records share one dataset, which is read once.
        let records = match self.columns.first() {
            Some(column) if column.is_in_records => Some(Contents::read(&column.dataset)?),
            _ => None,
        };

        let mut columns = Vec::new();
        for column in &self.columns {
            let stored = match &records {
                Some(records) => records.member(&column.name, self.rows()).map(Some),
                None => whole_dataset(column, self.rows()),
            };
            columns.push(stored.with_context(|| cannot_copy(&column.name))?);
        }
        Ok(stored::transcript(names, columns))
    }
}

/// Reads a dataset, unless it has no axis with so many `rows`.
fn whole_dataset(column: &Column, rows: usize) -> Result<Option<StoredColumn<'static>>> {
    let dataset = &column.dataset;
    let width = dataset.dtype()?.size();
    let Some(strides) = Strides::of_array(&dataset.shape(), rows, width) else {
        return Ok(None);
    };
    let contents = Contents::read(dataset)?;
    contents
        .column(&contents.descriptor, strides, rows)
        .map(Some)
}

/// All of a dataset, in this machine's byte order. A string of variable length is a pointer to
/// memory that HDF5 holds until this is dropped.
struct Contents {
    bytes: Bytes<'static>,
    descriptor: TypeDescriptor,
    datatype: Datatype,
    space: Dataspace,
}

impl Contents {
    fn read(dataset: &Dataset) -> Result<Self> {
        let descriptor = dataset.dtype()?.to_descriptor()?;
        let datatype = Datatype::from_descriptor(&descriptor)?;
        let space = dataset.space()?;
        let length = dataset.size() as f64 * datatype.size() as f64;
        Limit::of_host().check(length, "this table", "use a part of it")?;
        h5::check_written(dataset)?;

        let mut bytes = vec![0_u8; dataset.size() * datatype.size()];
        // SAFETY: the buffer has room for each of the dataset's elements in this type.
        let status = hdf5::sync::sync(|| unsafe {
            let buffer = bytes.as_mut_ptr().cast();
            h5check(H5Dread(
                dataset.id(),
                datatype.id(),
                H5S_ALL,
                H5S_ALL,
                H5P_DEFAULT,
                buffer,
            ))
        });
        h5::decoded(dataset, status)?;
        Ok(Self {
            bytes: Arc::new(bytes.into()),
            descriptor,
            datatype,
            space,
        })
    }

    fn member(&self, name: &str, rows: usize) -> Result<StoredColumn<'static>> {
        let TypeDescriptor::Compound(record) = &self.descriptor else {
            bail!("it is not in records");
        };
        let member = record.fields.iter().find(|member| member.name == name);
        let member = member.context("the records lack it")?;

        let mut value_type = &member.ty;
        while let TypeDescriptor::FixedArray(inner, _) = value_type {
            value_type = inner;
        }
        let width = value_type.size();
        let values = member.ty.size().checked_div(width).unwrap_or(0);
        let strides = Strides::of_member(member.offset, record.size, width, values);
        self.column(value_type, strides, rows)
    }

    /// Takes the values of one type that lie at these `strides`.
    fn column(
        &self,
        value_type: &TypeDescriptor,
        strides: Strides,
        rows: usize,
    ) -> Result<StoredColumn<'static>> {
        let kind = match value_type {
            TypeDescriptor::Integer(_) => 'i',
            TypeDescriptor::Unsigned(_) => 'u',
            TypeDescriptor::Enum(choices) if choices.signed => 'i',
            TypeDescriptor::Enum(_) => 'u',
            TypeDescriptor::Float(_) => 'f',
            TypeDescriptor::Boolean => 'b',
            TypeDescriptor::FixedAscii(_) | TypeDescriptor::FixedUnicode(_) => 'S',
            TypeDescriptor::VarLenAscii | TypeDescriptor::VarLenUnicode => {
                let texts = (0..rows).map(|row| self.strings(strides, row));
                return Ok(StoredColumn::Texts(texts.collect()));
            }
            other => bail!("its type, {other}, cannot be written as text"),
        };
        let element = ElementType {
            kind,
            width: value_type.size(),
            is_big_endian: cfg!(target_endian = "big"),
        };
        RawColumn::new(Arc::clone(&self.bytes), element, strides, rows).map(StoredColumn::Raw)
    }

    /// Joins a row's strings of variable length, whose pointers lie at these `strides`.
    fn strings(&self, strides: Strides, row: usize) -> String {
        let mut strings = Vec::new();
        for start in strides.starts(row) {
            let stored = &self.bytes[start..start + size_of::<*const c_char>()];
            // SAFETY: HDF5 put a pointer here, which is null or leads to a C string.
            unsafe {
                let pointer = stored.as_ptr().cast::<*const c_char>().read_unaligned();
                if !pointer.is_null() {
                    strings.push(padded_text(CStr::from_ptr(pointer).to_bytes()));
                }
            }
        }
        strings.join(" ")
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        // SAFETY: the buffer was read in this type and space. HDF5 only frees what it points to,
        // and no column keeps those pointers.
        hdf5::sync::sync(|| unsafe {
            let buffer = self.bytes.as_ptr().cast_mut().cast();
            H5Treclaim(self.datatype.id(), self.space.id(), H5P_DEFAULT, buffer)
        });
    }
}
