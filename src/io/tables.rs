//! Cosmological parameters and linear spectra, from text.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::text::{Heading, TextTable, parse_number};
use super::{in_file, letters_of};
use crate::cosmology::{Cosmology, SpectrumTable};

/// The letters of the names that each parameter goes by, in the order of [`Cosmology::NAMES`].
const PARAMETER_NAMES: [&[&str]; 6] = [
    &["omegam", "om", "omega0", "ωm"],
    &["omegab", "ob", "ωb"],
    &["h"],
    &["ns"],
    &["sigma8", "σ8"],
    &["fnl", "fnllocal", "fnlloc"],
];
/// The names of a column that numbers the simulations.
const ID_NAMES: [&str; 4] = ["id", "sim", "simulation", "index"];

/// Reads a table whose row i is simulation i. Columns are found by the header, and parameters that
/// are left out keep their fiducial values.
pub fn read_cosmologies(path: &Path) -> Result<Vec<Cosmology>> {
    in_file(path, || cosmologies_in(read_text(path)?))
}

/// Reads k in h/Mpc and then P, unless a header puts them the other way round.
pub fn read_spectrum(path: &Path) -> Result<SpectrumTable> {
    in_file(path, || {
        let table = TextTable::of_numbers(read_text(path)?)?;
        ensure!(
            table.width() == 2,
            "a spectrum has two columns, k and P, but this has {}",
            table.width()
        );

        let mut k = table.numbers(0);
        let mut power = table.numbers(1);
        if let Some(header) = table.preamble().last()
            && matches!(header.cells[..], [_, "k" | "K"])
        {
            std::mem::swap(&mut k, &mut power);
        }

        let mut points: Vec<(f64, f64)> = k.into_iter().zip(power).collect();
        points.sort_by(|(k, _), (other_k, _)| k.total_cmp(other_k));
        SpectrumTable::new(&points)
    })
}

/// Parses text such as `Omega_m=0.3175,Omega_b=0.049,h=0.6711,n_s=0.9624,sigma_8=0.834`. Only f_NL
/// may be left out.
pub fn parse_cosmology(text: &str) -> Result<Cosmology> {
    // Blanks part the items, so those round an equals sign go first.
    let text = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");

    let mut values = [None; Cosmology::NAMES.len()];
    for item in text.split([',', ';', ' ']).filter(|item| !item.is_empty()) {
        let (name, value) = item
            .split_once('=')
            .with_context(|| format!("expected name=value, but found `{item}`"))?;
        let index = parameter_index(name)
            .with_context(|| format!("`{name}` is not one of {}", Cosmology::NAMES.join(", ")))?;
        let value = parse_number(value)
            .with_context(|| format!("{name} is `{value}`, which is not a number"))?;
        ensure!(values[index].is_none(), "{name} is given twice");
        values[index] = Some(value);
    }

    let missing: Vec<&str> = std::iter::zip(Cosmology::NAMES, values)
        .filter(|&(name, value)| value.is_none() && name != "f_NL")
        .map(|(name, _)| name)
        .collect();
    ensure!(missing.is_empty(), "it lacks {}", missing.join(", "));
    Cosmology::from_values(values.map(Option::unwrap_or_default))
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).context("cannot read it as UTF-8 text")
}

/// What a column of a table of cosmologies holds.
#[derive(Clone, Copy, PartialEq)]
enum Column {
    /// The simulation's number.
    Id,
    /// The parameter that has this place in [`Cosmology::NAMES`].
    Parameter(usize),
}

impl Column {
    fn named(name: &str) -> Result<Self> {
        if let Some(index) = parameter_index(name) {
            return Ok(Self::Parameter(index));
        }
        ensure!(
            ID_NAMES.contains(&name.to_lowercase().as_str()),
            "cannot simulate the column `{name}`; the parameters are {}",
            Cosmology::NAMES.join(", ")
        );
        Ok(Self::Id)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Id => "id",
            Self::Parameter(index) => Cosmology::NAMES[index],
        }
    }
}

fn cosmologies_in(text: String) -> Result<Vec<Cosmology>> {
    let table = TextTable::of_numbers(text)?;

    let mut parameters = vec![Cosmology::FIDUCIAL.values(); table.row_count()];
    let mut rows: Vec<usize> = (0..table.row_count()).collect();
    for (place, column) in columns_of(&table)?.into_iter().enumerate() {
        let numbers = table.numbers(place);
        match column {
            Column::Id => rows = rows_by_id(&table, &numbers)?,
            Column::Parameter(index) => {
                for (values, number) in parameters.iter_mut().zip(numbers) {
                    values[index] = number;
                }
            }
        }
    }

    let cosmology = |row: usize| {
        Cosmology::from_values(parameters[row])
            .with_context(|| format!("line {}", table.line_number(row)))
    };
    rows.into_iter().map(cosmology).collect()
}

/// Works out from the header what each column holds.
fn columns_of(table: &TextTable) -> Result<Vec<Column>> {
    let preamble = table.preamble();
    let header = find_header(&preamble, table.width())?;

    let mut columns = Vec::new();
    // pandas writes its index under an empty name.
    if table.width() == header.cells.len() + 1 && counts_from_zero(&table.numbers(0)) {
        columns.push(Column::Id);
    }
    for name in &header.cells {
        let column = Column::named(name)?;
        ensure!(
            !columns.contains(&column),
            "the header names {} twice",
            column.name()
        );
        columns.push(column);
    }

    ensure!(
        table.width() == columns.len(),
        "line {} has {} numbers, but the header names {} columns",
        table.line_number(0),
        table.width(),
        columns.len()
    );
    Ok(columns)
}

/// Of the lines that name parameters, prefers one as wide as the rows, and then one that names
/// most.
fn find_header<'a>(preamble: &'a [Heading<'a>], width: usize) -> Result<&'a Heading<'a>> {
    let parameters_named = |line: &Heading| {
        let indices = line.cells.iter().filter_map(|name| parameter_index(name));
        indices.count()
    };
    let header = preamble
        .iter()
        .filter(|line| parameters_named(line) > 0)
        .max_by_key(|line| (line.cells.len() == width, parameters_named(line)));
    let Some(header) = header else {
        bail!(
            "there is no header naming the columns, from: {}",
            Cosmology::NAMES.join(", ")
        );
    };

    // Taking a mistyped first row for a title would shift every simulation's number.
    for line in preamble {
        ensure!(
            line.line_number <= header.line_number || line.is_comment,
            "line {} is not a row of numbers: {}",
            line.line_number,
            line.cells.join(" ")
        );
    }
    Ok(header)
}

fn counts_from_zero(numbers: &[f64]) -> bool {
    let mut numbers = numbers.iter().enumerate();
    numbers.all(|(row, &number)| number == row as f64)
}

/// Returns the rows in the order of their simulations' numbers, which must be 0, 1, 2 and so on.
fn rows_by_id(table: &TextTable, ids: &[f64]) -> Result<Vec<usize>> {
    let mut rows: Vec<usize> = (0..ids.len()).collect();
    rows.sort_by(|&a, &b| ids[a].total_cmp(&ids[b]));
    for (expected, &row) in rows.iter().enumerate() {
        ensure!(
            ids[row] == expected as f64,
            "line {} is simulation {}, but the next must be {expected}: they are numbered from 0",
            table.line_number(row),
            ids[row]
        );
    }
    Ok(rows)
}

/// Returns the place in [`Cosmology::NAMES`] of the parameter that `name` stands for.
fn parameter_index(name: &str) -> Option<usize> {
    // Lower-case ω means Ωh², which must not pass for Ω.
    if name.contains('ω') {
        return None;
    }
    let letters = letters_of(name);
    PARAMETER_NAMES
        .iter()
        .position(|names| names.contains(&letters.as_str()))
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
            assert_eq!(cosmologies_in(text.into()).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_spectrum_is_read_by_its_header_in_any_row_order() {
        let points: Vec<(f64, f64)> = (0..12)
            .map(|i| (0.001 * 2f64.powi(i), 100.0 - f64::from(i)))
            .collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut text = "P;k\n".to_owned();
        for (k, power) in points.iter().rev() {
            text += &format!("{power};{k}\n");
        }
        std::fs::write(&file, text).unwrap();

        let found = read_spectrum(file.path()).unwrap();
        let expected = SpectrumTable::new(&points).unwrap();
        assert_eq!(found.checksum(), expected.checksum());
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
            let message = format!("{:#}", cosmologies_in(text.into()).unwrap_err());
            assert!(message.contains(cause), "{message}");
        }
    }
}
