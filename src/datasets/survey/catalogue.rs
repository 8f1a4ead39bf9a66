//! A catalogue of galaxies or of randoms.

use std::f64::consts::{FRAC_PI_2, TAU};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::cosmology::{Distances, SPEED_OF_LIGHT};
use crate::io::columns::{Columns, plain};
use crate::io::in_file;
use crate::observe::survey::Galaxy;
use crate::runtime::progress::Progress;

pub(super) const RA: &[&str] = &[
    "ra",
    "ra_deg",
    "raj2000",
    "target_ra",
    "plug_ra",
    "right_ascension",
    "alpha_j2000",
    "alpha",
    "tilera",
];
pub(super) const DEC: &[&str] = &[
    "dec",
    "dec_deg",
    "decj2000",
    "dej2000",
    "de_deg",
    "de",
    "decl",
    "target_dec",
    "plug_dec",
    "declination",
    "delta_j2000",
    "delta",
    "tiledec",
];
/// A `z` beside any of the others is a magnitude or a coordinate.
pub(super) const REDSHIFT: &[&str] = &[
    "redshift",
    "z_obs",
    "z_spec",
    "spec_z",
    "zsp",
    "z_rsd",
    "z_cmb",
    "z_not4clus",
    "z_helio",
    "cz",
    "z",
];
const WEIGHT: &[&str] = &["weight", "weights", "weight_tot", "weight_total", "wt", "w"];

/// What the user says of a file's columns.
#[derive(Clone, Debug, Default)]
pub struct Spelling {
    pub names: ColumnNames,
    pub angles: Option<Angles>,
}

/// Of RA, Dec, the redshift and the weight.
#[derive(Clone, Debug, Default)]
pub struct ColumnNames([Option<String>; 4]);

impl Spelling {
    /// Randoms seldom have the galaxies' own kinds of weight.
    pub fn for_randoms(mut self) -> Self {
        self.names.0[3].take_if(|name| !name.eq_ignore_ascii_case("none"));
        self
    }
}

impl std::str::FromStr for ColumnNames {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut names = Self::default();
        for item in text.split(',') {
            let (role, name) = item
                .split_once('=')
                .context("expected pairs such as ra=RAJ2000,z=Z_BEST")?;
            let index = [RA, DEC, REDSHIFT, WEIGHT]
                .iter()
                .position(|known| known.contains(&&*plain(role)));
            names.0[index.with_context(|| format!("`{role}` is not ra, dec, z or weight"))?] =
                Some(name.trim().to_owned());
        }
        Ok(names)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Angles {
    Degrees,
    Radians,
    /// RA in hours, and Dec in degrees.
    Hours,
}

pub struct Catalogue {
    pub path: PathBuf,
    pub galaxies: Vec<Galaxy>,
    /// The unusable ones too.
    pub rows: usize,
}

impl Catalogue {
    /// Says which columns it takes, and how many rows it cannot use.
    pub fn read(path: &Path, spelling: &Spelling, progress: &dyn Progress) -> Result<Self> {
        let given = spelling
            .names
            .0
            .each_ref()
            .map(|name| name.as_deref().map(|name| [name]));
        let names: [&[&str]; 4] = std::array::from_fn(|i| {
            given[i]
                .as_ref()
                .map_or([RA, DEC, REDSHIFT, WEIGHT][i], |name| name)
        });
        let table =
            Columns::open(path, &names[..3]).map_err(|error| match format!("{error:#}") {
                message if message.contains("no column named") => {
                    anyhow::anyhow!("{message}. --columns names others, as ra=A,dec=B,z=C")
                }
                _ => error,
            })?;
        let tell = |text: &str| progress.note(&format!("{}: {text}", path.display()));
        let galaxies = in_file(path, || {
            let weight = match given[3] {
                Some([name]) if name.eq_ignore_ascii_case("none") => None,
                Some(_) => Some(table.require(names[3])?),
                None => table.find(WEIGHT),
            };
            let columns = [
                table.require(names[0])?,
                table.require(names[1])?,
                table.require(names[2])?,
            ];
            for (column, given) in columns.into_iter().chain(weight).zip(given) {
                let name = &table.names()[column];
                let is_twin = |other: &&String| {
                    if given == Some([name]) {
                        *other == name
                    } else {
                        other.eq_ignore_ascii_case(name)
                    }
                };
                let count = table.names().iter().filter(is_twin).count();
                ensure!(
                    count == 1,
                    "{count} columns are named `{name}`; rename one, or if their case differs, choose with --columns"
                );
            }
            Self::describe(&table, columns, weight, &tell);
            let read = |column: usize| {
                let (values, name) = (table.numbers(column, 1)?, &table.names()[column]);
                let is_empty = !values.is_empty() && values.iter().all(|value| value.is_nan());
                ensure!(
                    !is_empty,
                    "the column `{name}` holds no plain number; see {}",
                    table.locate(0)
                );
                Ok(values)
            };
            let [ra, dec, z] = columns.map(read);
            let (ra, dec, z) = (ra?, dec?, z?);
            let weights = weight.map_or(Ok(vec![1.0; ra.len()]), read)?;
            let [per_ra, per_dec] = match spelling
                .angles
                .map_or_else(|| angle_unit(table.unit(columns[0]), &ra, &dec), Ok)?
            {
                Angles::Degrees => [1.0; 2],
                Angles::Radians => [1f64.to_degrees(); 2],
                Angles::Hours => [15.0, 1.0],
            };
            let is_velocity = plain(&table.names()[columns[2]]) == "cz"
                || table
                    .unit(columns[2])
                    .is_some_and(|unit| unit.starts_with("km"));
            let per_z = if is_velocity {
                1.0 / SPEED_OF_LIGHT
            } else {
                1.0
            };
            usable(
                &table,
                |row| {
                    [
                        ra[row] * per_ra,
                        dec[row] * per_dec,
                        z[row] * per_z,
                        weights[row],
                    ]
                },
                &tell,
            )
        })?;
        Ok(Self {
            path: path.to_owned(),
            galaxies,
            rows: table.rows(),
        })
    }

    fn describe(table: &Columns, columns: [usize; 3], weight: Option<usize>, tell: &dyn Fn(&str)) {
        let names = table.names();
        let [ra, dec, z] = columns.map(|column| &names[column]);
        let weighted = weight.map_or("no weights".into(), |column| {
            format!("weights `{}`", names[column])
        });
        tell(&format!(
            "{} rows, with RA `{ra}`, Dec `{dec}`, redshift `{z}` and {weighted}",
            table.rows()
        ));
        let unused = names
            .iter()
            .find(|name| weight.is_none() && plain(name).starts_with("weight"));
        unused.iter().for_each(|name| {
            tell(&format!(
                "`{name}` is not used; --columns weight=NAME would use it"
            ))
        });
    }
}

const CAUSES: [&str; 4] = [
    "a value that is missing or not a number",
    "an RA beyond -180° to 360° or a Dec beyond ±90°",
    "a redshift that is not above 0 and below 5",
    "a weight that is not positive",
];

fn usable(
    table: &Columns,
    values: impl Fn(usize) -> [f64; 4],
    tell: &dyn Fn(&str),
) -> Result<Vec<Galaxy>> {
    let (mut galaxies, mut faults) = (Vec::with_capacity(table.rows()), [(0, 0); 4]);
    for row in 0..table.rows() {
        let all @ [ra, dec, redshift, weight] = values(row).map(|value| value as f32);
        let passes = [
            // Spreadsheets fill an empty position with zeros.
            all.iter().all(|value| value.is_finite()) && (ra, dec) != (0.0, 0.0),
            (-180.0..=360.0).contains(&ra) && dec.abs() <= 90.0,
            redshift > 0.0 && f64::from(redshift) < Distances::MAX_REDSHIFT,
            weight > 0.0,
        ];
        match passes
            .iter()
            .position(|passed| !passed)
            .map(|cause| &mut faults[cause])
        {
            Some((count, first)) => {
                (*count, *first) = (*count + 1, if *count == 0 { row } else { *first })
            }
            None => galaxies.push(Galaxy {
                ra,
                dec,
                redshift,
                weight,
            }),
        }
    }
    let describe = |(cause, (count, first)): (&&str, (usize, usize))| {
        (count > 0).then(|| {
            format!(
                "{count} with {cause} (the first is {})",
                table.locate(first)
            )
        })
    };
    let causes = CAUSES
        .iter()
        .zip(faults)
        .filter_map(describe)
        .collect::<Vec<_>>()
        .join("; ");
    ensure!(table.rows() > 0, "the table has no rows");
    // Then the fault is the file's form, and what is left is no fair sample.
    ensure!(
        2 * galaxies.len() >= table.rows(),
        "most of its {} rows cannot be used: {causes}",
        table.rows()
    );
    if galaxies.len() < table.rows() {
        tell(&format!(
            "{} rows cannot be used: {causes}",
            table.rows() - galaxies.len()
        ));
    }
    Ok(galaxies)
}

/// Degrees, unless the file says otherwise or its ranges make that doubtful.
fn angle_unit(recorded: Option<String>, ra: &[f64], dec: &[f64]) -> Result<Angles> {
    let range = |values: &[f64]| {
        let plausible = values
            .iter()
            .filter(|value| (-90.0..=360.0).contains(*value));
        plausible.fold([f64::MAX, f64::MIN], |[low, high], &value| {
            [low.min(value), high.max(value)]
        })
    };
    let ([least_ra, most_ra], [least_dec, most_dec]) = (range(ra), range(dec));
    match recorded.as_deref().unwrap_or_default() {
        unit if unit.starts_with("deg") => Ok(Angles::Degrees),
        unit if unit.starts_with("rad") => Ok(Angles::Radians),
        unit if unit.starts_with('h') => Ok(Angles::Hours),
        _ if least_ra > most_ra => Ok(Angles::Degrees),
        _ if least_ra.abs().max(most_ra) <= TAU + 1e-6
            && least_dec.abs().max(most_dec) <= FRAC_PI_2 + 1e-6 =>
        {
            bail!(
                "its angles are all so small that they could be radians; pass --angles radians or --angles degrees"
            )
        }
        _ if least_ra >= 0.0 && most_ra <= 24.0 => {
            bail!(
                "its RA never passes 24, so it could be in hours; pass --angles hours or --angles degrees"
            )
        }
        _ => Ok(Angles::Degrees),
    }
}
