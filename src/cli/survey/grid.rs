//! `cosmoflow survey grid`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::options::SurveyArgs;
use crate::io::Format;
use crate::io::atomic::Output;
use crate::io::columns::split_address;
use crate::jobs::survey::define::describe;
use crate::jobs::survey::grid::grid_catalogue;
use crate::runtime::progress::Progress;

/// Grid a galaxy catalogue into an overdensity and a mask, in a box fitted round the survey
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow survey grid galaxies.fits --out survey.h5")]
pub struct Args {
    /// The galaxies: a FITS, HDF5, CSV or text table of RA, Dec, redshift and optional weights.
    /// FILE:NAME picks one of several tables
    catalogue: PathBuf,
    /// The HDF5 file to write
    #[arg(long)]
    out: PathBuf,
    /// Replace the output file if it exists
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    survey: SurveyArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let mut inputs = self.survey.addresses();
        inputs.push(&self.catalogue);
        let input_files = inputs.into_iter().map(|address| split_address(address).0);
        let output = Output::new(&self.out, self.overwrite)
            .apart_from(input_files)?
            .holding(&[Format::Hdf5])?
            .check()?;
        ensure!(
            self.survey.like_catalogue().is_none(),
            "--like takes a file from `survey grid` or `survey mock`"
        );

        let definition = self.survey.definition(progress)?;
        let catalogues = self.survey.read_catalogues(&self.catalogue, progress)?;
        let gridded = grid_catalogue(&catalogues, &definition, output, progress)?;
        Ok(format!(
            "{}: {} galaxies, with {} rows left out; {}",
            self.out.display(),
            gridded.galaxies,
            gridded.rows_left_out,
            describe(&gridded.survey)
        ))
    }
}
