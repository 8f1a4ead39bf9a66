mod grid;
mod mock;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::options::{box_size, number_within, one_of};
use crate::cosmology::{Cosmology, Distances};
use crate::datasets::survey::{Angles, Catalogue, ColumnNames, Spelling, SurveyFile};
use crate::grid::BoxSize;
use crate::io::tables::parse_cosmology;
use crate::jobs::survey::define::Definition;
use crate::observe::survey::Cap;
use crate::runtime::progress::Progress;

/// Make mock galaxy surveys, or put a real one on a grid
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  cosmoflow survey grid galaxies.fits --out survey.h5")]
pub enum Command {
    Mock(Box<mock::Args>),
    Grid(Box<grid::Args>),
}

impl Command {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        match self {
            Self::Mock(args) => args.run(progress),
            Self::Grid(args) => args.run(progress),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "The survey")]
struct SurveyArgs {
    /// Take the box, footprint and n(z) of a survey's grid or mock; for mocks, a catalogue will do too
    #[arg(long, value_name = "FILE")]
    like: Option<PathBuf>,
    /// Cells along a side [default: 128]
    #[arg(long, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(16..=1024))]
    grid: Option<usize>,
    /// In Mpc/h; whatever does not fit is cut off [default: fitted to the survey]
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// A table of DESI tiles, a HEALPix map in FITS, or a catalogue [default: the catalogue's own, or the whole sky]
    #[arg(long, value_name = "FILE")]
    footprint: Option<PathBuf>,
    /// Of the tiles
    #[arg(long, default_value = "bright")]
    program: String,
    /// Leave out Galactic latitudes below this, in degrees [default: 25, or 0 with a catalogue]
    #[arg(long, value_name = "DEGREES", value_parser = number_within(0.0, 89.0))]
    galactic_cut: Option<f64>,
    /// The Galactic cap to keep [default: both]
    #[arg(long, ignore_case = true, value_parser = one_of::<Cap>(&["north", "south", "both"]))]
    cap: Option<Cap>,
    /// As 0.1,0.4 [default: the catalogue's, or else the table's, or else 0.1,0.4]
    #[arg(long, value_name = "FROM,TO", value_parser = redshift_range)]
    z_range: Option<[f64; 2]>,
    /// A table of zmin, zmax, galaxies per deg² per unit z as nz, and perhaps bias [default: the catalogue's, smoothed]
    #[arg(long, value_name = "TABLE")]
    nz: Option<PathBuf>,
    /// The catalogue has one mean density at every distance
    #[arg(long, conflicts_with = "nz")]
    volume_limited: bool,
    /// Unclustered points with the catalogue's selection
    #[arg(long, value_name = "CATALOGUE")]
    randoms: Option<PathBuf>,
    /// The catalogue's columns, if their names are unusual, as ra=A,dec=B,z=C,weight=none
    #[arg(long, value_name = "NAMES")]
    columns: Option<ColumnNames>,
    /// Of the catalogue; with hours, Dec is in degrees [default: as the file records, or degrees]
    #[arg(long, ignore_case = true, value_parser = one_of::<Angles>(&["degrees", "radians", "hours"]))]
    angles: Option<Angles>,
    /// As Omega_m=0.3175,Omega_b=0.049,h=0.6711,n_s=0.9624,sigma_8=0.834, which is the default
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_cosmology)]
    cosmology: Option<Cosmology>,
    /// Change Ω_m alone
    #[arg(long, conflicts_with = "cosmology")]
    omega_m: Option<f64>,
}

impl SurveyArgs {
    /// `--like`, if it is not one of our own files.
    fn like_catalogue(&self) -> Option<&PathBuf> {
        self.like.as_ref().filter(|path| !SurveyFile::is_one(path))
    }

    fn definition(&self) -> Result<Definition> {
        let like = self
            .like
            .clone()
            .filter(|_| self.like_catalogue().is_none());
        let given = [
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
        if let Some((option, _)) = given
            .iter()
            .find(|(_, is_given)| *is_given && like.is_some())
        {
            bail!("--like a survey's file settles what {option} would; leave out one of them");
        }
        let with_omega_m = |omega_m| {
            Cosmology::from_values(
                Cosmology {
                    omega_m,
                    ..Cosmology::FIDUCIAL
                }
                .values(),
            )
        };
        Ok(Definition {
            like,
            grid: self.grid,
            box_size: self.box_size,
            cosmology: self
                .cosmology
                .or(self.omega_m.map(with_omega_m).transpose()?),
            footprint: self.footprint.clone(),
            program: self.program.clone(),
            galactic_cut: self.galactic_cut,
            cap: self.cap,
            redshifts: self.z_range,
            counts: self.nz.clone(),
            is_volume_limited: self.volume_limited,
        })
    }

    /// The galaxies, and then any randoms.
    fn catalogues(&self, galaxies: &PathBuf, progress: &dyn Progress) -> Result<Vec<Catalogue>> {
        let spelling = Spelling {
            names: self.columns.clone().unwrap_or_default(),
            angles: self.angles,
        };
        let randoms = self
            .randoms
            .iter()
            .map(|path| (path, spelling.clone().for_randoms()));
        [(galaxies, spelling.clone())]
            .into_iter()
            .chain(randoms)
            .map(|(path, spelling)| Catalogue::read(path, &spelling, progress))
            .collect()
    }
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
        0.0 <= from && from + 1e-3 <= to && to <= Distances::MAX_REDSHIFT,
        "they must rise by 0.001 at least, within 0 to 5"
    );
    Ok([from, to])
}
