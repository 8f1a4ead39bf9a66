//! Cosmologies, from a table or from a line of text.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{counts_from_zero, is_text, numbers_in, read_text, table_with_text};
use crate::cosmology::{Cosmology, Parameters};
use crate::io::in_file;
use crate::io::quantities::{Given, Quantity, Series};
use crate::io::text::{Heading, TextTable, WantedNames, parse_number};
use crate::runtime::progress::Progress;

/// The names of a column that numbers the simulations. pandas gives its index an empty one.
const ID_NAMES: [&str; 5] = ["id", "sim", "simulation", "index", ""];

/// Reads a table whose row i is simulation i. Parameters that it leaves out keep their fiducial
/// values, which is logged.
pub fn read_cosmologies(path: &Path, progress: &dyn Progress) -> Result<Vec<Cosmology>> {
    let table = CosmologyTable::read(path, progress)?;
    let assumed = table.first().fiducial_rest();
    if !assumed.is_empty() {
        let path = path.display();
        progress.note(&format!("{path}: assuming the fiducial {assumed}"));
    }
    in_file(path, || table.cosmologies(Parameters::default()))
}

/// Parses text such as `Omega_m=0.3175,Omega_b=0.049,h=0.6711,n_s=0.9624,sigma_8=0.834`. Only f_NL
/// may be left out.
pub fn parse_cosmology(text: &str) -> Result<Cosmology> {
    parse_parameters(text)?.whole()
}

/// Parses text as [`parse_cosmology`] does, but any parameter may be left out.
pub fn parse_parameters(text: &str) -> Result<Parameters> {
    // Blanks part the items, so those round an equals sign go first.
    let text = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let is_separator = |c: char| c == ',' || c == ';' || c.is_whitespace();

    let mut series = Vec::new();
    for item in text.split(is_separator).filter(|item| !item.is_empty()) {
        let (name, value) = item
            .split_once('=')
            .with_context(|| format!("expected name=value, but found `{item}`"))?;
        let quantity = Quantity::named(name)
            .with_context(|| format!("`{name}` is not one of {}", Cosmology::NAMES.join(", ")))?;
        let value = parse_number(value)
            .with_context(|| format!("{name} is `{value}`, which is not a number"))?;
        series.push(Series {
            name: name.to_owned(),
            quantity,
            values: vec![value],
        });
    }
    Given::new(series)?.parameters(0)
}

/// A table's rows, in the order of their simulations. There is at least one.
pub struct CosmologyTable {
    rows: Vec<Row>,
    /// What the user is to be told of how the table was read.
    remark: Option<String>,
}

struct Row {
    line_number: usize,
    parameters: Parameters,
}

impl CosmologyTable {
    /// Reads a table, whose columns are found by the header.
    pub fn read(path: &Path, progress: &dyn Progress) -> Result<Self> {
        let table = in_file(path, || Self::parse(read_text(path)?))?;
        if let Some(remark) = &table.remark {
            progress.note(&format!("{}: {remark}", path.display()));
        }
        Ok(table)
    }

    /// Returns the first row's parameters. Every row has the same ones.
    pub fn first(&self) -> Parameters {
        self.rows[0].parameters
    }

    /// Completes each row with the `shared` parameters, and then with the fiducial ones.
    pub fn cosmologies(&self, shared: Parameters) -> Result<Vec<Cosmology>> {
        let complete = |row: &Row| {
            let cosmology = row.parameters.with(shared).or(Cosmology::FIDUCIAL);
            cosmology.with_context(|| format!("line {}", row.line_number))
        };
        self.rows.iter().map(complete).collect()
    }

    fn parse(text: String) -> Result<Self> {
        let (table, names) = named_columns(text)?;
        let mut series = Vec::new();
        let mut by_id = None;
        let mut by_name = None;
        for (column, name) in names.into_iter().enumerate() {
            if let Some(quantity) = Quantity::named(&name) {
                let values = numbers_in(&table, column, &name)?;
                series.push(Series {
                    name,
                    quantity,
                    values,
                });
            } else if is_text(&table, column) {
                by_name = by_name.or(rows_by_name(&table, column));
            } else {
                ensure!(
                    ID_NAMES.contains(&name.to_lowercase().as_str()),
                    "cannot simulate the column `{name}`; the parameters are {}",
                    Cosmology::NAMES.join(", ")
                );
                ensure!(by_id.is_none(), "the header names id twice");
                by_id = Some(rows_by_id(&table, &numbers_in(&table, column, &name)?)?);
            }
        }

        let given = Given::new(series)?;
        let as_written = || (0..table.row_count()).collect();
        let mut rows = Vec::new();
        for row in by_id.or(by_name).unwrap_or_else(as_written) {
            let line_number = table.line_number(row);
            let parameters = given.parameters(row);
            rows.push(Row {
                line_number,
                parameters: parameters.with_context(|| format!("line {line_number}"))?,
            });
        }
        Ok(Self {
            rows,
            remark: given.remark(),
        })
    }
}

/// Knows a header by its naming a parameter.
struct AnyParameter;

impl WantedNames for AnyParameter {
    fn count_missing(&self, names: &[String]) -> usize {
        usize::from(!names.iter().any(|name| is_parameter(name)))
    }

    fn describe_missing(&self, _: &[String]) -> String {
        "no column is named after a parameter".to_owned()
    }
}

fn is_parameter(name: &str) -> bool {
    Quantity::named(name).is_some_and(Quantity::gives_a_parameter)
}

/// Finds the rows, and the name of each column.
fn named_columns(text: String) -> Result<(TextTable, Vec<String>)> {
    if let Some(found) = table_with_text(&text, &AnyParameter) {
        return Ok(found);
    }
    let table = TextTable::of_numbers(text)?;
    let mut names = find_header(&table.preamble(), table.width())?.names();

    if table.width() == names.len() + 1 && counts_from_zero(&table.numbers(0)) {
        names.insert(0, String::new());
    }
    ensure!(
        table.width() == names.len(),
        "line {} has {} numbers, but the header names {} columns",
        table.line_number(0),
        table.width(),
        names.len()
    );
    Ok((table, names))
}

/// Orders the rows by names such as `LH_0` and `LH_1`, if those number them all from 0.
fn rows_by_name(table: &TextTable, column: usize) -> Option<Vec<usize>> {
    let number_in = |name: &String| {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        name[stem.len()..].parse().ok()
    };
    let ids: Option<Vec<f64>> = table.texts(column).iter().map(number_in).collect();
    rows_by_id(table, &ids?).ok()
}

/// Of the lines that name parameters, prefers one as wide as the rows, and then one that names
/// most.
fn find_header<'a>(preamble: &'a [Heading<'a>], width: usize) -> Result<&'a Heading<'a>> {
    let parameters_named = |line: &Heading| {
        line.names()
            .iter()
            .filter(|name| is_parameter(name))
            .count()
    };
    let header = preamble
        .iter()
        .filter(|line| parameters_named(line) > 0)
        .max_by_key(|line| (line.names().len() == width, parameters_named(line)));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn cosmologies_in(text: String) -> Result<Vec<Cosmology>> {
        CosmologyTable::parse(text)?.cosmologies(Parameters::default())
    }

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
            "\"# Omega_m\",\"sigma_8\"\n0.25,0.9\n0.4,0.7\n",
            "\"# Omega_m sigma_8\"\n0.25 0.9\n0.4 0.7\n",
            "name,Omega_m,sigma_8,note\nlow run,0.25,0.9,\nhigh run,0.4,0.7,see h\n",
            "#Name Omega_m sigma_8\nLH_1 0.4 0.7\nLH_0 0.25 0.9\n",
        ] {
            assert_eq!(cosmologies_in(text.into()).unwrap(), expected, "{text:?}");
        }
    }

    /// Planck's 2018 values, whose Ω_m leaves out the neutrinos.
    #[test]
    fn other_codes_names_are_converted() {
        for text in [
            "omega_b omega_cdm h\n0.02237 0.12 0.6736",
            "OMEGA B,OMEGA CDM,H\n0.02237,0.12,0.6736",
            "omega_b omega_m h\n0.02237 0.14237 0.6736",
            "ombh2,omch2,H0,tau,mnu,w\n0.02237,0.12,67.36,0.054,0,-1",
            "ω_b ω_c H0 [km/s/Mpc]\n0.02237 0.12 67.36",
            "Omega_m omega_b h\n0.31377 0.02237 0.6736",
            "OmegaBaryon Omega0 OmegaLambda HubbleParam\n0.0493 0.31377 0.68623 0.6736",
            "omega_b omega_m H0\n0.0493 0.31377 0.6736",
            "Ob0 Odm0 H0 A_s sigma8\n0.0493 0.26447 67.36 2.1e-9 0.81",
        ] {
            let found = cosmologies_in(text.into()).unwrap()[0];
            assert!((found.omega_m - 0.31377).abs() < 1e-5, "{text}: {found}");
            assert!((found.omega_b - 0.0493).abs() < 1e-5, "{text}: {found}");
            assert!((found.h - 0.6736).abs() < 1e-9, "{text}: {found}");
        }
        let stated = parse_parameters("omega_b=0.02237, omega_cdm = 0.12 H0=67.36").unwrap();
        assert!((stated.omega_m.unwrap() - 0.31377).abs() < 1e-5);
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
            ("Omega_m,name\n0.3,first\nhigh,second", "line 3"),
            ("omega_m sigma_8\n0.143 0.8\n", "omega_m_h2"),
            ("omega_m omega_b h\n0.31 0.022 0.7\n", "omega_b_h2"),
            ("ombh2 omch2\n0.022 0.12\n", "H0"),
            ("Omega_m A_s\n0.3 2.1e-9\n", "sigma_8"),
            ("Omega_m M_nu\n0.3 0.1\n", "massless"),
            ("Omega_m Omega_Lambda\n0.3 0.6\n", "flat"),
            ("Omega_b Omega_cdm\n0.0224 0.12\n", "ombh2"),
            ("h H0\n0.7 67\n", "twice"),
            ("Omega_m h\n0.3 67.11\n", "h is 67.11"),
        ] {
            let message = format!("{:#}", cosmologies_in(text.into()).unwrap_err());
            assert!(message.contains(cause), "{message}");
        }
    }
}
