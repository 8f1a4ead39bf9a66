//! The options that say how to read a catalogue's columns.

use crate::cli::options::one_of;
use crate::datasets::survey::{Angles, CatalogueFormat, ColumnNames};
use crate::sky::{RestFrame, SkyFrame};

#[derive(clap::Args)]
pub struct CatalogueArgs {
    /// The catalogue's columns, if their names are not recognised, as ra=A,dec=B,z=C or
    /// l=A,b=B,cz=C. Add mag=D for magnitudes, and weight=E or a formula such as weight=E*(F+G-1).
    /// mag=none and weight=none ignore those columns
    #[arg(long, value_name = "NAMES")]
    columns: Option<ColumnNames>,
    /// The unit of the catalogue's angles. With hours, Dec is still in degrees [default: as the
    /// file records, or else degrees]
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = one_of::<Angles>(&["degrees", "radians", "hours"]))]
    angles: Option<Angles>,
    /// The coordinate frame, for columns whose names do not show it (such as lat and long) and for
    /// a HEALPix map that records none
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = one_of::<SkyFrame>(&["equatorial", "galactic", "supergalactic"]))]
    frame: Option<SkyFrame>,
    /// The rest frame of the redshifts, if the column's name does not show it. Redshifts are
    /// converted to the CMB frame [default: cmb]
    #[arg(long, value_name = "FRAME", ignore_case = true)]
    #[arg(value_parser = one_of::<RestFrame>(&["cmb", "heliocentric", "local-group", "local-sheet"]))]
    redshift_frame: Option<RestFrame>,
}

impl CatalogueArgs {
    pub fn format(&self) -> CatalogueFormat {
        CatalogueFormat {
            names: self.columns.clone().unwrap_or_default(),
            angles: self.angles,
            frame: self.frame,
            redshift_frame: self.redshift_frame,
            ..CatalogueFormat::default()
        }
    }

    /// Says whether the user gave any of these options.
    pub fn is_any_given(&self) -> bool {
        self.columns.is_some()
            || self.angles.is_some()
            || self.frame.is_some()
            || self.redshift_frame.is_some()
    }
}
