//! A snapshot's particles to a density field.

use anyhow::Result;

use crate::grid::{Assignment, Field, Scheme, View, is_start, keep_tracers, resampled};
use crate::io::snapshot::{Extent, Particles, Snapshot};
use crate::runtime::memory::Limit;
use crate::runtime::prefetch::prefetch;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// The chunks in flight.
const STREAM_BYTES: f64 = 1e8;

pub struct Gridding {
    pub grid: usize,
    pub view: View,
    /// A side to assign to first, from [`detour`].
    pub through: Option<usize>,
    /// For tracers and noise.
    pub stream: Stream,
}

/// A start's particles are still on their lattice, and a grid that does not divide it shows a pattern of
/// beats as strong as δ itself, or far stronger. This is then a side that does divide it, and that
/// holds the grid's nearest aliases if any can.
pub fn detour(snapshot: &Snapshot, grid: usize) -> Option<usize> {
    let lattice = snapshot
        .lattice
        .filter(|side| is_start(snapshot.redshift) && !side.is_multiple_of(grid))?;
    Some(
        (5 * grid / 2..lattice)
            .find(|&side| lattice.is_multiple_of(side))
            .unwrap_or(lattice),
    )
}

impl Gridding {
    /// Decompression overlaps assignment, and only a few chunks are ever in memory. Progress is in particles.
    pub fn apply(&self, snapshot: &Snapshot, progress: &dyn Progress) -> Result<Field> {
        let Self {
            grid,
            view: View {
                scheme, effects, ..
            },
            through,
            stream,
        } = *self;
        let share = effects.tracer_share(snapshot.particles, snapshot.box_size)?;
        let shift = effects
            .redshift_space
            .then(|| snapshot.shift_per_velocity())
            .transpose()?;
        // PCS lets the least of the lattice through.
        let first @ (side, first_scheme) =
            through.map_or((grid, scheme), |side| (side, Scheme::Pcs));
        let cube = |side: usize| 4.0 * (side as f64).powi(3);
        let afterwards = through.map_or(0.0, |_| cube(side) + 2.0 * cube(grid))
            + effects.noise.ceil().min(1.0) * cube(grid);
        let bytes = STREAM_BYTES + Assignment::bytes(side, snapshot.particles) + afterwards;
        Limit::of_host().check(
            bytes,
            &format!("gridding on {side}³ cells"),
            "lower the grid",
        )?;

        let (mut assignment, mut read) = (
            Assignment::new(side, first_scheme, snapshot.box_length, snapshot.particles),
            0,
        );
        let warning = prefetch(snapshot.chunks(shift), |chunks| {
            let mut extent = Extent::EMPTY;
            for chunk in chunks {
                let Particles {
                    mut positions,
                    mut masses,
                    extent: own,
                } = chunk?;
                extent = extent.join(own);
                let count = positions.len();
                keep_tracers(&mut positions, read, share, stream);
                masses
                    .iter_mut()
                    .for_each(|masses| keep_tracers(masses, read, share, stream));
                assignment.add(&positions, masses.as_deref());
                read += count;
                progress.advance(count);
            }
            snapshot.check_unit(extent)
        })?;
        warning.iter().for_each(|warning| progress.note(warning));
        let mut delta = assignment.into_overdensity();
        if through.is_some() {
            delta = resampled(delta, first, (grid, scheme));
        }
        effects.add_noise(&mut delta, stream);
        Field::new(delta, grid, snapshot.box_size)
    }
}
