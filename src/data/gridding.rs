//! A snapshot's particles to a density field.

use anyhow::Result;

use crate::field::{BoxSize, Field};
use crate::io::snapshot::Snapshot;
use crate::mesh::{Assignment, Scheme};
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
