//! Tables with named columns, in FITS, HDF5 or text. Names are compared without case or punctuation.

mod fits;
mod hdf;
mod text;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{h5, in_file};

/// Sets of names, of which a table must have one each to be the one that is wanted.
pub type Wanted<'a> = &'a [&'a [&'a str]];

pub struct Columns {
    names: Vec<String>,
    source: Box<dyn Source>,
}

trait Source {
    /// NaN for a cell that is empty or holds no number. A row's several values follow each other.
    fn numbers(&self, column: usize) -> Result<Vec<f64>>;
    fn texts(&self, column: usize) -> Result<Vec<String>>;
    fn rows(&self) -> usize;

    /// Of a FITS header.
    fn keyword(&self, _name: &str) -> Option<String> {
        None
    }

    /// How a user would find this row, which counts from 0.
    fn locate(&self, row: usize) -> String {
        format!("row {row}, counting from 0")
    }
}

impl Columns {
    /// The table in the file that has what is `wanted`. `file:name` picks an HDF5 group or a FITS extension.
    pub fn open(address: &Path, wanted: Wanted) -> Result<Self> {
        let (path, name) = split_address(address);
        in_file(address, || {
            let (names, source) = match h5::signature(path)? {
                h5::SIGNATURE => hdf::open(path, name, wanted)?,
                [b'S', b'I', b'M', b'P'] | [0x1f, 0x8b, ..] => fits::open(path, name, wanted)?,
                _ => text::open(address, wanted)?,
            };
            Ok(Self { names, source })
        })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn rows(&self) -> usize {
        self.source.rows()
    }

    /// The column that has the earliest of these names.
    pub fn find(&self, spellings: &[&str]) -> Option<usize> {
        find(&self.names, spellings)
    }

    pub fn require(&self, spellings: &[&str]) -> Result<usize> {
        self.find(spellings)
            .with_context(|| lacking(&self.names, &[spellings]))
    }

    /// With `width` values in each row.
    pub fn numbers(&self, column: usize, width: usize) -> Result<Vec<f64>> {
        let (values, name) = (self.all_numbers(column)?, &self.names[column]);
        ensure!(
            values.len() == width * self.rows(),
            "the column `{name}` does not hold {width} number(s) in each row"
        );
        Ok(values)
    }

    pub fn all_numbers(&self, column: usize) -> Result<Vec<f64>> {
        self.source
            .numbers(column)
            .with_context(|| format!("cannot read the column `{}`", self.names[column]))
    }

    pub fn texts(&self, column: usize) -> Result<Vec<String>> {
        self.source
            .texts(column)
            .with_context(|| format!("cannot read the column `{}` as text", self.names[column]))
    }

    pub fn keyword(&self, name: &str) -> Option<String> {
        self.source.keyword(name)
    }

    /// As a FITS table records it, or as brackets after the name give it.
    pub fn unit(&self, column: usize) -> Option<String> {
        let bracketed = || {
            Some(
                self.names[column]
                    .split(['(', '[', ')', ']'])
                    .nth(1)?
                    .to_owned(),
            )
        };
        self.keyword(&format!("TUNIT{}", column + 1))
            .or_else(bracketed)
            .map(|unit| unit.trim().to_lowercase())
    }

    pub fn locate(&self, row: usize) -> String {
        self.source.locate(row)
    }
}

/// Without a unit in brackets.
pub fn plain(name: &str) -> String {
    let name = if name.trim().eq_ignore_ascii_case("n(z)") {
        "nz"
    } else {
        name
    };
    let letters = name
        .split(['(', '['])
        .next()
        .unwrap_or_default()
        .chars()
        .filter(|c| c.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

/// The file, and the name of any table in it.
pub fn split_address(address: &Path) -> (&Path, Option<&str>) {
    let parts = address
        .to_str()
        .and_then(|text| text.rsplit_once(':'))
        .filter(|_| !address.exists());
    parts.map_or((address, None), |(path, name)| {
        (Path::new(path), Some(name.trim_matches('/')))
    })
}

/// The closest spelling of a name wins.
fn find(names: &[String], spellings: &[&str]) -> Option<usize> {
    let tests: [fn(&str, &str) -> bool; 3] = [
        |a, b| a == b,
        str::eq_ignore_ascii_case,
        |a, b| plain(a) == plain(b),
    ];
    spellings.iter().find_map(|spelling| {
        tests
            .iter()
            .find_map(|test| names.iter().position(|name| test(name, spelling)))
    })
}

fn matches(names: &[String], wanted: Wanted) -> usize {
    wanted
        .iter()
        .filter(|spellings| find(names, spellings).is_some())
        .count()
}

/// Of tables with their own names and their columns', the only one that has what is `wanted`.
fn choose<T>(
    mut tables: Vec<(String, Vec<String>, T)>,
    name: Option<&str>,
    wanted: Wanted,
) -> Result<(Vec<String>, T)> {
    let listed = |tables: &[(String, _, T)]| {
        tables
            .iter()
            .map(|(name, ..)| format!("`{name}`"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let all = listed(&tables);
    tables.retain(|(own, ..)| name.is_none_or(|name| name.eq_ignore_ascii_case(own)));
    let most = tables
        .iter()
        .map(|(_, names, _)| matches(names, wanted))
        .max();
    let most = most.with_context(|| {
        if all.is_empty() {
            "it holds no table".into()
        } else {
            format!("its tables are {all}")
        }
    })?;
    tables.retain(|(_, names, _)| matches(names, wanted) == most);
    ensure!(most == wanted.len(), lacking(&tables[0].1, wanted));
    ensure!(
        tables.len() == 1 || wanted.is_empty(),
        "it has several such tables, {}; choose one as FILE:NAME",
        listed(&tables)
    );
    let (_, names, table) = tables.swap_remove(0);
    Ok((names, table))
}

fn lacking(names: &[String], wanted: Wanted) -> String {
    let missing = wanted
        .iter()
        .find(|spellings| find(names, spellings).is_none())
        .copied()
        .unwrap_or_default();
    let found: String = names
        .join(", ")
        .chars()
        .filter(|c| !c.is_control())
        .take(300)
        .collect();
    format!(
        "there is no column named {}; its header has: {found}",
        missing.join(" or ")
    )
}
