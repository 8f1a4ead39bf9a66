//! A footprint from a list of tiles, a HEALPix map or a catalogue, which are told apart by their columns.

use std::f64::consts::PI;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::catalogue::{DEC, RA, REDSHIFT};
use super::{Catalogue, Spelling};
use crate::io::columns::Columns;
use crate::io::in_file;
use crate::observe::survey::{Footprint, Galaxy, TILE_RADIUS};
use crate::runtime::progress::Progress;
use crate::sky::{Healpix, Rotation, TO_GALACTIC, Vector, direction};

const MAX_NSIDE: usize = 8192;
/// A list with no tile's columns, whose discs would cover the sky more often than this, is of galaxies or randoms.
const MAX_PASSES: f64 = 12.0;

pub struct Coverage {
    pub footprint: Footprint,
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

/// Of tiles that name their program, only this one's count.
pub fn read_coverage(path: &Path, program: &str, progress: &dyn Progress) -> Result<Coverage> {
    let table = match (Columns::open(path, &[RA, DEC]), || Columns::open(path, &[])) {
        (Ok(table), _) => table,
        (Err(error), any_table) => {
            let map = any_table()
                .ok()
                .filter(|table| table.keyword("ORDERING").is_some());
            let map = map
                .ok_or(error)
                .context("a footprint is a list of tiles, a catalogue, or a HEALPix map in FITS with its ORDERING")?;
            return Ok(Coverage {
                footprint: in_file(path, || healpix_map(&map, progress))?,
                tiles: None,
                is_of_objects: false,
            });
        }
    };
    if table.find(REDSHIFT).is_some() {
        let catalogue = Catalogue::read(path, &Spelling::default(), progress)?;
        let directions: Vec<_> = catalogue.galaxies.iter().map(Galaxy::direction).collect();
        return in_file(path, || Coverage::of_objects(&directions));
    }
    in_file(path, || {
        let (ra, dec) = (
            table.numbers(table.require(RA)?, 1)?,
            table.numbers(table.require(DEC)?, 1)?,
        );
        if let Some(row) =
            (0..table.rows()).find(|&row| !(ra[row].abs() <= 360.0 && dec[row].abs() <= 90.0))
        {
            bail!("{}: this is no RA and Dec in degrees", table.locate(row));
        }
        let centre = |row: usize| direction(ra[row], dec[row]);
        if table.find(&["tileid", "tile", "pass", "program"]).is_none() {
            let centres = Vec::from_iter((0..table.rows()).map(centre));
            if centres.len() as f64 * PI * TILE_RADIUS.powi(2)
                > MAX_PASSES * Footprint::of_tiles(&centres)?.solid_angle()
            {
                return Coverage::of_objects(&centres);
            }
        }
        let programs = table
            .find(&["program"])
            .map(|column| table.texts(column))
            .transpose()?;
        let in_survey = table
            .find(&["in_desi"])
            .map(|column| match table.texts(column) {
                Ok(texts) => Ok(texts
                    .iter()
                    .map(|text| !text.starts_with(['0', 'f', 'F']))
                    .collect()),
                Err(_) => anyhow::Ok(
                    table
                        .numbers(column, 1)?
                        .iter()
                        .map(|&flag| flag != 0.0)
                        .collect::<Vec<_>>(),
                ),
            });
        let in_survey = in_survey.transpose()?;
        let is_wanted = |&row: &usize| {
            programs
                .as_ref()
                .is_none_or(|programs| programs[row].trim().eq_ignore_ascii_case(program))
                && in_survey.as_ref().is_none_or(|flags| flags[row])
        };
        let tiles: Vec<Vector> = (0..table.rows()).filter(is_wanted).map(centre).collect();
        ensure!(
            !tiles.is_empty(),
            "none of its {} tiles has the program {program}; choose one with --program",
            table.rows()
        );
        progress.note(&format!(
            "{}: {} tiles of {}",
            path.display(),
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

fn healpix_map(table: &Columns, progress: &dyn Progress) -> Result<Footprint> {
    let keyword = |name: &str| table.keyword(name).unwrap_or_default().to_uppercase();
    let mut values = table.all_numbers(
        usize::from(keyword("INDXSCHM") == "EXPLICIT").min(table.names().len().max(1) - 1),
    )?;
    // Unseen pixels are NaN, or hugely negative.
    values.iter_mut().for_each(|value| {
        *value = if (0.0..1e30).contains(value) {
            *value
        } else {
            0.0
        }
    });
    let most = values.iter().fold(1.0, |most, value| value.max(most));
    if most > 1.0 {
        progress.note(&format!(
            "the map's values reach {most}, which is taken to be complete"
        ));
    }
    let mut map: Vec<f32> = values
        .into_iter()
        .map(|value| (value / most) as f32)
        .collect();
    if keyword("INDXSCHM") == "EXPLICIT" {
        let nside = keyword("NSIDE")
            .parse()
            .ok()
            .filter(|nside| (1..=MAX_NSIDE).contains(nside));
        let listed = std::mem::replace(
            &mut map,
            vec![
                0.0;
                Healpix {
                    nside: nside.context("its NSIDE must be from 1 to 8192")?
                }
                .pixels()
            ],
        );
        for (pixel, value) in table.all_numbers(0)?.into_iter().zip(listed) {
            *map.get_mut(pixel as usize)
                .with_context(|| format!("its NSIDE has no pixel {pixel}"))? = value;
        }
    }
    let grid = Healpix::of_map(map.len())
        .with_context(|| format!("{} values are not a whole HEALPix map", map.len()))?;
    let axes = match keyword("COORDSYS").as_str() {
        "" | "C" | "Q" | "CELESTIAL" | "EQUATORIAL" | "ICRS" | "CEL" | "EQU" => {
            Rotation::identity()
        }
        "G" | "GALACTIC" | "GAL" => TO_GALACTIC,
        other => bail!("its COORDSYS is {other}; turn it to equatorial or Galactic coordinates"),
    };
    let pixel = match keyword("ORDERING").as_str() {
        "RING" => Healpix::pixel,
        "NESTED" | "NEST" if grid.nside.is_power_of_two() => Healpix::nested_pixel,
        other => bail!(
            "its ORDERING is {other}, not RING, or NESTED with an NSIDE that is a power of two"
        ),
    };
    Footprint::of_map(grid.nside, |direction| map[pixel(grid, axes * direction)])
}
