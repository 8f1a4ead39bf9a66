//! Settles a survey's footprint, depth, selection and box from what the user gives, and the rest from its catalogue.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use crate::cosmology::{Cosmology, Distances};
use crate::datasets::survey::{Catalogue, Coverage, SurveyFile, read_counts, read_coverage};
use crate::grid::BoxSize;
use crate::observe::survey::{Cap, CountBin, Footprint, Frame, Galaxy, Selection, Survey};
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;
use crate::sky::Vector;

pub const DEFAULT_GRID: usize = 128;
/// The DarkAI paper's.
const REDSHIFTS: [f64; 2] = [0.1, 0.4];
const GALACTIC_CUT: f64 = 25.0;
/// Fewer cannot outline a footprint.
const MIN_OBJECTS: usize = 100;
const BYTES_PER_CELL: f64 = 28.0;

#[derive(Default)]
pub struct Definition {
    /// A survey's file, which settles all but the grid.
    pub like: Option<PathBuf>,
    pub grid: Option<usize>,
    pub box_size: Option<BoxSize>,
    pub cosmology: Option<Cosmology>,
    pub footprint: Option<PathBuf>,
    pub program: String,
    pub galactic_cut: Option<f64>,
    pub cap: Option<Cap>,
    pub redshifts: Option<[f64; 2]>,
    pub counts: Option<PathBuf>,
    pub is_volume_limited: bool,
}

pub struct Defined {
    pub survey: Survey,
    pub tiles: Option<Vec<Vector>>,
    /// Those of any table of n(z).
    pub bins: Vec<CountBin>,
}

/// Makes a selection for these distances.
pub type Selector<'a> = &'a dyn Fn([f64; 2], &Distances) -> Result<Selection>;

impl Definition {
    /// `objects` are the galaxies, and then any randoms. A `selector` overrules them.
    pub fn resolve(
        &self,
        objects: &[&Catalogue],
        selector: Option<Selector>,
        progress: &dyn Progress,
    ) -> Result<Defined> {
        let check_memory =
            |grid| check_cube(grid, BYTES_PER_CELL, "this survey's grid", "lower --grid");
        if let Some(path) = &self.like {
            let mut survey = SurveyFile::open(path)?.survey()?;
            survey.frame.grid = self.grid.unwrap_or(survey.frame.grid);
            check_memory(survey.frame.grid)?;
            return Ok(Defined {
                survey,
                tiles: None,
                bins: Vec::new(),
            });
        }
        let (cosmology, grid) = (
            self.cosmology.unwrap_or(Cosmology::FIDUCIAL),
            self.grid.unwrap_or(DEFAULT_GRID),
        );
        check_memory(grid)?;
        let distances = Distances::new(cosmology.omega_m);
        let bins = self
            .counts
            .as_deref()
            .map(|path| read_counts(path, &distances))
            .transpose()?
            .unwrap_or_default();
        let redshifts = self.redshifts(objects, &bins)?;
        let (reach, outline) = (redshifts.map(|z| distances.comoving(z)), objects.last());
        let is_in_depth = |galaxy: &&Galaxy| {
            (redshifts[0] as f32..=redshifts[1] as f32).contains(&galaxy.redshift)
        };
        let outline_galaxies: Vec<&Galaxy> = outline
            .iter()
            .flat_map(|own| &own.galaxies)
            .filter(is_in_depth)
            .collect();
        if let Some(Catalogue { path, .. }) = outline {
            let (count, [from, to]) = (outline_galaxies.len(), redshifts);
            ensure!(
                count >= MIN_OBJECTS || self.footprint.is_some() && !bins.is_empty(),
                "{}: {count} objects lie from z = {from:.4} to {to:.4}, and it takes {MIN_OBJECTS} to outline a survey; give --footprint and --nz, or --like",
                path.display()
            );
        }
        let directions: Vec<Vector> = outline_galaxies
            .par_iter()
            .map(|galaxy| galaxy.direction())
            .collect();

        let Coverage {
            footprint: uncut,
            tiles,
            is_of_objects,
        } = match (&self.footprint, outline) {
            (Some(path), _) => read_coverage(path, &self.program, progress)?,
            (None, Some(_)) => Coverage::of_objects(&directions)?,
            (None, None) => Coverage {
                footprint: Footprint::whole_sky(),
                tiles: None,
                is_of_objects: false,
            },
        };
        let latitude = self
            .galactic_cut
            .unwrap_or(if outline.is_some() || is_of_objects {
                0.0
            } else {
                GALACTIC_CUT
            });
        let area = uncut.square_degrees();
        let footprint = uncut
            .cut(latitude, self.cap.unwrap_or(Cap::Both))
            .context("after --galactic-cut and --cap")?;
        if latitude > 0.0 && footprint.square_degrees() < area {
            progress.note(&format!(
                "a Galactic cut of {latitude}° and --cap leave {:.0} of {area:.0} deg²",
                footprint.square_degrees()
            ));
        }

        let selection = match selector {
            _ if !bins.is_empty() => Selection::of_counts(&bins, reach, &distances)?,
            Some(selector) => selector(reach, &distances)?,
            None => {
                let inside = outline_galaxies
                    .par_iter()
                    .zip(&directions)
                    .filter(|(_, at)| footprint.at(**at) > 0.0);
                let placed: Vec<_> = inside
                    .map(|(galaxy, _)| {
                        (
                            distances.comoving(galaxy.redshift.into()),
                            galaxy.weight.into(),
                        )
                    })
                    .collect();
                let shape = Selection::of_objects(
                    &placed,
                    reach,
                    footprint.solid_angle(),
                    self.is_volume_limited,
                )?;
                let is_inside = |galaxy: &&Galaxy| {
                    is_in_depth(galaxy) && footprint.at(galaxy.direction()) > 0.0
                };
                let count = objects[0].galaxies.par_iter().filter(is_inside).count();
                shape
                    .scaled(count as f64 / shape.galaxies_per_steradian() / footprint.solid_angle())
            }
        };
        let frame = Frame::fit(&footprint, reach, grid, self.box_size)?;
        Ok(Defined {
            survey: Survey {
                cosmology,
                frame,
                footprint,
                selection,
            },
            tiles,
            bins,
        })
    }

    fn redshifts(&self, objects: &[&Catalogue], bins: &[CountBin]) -> Result<[f64; 2]> {
        let tabulated = bins
            .first()
            .zip(bins.last())
            .map(|(first, last)| [first.redshifts[0], last.redshifts[1]]);
        if let (Some([from, to]), Some([low, high])) = (self.redshifts, tabulated) {
            ensure!(
                low - 1e-9 <= from && to <= high + 1e-9,
                "--z-range is {from} to {to}, but the table of n(z) covers {low:.4} to {high:.4}"
            );
        }
        let range = |catalogue: &&Catalogue| {
            let mut all: Vec<f32> = catalogue
                .galaxies
                .iter()
                .map(|galaxy| galaxy.redshift)
                .collect();
            all.par_sort_unstable_by(f32::total_cmp);
            // One bad redshift must not set the size of the box.
            let limit = 1.5 * all[(all.len() - 1) * 99 / 100];
            [all[0], all[all.partition_point(|&z| z <= limit) - 1]].map(f64::from)
        };
        let shared = objects
            .iter()
            .map(range)
            .chain(tabulated)
            .reduce(|[a, b], [c, d]| [a.max(c), b.min(d)]);
        Ok(self.redshifts.or(shared).unwrap_or(REDSHIFTS))
    }
}

/// In a line.
pub fn describe(survey: &Survey) -> String {
    let ([from, to], Frame { grid, box_size, .. }) = (survey.redshifts(), survey.frame);
    let (area, cell) = (survey.footprint.square_degrees(), survey.frame.cell_size());
    format!(
        "{area:.0} deg² from z = {from:.4} to {to:.4}, on {grid}³ cells of {cell:.2} Mpc/h in a box of {box_size}"
    )
}
