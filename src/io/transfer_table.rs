//! A transfer function as a table in CAMB's layout, which monofonIC and MUSIC both read.

use std::fmt::Write;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

use super::atomic::Output;
use crate::runtime::choice::Choice;

const TITLE: &str = "# cosmoflow export: k in h/Mpc, then T(k) of all matter for each of CAMB's \
                     columns\n";
/// CAMB writes this many columns after k. The codes read densities and velocities among them.
const SPECIES_COLUMNS: usize = 12;
/// This is below the fundamental mode of any box, in h/Mpc.
const K_MIN: f64 = 1e-5;
/// The codes integrate σ8 over the table, so it reaches at least this far, in h/Mpc.
const LEAST_K_MAX: f64 = 100.0;
/// The codes do not use a table's last rows, so it goes this many times further than is needed.
const K_MARGIN: f64 = 2.0;
/// This spacing resolves the baryon wiggles.
const LN_K_STEP: f64 = 0.02;

/// Tabulates `transfer` for wavenumbers up to `k_needed`, in h/Mpc. Its scale is arbitrary, since
/// the codes set it by σ8.
pub fn write_transfer_table(
    output: Output,
    k_needed: f64,
    transfer: impl Fn(f64) -> f64,
) -> Result<()> {
    let k_max = LEAST_K_MAX.max(K_MARGIN * k_needed);
    let rows = ((k_max / K_MIN).ln() / LN_K_STEP).ceil() as u32;

    let mut table = TITLE.to_owned();
    for row in 0..=rows {
        let k = K_MIN * (LN_K_STEP * f64::from(row)).exp();
        let column = format!(" {:.6e}", transfer(k));
        writeln!(table, "{k:.6e}{}", column.repeat(SPECIES_COLUMNS))?;
    }
    output.write_with(|path| Ok(fs::write(path, table)?))?;
    Ok(())
}

/// Checks that a table can go to `path`. It may replace only an earlier table, which can have
/// outlived its noise.
pub fn transfer_table_output(path: &Path) -> Result<Output<'_>> {
    let is_ours = is_our_table(path);
    ensure!(
        is_ours || !path.exists(),
        "{}: the transfer function would replace this file; move it, or choose another {}",
        path.display(),
        Choice::Out
    );
    Output::new(path, is_ours).check()
}

fn is_our_table(path: &Path) -> bool {
    let mut start = [0; TITLE.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == TITLE.as_bytes()
}
