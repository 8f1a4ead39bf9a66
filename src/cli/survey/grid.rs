use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::SurveyArgs;
use crate::io::atomic::Output;
use crate::io::columns::split_address;
use crate::jobs::survey::define::describe;
use crate::jobs::survey::grid::grid_catalogue;
use crate::runtime::progress::Progress;

/// Turn a galaxy catalogue into an overdensity and a mask, in a box that is fitted to it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow survey grid galaxies.fits --out survey.h5")]
pub struct Args {
    /// FITS, HDF5, CSV or other text, with columns for RA, Dec, redshift and perhaps weight; FILE:NAME picks one of several tables
    catalogue: PathBuf,
    /// The HDF5 file to write
    #[arg(long)]
    out: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    survey: SurveyArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let SurveyArgs {
            randoms,
            footprint,
            nz,
            like,
            ..
        } = &self.survey;
        let others = [randoms, footprint, nz, like].into_iter().flatten();
        let inputs = others
            .chain([&self.catalogue])
            .map(|address| split_address(address).0);
        let output = Output::new(&self.out, self.overwrite)
            .check()?
            .apart_from(inputs)?;
        ensure!(
            self.survey.like_catalogue().is_none(),
            "--like takes a file from `survey grid` or `survey mock`"
        );
        let (definition, catalogues) = (
            self.survey.definition()?,
            self.survey.catalogues(&self.catalogue, progress)?,
        );
        let (survey, used) = grid_catalogue(
            &catalogues[0],
            catalogues.get(1),
            &definition,
            output,
            progress,
        )?;
        let left_out = catalogues[0].rows - used;
        Ok(format!(
            "{}: {used} galaxies, with {left_out} rows left out; {}",
            self.out.display(),
            describe(&survey)
        ))
    }
}
