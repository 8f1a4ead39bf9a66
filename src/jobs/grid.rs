//! Turns a snapshot, a halo catalogue or a table of positions into a file with its density field.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::datasets::{Gridded, Gridding, intermediate_grid};
use crate::grid::{Effects, Scheme, View, is_start};
use crate::io::atomic::Output;
use crate::io::fields::{Entry, MASS_WEIGHTED, Role, write_fields};
use crate::io::snapshot::{Origin, Snapshot, Types};
use crate::io::{
    Attribute, Format, INTERLACED, MASS_WEIGHTED_SHOT_NOISE, MIN_HALO_MASS, POINT_DENSITY,
    SHOT_NOISE, TABLE_ORIGIN, effect_attributes, in_file,
};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// A snapshot, and how to put it on a grid.
pub struct GridJob<'a> {
    pub snapshot: &'a Snapshot,
    /// The snapshot's path, for messages and the file's record.
    pub path: &'a Path,
    /// The number of cells along a side.
    pub grid: usize,
    /// Without a scheme, the usual one for the snapshot's redshift is used.
    pub scheme: Option<Scheme>,
    pub is_interlaced: bool,
    /// Whether to write a second field, of the same haloes weighted by their masses.
    pub has_mass_weights: bool,
    pub effects: Effects,
    /// The seed of the noise and of the choice of tracers. Without one, a new one is drawn.
    pub seed: Option<u64>,
}

impl GridJob<'_> {
    /// Writes the field, and returns the scheme that assigned it.
    pub fn write(&self, output: Output, progress: &dyn Progress) -> Result<Scheme> {
        let snapshot = self.snapshot;
        let view = self.view()?;
        snapshot.tell(self.path, progress);
        if !snapshot.other_types.is_empty() {
            progress.note(&format!(
                "leaving out particles of types {:?}; {} all adds them, by mass",
                snapshot.other_types,
                Choice::Types
            ));
        }

        // One seed for every snapshot would give a whole suite the same noise, which a network
        // could learn.
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let gridding = Gridding {
            grid: self.grid,
            view,
            through: self.avoid_beats(progress),
            is_interlaced: self.is_interlaced,
            stream: Stream::new(seed),
        };
        let passes = 1 + usize::from(self.has_mass_weights);
        progress.begin("gridding", 0, passes * snapshot.particles);
        let gridded = in_file(self.path, || gridding.apply(snapshot, progress))?;
        let mut by_mass = None;
        if self.has_mass_weights {
            by_mass = Some(in_file(self.path, || {
                gridding.apply_by_mass(snapshot, progress)
            })?);
        }

        if Format::of(output.path) == Some(Format::Npy) {
            progress.note(
                "a .npy file records nothing of the field, such as its box, scheme, shot noise or \
                 interlacing; an HDF5 file does",
            );
        }
        let mut entries = vec![Entry {
            name: Role::Any.dataset(),
            field: &gridded.field,
            view,
        }];
        let mut attributes = self.attributes(&gridded, seed);
        if let Some(by_mass) = &by_mass {
            entries.push(Entry {
                name: MASS_WEIGHTED,
                field: &by_mass.field,
                view,
            });
            attributes.push((
                MASS_WEIGHTED_SHOT_NOISE,
                Attribute::Number(by_mass.shot_noise),
            ));
        }
        write_fields(output, &entries, &attributes)?;
        Ok(view.scheme)
    }

    fn view(&self) -> Result<View> {
        let redshift = self.snapshot.redshift;
        ensure!(
            self.effects == Effects::default() || !is_start(redshift),
            "{}: these are initial conditions, at z = {redshift:.0}; noise, tracers and redshift \
             space are for observations",
            self.path.display()
        );
        Ok(View {
            redshift,
            scheme: self.scheme.unwrap_or(Scheme::for_redshift(redshift)),
            effects: self.effects,
        })
    }

    /// Chooses a grid to assign to first, if the one that is wanted would beat against a start's
    /// lattice of particles. A user who names a scheme gets just that scheme, and a warning.
    fn avoid_beats(&self, progress: &dyn Progress) -> Option<usize> {
        let side = intermediate_grid(self.snapshot, self.grid)?;
        let beats = format!(
            "a grid of {} beats against the initial conditions' lattice of {}³ particles",
            self.grid, self.snapshot.lattice?
        );
        if self.scheme.is_some() {
            progress.note(&format!(
                "warning: {beats}; without {}, the beats are avoided",
                Choice::Mas
            ));
            return None;
        }
        progress.note(&format!("{beats}, so it is resampled from {side}³ cells"));
        Some(side)
    }

    fn attributes(&self, gridded: &Gridded, seed: u64) -> Vec<(&'static str, Attribute)> {
        let snapshot = self.snapshot;
        let origin = match snapshot.origin {
            Origin::Snapshot => "N-body snapshots",
            Origin::FofCatalogue => "FoF haloes",
            Origin::Table => TABLE_ORIGIN,
        };
        let mut attributes = vec![
            ("origin", Attribute::text(origin)),
            ("snapshot", Attribute::text(self.path.display())),
            (
                "particle_count",
                Attribute::Count(snapshot.particles as u64),
            ),
            (POINT_DENSITY, Attribute::Number(gridded.point_density)),
            ("weighted", Attribute::Count(snapshot.is_weighted.into())),
            (INTERLACED, Attribute::Count(self.is_interlaced.into())),
        ];
        // A start's particles are evenly spaced, and have no Poisson noise.
        if !is_start(snapshot.redshift) {
            attributes.push((SHOT_NOISE, Attribute::Number(gridded.shot_noise)));
        }
        if let Some(omega_m) = snapshot.omega_m {
            attributes.push(("Omega_m", Attribute::Number(omega_m)));
        }

        if let Some(mass) = snapshot.min_halo_mass {
            attributes.push((MIN_HALO_MASS, Attribute::Number(mass)));
        } else if snapshot.origin == Origin::Snapshot {
            let types = Types::Listed(snapshot.types.clone());
            attributes.push(("types", Attribute::Text(types.into())));
        }

        attributes.extend(effect_attributes(self.effects));
        let is_random = self.effects.noise > 0.0 || self.effects.tracer_density > 0.0;
        if is_random {
            attributes.push(("seed", Attribute::Count(seed)));
        }
        attributes
    }
}
