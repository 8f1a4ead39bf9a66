//! A snapshot's particles to a density field.

use anyhow::{Result, ensure};

use crate::field::{BoxSize, Field};
use crate::io::snapshot::{Header, Snapshot};
use crate::mesh::{Assignment, View, is_start, keep_tracers};
use crate::prefetch::prefetch;
use crate::progress::Progress;
use crate::random::Stream;

/// Decompression overlaps assignment, and only a few chunks are ever in memory. Progress is in particles.
pub fn grid_snapshot(
    snapshot: &Snapshot,
    grid: usize,
    View { scheme, effects, .. }: View,
    box_size: BoxSize,
    stream: Stream,
    progress: &dyn Progress,
) -> Result<Field> {
    let header = &snapshot.header;
    let share = effects.tracer_share(header.particles, box_size)?;
    let shift = effects.redshift_space.then(|| header.shift_per_velocity(box_size)).transpose()?;
    let (mut assignment, mut read) = (Assignment::new(grid, scheme, header.box_length, header.particles), 0);
    prefetch(snapshot.chunks(shift), |chunks| {
        for chunk in chunks {
            let mut positions = chunk?;
            let count = positions.len();
            keep_tracers(&mut positions, read, share, stream);
            assignment.add(&positions);
            read += count;
            progress.advance(count);
        }
        anyhow::Ok(())
    })?;
    let mut delta = assignment.into_overdensity();
    effects.add_noise(&mut delta, stream);
    Field::new(delta, grid, box_size)
}

/// A starting snapshot's particles are still on their lattice, and a grid that does not divide it
/// shows a pattern of beats as strong as δ itself, or far stronger.
pub fn check_lattice(header: &Header, grid: usize) -> Result<()> {
    let side = (header.particles as f64).cbrt().round() as usize;
    let beats =
        is_start(header.redshift) && side.checked_pow(3) == Some(header.particles) && !side.is_multiple_of(grid);
    ensure!(
        !beats,
        "a grid of {grid} beats against this start's lattice of {side}³ particles; use a grid that divides {side}"
    );
    Ok(())
}
