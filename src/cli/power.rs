//! `cosmoflow power` prints power spectra, cross-spectra and their multipoles.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::options::{box_size, field_address};
use crate::grid::{BoxSize, Scheme};
use crate::io::fields::FieldAddress;
use crate::jobs::power::{AutoSpectrum, Measurement, NoiseLevels, Power, PowerJob, Window};
use crate::kernels::keep_freed_memory;
use crate::runtime::progress::Progress;

/// Print a field's power spectrum, or two fields' cross-spectrum, in Pylians' bins
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    cosmoflow power z0.h5\n  \
    cosmoflow power z0.h5 --multipoles\n  \
    cosmoflow power z0.h5 z127.h5")]
pub struct Args {
    /// The field: a .npy, .npz or HDF5 file, or file.h5:dataset. Add [i] to pick field i of a stack
    #[arg(value_parser = field_address)]
    field: FieldAddress,
    /// A second field. Adds its spectrum, the cross-spectrum and the correlation coefficient
    #[arg(value_parser = field_address)]
    other: Option<FieldAddress>,
    /// Add the quadrupole and the hexadecapole of each spectrum
    #[arg(long)]
    multipoles: bool,
    /// The line of sight of the multipoles
    #[arg(long, default_value = "z", ignore_case = true, requires = "multipoles")]
    axis: Axis,
    /// The mass-assignment scheme whose window to divide out, or one for each field, as pcs,cic
    /// [default: the scheme in the file's attributes or name, or else none]
    #[arg(long, ignore_case = true, value_delimiter = ',')]
    #[arg(value_parser = ["none", "ngp", "cic", "tsc", "pcs"])]
    mas: Vec<String>,
    /// The box's side in Mpc/h, if the file does not record it
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// Print the spectra as one JSON object
    #[arg(long)]
    json: bool,
}

/// An axis of the array, which Pylians' users know by its number.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Axis {
    #[value(alias = "0")]
    X,
    #[value(alias = "1")]
    Y,
    #[value(alias = "2")]
    Z,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let [window, other_window] = self.windows()?;
        let job = PowerJob {
            field: &self.field,
            window,
            other: self.other.as_ref(),
            other_window,
            stated_box: self.box_size,
            line_of_sight: self.multipoles.then_some(self.axis as usize),
        };
        if self.other.is_some() {
            // The allocator would keep the first field's memory, and take more for the second.
            keep_freed_memory(false);
        }
        let measurement = job.measure(progress)?;
        if self.json {
            Ok(as_json(&measurement).to_string())
        } else {
            Ok(table(&measurement))
        }
    }

    /// Gives the window of each of two fields.
    fn windows(&self) -> Result<[Window; 2]> {
        let window = |name: &String| Scheme::from_name(name).map_or(Window::Kept, Window::Of);
        match &self.mas[..] {
            [] => Ok([Window::Recorded; 2]),
            [both] => Ok([window(both); 2]),
            [first, second] if self.other.is_some() => Ok([window(first), window(second)]),
            names => bail!(
                "--mas has {} schemes, which is more than there are fields",
                names.len()
            ),
        }
    }
}

/// Values for each bin, with their names in the table and in JSON.
struct Column<'a> {
    heading: String,
    key: String,
    values: &'a [f64],
}

/// Lists the columns that follow k, P and the number of modes.
fn further_columns(measurement: &Measurement) -> Vec<Column<'_>> {
    let mut columns = columns_of(&measurement.field.power, None);
    // The first field's monopole is the P that every table has.
    columns.remove(0);
    if let Some(comparison) = &measurement.comparison {
        columns.extend(columns_of(&comparison.other.power, Some("other")));
        columns.extend(columns_of(&comparison.cross, Some("cross")));
        columns.push(Column {
            heading: "r".into(),
            key: "correlation".into(),
            values: &comparison.correlation,
        });
    }
    columns
}

/// Lists one spectrum's multipoles, with `label` in their names.
fn columns_of<'a>(power: &'a Power, label: Option<&str>) -> Vec<Column<'a>> {
    let column = |symbol: &str, name: &str, values: &'a [f64]| match label {
        Some(label) => Column {
            heading: format!("{symbol}_{label}"),
            key: format!("{label}_{name}"),
            values,
        },
        None => Column {
            heading: symbol.into(),
            key: name.into(),
            values,
        },
    };
    let mut columns = vec![column("P", "power", &power.monopole)];
    if let Some(values) = &power.quadrupole {
        columns.push(column("P2", "quadrupole", values));
    }
    if let Some(values) = &power.hexadecapole {
        columns.push(column("P4", "hexadecapole", values));
    }
    columns
}

/// Lays out a row for each bin. All else is in `#` comments, which `numpy.loadtxt` skips.
fn table(measurement: &Measurement) -> String {
    let columns = further_columns(measurement);
    let mut header = "# k [h/Mpc]  P [(Mpc/h)^3]  modes".to_owned();
    for column in &columns {
        header += &format!("  {}", column.heading);
    }

    let mut lines = vec![header];
    for (bin, &k) in measurement.bins.k.iter().enumerate() {
        let power = measurement.field.power.monopole[bin];
        let mut row = format!("{k:.8e} {power:.8e} {}", measurement.bins.modes[bin]);
        for column in &columns {
            row += &format!(" {:.8e}", column.values[bin]);
        }
        if k > measurement.k_nyquist {
            row += " # past Nyquist";
        }
        lines.push(row);
    }
    lines.extend(footnotes(measurement));
    lines.join("\n")
}

fn footnotes(measurement: &Measurement) -> Vec<String> {
    let mut notes = vec![format!(
        "# Nyquist is at k = {:.5} h/Mpc. Rows past it lack some directions, and are aliased.",
        measurement.k_nyquist
    )];
    if let Some(share) = measurement.mask_share {
        notes.push(format!(
            "# Measured inside the survey's mask, and divided by its share of the box, {share:.4}."
        ));
    }
    notes.extend(noise_notes("P", measurement.field.noise));
    if let Some(comparison) = &measurement.comparison {
        notes.extend(noise_notes("P_other", comparison.other.noise));
    }
    notes
}

fn noise_notes(heading: &str, noise: NoiseLevels) -> Vec<String> {
    let level = match noise.shot_noise {
        Some(level) => format!("Its Poisson level is {level:.5e} (Mpc/h)^3"),
        None => "The file does not give its level".into(),
    };
    let mut notes = vec![format!(
        "# Any shot noise is still in {heading}, not subtracted. {level}."
    )];
    if let Some(level) = noise.cell_noise {
        notes.push(format!(
            "# So is the cells' noise: {level:.5e} (Mpc/h)^3, before any window is divided out."
        ));
    }
    notes
}

fn as_json(measurement: &Measurement) -> Value {
    let k = &measurement.bins.k;
    let is_past_nyquist: Vec<bool> = k.iter().map(|&k| k > measurement.k_nyquist).collect();
    let mut object = json!({
        "k": k,
        "power": measurement.field.power.monopole,
        "modes": measurement.bins.modes,
        "k_nyquist": measurement.k_nyquist,
        "past_nyquist": is_past_nyquist,
        "shot_noise_subtracted": false,
    });
    for column in further_columns(measurement) {
        object[column.key] = json!(column.values);
    }
    if let Some(share) = measurement.mask_share {
        object["mask_share"] = json!(share);
    }

    let mut describe = |prefix: &str, field: &AutoSpectrum| {
        object[format!("{prefix}window")] = json!(field.scheme);
        object[format!("{prefix}shot_noise")] = json!(field.noise.shot_noise);
        object[format!("{prefix}cell_noise")] = json!(field.noise.cell_noise);
    };
    describe("", &measurement.field);
    if let Some(comparison) = &measurement.comparison {
        describe("other_", &comparison.other);
    }
    object
}
