//! `cosmoflow web` classifies a density field's cells by its tidal tensor.

use std::path::PathBuf;

use anyhow::Result;

use super::options::{box_size, field_address, number_within};
use crate::grid::{BoxSize, Web};
use crate::io::Format;
use crate::io::atomic::Output;
use crate::io::fields::FieldAddress;
use crate::jobs::web::WebSettings;
use crate::runtime::progress::Progress;

/// Classify a density field into voids, sheets, filaments and clusters, by its tidal tensor
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow web z0.h5 --out web.h5")]
pub struct Args {
    /// The field: a .npy, .npz or HDF5 file, or file.h5:dataset. Add [i] to pick field i of a stack
    #[arg(value_parser = field_address)]
    field: FieldAddress,
    /// Smooth the field with a Gaussian of this σ, in Mpc/h
    #[arg(long, alias = "smooth", default_value_t = 0.0, value_parser = number_within(0.0, 1e4))]
    smoothing: f64,
    /// The threshold for the tidal tensor's eigenvalues. A cell with 0, 1, 2 or 3 above it is a
    /// void, sheet, filament or cluster
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    #[arg(value_parser = number_within(-1e6, 1e6))]
    threshold: f64,
    /// Also write the tidal tensor's six components
    #[arg(long)]
    tensor: bool,
    /// The box's side in Mpc/h, if the file does not record it
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// The HDF5 file to write
    #[arg(long)]
    out: PathBuf,
    /// Replace the output file if it exists
    #[arg(long)]
    overwrite: bool,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let output = Output::new(&self.out, self.overwrite)
            .apart_from([&self.field.path])?
            .holding(&[Format::Hdf5])?
            .check()?;
        let settings = WebSettings {
            stated_box: self.box_size,
            smoothing: self.smoothing,
            threshold: self.threshold,
            keeps_tensor: self.tensor,
        };
        let shares = settings.write(&self.field, output, progress)?;

        let classes: Vec<String> = Web::CLASSES
            .iter()
            .zip(shares)
            .map(|(name, share)| format!("{:.1}% {name}", 100.0 * share))
            .collect();
        Ok(format!("{}: {}", self.out.display(), classes.join(", ")))
    }
}
