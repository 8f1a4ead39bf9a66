//! `cosmoflow power` prints a field's power spectrum.

use anyhow::Result;

use super::options::{box_size, field_address};
use crate::grid::{BoxSize, Scheme, Spectrum, power_spectrum};
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Role};
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;

/// The field and its modes are held together.
const BYTES_PER_CELL: f64 = 8.0;

/// Print a field's power spectrum, in Pylians' bins
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow power z0.h5")]
pub struct Args {
    /// A .npy, .npz or HDF5 file, or file.h5:dataset; add [i] for one field of a stack
    #[arg(value_parser = field_address)]
    field: FieldAddress,
    /// The window to divide out [default: the scheme that the file records, or none]
    #[arg(long, ignore_case = true, value_parser = ["none", "ngp", "cic", "tsc", "pcs"])]
    mas: Option<String>,
    /// In Mpc/h, for a file that does not record it
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let box_rule = BoxRule {
            stated: self.box_size,
            fallback: None,
        };
        let stack = FieldStack::open(&self.field, Role::Any.dataset(), box_rule)?;
        let work = format!("the spectrum of {}", self.field);
        check_cube(stack.grid, BYTES_PER_CELL, &work, "use a coarser grid")?;

        let (field, provenance) = stack.into_overdensity()?;
        provenance.tell(&self.field, progress)?;
        let scheme = match &self.mas {
            Some(name) => Scheme::from_name(name),
            None => provenance.scheme,
        };
        progress.note(&format!(
            "box: {}; window removed: {}",
            field.box_size(),
            scheme.map_or("none", Scheme::name)
        ));

        let spectrum = power_spectrum(&field, scheme);
        if self.json {
            Ok(serde_json::to_string(&spectrum)?)
        } else {
            Ok(table(&spectrum))
        }
    }
}

fn table(spectrum: &Spectrum) -> String {
    let mut lines = vec!["# k [h/Mpc]  P [(Mpc/h)^3]  modes".to_owned()];
    for bin in 0..spectrum.k.len() {
        lines.push(format!(
            "{:.8e} {:.8e} {}",
            spectrum.k[bin], spectrum.power[bin], spectrum.modes[bin]
        ));
    }
    lines.join("\n")
}
