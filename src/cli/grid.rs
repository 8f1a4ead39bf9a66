//! `cosmoflow grid`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::options::{EffectArgs, box_size, count_within, number_within, one_of};
use crate::grid::{BoxSize, MAX_GRID, Scheme};
use crate::io::Format;
use crate::io::atomic::Output;
use crate::io::fields::BoxRule;
use crate::io::snapshot::{ColumnRoles, Origin, Request, Snapshot, TableFormat, Types};
use crate::jobs::grid::GridJob;
use crate::runtime::progress::Progress;

/// Turn a snapshot, a halo catalogue or a table of positions into a density field
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cosmoflow grid snapdir_004/snap_004 --grid 128 --out z0.h5
  cosmoflow grid positions.npy --box-size 1000 --redshift 0 --grid 128 --out z0.h5")]
pub struct Args {
    /// A Gadget or SWIFT snapshot or a FoF catalogue: any one of its files, or their base name,
    /// such as snapdir_004/snap_004. Or a table of positions in NumPy, text, HDF5 or FITS, as FILE
    /// or FILE:NAME
    snapshot: PathBuf,
    /// Cells along a side of the grid
    #[arg(long, value_parser = count_within(2, MAX_GRID))]
    grid: usize,
    /// The mass-assignment scheme [default: cic for initial conditions, pcs for an evolved
    /// snapshot]
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = one_of::<Scheme>(&["ngp", "cic", "tsc", "pcs"]))]
    mas: Option<Scheme>,
    /// Average two grids half a cell apart, which removes most aliasing from a power spectrum
    #[arg(long)]
    interlace: bool,
    /// The particle types to include, weighted by mass, as 0,1,4 or all. Type 1 is dark matter
    #[arg(long, default_value = "1")]
    types: Types,
    /// Keep only the haloes of at least this mass, in M☉/h, such as 1e13 [default: all haloes]
    #[arg(long, value_name = "MASS", value_parser = number_within(1e6, 1e17))]
    min_mass: Option<f64>,
    /// Also write the haloes' mass-weighted field, beside their counts. Needs an HDF5 file as --out
    #[arg(long)]
    mass_weights: bool,
    /// The box's side in Mpc/h, if the file does not record the side or its unit
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// The redshift, if the file does not record it
    #[arg(long, value_parser = number_within(0.0, 1e3))]
    redshift: Option<f64>,
    /// Ω_m, if the file does not record it. Only --redshift-space at z > 0 needs it
    #[arg(long, value_parser = number_within(0.01, 1.0))]
    omega_m: Option<f64>,
    #[command(flatten)]
    effects: EffectArgs,
    /// The random seed for --noise and --tracer-density [default: a new one, recorded in the
    /// output]
    #[arg(long)]
    seed: Option<u64>,
    /// The file to write, .h5 or .npy. A .npy file records neither the box size nor the scheme
    #[arg(long)]
    out: PathBuf,
    /// Replace the output file if it exists
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    table: TableArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tables of positions")]
struct TableArgs {
    /// The columns to use, as x=X,y=Y,z=Z,vz=VZ,mass=M200c,weight=W. If the columns have no names,
    /// list them all in order, as id,x,y,z,mass
    #[arg(long, value_name = "COLUMNS")]
    columns: Option<ColumnRoles>,
    /// The positions' unit, as a number of Mpc/h; for positions in Mpc, give the value of h
    /// [default: Mpc/h, kpc/h or the box's side, whichever makes the points fill the box]
    #[arg(long, value_name = "UNIT", value_parser = number_within(1e-30, 1e5))]
    length_unit: Option<f64>,
    /// The masses' unit, as a number of M☉/h, such as 1e10 [default: 1]
    #[arg(long, value_name = "UNIT", value_parser = number_within(1e-40, 1e17))]
    mass_unit: Option<f64>,
    /// Accept points that do not fill the box, and wrap any that lie outside it
    #[arg(long)]
    trust_box: bool,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        ensure!(
            !self.mass_weights || Format::of(&self.out) != Some(Format::Npy),
            "{}: --mass-weights makes two fields, and a .npy file holds one; write a .h5 file",
            self.out.display()
        );
        let output = Output::new(&self.out, self.overwrite)
            .apart_from([&self.snapshot])?
            .holding(&[Format::Hdf5, Format::Npy])?
            .check()?;
        let effects = self.effects.effects()?;
        let request = Request {
            types: self.types,
            min_mass: self.min_mass,
            is_for_mass_weights: self.mass_weights,
            box_rule: BoxRule {
                stated: self.box_size,
                fallback: None,
            },
            redshift: self.redshift,
            omega_m: self.omega_m,
            is_for_redshift_space: effects.redshift_space,
            table: TableFormat {
                columns: self.table.columns.unwrap_or_default(),
                length_unit: self.table.length_unit,
                mass_unit: self.table.mass_unit,
                trusts_box: self.table.trust_box,
            },
        };
        let snapshot = Snapshot::open_any(&self.snapshot, &request)?;
        output.apart_from(snapshot.files())?;

        let job = GridJob {
            snapshot: &snapshot,
            path: &self.snapshot,
            grid: self.grid,
            scheme: self.mas,
            is_interlaced: self.interlace,
            has_mass_weights: self.mass_weights,
            effects,
            seed: self.seed,
        };
        let scheme = job.write(output, progress)?;

        let field = match snapshot.min_halo_mass {
            Some(_) => format!("δ of {} haloes", snapshot.particles),
            None if snapshot.origin == Origin::Table => {
                format!("δ of {} points", snapshot.particles)
            }
            None => "δ".to_owned(),
        };
        let weighted = if self.mass_weights {
            ", with mass weights"
        } else {
            ""
        };
        let interlaced = if self.interlace { "interlaced " } else { "" };
        Ok(format!(
            "{}: {field} at z = {:.2} on {}³ cells by {interlaced}{}, in a box of {}{weighted}",
            self.out.display(),
            snapshot.redshift,
            self.grid,
            scheme.name(),
            snapshot.box_size
        ))
    }
}
