//! Rows of numbers whose columns need no names: text, or an array with two axes.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Columns, fits, hdf, numpy, read_text, split_address};
use crate::io::h5;
use crate::io::text::{TextTable, parse_number};

/// A table, some of whose columns are taken by their places.
pub(in crate::io) struct PlainRows {
    pub table: Columns,
    /// The columns whose numbers make up a row. An array is one wide column, and the arrays beside
    /// it are the table's others.
    pub columns: Range<usize>,
}

impl PlainRows {
    /// Opens a file's rows. FITS has none without names.
    pub fn open(address: &Path) -> Result<Option<Self>> {
        let (path, array_name) = split_address(address);
        let table = match h5::signature(path)? {
            h5::SIGNATURE => Columns::new(hdf::open_array(path, array_name)?),
            signature if fits::is_fits(signature) => return Ok(None),
            signature if numpy::is_numpy(signature) => {
                Columns::new(numpy::open_array(path, array_name)?)
            }
            _ => return Self::of_text(read_text(address)?).map(Some),
        };
        Ok(Some(Self {
            table,
            columns: 0..1,
        }))
    }

    fn of_text(text: String) -> Result<Self> {
        let table = TextTable::of_numbers(text)?;
        check_no_row_is_a_title(&table)?;
        let names = names_above(&table);
        Ok(Self {
            columns: 0..names.len(),
            table: Columns::new((table, names)),
        })
    }
}

/// Returns the words of the last line above the rows that has one for each column, or else the
/// columns' numbers.
fn names_above(table: &TextTable) -> Vec<String> {
    let mut headings = table.preamble().into_iter();
    match headings.rfind(|heading| heading.cells.len() == table.width()) {
        Some(heading) => heading.cells.into_iter().map(str::to_owned).collect(),
        None => (1..=table.width())
            .map(|number| number.to_string())
            .collect(),
    }
}

/// A first row with `nan` or a word among its numbers passes for a title, and must not be lost as
/// one.
fn check_no_row_is_a_title(table: &TextTable) -> Result<()> {
    let is_value = |cell: &&&str| parse_number(cell).is_some() || cell.parse::<f64>().is_ok();
    for heading in table.preamble() {
        let values = heading.cells.iter().filter(is_value).count();
        ensure!(
            heading.is_comment || 2 * values <= heading.cells.len(),
            "line {} has a value that is not a finite number; if it is a title, start it with #",
            heading.line_number
        );
    }
    Ok(())
}
