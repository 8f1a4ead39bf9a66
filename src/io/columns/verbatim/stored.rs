//! Spells out the values of a binary file's columns, with every digit that they have.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use burn::tensor::f16;
use csv::ByteRecord;

use super::Transcript;
use crate::io::binary::ElementType;

/// A column of a binary file.
pub(super) enum StoredColumn<'a> {
    Raw(RawColumn<'a>),
    Texts(Vec<String>),
}

/// Makes the transcript of columns with these `names`. An array that is no column is None.
pub(super) fn transcript<'a>(
    names: &[String],
    arrays: Vec<Option<StoredColumn<'a>>>,
) -> Transcript<'a> {
    let mut columns = Vec::new();
    let mut kept = Vec::new();
    let mut left_out = Vec::new();
    for (name, array) in names.iter().zip(arrays) {
        match array {
            Some(column) => {
                columns.push(column);
                kept.push(name.clone());
            }
            None => left_out.push(name.clone()),
        }
    }

    let copy_row = move |row: usize, record: &mut ByteRecord| {
        let mut cell = String::new();
        for column in &columns {
            match column {
                StoredColumn::Texts(texts) => record.push_field(texts[row].as_bytes()),
                StoredColumn::Raw(raw) => {
                    cell.clear();
                    raw.spell(row, &mut cell);
                    record.push_field(cell.as_bytes());
                }
            }
        }
    };
    Transcript {
        names: kept,
        left_out,
        empty_rows: Vec::new(),
        copy_row: Box::new(copy_row),
    }
}

/// The bytes that hold a column, and perhaps other columns too.
pub(super) type Bytes<'a> = Arc<Cow<'a, [u8]>>;

/// A column whose values each take the same number of bytes.
pub(super) struct RawColumn<'a> {
    bytes: Bytes<'a>,
    element: ElementType,
    strides: Strides,
    pub scaling: Scaling,
}

/// Where a column's values lie among its bytes.
#[derive(Clone, Copy)]
pub(super) struct Strides {
    pub start: usize,
    pub between_rows: usize,
    pub between_values: usize,
    pub values_in_row: usize,
}

impl Strides {
    /// Describes a member of records, whose values of this `width` lie side by side from `start`.
    pub fn of_member(start: usize, record: usize, width: usize, values_in_row: usize) -> Self {
        Self {
            start,
            between_rows: record,
            between_values: width,
            values_in_row,
        }
    }

    /// Describes an array in C order, if one of its axes runs along so many `rows`.
    pub fn of_array(shape: &[usize], rows: usize, width: usize) -> Option<Self> {
        match *shape {
            [length] if length == rows => Some(Self::of_member(0, width, width, 1)),
            [length, values] if length == rows => {
                Some(Self::of_member(0, values * width, width, values))
            }
            [values, length] if length == rows => Some(Self {
                start: 0,
                between_rows: width,
                between_values: rows * width,
                values_in_row: values,
            }),
            _ => None,
        }
    }

    /// Lists where each of a row's values starts.
    pub fn starts(self, row: usize) -> impl Iterator<Item = usize> {
        let first = self.start + row * self.between_rows;
        (0..self.values_in_row).map(move |value| first + value * self.between_values)
    }
}

/// How FITS turns a stored number into the one that is meant.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Scaling {
    pub factor: f64,
    pub zero: f64,
    /// The stored integer that stands for no value.
    pub null: Option<i128>,
}

impl Scaling {
    const NONE: Self = Self {
        factor: 1.0,
        zero: 0.0,
        null: None,
    };

    fn apply(self, stored: f64) -> f64 {
        self.zero + self.factor * stored
    }
}

impl<'a> RawColumn<'a> {
    /// Checks that so many `rows` can be spelled. Beside NumPy's letters for types, the element may
    /// have FITS's `L` for a logical value.
    pub fn new(
        bytes: Bytes<'a>,
        element: ElementType,
        strides: Strides,
        rows: usize,
    ) -> Result<Self> {
        let ElementType { kind, width, .. } = element;
        let is_known = matches!(
            (kind, width),
            ('f', 2 | 4 | 8) | ('i' | 'u' | 'M' | 'm', 1..=8) | ('b' | 'L', 1) | ('S' | 'U', _)
        );
        ensure!(
            is_known,
            "its type, {kind}{width}, cannot be written as text"
        );

        let last_start = rows
            .checked_sub(1)
            .and_then(|row| strides.starts(row).last());
        let is_whole = last_start.is_none_or(|start| start + width <= bytes.len());
        ensure!(is_whole, "its data is truncated");
        Ok(Self {
            bytes,
            element,
            strides,
            scaling: Scaling::NONE,
        })
    }

    /// Writes a row's values, with a blank between each and the next.
    fn spell(&self, row: usize, cell: &mut String) {
        for (index, start) in self.strides.starts(row).enumerate() {
            if index > 0 {
                cell.push(' ');
            }
            let value = &self.bytes[start..start + self.element.width];
            self.spell_value(value, cell)
                .expect("a string takes any text");
        }
    }

    fn spell_value(&self, value: &[u8], cell: &mut String) -> std::fmt::Result {
        match self.element.kind {
            'S' => cell.write_str(&padded_text(value)),
            'U' => {
                let codes = value.chunks_exact(size_of::<char>());
                let letters = codes.filter_map(|code| char::from_u32(self.bits(code) as u32));
                cell.extend(letters.take_while(|&letter| letter != '\0'));
                Ok(())
            }
            'b' | 'L' => cell.write_str(match (self.element.kind, value[0]) {
                ('b', 0) | ('L', b'F') => "False",
                ('b', _) | ('L', b'T') => "True",
                _ => "",
            }),
            'f' => self.spell_float(self.bits(value), cell),
            _ => self.spell_integer(self.bits(value), cell),
        }
    }

    fn spell_float(&self, bits: u64, cell: &mut String) -> std::fmt::Result {
        let number = match self.element.width {
            2 => f16::from_bits(bits as u16).to_f64(),
            4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        };
        // The debugging format has the fewest digits that give the number back, and uses exponents.
        if self.scaling == Scaling::NONE && self.element.width < size_of::<f64>() {
            write!(cell, "{:?}", number as f32)
        } else {
            write!(cell, "{:?}", self.scaling.apply(number))
        }
    }

    fn spell_integer(&self, bits: u64, cell: &mut String) -> std::fmt::Result {
        let stored = if self.element.kind == 'u' {
            i128::from(bits)
        } else {
            let unused_bits = u64::BITS as usize - 8 * self.element.width;
            i128::from((bits << unused_bits) as i64 >> unused_bits)
        };

        let Scaling { factor, zero, null } = self.scaling;
        if null == Some(stored) {
            Ok(())
        } else if factor == 1.0 && zero.fract() == 0.0 {
            // This is how FITS stores unsigned integers, whose last digits a float would lose.
            write!(cell, "{}", stored.saturating_add(zero as i128))
        } else {
            write!(cell, "{:?}", self.scaling.apply(stored as f64))
        }
    }

    /// Joins up to eight bytes in the element's order.
    fn bits(&self, value: &[u8]) -> u64 {
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.element.is_big_endian {
            value.iter().fold(0, append)
        } else {
            value.iter().rev().fold(0, append)
        }
    }
}

/// Decodes text that is padded with zeros or blanks. What is not UTF-8 is taken as Latin-1.
pub(super) fn padded_text(bytes: &[u8]) -> Cow<'_, str> {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    let text = text.trim_ascii_end();
    match str::from_utf8(text) {
        Ok(text) => text.into(),
        Err(_) => text.iter().copied().map(char::from).collect(),
    }
}

/// Says which column an error is about, and what to do.
pub(super) fn cannot_copy(name: &str) -> String {
    format!("cannot copy the column `{name}`; save the table without it")
}
