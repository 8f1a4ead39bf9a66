//! Turns a snapshot's particles into a density field.

use anyhow::Result;

use crate::grid::{Assignment, Field, Scheme, View, is_start, keep_tracers, resampled};
use crate::io::snapshot::{Extent, Snapshot};
use crate::runtime::memory::Limit;
use crate::runtime::prefetch::prefetch;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// The memory that the chunks in flight take, in bytes.
const CHUNK_BYTES: f64 = 1e8;

/// How a snapshot is to be gridded.
pub struct Gridding {
    pub grid: usize,
    pub view: View,
    /// A side to assign to first, from [`intermediate_grid`].
    pub through: Option<usize>,
    /// The random numbers for choosing tracers and adding noise.
    pub stream: Stream,
}

impl Gridding {
    /// Makes the field, and counts its progress in particles. Decompression overlaps assignment,
    /// and only a few chunks are ever in memory.
    pub fn apply(&self, snapshot: &Snapshot, progress: &dyn Progress) -> Result<Field> {
        let effects = self.view.effects;
        let tracer_share = effects.tracer_share(snapshot.particles, snapshot.box_size)?;
        let shift = if effects.redshift_space {
            Some(snapshot.shift_per_velocity()?)
        } else {
            None
        };
        let (side, scheme) = match self.through {
            // PCS lets the least of the lattice through.
            Some(side) => (side, Scheme::Pcs),
            None => (self.grid, self.view.scheme),
        };
        self.check_memory(side, snapshot.particles)?;

        let mut assignment = Assignment::new(side, scheme, snapshot.box_length, snapshot.particles);
        let warning = prefetch(snapshot.chunks(shift), |chunks| {
            let mut extent = Extent::EMPTY;
            let mut first = 0;
            for chunk in chunks {
                let mut chunk = chunk?;
                let count = chunk.positions.len();
                extent = extent.join(chunk.extent);

                keep_tracers(&mut chunk.positions, first, tracer_share, self.stream);
                if let Some(masses) = &mut chunk.masses {
                    keep_tracers(masses, first, tracer_share, self.stream);
                }
                assignment.add(&chunk.positions, chunk.masses.as_deref());

                first += count;
                progress.advance(count);
            }
            snapshot.check_unit(extent)
        })?;
        if let Some(warning) = warning {
            progress.note(&warning);
        }

        let mut delta = assignment.into_overdensity();
        if self.through.is_some() {
            delta = resampled(delta, (side, scheme), (self.grid, self.view.scheme));
        }
        effects.add_noise(&mut delta, self.stream);
        Field::new(delta, self.grid, snapshot.box_size)
    }

    /// Checks that there is room to assign `particles` to a grid of this `side`, and to finish.
    fn check_memory(&self, side: usize, particles: usize) -> Result<()> {
        let cube = |side: usize| size_of::<f32>() as f64 * (side as f64).powi(3);
        let mut bytes = CHUNK_BYTES + Assignment::bytes(side, particles);
        if self.through.is_some() {
            bytes += cube(side) + 2.0 * cube(self.grid);
        }
        if self.view.effects.noise > 0.0 {
            bytes += cube(self.grid);
        }
        let task = format!("gridding on {side}³ cells");
        Limit::of_host().check(bytes, &task, "lower the grid")?;
        Ok(())
    }
}

/// Returns a side to assign a snapshot to first, if it cannot go straight to `grid`.
///
/// A start's particles are still on their lattice, and a grid that does not divide it shows a
/// pattern of beats as strong as δ itself, or far stronger. The side that is returned does divide
/// the lattice, and holds the grid's nearest aliases if any can.
pub fn intermediate_grid(snapshot: &Snapshot, grid: usize) -> Option<usize> {
    let lattice = snapshot.lattice?;
    if !is_start(snapshot.redshift) || lattice.is_multiple_of(grid) {
        return None;
    }
    let least_for_aliases = 5 * grid / 2;
    let divisor = (least_for_aliases..lattice).find(|&side| lattice.is_multiple_of(side));
    Some(divisor.unwrap_or(lattice))
}
