//! Settles a survey's footprint, depth, selection and box from what the user gives, and the rest
//! from its catalogue.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::select::SelectionFit;
use crate::cosmology::{Cosmology, Distances};
use crate::datasets::survey::{
    Catalogue, CatalogueFormat, Coverage, FootprintFile, SurveyFile, read_counts,
};
use crate::grid::BoxSize;
use crate::observe::survey::{Cap, CountBin, Footprint, Frame, Galaxy, Selection, Survey};
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;
use crate::sky::Vector;

pub const DEFAULT_GRID: usize = 128;
/// The DarkAI paper's range of redshift.
const DEFAULT_REDSHIFTS: [f64; 2] = [0.1, 0.4];
/// The DarkAI paper's least Galactic latitude, in degrees.
const DEFAULT_GALACTIC_CUT: f64 = 25.0;
/// Fewer objects than this cannot outline a footprint.
const MIN_OBJECTS: usize = 100;
/// In a range of redshift that is narrower than this, a void can pass for a hole in the footprint.
const MIN_OUTLINE_DEPTH: f64 = 0.06;
/// A redshift above this multiple of the 99th percentile is taken for a mistake, so that one bad
/// row does not set the size of the box.
const OUTLIER_RATIO: f32 = 1.5;
const BYTES_PER_CELL: f64 = 28.0;

/// What the user says of a survey. Anything left out comes from a catalogue, or has a default.
#[derive(Default)]
pub struct SurveyDefinition {
    /// A survey's file, which settles all but the grid.
    pub like: Option<PathBuf>,
    pub grid: Option<usize>,
    /// A cell's side in Mpc/h, which chooses the grid.
    pub cell_size: Option<f64>,
    pub box_size: Option<BoxSize>,
    pub cosmology: Option<Cosmology>,
    /// A table of tiles, a HEALPix map or a catalogue.
    pub footprint: Option<PathBuf>,
    /// The DESI program whose tiles count.
    pub program: String,
    /// What the user says of the catalogue's columns, which the footprint's may share.
    pub format: CatalogueFormat,
    /// The least Galactic latitude, in degrees.
    pub galactic_cut: Option<f64>,
    pub cap: Option<Cap>,
    /// The lowest and the highest redshift.
    pub redshifts: Option<[f64; 2]>,
    /// A table of n(z).
    pub counts: Option<PathBuf>,
    /// Whether the catalogue has one mean density at every distance.
    pub is_volume_limited: bool,
}

/// A survey's galaxies, and any unclustered points that have their selection.
pub struct Catalogues {
    pub galaxies: Catalogue,
    pub randoms: Option<Catalogue>,
}

/// A survey, with what its files held besides.
pub struct ResolvedSurvey {
    pub survey: Survey,
    /// The centres of any tiles that made the footprint.
    pub tiles: Option<Vec<Vector>>,
    /// The rows of any table of n(z).
    pub bins: Vec<CountBin>,
}

/// A function that makes a selection between a nearest and a furthest distance.
pub type MakeSelection<'a> = &'a dyn Fn([f64; 2], &Distances) -> Result<Selection>;

impl SurveyDefinition {
    /// Settles the survey. Its selection comes from the first that there is of randoms, a table of
    /// n(z), `make_selection` and the galaxies.
    pub fn resolve(
        &self,
        catalogues: Option<&Catalogues>,
        make_selection: Option<MakeSelection>,
        progress: &dyn Progress,
    ) -> Result<ResolvedSurvey> {
        if let Some(path) = &self.like {
            return self.copy_of(path, catalogues, progress);
        }
        let grid = self.grid.unwrap_or(DEFAULT_GRID);
        check_memory(grid)?;

        let cosmology = self.cosmology.unwrap_or(Cosmology::FIDUCIAL);
        let distances = Distances::new(cosmology.omega_m);
        let bins = match &self.counts {
            Some(path) => read_counts(path)?,
            None => Vec::new(),
        };
        let redshifts = self.redshift_range(catalogues, &bins)?;
        let reach = redshifts.map(|z| distances.comoving(z));

        let outline = catalogues.map(|catalogues| Outline::new(catalogues, redshifts));
        let needs_outline = self.footprint.is_none() || bins.is_empty();
        if needs_outline && let Some(outline) = &outline {
            outline.check_size()?;
        }

        let [from, to] = redshifts;
        let deep_enough = [from, to.max(from + MIN_OUTLINE_DEPTH)];
        let deep_outline = catalogues.map(|catalogues| Outline::new(catalogues, deep_enough));
        let coverage = self.coverage(deep_outline.as_ref(), progress)?;
        let is_cut_already = outline.is_some() || coverage.is_of_objects;
        let footprint = self.without_galaxy(coverage.footprint, is_cut_already, progress)?;

        // Randoms set the expected counts whatever else is given, so they set the selection too.
        let selection = if !bins.is_empty() && !has_randoms(catalogues) {
            Selection::of_table(&bins, reach, &distances)?
        } else if let Some(make_selection) = make_selection {
            make_selection(reach, &distances)?
        } else {
            let fit = SelectionFit {
                catalogues: catalogues.context("a survey needs a catalogue or a table of n(z)")?,
                footprint: &footprint,
                reach,
                distances: &distances,
            };
            if self.is_volume_limited && !has_randoms(catalogues) {
                fit.constant()?
            } else {
                fit.measured(progress)?
            }
        };

        let mut frame = Frame::fit(&footprint, reach, grid, self.box_size)?;
        if let Some(cell_size) = self.cell_size {
            frame = match self.box_size {
                Some(_) => frame.divided_into(cell_size)?,
                None => frame.refitted_with(cell_size)?,
            };
            check_memory(frame.grid)?;
        }
        let survey = Survey {
            cosmology,
            frame,
            footprint,
            selection,
        };
        Ok(ResolvedSurvey {
            survey,
            tiles: coverage.tiles,
            bins,
        })
    }

    /// Reads the survey of one of our own files, and gives it any grid that the user chose. A
    /// selection that was another catalogue's own is worked out afresh for these `catalogues`.
    fn copy_of(
        &self,
        path: &Path,
        catalogues: Option<&Catalogues>,
        progress: &dyn Progress,
    ) -> Result<ResolvedSurvey> {
        let file = SurveyFile::open(path)?;
        let mut survey = file.survey_to_imitate()?;
        if let Some(grid) = self.grid {
            survey.frame.grid = grid;
        }
        if let Some(cell_size) = self.cell_size {
            survey.frame = survey.frame.divided_into(cell_size)?;
        }
        check_memory(survey.frame.grid)?;

        if let Some(galaxies) = catalogues {
            ensure!(
                !file.is_thinned(),
                "{}: this mock was thinned to imitate the noise of its survey's weights; give the \
                 real survey's file as {}",
                path.display(),
                Choice::Like
            );
            if survey.selection.source.is_measured() || has_randoms(catalogues) {
                let fit = SelectionFit {
                    catalogues: galaxies,
                    footprint: &survey.footprint,
                    reach: survey.selection.reach,
                    distances: &survey.distances(),
                };
                survey.selection = fit.measured(progress)?;
            }
        }
        Ok(ResolvedSurvey {
            survey,
            tiles: None,
            bins: Vec::new(),
        })
    }

    /// Returns the redshifts that the user gave, or else those that all the files share.
    fn redshift_range(
        &self,
        catalogues: Option<&Catalogues>,
        bins: &[CountBin],
    ) -> Result<[f64; 2]> {
        let tabulated = match (bins.first(), bins.last()) {
            (Some(first), Some(last)) => Some([first.redshifts[0], last.redshifts[1]]),
            _ => None,
        };
        if let Some([from, to]) = self.redshifts {
            if let Some([low, high]) = tabulated {
                ensure!(
                    low - 1e-9 <= from && to <= high + 1e-9,
                    "{} is {from} to {to}, but the table of n(z) covers {low:.4} to {high:.4}",
                    Choice::ZRange
                );
            }
            return Ok([from, to]);
        }

        let mut ranges = Vec::new();
        if let Some(catalogues) = catalogues {
            ranges.push(redshifts_of(&catalogues.galaxies));
            ranges.extend(catalogues.randoms.as_ref().map(redshifts_of));
        }
        ranges.extend(tabulated);
        let shared = ranges.into_iter().reduce(overlap);
        Ok(shared.unwrap_or(DEFAULT_REDSHIFTS))
    }

    /// Finds the footprint before any Galactic cut.
    fn coverage(&self, outline: Option<&Outline>, progress: &dyn Progress) -> Result<Coverage> {
        if let Some(path) = &self.footprint {
            let file = FootprintFile {
                path,
                program: &self.program,
                format: &self.format,
            };
            return file.read(outline.map(|own| own.directions.as_slice()), progress);
        }
        if let Some(outline) = outline {
            return Coverage::of_objects(&outline.directions);
        }
        Ok(Coverage {
            footprint: Footprint::whole_sky(),
            tiles: None,
            is_of_objects: false,
        })
    }

    /// Cuts out the Milky Way's plane, and any cap that is not wanted. A footprint that comes with
    /// objects `is_cut_already`, so it loses only what the user asks for.
    fn without_galaxy(
        &self,
        footprint: Footprint,
        is_cut_already: bool,
        progress: &dyn Progress,
    ) -> Result<Footprint> {
        let latitude = match self.galactic_cut {
            Some(latitude) => latitude,
            None if is_cut_already => 0.0,
            None => DEFAULT_GALACTIC_CUT,
        };
        let area_before = footprint.square_degrees();
        let footprint = footprint
            .cut(latitude, self.cap.unwrap_or(Cap::Both))
            .with_context(|| format!("after {} and {}", Choice::GalacticCut, Choice::Cap))?;

        let area = footprint.square_degrees();
        if latitude > 0.0 && area < area_before {
            progress.note(&format!(
                "a Galactic cut of {latitude}° and {} leave {area:.0} of {area_before:.0} deg²",
                Choice::Cap
            ));
        }
        Ok(footprint)
    }
}

/// The objects that show a survey's shape: those of its randoms, or else of its galaxies, that lie
/// within its redshifts.
struct Outline<'a> {
    path: &'a Path,
    directions: Vec<Vector>,
    redshifts: [f64; 2],
}

impl<'a> Outline<'a> {
    fn new(catalogues: &'a Catalogues, redshifts: [f64; 2]) -> Self {
        let catalogue = catalogues.randoms.as_ref().unwrap_or(&catalogues.galaxies);
        let objects = catalogue.galaxies.par_iter();
        Self {
            path: &catalogue.path,
            directions: objects
                .filter(|object| is_between(object, redshifts))
                .map(Galaxy::direction)
                .collect(),
            redshifts,
        }
    }

    fn check_size(&self) -> Result<()> {
        let count = self.directions.len();
        let [from, to] = self.redshifts;
        ensure!(
            count >= MIN_OBJECTS,
            "{}: {count} objects lie from z = {from:.4} to {to:.4}, but at least {MIN_OBJECTS} are \
             needed to outline a survey; give {} and {}, or {}",
            self.path.display(),
            Choice::Footprint,
            Choice::Nz,
            Choice::Like
        );
        Ok(())
    }
}

fn has_randoms(catalogues: Option<&Catalogues>) -> bool {
    catalogues.is_some_and(|catalogues| catalogues.randoms.is_some())
}

fn is_between(galaxy: &Galaxy, [from, to]: [f64; 2]) -> bool {
    (from as f32..=to as f32).contains(&galaxy.redshift)
}

/// Returns a catalogue's lowest redshift, and its highest that is not an outlier.
fn redshifts_of(catalogue: &Catalogue) -> [f64; 2] {
    let mut sorted: Vec<f32> = catalogue.galaxies.iter().map(|own| own.redshift).collect();
    sorted.par_sort_unstable_by(f32::total_cmp);

    let limit = OUTLIER_RATIO * sorted[(sorted.len() - 1) * 99 / 100];
    let highest = sorted[sorted.partition_point(|&z| z <= limit) - 1];
    [sorted[0].into(), highest.into()]
}

fn overlap([from, to]: [f64; 2], [other_from, other_to]: [f64; 2]) -> [f64; 2] {
    [from.max(other_from), to.min(other_to)]
}

fn check_memory(grid: usize) -> Result<()> {
    let remedy = format!("lower {}", Choice::Grid);
    check_cube(grid, BYTES_PER_CELL, "this survey's grid", &remedy)
}

/// Describes a survey in one line.
pub fn describe(survey: &Survey) -> String {
    let [from, to] = survey.redshifts();
    format!(
        "{:.0} deg² from z = {from:.4} to {to:.4}, on {}³ cells of {:.2} Mpc/h in a box of {}",
        survey.footprint.square_degrees(),
        survey.frame.grid,
        survey.frame.cell_size(),
        survey.frame.box_size
    )
}
