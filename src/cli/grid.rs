use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::options::{EffectArgs, box_size, check_free, one_of};
use crate::data::{check_lattice, grid_snapshot};
use crate::field::{BoxSize, MAX_GRID};
use crate::io::fields::{Entry, Role, write_fields};
use crate::io::snapshot::Snapshot;
use crate::io::{Attribute, effect_attributes};
use crate::mesh::{Effects, Scheme, View, is_start};
use crate::progress::Progress;
use crate::random::Stream;

/// Turn a snapshot's dark matter into a density field
#[derive(clap::Args)]
pub struct Args {
    /// Any piece of an HDF5 snapshot, or their base name, such as snapdir_004/snap_004
    snapshot: PathBuf,
    /// Cells along a side
    #[arg(long, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(2..=MAX_GRID as u64))]
    grid: usize,
    /// The mass-assignment scheme [default: cic for a starting snapshot, pcs for an evolved one]
    #[arg(long, ignore_case = true, value_parser = one_of::<Scheme>(&["ngp", "cic", "tsc", "pcs"]))]
    mas: Option<Scheme>,
    /// In Mpc/h, for a snapshot whose lengths are not in kpc/h
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    #[command(flatten)]
    effects: EffectArgs,
    /// For the noise and the choice of tracers [default: a new one, which the file records]
    #[arg(long)]
    seed: Option<u64>,
    /// The HDF5 file to write
    #[arg(long)]
    out: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    overwrite: bool,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let (snapshot, name) = (Snapshot::open(&self.snapshot)?, self.snapshot.display());
        check_free(&self.out, self.overwrite)?;
        let header = &snapshot.header;
        let box_size = self
            .box_size
            .map_or_else(|| header.box_size(None), Ok)
            .with_context(|| format!("{name}: pass --box-size"))?;
        let (redshift, scheme) = (header.redshift, self.mas.unwrap_or(Scheme::for_redshift(header.redshift)));
        let view @ View { effects, .. } = View { redshift, scheme, effects: self.effects.effects()? };
        ensure!(
            effects == Effects::default() || !is_start(redshift),
            "{name}: this is a start, at z = {redshift:.0}; noise, tracers and redshift space are for observations"
        );
        match (check_lattice(header, self.grid), self.mas) {
            (Err(beats), None) => bail!("{name}: {beats}, or name a scheme with --mas to grid it all the same"),
            (Err(beats), Some(_)) => progress.note(&format!("warning: {beats}")),
            (Ok(()), _) => {}
        }
        if header.has_other_types {
            progress.note("the snapshot has other particle types too; only dark matter (type 1) is gridded");
        }
        progress.begin("gridding", 0, header.particles);
        // One seed for every snapshot would give a whole suite the same noise, which a network could learn.
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let field = grid_snapshot(&snapshot, self.grid, view, box_size, Stream::new(seed), progress)
            .with_context(|| name.to_string())?;
        let mut settings = vec![
            ("origin", Attribute::text("N-body snapshots")),
            ("snapshot", Attribute::text(&name)),
            ("particle_count", Attribute::Count(header.particles as u64)),
        ];
        settings.extend(effect_attributes(effects));
        settings
            .extend((effects.noise > 0.0 || effects.tracer_density > 0.0).then_some(("seed", Attribute::Count(seed))));
        write_fields(&self.out, &[Entry { name: Role::Any.dataset(), field: &field, view }], &settings)?;
        Ok(format!(
            "{}: δ at z = {redshift:.2} on {}³ cells by {}, in a box of {box_size}",
            self.out.display(),
            self.grid,
            scheme.name()
        ))
    }
}
