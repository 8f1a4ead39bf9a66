//! Tables with named columns, in FITS, HDF5, NumPy's formats or text.

mod fits;
mod hdf;
mod names;
mod numpy;
mod reader;
mod source;
mod vectors;

use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use names::{Wanted, plain};
use reader::ColumnReader;
use source::Source;
pub use vectors::{POSITION, Quantity, VELOCITY, VectorNames, check_speeds};

use super::text::{TextTable, WantedNames, parse_number};
use super::{h5, in_file};

/// A table whose columns are found by name, without regard to case or punctuation.
pub struct Columns {
    names: Vec<String>,
    source: Box<dyn Source>,
}

impl Columns {
    /// Opens the table in a file that has the `wanted` columns. An address of the form `file:name`
    /// picks an HDF5 group or a FITS extension.
    pub fn open(address: &Path, wanted: Wanted) -> Result<Self> {
        in_file(address, || Self::named(address, wanted))
    }

    /// Does the same as [`Self::open`], but its messages do not name the file.
    pub(super) fn named(address: &Path, wanted: Wanted) -> Result<Self> {
        let (path, table_name) = split_address(address);
        match h5::signature(path)? {
            h5::SIGNATURE => hdf::open(path, table_name, wanted).map(Self::new),
            signature if fits::is_fits(signature) => {
                fits::open(path, table_name, wanted).map(Self::new)
            }
            signature if numpy::is_numpy(signature) => {
                numpy::open(path, table_name, wanted).map(Self::new)
            }
            _ => TextTable::under_header(read_text(address)?, &wanted).map(Self::new),
        }
    }

    /// Opens rows of numbers whose columns need no names: text, or an array with two axes, which
    /// makes one wide column. FITS has no such thing.
    pub(super) fn unnamed(address: &Path) -> Result<Option<Self>> {
        let (path, array_name) = split_address(address);
        let table = match h5::signature(path)? {
            h5::SIGNATURE => Self::new(hdf::open_array(path, array_name)?),
            signature if fits::is_fits(signature) => return Ok(None),
            signature if numpy::is_numpy(signature) => {
                Self::new(numpy::open_array(path, array_name)?)
            }
            _ => {
                let table = TextTable::of_numbers(read_text(address)?)?;
                check_no_row_is_a_title(&table)?;
                let names = names_above(&table);
                Self::new((table, names))
            }
        };
        Ok(Some(table))
    }

    fn new((source, names): (impl Source + 'static, Vec<String>)) -> Self {
        let source = Box::new(source);
        Self { names, source }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn rows(&self) -> usize {
        self.source.rows()
    }

    /// Finds the column that has the earliest of these names.
    pub fn find(&self, synonyms: &[&str]) -> Option<usize> {
        names::find(&self.names, synonyms)
    }

    /// Does the same as [`Self::find`], and says what is missing if there is no such column.
    pub fn require(&self, synonyms: &[&str]) -> Result<usize> {
        let wanted: Wanted = &[synonyms];
        self.find(synonyms)
            .with_context(|| wanted.describe_missing(&self.names))
    }

    /// Reads a column that must have `width` values in each row.
    pub fn numbers(&self, column: usize, width: usize) -> Result<Vec<f64>> {
        let values = self.all_numbers(column)?;
        ensure!(
            values.len() == width * self.rows(),
            "the column `{}` does not hold {width} number(s) in each row",
            self.names[column]
        );
        Ok(values)
    }

    /// Reads a column row by row, with NaN for a cell that is empty or holds no number.
    pub fn all_numbers(&self, column: usize) -> Result<Vec<f64>> {
        self.source
            .numbers(column)
            .with_context(|| format!("cannot read the column `{}`", self.names[column]))
    }

    fn reader(&self, column: usize) -> Result<ColumnReader> {
        self.source
            .reader(column)
            .with_context(|| format!("cannot read the column `{}`", self.names[column]))
    }

    /// Returns the numbers that the file records beside the table under the earliest of these
    /// names: as an HDF5 attribute, a FITS keyword or a small array of an archive.
    pub fn label(&self, synonyms: &[&str]) -> Option<Vec<f64>> {
        synonyms.iter().find_map(|name| self.source.label(name))
    }

    pub fn texts(&self, column: usize) -> Result<Vec<String>> {
        self.source
            .texts(column)
            .with_context(|| format!("cannot read the column `{}` as text", self.names[column]))
    }

    /// Looks up a keyword of a FITS header.
    pub fn keyword(&self, name: &str) -> Option<String> {
        self.source.keyword(name)
    }

    /// Returns a column's unit in lower case, from a FITS header or from brackets after its name.
    pub fn unit(&self, column: usize) -> Option<String> {
        let recorded = self.keyword(&format!("TUNIT{}", column + 1));
        let bracketed = self.names[column].split(['(', '[', ')', ']']).nth(1);
        let unit = recorded.as_deref().or(bracketed)?;
        Some(unit.trim().to_lowercase())
    }

    /// Says how a user would find a row, which counts from 0.
    pub fn locate(&self, row: usize) -> String {
        self.source.locate(row)
    }
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).context("it is not FITS, HDF5, a NumPy file or UTF-8 text")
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

/// Splits an address into the file and the name of any table in it.
pub fn split_address(address: &Path) -> (&Path, Option<&str>) {
    match address.to_str().and_then(|text| text.rsplit_once(':')) {
        Some((path, name)) if !address.exists() => (Path::new(path), Some(name.trim_matches('/'))),
        _ => (address, None),
    }
}
