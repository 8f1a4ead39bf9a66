//! A footprint from a list of tiles, a HEALPix map or a catalogue, which are told apart by their
//! columns.

use std::f64::consts::PI;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::catalogue::Catalogue;
use super::catalogue_format::{CatalogueFormat, DEC, RA, REDSHIFT};
use crate::io::columns::Columns;
use crate::io::in_file;
use crate::observe::survey::{Footprint, Galaxy, TILE_RADIUS};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
use crate::sky::{Healpix, Rotation, TO_GALACTIC, Vector, direction};

const MAX_NSIDE: usize = 8192;
/// Any of these columns marks a list of positions as one of tiles.
const TILE_COLUMNS: &[&str] = &["tileid", "tile", "pass", "program"];
/// A list without those columns is of galaxies or randoms if, as tiles, its positions would cover
/// their part of the sky more often than this.
const MAX_PASSES: f64 = 12.0;
/// A map's value this large is a marker for an unseen pixel.
const MAX_MAP_VALUE: f64 = 1e30;

/// The part of the sky that a survey covers, and what that was found from.
pub struct Coverage {
    pub footprint: Footprint,
    /// The tiles' centres, if it was a list of tiles.
    pub tiles: Option<Vec<Vector>>,
    /// Whether it outlines objects, which have had their own Galactic cut.
    pub is_of_objects: bool,
}

impl Coverage {
    pub fn of_objects(directions: &[Vector]) -> Result<Self> {
        Ok(Self {
            footprint: Footprint::of_objects(directions)?,
            tiles: None,
            is_of_objects: true,
        })
    }
}

/// Reads a footprint of any kind. If tiles name their programs, only those of `program` count.
pub fn read_coverage(path: &Path, program: &str, progress: &dyn Progress) -> Result<Coverage> {
    let table = match Columns::open(path, &[RA, DEC]) {
        Ok(table) => table,
        Err(error) => {
            let Some(map) = open_map(path) else {
                return Err(error.context(
                    "a footprint is a list of tiles, a catalogue, or a HEALPix map in FITS with \
                     its ORDERING",
                ));
            };
            return Ok(Coverage {
                footprint: in_file(path, || footprint_of_map(&map, progress))?,
                tiles: None,
                is_of_objects: false,
            });
        }
    };

    if table.find(REDSHIFT).is_some() {
        let catalogue = Catalogue::read(path, &CatalogueFormat::default(), progress)?;
        let directions: Vec<Vector> = catalogue.galaxies.iter().map(Galaxy::direction).collect();
        return in_file(path, || Coverage::of_objects(&directions));
    }

    in_file(path, || {
        let directions = read_directions(&table)?;
        if table.find(TILE_COLUMNS).is_none() && are_too_dense_for_tiles(&directions)? {
            return Coverage::of_objects(&directions);
        }

        let tiles = choose_tiles(&table, directions, program)?;
        let file = path.display();
        progress.note(&format!(
            "{file}: {} tiles of {}",
            tiles.len(),
            table.rows()
        ));
        Ok(Coverage {
            footprint: Footprint::of_tiles(&tiles)?,
            tiles: Some(tiles),
            is_of_objects: false,
        })
    })
}

fn read_directions(table: &Columns) -> Result<Vec<Vector>> {
    let ra = table.numbers(table.require(RA)?, 1)?;
    let dec = table.numbers(table.require(DEC)?, 1)?;
    let mut directions = Vec::with_capacity(table.rows());
    for row in 0..table.rows() {
        ensure!(
            ra[row].abs() <= 360.0 && dec[row].abs() <= 90.0,
            "{}: this is no RA and Dec in degrees",
            table.locate(row)
        );
        directions.push(direction(ra[row], dec[row]));
    }
    Ok(directions)
}

fn are_too_dense_for_tiles(directions: &[Vector]) -> Result<bool> {
    let area_of_discs = directions.len() as f64 * PI * TILE_RADIUS.powi(2);
    let area_covered = Footprint::of_tiles(directions)?.solid_angle();
    Ok(area_of_discs > MAX_PASSES * area_covered)
}

/// Keeps the tiles that belong to `program` and to the survey, as far as the table says.
fn choose_tiles(table: &Columns, centres: Vec<Vector>, program: &str) -> Result<Vec<Vector>> {
    let mut is_wanted = vec![true; table.rows()];
    if let Some(column) = table.find(&["program"]) {
        for (is_wanted, name) in is_wanted.iter_mut().zip(table.texts(column)?) {
            *is_wanted &= name.trim().eq_ignore_ascii_case(program);
        }
    }
    if let Some(column) = table.find(&["in_desi"]) {
        for (is_wanted, flag) in is_wanted.iter_mut().zip(read_flags(table, column)?) {
            *is_wanted &= flag;
        }
    }

    let tiles: Vec<Vector> = std::iter::zip(centres, is_wanted)
        .filter_map(|(centre, is_wanted)| is_wanted.then_some(centre))
        .collect();
    ensure!(
        !tiles.is_empty(),
        "none of its {} tiles has the program {program}; choose one with {}",
        table.rows(),
        Choice::Program
    );
    Ok(tiles)
}

/// Reads a column of booleans, which may be words or numbers.
fn read_flags(table: &Columns, column: usize) -> Result<Vec<bool>> {
    if let Ok(texts) = table.texts(column) {
        let is_true = |text: &String| !text.starts_with(['0', 'f', 'F']);
        return Ok(texts.iter().map(is_true).collect());
    }
    let numbers = table.numbers(column, 1)?;
    Ok(numbers.into_iter().map(|number| number != 0.0).collect())
}

/// Opens a file's first table, if its header is that of a HEALPix map.
fn open_map(path: &Path) -> Option<Columns> {
    let table = Columns::open(path, &[]).ok()?;
    table.keyword("ORDERING").is_some().then_some(table)
}

fn footprint_of_map(table: &Columns, progress: &dyn Progress) -> Result<Footprint> {
    let map = if keyword(table, "INDXSCHM") == "EXPLICIT" {
        read_partial_map(table, progress)?
    } else {
        read_completeness(table, 0, progress)?
    };
    let grid = Healpix::of_map(map.len())
        .with_context(|| format!("{} values are not a whole HEALPix map", map.len()))?;

    let to_map_axes = match keyword(table, "COORDSYS").as_str() {
        "" | "C" | "Q" | "CELESTIAL" | "EQUATORIAL" | "ICRS" | "CEL" | "EQU" => {
            Rotation::identity()
        }
        "G" | "GALACTIC" | "GAL" => TO_GALACTIC,
        other => bail!("its COORDSYS is {other}; turn it to equatorial or Galactic coordinates"),
    };
    let pixel = match keyword(table, "ORDERING").as_str() {
        "RING" => Healpix::pixel,
        "NESTED" | "NEST" if grid.nside.is_power_of_two() => Healpix::nested_pixel,
        other => bail!(
            "its ORDERING is {other}, not RING, or NESTED with an NSIDE that is a power of two"
        ),
    };
    Footprint::of_map(grid.nside, |direction| {
        map[pixel(grid, to_map_axes * direction)]
    })
}

/// Returns a keyword's value in capitals, or nothing if the header lacks it.
fn keyword(table: &Columns, name: &str) -> String {
    table.keyword(name).unwrap_or_default().to_uppercase()
}

/// Reads a map that lists only some pixels, with their numbers in its first column.
fn read_partial_map(table: &Columns, progress: &dyn Progress) -> Result<Vec<f32>> {
    let value_column = if table.names().len() > 1 { 1 } else { 0 };
    let values = read_completeness(table, value_column, progress)?;
    let nside = match keyword(table, "NSIDE").parse() {
        Ok(nside @ 1..=MAX_NSIDE) => nside,
        _ => bail!("its NSIDE must be from 1 to {MAX_NSIDE}"),
    };

    let mut map = vec![0.0; Healpix { nside }.pixels()];
    for (pixel, value) in table.all_numbers(0)?.into_iter().zip(values) {
        let Some(place) = map.get_mut(pixel as usize) else {
            bail!("its NSIDE has no pixel {pixel}");
        };
        *place = value;
    }
    Ok(map)
}

/// Reads a map's values, scaled down if need be to lie from 0 to 1.
fn read_completeness(table: &Columns, column: usize, progress: &dyn Progress) -> Result<Vec<f32>> {
    let mut values = table.all_numbers(column)?;
    for value in &mut values {
        // Unseen pixels are NaN, or hugely negative.
        if !(0.0..MAX_MAP_VALUE).contains(value) {
            *value = 0.0;
        }
    }

    let most = values.iter().copied().fold(1.0, f64::max);
    if most > 1.0 {
        progress.note(&format!(
            "the map's values reach {most}, which is taken to be complete"
        ));
    }
    let scaled = values.into_iter().map(|value| (value / most) as f32);
    Ok(scaled.collect())
}
