//! The options that describe a survey, which `survey grid` and `survey mock` share.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::catalogue::CatalogueArgs;
use crate::cli::options::{box_size, note_assumed, number_within, one_of};
use crate::cosmology::{Cosmology, Distances, Parameters};
use crate::datasets::survey::{Catalogue, CatalogueFormat, SurveyFile};
use crate::grid::BoxSize;
use crate::io::tables::parse_cosmology;
use crate::jobs::survey::define::{Catalogues, SurveyDefinition};
use crate::observe::survey::{Cap, GRIDS};
use crate::runtime::progress::Progress;

/// A survey's range of redshift is at least this wide.
const MIN_DEPTH: f64 = 1e-3;
/// Every preset can be trained on a grid that is a multiple of this. The flow takes any even one.
const SAFE_GRID_STEP: usize = 4;

#[derive(clap::Args)]
#[command(next_help_heading = "The survey")]
pub struct SurveyArgs {
    /// Copy the box, footprint and n(z) from a file made by `survey grid` or `survey mock`. `survey
    /// mock` also accepts a galaxy catalogue here
    #[arg(long, value_name = "FILE")]
    like: Option<PathBuf>,
    /// Cells along a side, an even number [default: 128]
    #[arg(long, value_parser = trainable_grid)]
    grid: Option<usize>,
    /// A cell's side in Mpc/h, in place of --grid
    #[arg(long, value_name = "SIZE", conflicts_with = "grid")]
    #[arg(value_parser = number_within(0.1, 500.0))]
    cell_size: Option<f64>,
    /// The box's side in Mpc/h. Any part of the survey outside the box is cut off [default: fitted
    /// to the survey]
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// The survey's area on the sky: a table of DESI tiles, a HEALPix map in FITS (FILE:COLUMN
    /// picks one of several), or a catalogue [default: the area that the catalogue covers, or else
    /// the whole sky]
    #[arg(long, value_name = "FILE")]
    footprint: Option<PathBuf>,
    /// The DESI program whose tiles to use from --footprint
    #[arg(long, default_value = "bright")]
    program: String,
    /// Leave out the sky within this many degrees of the Galactic plane [default: 25, or 0 with a
    /// catalogue]
    #[arg(long, value_name = "DEGREES", value_parser = number_within(0.0, 89.0))]
    galactic_cut: Option<f64>,
    /// The Galactic cap to keep [default: both]
    #[arg(long, ignore_case = true, value_parser = one_of::<Cap>(&["north", "south", "both"]))]
    cap: Option<Cap>,
    /// The range of redshifts to keep, as 0.1,0.4 [default: the catalogue's range, or else that of
    /// --nz, or else 0.1,0.4]
    #[arg(long, value_name = "FROM,TO", value_parser = redshift_range)]
    z_range: Option<[f64; 2]>,
    /// A table of n(z), with columns zmin, zmax, nz (galaxies per deg² per unit z) and optionally
    /// bias [default: from the catalogue's magnitudes, or else fitted to its counts]
    #[arg(long, value_name = "TABLE")]
    nz: Option<PathBuf>,
    /// Treat the catalogue as volume-limited, with the same mean density at every distance
    #[arg(long, conflicts_with = "nz")]
    volume_limited: bool,
    /// A catalogue of randoms: unclustered points with the same selection as the galaxies
    #[arg(long, value_name = "CATALOGUE")]
    randoms: Option<PathBuf>,
    /// The cosmology [default: Omega_m=0.3175,Omega_b=0.049,h=0.6711,n_s=0.9624,sigma_8=0.834]
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_cosmology)]
    cosmology: Option<Cosmology>,
    /// Set Ω_m, and keep the other parameters at their defaults
    #[arg(long, conflicts_with = "cosmology")]
    omega_m: Option<f64>,
    #[command(flatten)]
    catalogue: CatalogueArgs,
}

impl SurveyArgs {
    /// Gathers what the options say of the survey.
    pub fn definition(&self, progress: &dyn Progress) -> Result<SurveyDefinition> {
        self.definition_in(None, progress)
    }

    /// Does the same, with a simulation's `recorded` cosmology for whatever the options leave out.
    pub fn definition_in(
        &self,
        recorded: Option<Cosmology>,
        progress: &dyn Progress,
    ) -> Result<SurveyDefinition> {
        let like = self.like.clone().filter(|path| SurveyFile::is_one(path));
        if like.is_some()
            && let Some(flag) = self.first_flag_that_a_file_settles()
        {
            bail!(
                "the survey's file given as --like already fixes what {flag} would set; leave out \
                 one of them"
            );
        }
        if like.is_none() && recorded.is_none() {
            note_assumed(self.stated_parameters().fiducial_rest(), progress);
        }
        Ok(SurveyDefinition {
            like,
            grid: self.grid,
            cell_size: self.cell_size,
            box_size: self.box_size,
            cosmology: self.cosmology(recorded)?,
            footprint: self.footprint.clone(),
            program: self.program.clone(),
            format: self.format(),
            galactic_cut: self.galactic_cut,
            cap: self.cap,
            redshifts: self.z_range,
            counts: self.nz.clone(),
            is_volume_limited: self.volume_limited,
        })
    }

    /// Reads the catalogue at `galaxies`, and any randoms.
    pub fn read_catalogues(&self, galaxies: &Path, progress: &dyn Progress) -> Result<Catalogues> {
        let format = self.format();
        let galaxies = Catalogue::read(galaxies, &format, progress)?;
        let randoms = match &self.randoms {
            Some(path) => Some(Catalogue::read_randoms(path, &format, progress)?),
            None => None,
        };
        Ok(Catalogues { galaxies, randoms })
    }

    /// Returns the path of `--like`, if that is a catalogue and not one of our own files.
    pub fn like_catalogue(&self) -> Option<&Path> {
        self.like
            .as_deref()
            .filter(|path| !SurveyFile::is_one(path))
    }

    /// Says whether any option is given that only makes sense with a catalogue.
    pub fn describes_a_catalogue(&self) -> bool {
        let describes_columns = self.catalogue.is_any_given() && self.footprint.is_none();
        self.randoms.is_some() || self.volume_limited || describes_columns
    }

    /// Lists the files that the options name, each with any table's name that follows it.
    pub fn addresses(&self) -> Vec<&PathBuf> {
        let addresses = [&self.randoms, &self.footprint, &self.nz, &self.like];
        addresses.into_iter().flatten().collect()
    }

    fn format(&self) -> CatalogueFormat {
        CatalogueFormat {
            has_randoms: self.randoms.is_some(),
            has_footprint: self.footprint.is_some(),
            ..self.catalogue.format()
        }
    }

    fn first_flag_that_a_file_settles(&self) -> Option<&'static str> {
        let flags = [
            ("--box-size", self.box_size.is_some()),
            ("--footprint", self.footprint.is_some()),
            ("--galactic-cut", self.galactic_cut.is_some()),
            ("--cap", self.cap.is_some()),
            ("--z-range", self.z_range.is_some()),
            ("--nz", self.nz.is_some()),
            ("--volume-limited", self.volume_limited),
            ("--cosmology", self.cosmology.is_some()),
            ("--omega-m", self.omega_m.is_some()),
        ];
        let (flag, _) = flags.into_iter().find(|&(_, is_given)| is_given)?;
        Some(flag)
    }

    fn cosmology(&self, recorded: Option<Cosmology>) -> Result<Option<Cosmology>> {
        match self.omega_m {
            Some(_) => self
                .stated_parameters()
                .or(recorded.unwrap_or(Cosmology::FIDUCIAL))
                .map(Some),
            None => Ok(self.cosmology.or(recorded)),
        }
    }

    fn stated_parameters(&self) -> Parameters {
        let omega_m_alone = Parameters {
            omega_m: self.omega_m,
            ..Parameters::default()
        };
        self.cosmology.map_or(omega_m_alone, Parameters::from)
    }
}

/// Reads a grid's side, and refuses one that no preset's network can take.
pub(super) fn trainable_grid(text: &str) -> Result<usize> {
    let grid: usize = text.parse()?;
    ensure!(
        GRIDS.contains(&grid),
        "it must be from {} to {}",
        GRIDS.start(),
        GRIDS.end()
    );
    let above = grid.next_multiple_of(SAFE_GRID_STEP);
    ensure!(
        grid.is_multiple_of(2),
        "no model can be trained on an odd grid; use {} or {above}",
        above - SAFE_GRID_STEP
    );
    Ok(grid)
}

fn redshift_range(text: &str) -> Result<[f64; 2]> {
    let ends: Result<Vec<f64>, _> = text
        .split([',', ':'])
        .map(|end| end.trim().parse())
        .collect();
    let Ok(&[from, to]) = ends.as_deref() else {
        bail!("expected two redshifts, as 0.1,0.4")
    };
    ensure!(
        0.0 <= from && from + MIN_DEPTH <= to && to <= Distances::MAX_REDSHIFT,
        "the second redshift must exceed the first by {MIN_DEPTH} at least, and both must lie \
         within 0 to {}",
        Distances::MAX_REDSHIFT
    );
    Ok([from, to])
}
