//! A snapshot's particles to a density field.

use anyhow::{Result, ensure};

use crate::field::{BoxSize, Field};
use crate::io::snapshot::{Header, Snapshot};
use crate::mesh::{Assignment, Scheme, is_start};
use crate::prefetch::prefetch;
use crate::progress::Progress;

/// Decompression overlaps assignment, and only a few chunks are ever in memory. Progress is in particles.
pub fn grid_snapshot(
    snapshot: &Snapshot,
    grid: usize,
    scheme: Scheme,
    box_size: BoxSize,
    progress: &dyn Progress,
) -> Result<Field> {
    let mut assignment = Assignment::new(grid, scheme, snapshot.header.box_length, snapshot.header.particles);
    prefetch(snapshot.chunks(), |mut chunks| {
        chunks.try_for_each(|chunk| {
            chunk.map(|positions| {
                assignment.add(&positions);
                progress.advance(positions.len());
            })
        })
    })?;
    Field::new(assignment.into_overdensity(), grid, box_size)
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
