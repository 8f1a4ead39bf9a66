//! `cosmoflow survey query`.

use std::path::PathBuf;

use anyhow::Result;

use super::catalogue::CatalogueArgs;
use crate::cli::options::number_within;
use crate::datasets::survey::CatalogueRows;
use crate::io::Format;
use crate::io::atomic::Output;
use crate::io::columns::split_address;
use crate::jobs::survey::query::{SurveyFields, fields_file};
use crate::runtime::progress::Progress;

/// Add each galaxy's real distance, density and peculiar velocity to a table, with error bars
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cosmoflow survey query fields.h5 galaxies.fits --out galaxies.csv"
)]
pub struct Args {
    /// The reconstruction: the folder from `survey reconstruct`, or a survey's file from `sample`
    fields: PathBuf,
    /// A FITS, HDF5, CSV or text table with a sky position and a redshift in each row. FILE:NAME
    /// picks one of several tables
    table: PathBuf,
    /// The CSV file to write
    #[arg(long)]
    out: PathBuf,
    /// Replace the output file if it exists
    #[arg(long)]
    overwrite: bool,
    /// The σ of your objects' radial velocities about the reconstructed flow, in km/s, if you know
    /// it. Include redshift errors [default: a distribution fitted to mock galaxies, which widens
    /// with density and cell size]
    #[arg(long, value_name = "KM/S", value_parser = number_within(10.0, 10_000.0))]
    dispersion: Option<f64>,
    #[command(flatten)]
    catalogue: CatalogueArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let fields_path = fields_file(&self.fields);
        let output = Output::new(&self.out, self.overwrite)
            .apart_from([&fields_path, split_address(&self.table).0])?
            .holding(&[Format::Csv, Format::Text])?
            .check()?;

        let fields = SurveyFields::open(&fields_path, self.dispersion, progress)?;
        let rows = CatalogueRows::read(&self.table, &self.catalogue.format(), progress)?;
        let queried = fields.query(&rows, output, progress)?;
        Ok(format!(
            "{}: {} rows, of which {} have a distance, density and velocity",
            self.out.display(),
            queried.rows,
            queried.located
        ))
    }
}
