//! Cosmological parameters and linear spectra, from text.

mod cosmologies;
mod spectrum;

use std::path::Path;

use anyhow::{Context, Result, bail};
pub use cosmologies::{CosmologyTable, parse_cosmology, parse_parameters, read_cosmologies};
pub use spectrum::read_spectrum;

use super::text::{TextTable, WantedNames};

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).context("cannot read it as UTF-8 text")
}

/// Reads a table with its header's names, if it has a column of text or a name with a blank. Its
/// cells may then hold blanks or be empty, which those of a table of numbers may not.
fn table_with_text(text: &str, wanted: &impl WantedNames) -> Option<(TextTable, Vec<String>)> {
    let (table, names) = TextTable::under_header(text.to_owned(), wanted).ok()?;
    let has_text = (0..table.width()).any(|column| is_text(&table, column));
    let has_blanks = names.iter().any(|name| name.contains(' '));
    ((has_text || has_blanks) && table.row_count() > 0).then_some((table, names))
}

/// Tells whether a column is one of names or remarks, none of which is a number.
fn is_text(table: &TextTable, column: usize) -> bool {
    table.numbers(column).iter().all(|number| number.is_nan())
}

/// Returns a column's numbers, and refuses a row that has none there.
fn numbers_in(table: &TextTable, column: usize, name: &str) -> Result<Vec<f64>> {
    let numbers = table.numbers(column);
    if let Some(row) = numbers.iter().position(|number| number.is_nan()) {
        bail!("{}: it has no number under {name}", table.quote(row));
    }
    Ok(numbers)
}

/// Tells whether a column holds 0, 1, 2 and so on, as the index that pandas writes does.
fn counts_from_zero(numbers: &[f64]) -> bool {
    let mut numbers = numbers.iter().enumerate();
    numbers.all(|(row, &number)| number == row as f64)
}
