use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::options::{EffectArgs, box_size, number_within, one_of};
use crate::datasets::{Gridding, detour};
use crate::grid::{BoxSize, Effects, MAX_GRID, Scheme, View, is_start};
use crate::io::atomic::Output;
use crate::io::fields::{BoxRule, Entry, Role, write_fields};
use crate::io::snapshot::{Request, Snapshot, Types};
use crate::io::{Attribute, MIN_HALO_MASS, effect_attributes};
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// Turn a snapshot or a halo catalogue into a density field
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow grid snapdir_004/snap_004 --grid 128 --out z0.h5")]
pub struct Args {
    /// Any piece of a Gadget or SWIFT snapshot or of a FoF catalogue, or their base name, such as snapdir_004/snap_004
    snapshot: PathBuf,
    /// Cells along a side
    #[arg(long, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(2..=MAX_GRID as u64))]
    grid: usize,
    /// The mass-assignment scheme [default: cic for a starting snapshot, pcs for an evolved one]
    #[arg(long, ignore_case = true, value_parser = one_of::<Scheme>(&["ngp", "cic", "tsc", "pcs"]))]
    mas: Option<Scheme>,
    /// The particle types to add up by mass, as 0,1,4 or all; 1 is dark matter
    #[arg(long, default_value = "1")]
    types: Types,
    /// Of a catalogue, count only haloes of at least this mass, in M☉/h, such as 1e13
    #[arg(long, value_name = "MASS", value_parser = number_within(1e6, 1e17))]
    min_mass: Option<f64>,
    /// In Mpc/h, for a file that gives no box, or no unit for it
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// For a catalogue, which records none
    #[arg(long, value_parser = number_within(0.0, 1e3))]
    redshift: Option<f64>,
    /// For redshift space before today, if the file records none
    #[arg(long, value_parser = number_within(0.01, 1.0))]
    omega_m: Option<f64>,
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
        let Self {
            grid,
            types,
            min_mass,
            redshift,
            omega_m,
            ..
        } = self;
        let (output, name) = (
            Output::new(&self.out, self.overwrite).check()?,
            self.snapshot.display(),
        );
        let box_rule = BoxRule {
            stated: self.box_size,
            fallback: None,
        };
        let snapshot = Snapshot::open(
            &self.snapshot,
            &Request {
                types,
                min_mass,
                box_rule,
                redshift,
                omega_m,
            },
        )?;
        let Snapshot {
            redshift,
            box_size,
            particles,
            min_halo_mass,
            ref types,
            ref other_types,
            ..
        } = snapshot;
        let scheme = self.mas.unwrap_or(Scheme::for_redshift(redshift));
        let view @ View { effects, .. } = View {
            redshift,
            scheme,
            effects: self.effects.effects()?,
        };
        ensure!(
            effects == Effects::default() || !is_start(redshift),
            "{name}: this is a start, at z = {redshift:.0}; noise, tracers and redshift space are for observations"
        );
        if !other_types.is_empty() {
            progress.note(&format!(
                "leaving out particles of types {other_types:?}; --types all adds them, by mass"
            ));
        }
        let mut through = detour(&snapshot, grid);
        if let (Some(side), Some(lattice)) = (through, snapshot.lattice) {
            let beats = format!(
                "a grid of {grid} beats against this start's lattice of {lattice}³ particles"
            );
            through = through.filter(|_| self.mas.is_none());
            progress.note(&match through {
                Some(_) => format!("{beats}, so it is resampled from {side}³ cells"),
                None => format!("warning: {beats}; without --mas, the beats are avoided"),
            });
        }

        progress.begin("gridding", 0, particles);
        // One seed for every snapshot would give a whole suite the same noise, which a network could learn.
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let gridding = Gridding {
            grid,
            view,
            through,
            stream: Stream::new(seed),
        };
        let field = gridding
            .apply(&snapshot, progress)
            .with_context(|| name.to_string())?;
        let mut settings = vec![
            (
                "origin",
                Attribute::text(if min_halo_mass.is_some() {
                    "FoF haloes"
                } else {
                    "N-body snapshots"
                }),
            ),
            ("snapshot", Attribute::text(&name)),
            ("particle_count", Attribute::Count(particles as u64)),
            match min_halo_mass {
                Some(mass) => (MIN_HALO_MASS, Attribute::Number(mass)),
                None => (
                    "types",
                    Attribute::Text(Types::Listed(types.clone()).into()),
                ),
            },
        ];
        settings.extend(effect_attributes(effects));
        settings.extend(
            (effects.noise > 0.0 || effects.tracer_density > 0.0)
                .then_some(("seed", Attribute::Count(seed))),
        );
        write_fields(
            output,
            &[Entry {
                name: Role::Any.dataset(),
                field: &field,
                view,
            }],
            &settings,
        )?;
        let of_haloes = min_halo_mass.map_or(String::new(), |_| format!(" of {particles} haloes"));
        Ok(format!(
            "{}: δ{of_haloes} at z = {redshift:.2} on {grid}³ cells by {}, in a box of {box_size}",
            self.out.display(),
            scheme.name()
        ))
    }
}
