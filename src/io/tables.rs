//! Text tables of numbers: cosmological parameters and linear spectra.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::in_file;
use crate::cosmology::{Cosmology, SpectrumTable};

pub(super) const SPREADSHEET_ERRORS: [&str; 7] = [
    "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!",
];

/// Row i is simulation i. Columns are found by the header; those left out keep their fiducial value.
pub fn read_cosmologies(path: &Path) -> Result<Vec<Cosmology>> {
    in_file(path, || cosmologies(&read_text(path)?))
}

/// k in h/Mpc, then P, unless a header puts them the other way round.
pub fn read_spectrum(path: &Path) -> Result<SpectrumTable> {
    in_file(path, || {
        let table = Table::parse(&read_text(path)?)?;
        let columns = table.rows[0].1.len();
        ensure!(
            columns == 2,
            "a spectrum has two columns, k and P, but this has {columns}"
        );
        let names_k_second = |line: &Line| matches!(&line.cells[..], [_, second] if second.eq_ignore_ascii_case("k"));
        let k = usize::from(table.preamble.last().is_some_and(names_k_second));
        let mut points: Vec<_> = table
            .rows
            .iter()
            .map(|(_, row)| (row[k], row[1 - k]))
            .collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        SpectrumTable::new(&points)
    })
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).context("cannot read it as UTF-8 text")
}

fn cosmologies(text: &str) -> Result<Vec<Cosmology>> {
    let table = Table::parse(text)?;
    let known = |line: &&Line| {
        line.cells
            .iter()
            .filter(|name| parameter_index(name).is_some())
            .count()
    };
    let header = table
        .preamble
        .iter()
        .filter(|line| known(line) > 0)
        .max_by_key(|line| (line.cells.len() == table.rows[0].1.len(), known(line)));
    let header = header.with_context(|| {
        format!(
            "there is no header naming the columns, from: {}",
            Cosmology::NAMES.join(", ")
        )
    })?;
    // Taking a mistyped first row for a title would shift every simulation's number.
    if let Some(stray) = table
        .preamble
        .iter()
        .find(|line| line.number > header.number && !line.is_comment)
    {
        bail!(
            "line {} is not a row of numbers: {}",
            stray.number,
            stray.cells.join(" ")
        );
    }
    // pandas writes its index under an empty name.
    let width = table.rows[0].1.len();
    let is_unnamed = width == header.cells.len() + 1
        && (0..)
            .zip(&table.rows)
            .all(|(i, (_, row))| row[0] == f64::from(i));
    // None is the simulation's number.
    let mut columns = Vec::from_iter(is_unnamed.then_some(None));
    for name in &header.cells {
        let column = parameter_index(name);
        ensure!(
            column.is_some()
                || ["id", "sim", "simulation", "index"].contains(&&*name.to_lowercase()),
            "cannot simulate the column `{name}`; the parameters are {}",
            Cosmology::NAMES.join(", ")
        );
        ensure!(
            !columns.contains(&column),
            "the header names {} twice",
            column.map_or("id", |i| Cosmology::NAMES[i])
        );
        columns.push(column);
    }
    ensure!(
        width == columns.len(),
        "line {} has {width} numbers, but the header names {} columns",
        table.rows[0].0,
        columns.len()
    );

    let mut rows = Vec::from_iter(&table.rows);
    if let Some(id) = columns.iter().position(Option::is_none) {
        rows.sort_by(|a, b| a.1[id].total_cmp(&b.1[id]));
        if let Some((expected, (number, row))) = (0..)
            .zip(&rows)
            .find(|(i, (_, row))| row[id] != f64::from(*i))
        {
            bail!(
                "line {number} is simulation {}, but the next must be {expected}: they are numbered from 0",
                row[id]
            );
        }
    }
    let cosmology = |(number, row): &(usize, Vec<f64>)| {
        let mut values = Cosmology::FIDUCIAL.values();
        columns
            .iter()
            .zip(row)
            .for_each(|(column, &value)| column.iter().for_each(|&column| values[column] = value));
        Cosmology::from_values(values).with_context(|| format!("line {number}"))
    };
    rows.into_iter().map(cosmology).collect()
}

/// From text such as `Omega_m=0.3175,Omega_b=0.049,h=0.6711,n_s=0.9624,sigma_8=0.834`. Only f_NL may be left out.
pub fn parse_cosmology(text: &str) -> Result<Cosmology> {
    let mut values = [None; 6];
    let text = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    for item in text.split([',', ';', ' ']).filter(|item| !item.is_empty()) {
        let (name, value) = item
            .split_once('=')
            .with_context(|| format!("expected name=value, but found `{item}`"))?;
        let index = parameter_index(name)
            .with_context(|| format!("`{name}` is not one of {}", Cosmology::NAMES.join(", ")))?;
        let value = parse_number(value)
            .with_context(|| format!("{name} is `{value}`, which is not a number"))?;
        ensure!(
            values[index].replace(value).is_none(),
            "{name} is given twice"
        );
    }
    values[5].get_or_insert(0.0);
    let missing: Vec<_> = Cosmology::NAMES
        .iter()
        .zip(values)
        .filter(|(_, value)| value.is_none())
        .map(|(name, _)| *name)
        .collect();
    ensure!(missing.is_empty(), "it lacks {}", missing.join(", "));
    Cosmology::from_values(values.map(Option::unwrap_or_default))
}

fn parameter_index(name: &str) -> Option<usize> {
    let spellings: [&[&str]; 6] = [
        &["omegam", "om", "omega0", "ωm"],
        &["omegab", "ob", "ωb"],
        &["h"],
        &["ns"],
        &["sigma8", "σ8"],
        &["fnl", "fnllocal", "fnlloc"],
    ];
    // Lower-case ω means Ωh², which must not pass for Ω.
    let letters: String = name
        .chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect();
    spellings
        .iter()
        .position(|spellings| spellings.contains(&letters.as_str()) && !name.contains('ω'))
}

struct Line {
    number: usize,
    is_comment: bool,
    cells: Vec<String>,
}

struct Table {
    /// Titles, comments and the header: the lines before the first row.
    preamble: Vec<Line>,
    /// At least one, all of one length, each with its line number.
    rows: Vec<(usize, Vec<f64>)>,
}

impl Table {
    fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut table = Self {
            preamble: Vec::new(),
            rows: Vec::new(),
        };
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            // Taking a spreadsheet's error for a comment would drop its row.
            let is_error = SPREADSHEET_ERRORS.iter().any(|error| line.contains(error));
            ensure!(!is_error, "line {number} holds a spreadsheet error: {line}");
            let is_comment = line.trim_start().starts_with('#');
            let cells = split_cells(
                line.trim_start_matches(['#', ' ', '\t'])
                    .split('#')
                    .next()
                    .unwrap_or_default(),
            );
            match cells
                .iter()
                .map(|cell| parse_number(cell).ok_or(cell))
                .collect::<Result<Vec<f64>, _>>()
            {
                _ if cells.is_empty() || is_comment && !table.rows.is_empty() => {}
                Ok(row) if !is_comment => {
                    let expected = table
                        .rows
                        .first()
                        .map_or(row.len(), |(_, first)| first.len());
                    ensure!(
                        row.len() == expected,
                        "line {number} has {} numbers, but the rows above have {expected}",
                        row.len()
                    );
                    table.rows.push((number, row));
                }
                Err(cell) if !table.rows.is_empty() => {
                    bail!("line {number}: `{cell}` is not a number")
                }
                _ => table.preamble.push(Line {
                    number,
                    is_comment,
                    cells,
                }),
            }
        }
        if table.rows.is_empty() {
            let last = table.preamble.last().and_then(|line| {
                Some((
                    line.number,
                    line.cells
                        .iter()
                        .find(|cell| parse_number(cell).is_none())?,
                ))
            });
            bail!(
                "no row holds only numbers{}",
                last.map_or(String::new(), |(number, cell)| format!(
                    ": line {number} has `{cell}`"
                ))
            );
        }
        Ok(table)
    }
}

/// A comma separates cells unless something else does, in which case it is a decimal mark.
fn split_cells(line: &str) -> Vec<String> {
    let split = |is_separator: &dyn Fn(char) -> bool| -> Vec<String> {
        let cells = line
            .split(is_separator)
            .map(|cell| cell.trim_matches(['"', '\'', ',']));
        cells
            .filter(|cell| !cell.is_empty())
            .map(str::to_owned)
            .collect()
    };
    let is_strong = |c: char| c.is_whitespace() || matches!(c, ';' | '|' | '"');
    let cells = split(&is_strong);
    let is_decimal_comma = cells.len() > 1
        && !line.contains('.')
        && cells.iter().all(|cell| parse_number(cell).is_some());
    if is_decimal_comma {
        cells
    } else {
        split(&|c| is_strong(c) || c == ',')
    }
}

pub(super) fn parse_number(cell: &str) -> Option<f64> {
    // Fortran writes exponents with a D, and some spreadsheets part thousands with a no-break space.
    let respelled = || {
        cell.replace(['\u{a0}', '\u{202f}'], "")
            .replace(',', ".")
            .replace('−', "-")
            .replace(['d', 'D'], "e")
            .parse()
            .ok()
    };
    cell.parse()
        .ok()
        .or_else(respelled)
        .filter(|value: &f64| value.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let expected = [(0.25, 0.9), (0.4, 0.7)].map(|(omega_m, sigma_8)| Cosmology {
            omega_m,
            sigma_8,
            ..Cosmology::FIDUCIAL
        });
        for text in [
            "#Omega_m sigma_8\n0.25 0.9\n0.4 0.7\n",
            "\u{feff}My runs, by h\r\n\r\nSIGMA8,omega_M\r\n9.0e-1,.25\r\n,\r\n0.7, 4D-1\r\n",
            "Omega_m;sigma_8\r0,25;0,9\r0,4;0,7 # the second\r# done",
            "\"Omega_m\",\"sigma_8\"\n\"0,25\",\"0,9\"\n\"0.4\",\"0.7\"\n",
            ",Omega_m,sigma_8\n0,0.25,0.9\n1,0.4,0.7\n",
            "Omega_m ID sigma_8\n0.4 1 0.7\n0.25 0 0.9\n",
            "# Ωm\tσ8\n# drawn at random\n0,25\t0,9\n+0.4\t0.7\n",
        ] {
            assert_eq!(cosmologies(text).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_spectrum_is_read_by_its_header_in_any_row_order() {
        let points: Vec<(f64, f64)> = (0..12)
            .map(|i| (0.001 * 2f64.powi(i), 100.0 - f64::from(i)))
            .collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            points
                .iter()
                .rev()
                .fold("P;k\n".to_owned(), |text, (k, power)| {
                    text + &format!("{power};{k}\n")
                }),
        )
        .unwrap();
        assert_eq!(
            read_spectrum(file.path()).unwrap().checksum(),
            SpectrumTable::new(&points).unwrap().checksum()
        );
    }

    #[test]
    fn an_ambiguous_table_is_refused_with_its_cause() {
        for (text, cause) in [
            ("0.3 0.05 0.7 0.96 0.8\n", "no header"),
            ("#f_NL_equilateral Omega_m\n201 0.3\n", "f_NL_equilateral"),
            ("Omega_m h\n0.3 O.7\n0.3 0.7\n", "line 2"),
            ("Omega_m h\n0.3 0.7\n0.3\n", "line 3"),
            ("Omega_m,h\n0.3,0.7\n#DIV/0!,0.7\n", "line 3"),
            ("sim Omega_m\n1 0.3\n2 0.3\n", "numbered from 0"),
            ("Omega_m,name\n0.3,first\n", "`first`"),
            ("Omega_m h\n0.3 67.11\n", "h is 67.11"),
        ] {
            let message = format!("{:#}", cosmologies(text).unwrap_err());
            assert!(message.contains(cause), "{message}");
        }
    }
}
