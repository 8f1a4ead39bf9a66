//! Tables in text. The header is the last line above the rows that names the columns, and may be a comment.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::{Source, Wanted, lacking, matches};
use crate::io::tables::{SPREADSHEET_ERRORS, parse_number};

/// A space stands for any run of blanks.
const SEPARATORS: [char; 5] = [';', '\t', '|', ',', ' '];
/// Lines that may come before the header.
const MAX_PREAMBLE: usize = 1000;

struct Table {
    text: String,
    /// Each row's line number and place in the text.
    rows: Vec<(usize, std::ops::Range<usize>)>,
    separator: char,
    width: usize,
}

pub(super) fn open(path: &Path, wanted: Wanted) -> Result<(Vec<String>, Box<dyn Source>)> {
    let text = std::fs::read_to_string(path).context("it is not FITS, HDF5 or UTF-8 text")?;
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let is_blank = |line: &str| {
        line.chars()
            .all(|c| c.is_whitespace() || SEPARATORS.contains(&c))
    };
    let lines: Vec<(usize, &str)> = (1..)
        .zip(text.split('\n'))
        .filter(|(_, line)| !is_blank(line))
        .collect();

    // A title may mention the names too, but only a header has as many cells as the rows below it.
    let (mut nearest, mut header) = (Vec::new(), None::<(usize, Vec<String>, char)>);
    for (index, (_, line)) in lines.iter().enumerate().take(MAX_PREAMBLE) {
        if let Some((at, _, separator)) = &header {
            match is_comment(line) {
                true if !is_comment(lines[*at].1) => continue,
                false if has_number(line, *separator) => break,
                _ => {}
            }
        }
        for own in SEPARATORS.into_iter().rev() {
            let names = names(line, own);
            if matches(&names, wanted) >= matches(&nearest, wanted) {
                nearest.clone_from(&names);
            }
            if matches(&names, wanted) == wanted.len() {
                header = separator_of(&lines[index + 1..], own, names.len())
                    .map(|separator| (index, names, separator))
                    .or(header);
            }
        }
    }
    ensure!(
        matches(&nearest, wanted) == wanted.len(),
        lacking(&nearest, wanted)
    );
    let (index, names, separator) = header.with_context(|| {
        format!(
            "its header names {} columns, but no row below it has that many numbers",
            nearest.len()
        )
    })?;
    let start = |line: &str| line.as_ptr() as usize - text.as_ptr() as usize;
    let rows = lines[index + 1..]
        .iter()
        .filter(|(_, line)| !is_comment(line));
    // Rules and units may lie between the header and the rows.
    let rows = rows.skip_while(|(_, line)| !line.contains(|c: char| c.is_ascii_digit()));
    let (rows, width) = (
        rows.map(|(number, line)| (*number, start(line)..start(line) + line.len()))
            .collect(),
        names.len(),
    );
    Ok((
        names,
        Box::new(Table {
            text,
            rows,
            separator,
            width,
        }),
    ))
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with('#')
        && !SPREADSHEET_ERRORS
            .iter()
            .any(|error| line.trim_start().starts_with(error))
}

fn has_number(line: &str, separator: char) -> bool {
    cells(line, separator).any(|cell| parse_number(cell).is_some())
}

/// The one that gives the most of the first rows this `width`. NumPy can write a header with another than its rows'.
fn separator_of(lines: &[(usize, &str)], of_header: char, width: usize) -> Option<char> {
    let fitting = |&separator: &char| {
        let rows = lines.iter().filter(|(_, line)| !is_comment(line)).take(20);
        rows.filter(|(_, line)| {
            cells(line, separator).count() == width && has_number(line, separator)
        })
        .count()
    };
    SEPARATORS
        .into_iter()
        .rev()
        .chain([of_header])
        .max_by_key(fitting)
        .filter(|separator| fitting(separator) > 0)
}

/// A unit in brackets belongs to the name before it.
fn names(line: &str, separator: char) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for cell in cells(line.trim_start_matches(['#', ' ']), separator).take(10_000) {
        match names.last_mut() {
            Some(name) if separator == ' ' && cell.starts_with(['(', '[']) => *name += cell,
            _ => names.push(cell.to_owned()),
        }
    }
    names
}

/// Up to any comment. A separator inside quotes is text.
fn cells(line: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut outside_quotes = move |c: char| {
        is_quoted ^= c == '"';
        !is_quoted
    };
    let mut finds = outside_quotes;
    let comment = line
        .char_indices()
        .find(|&(at, c)| finds(c) && c == '#' && line[..at].ends_with(' '));
    let line = &line[..comment.map_or(line.len(), |(at, _)| at)];
    let cells = line.split(move |c: char| {
        outside_quotes(c) && (c == separator || separator == ' ' && c.is_whitespace())
    });
    cells
        .filter(move |cell| separator != ' ' || !cell.is_empty())
        .map(|cell| cell.trim().trim_matches(['"', '\'']).trim())
}

impl Table {
    /// None if the row has another number of cells than the header, since they could be any column's.
    fn cell(&self, row: &std::ops::Range<usize>, column: usize) -> Option<&str> {
        let (mut found, mut count, mut filled) = (None, 0, 0);
        for cell in cells(&self.text[row.clone()], self.separator) {
            found = found.or((count == column).then_some(cell));
            count += 1;
            filled = if cell.is_empty() { filled } else { count };
        }
        found.filter(|_| (filled..=count).contains(&self.width))
    }
}

impl Source for Table {
    fn numbers(&self, column: usize) -> Result<Vec<f64>> {
        let number = |(_, row): &(usize, std::ops::Range<usize>)| {
            let cell = self.cell(row, column)?;
            // Beside decimal points, a comma can only part thousands.
            let has_point =
                |cell: &str| cell.contains('.') && parse_number(&cell.replace(',', "")).is_some();
            let is_grouped =
                cell.contains(',') && cells(&self.text[row.clone()], self.separator).any(has_point);
            let in_threes = || {
                cell.split('.')
                    .take(1)
                    .flat_map(|whole| whole.split(',').skip(1))
                    .all(|group| group.len() == 3)
            };
            if is_grouped && in_threes() {
                parse_number(&cell.replace(',', ""))
            } else {
                parse_number(cell)
            }
        };
        Ok(self
            .rows
            .par_iter()
            .map(|row| number(row).unwrap_or(f64::NAN))
            .collect())
    }

    fn texts(&self, column: usize) -> Result<Vec<String>> {
        Ok(self
            .rows
            .iter()
            .map(|(_, row)| self.cell(row, column).unwrap_or_default().to_owned())
            .collect())
    }

    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn locate(&self, row: usize) -> String {
        let (number, place) = &self.rows[row];
        let line: String = self.text[place.clone()]
            .chars()
            .take(80)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        format!("line {number}, `{}`", line.trim())
    }
}
