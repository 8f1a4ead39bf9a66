//! The cells of a FITS table.

use std::fmt::Debug;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use fitsio_pure::bintable::{self, BinaryColumnData, BinaryColumnType};
use fitsio_pure::hdu::HduInfo;
use fitsio_pure::table::{self, AsciiColumnFormat};

use super::stored::{self, RawColumn, Scaling, StoredColumn, Strides, cannot_copy, padded_text};
use super::{Transcript, Verbatim};
use crate::io::binary::ElementType;
use crate::io::columns::fits::FitsTable;
use crate::io::columns::source::Source;

impl Verbatim for FitsTable {
    fn transcript(&self, names: &[String]) -> Result<Transcript<'_>> {
        let mut columns = Vec::new();
        for (column, name) in names.iter().enumerate() {
            let stored = match self.hdu.info {
                HduInfo::BinaryTable { naxis1, .. } => self.binary_column(column, naxis1),
                HduInfo::AsciiTable { naxis1, .. } => self.ascii_column(column, naxis1),
                _ => bail!("it is not a table"),
            };
            columns.push(Some(stored.with_context(|| cannot_copy(name))?));
        }
        Ok(stored::transcript(names, columns))
    }
}

impl FitsTable {
    fn binary_column(&self, column: usize, row_bytes: usize) -> Result<StoredColumn<'_>> {
        use BinaryColumnType as Type;

        let so_far = bintable::parse_binary_table_columns(&self.hdu.cards, column + 1)?;
        let start: usize = so_far[..column].iter().map(|other| other.byte_width).sum();
        let cell_bytes = so_far[column].byte_width;
        let (kind, width) = match so_far[column].col_type {
            Type::Logical => ('L', 1),
            Type::Bit | Type::Byte => ('u', 1),
            Type::Short => ('i', 2),
            Type::Int => ('i', 4),
            Type::Long => ('i', 8),
            Type::Float | Type::ComplexFloat => ('f', 4),
            Type::Double | Type::ComplexDouble => ('f', 8),
            Type::Ascii => ('S', cell_bytes.max(1)),
            Type::VarArrayP(letter) | Type::VarArrayQ(letter) => {
                return self.variable_column(column, letter);
            }
        };
        let element = ElementType {
            kind,
            width,
            is_big_endian: true,
        };

        let start = self.hdu.data_start + start;
        let strides = Strides::of_member(start, row_bytes, width, cell_bytes / width);
        let bytes = Arc::new(self.bytes.as_slice().into());
        let mut raw = RawColumn::new(bytes, element, strides, self.rows())?;
        raw.scaling = self.scaling(column);
        Ok(StoredColumn::Raw(raw))
    }

    /// Reads a column whose cells differ in length, and hold the type that has this `letter`.
    fn variable_column(&self, column: usize, letter: char) -> Result<StoredColumn<'_>> {
        let texts = match bintable::read_binary_column_vla(&self.bytes, &self.hdu, column)? {
            BinaryColumnData::VarByte(cells) if matches!(letter, 'A' | 'L') => {
                cells.iter().map(|cell| padded_text(cell).into()).collect()
            }
            BinaryColumnData::VarByte(cells) => lists(&cells),
            BinaryColumnData::VarShort(cells) => lists(&cells),
            BinaryColumnData::VarInt(cells) => lists(&cells),
            BinaryColumnData::VarLong(cells) => lists(&cells),
            BinaryColumnData::VarFloat(cells) => lists(&cells),
            BinaryColumnData::VarDouble(cells) => lists(&cells),
            _ => bail!("its type cannot be written as text"),
        };
        Ok(StoredColumn::Texts(texts))
    }

    fn ascii_column(&self, column: usize, row_bytes: usize) -> Result<StoredColumn<'_>> {
        let Scaling { factor, zero, .. } = self.scaling(column);
        if factor != 1.0 || zero != 0.0 {
            let numbers = self.numbers(column)?;
            return Ok(StoredColumn::Texts(
                numbers.iter().map(f64::to_string).collect(),
            ));
        }

        let so_far = table::parse_ascii_table_columns(&self.hdu.cards, column + 1)?;
        let format = &so_far[column].format;
        let mut texts = Vec::new();
        for row in 0..self.rows() {
            let start = self.hdu.data_start + row * row_bytes + so_far[column].tbcol;
            let cell = self.bytes.get(start..start + format.width());
            let text = padded_text(cell.context("its data is truncated")?);
            texts.push(match format {
                AsciiColumnFormat::Character(_) => text.into_owned(),
                // Few programs read Fortran's exponents.
                _ => text.trim_start().replace('D', "E"),
            });
        }
        Ok(StoredColumn::Texts(texts))
    }

    fn scaling(&self, column: usize) -> Scaling {
        let (factor, zero) = bintable::extract_column_scaling(&self.hdu.cards, column + 1);
        let null = self.keyword(&format!("TNULL{}", column + 1));
        Scaling {
            factor,
            zero,
            null: null.and_then(|text| text.parse().ok()),
        }
    }
}

/// Spells each cell's numbers, with a blank between each and the next.
fn lists<T: Debug>(cells: &[Vec<T>]) -> Vec<String> {
    let list = |cell: &Vec<T>| {
        let numbers: Vec<String> = cell.iter().map(|number| format!("{number:?}")).collect();
        numbers.join(" ")
    };
    cells.iter().map(list).collect()
}
