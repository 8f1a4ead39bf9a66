//! Streams a snapshot's particles, so that they need not fit in memory.

use std::ops::Range;
use std::path::Display;

use anyhow::{Result, ensure};

use super::Snapshot;
use super::column::Column;
use super::extent::Extent;
use super::piece::Piece;

/// How many particles are read at once: a whole number of Quijote's compressed chunks.
pub(super) const CHUNK_PARTICLES: usize = 16 * 65_536;
/// A chunk's extent is taken from every seventh coordinate, which visits each axis in turn.
const EXTENT_STRIDE: usize = 7;
/// A position this many boxes away is not a stray, but has another unit than the box.
const MAX_BOXES_AWAY: f32 = 100.0;

/// The particles that are read at once.
pub struct Chunk {
    pub positions: Vec<[f32; 3]>,
    /// The masses or other weights. There are none if the particles all count the same.
    pub masses: Option<Vec<f32>>,
    /// The extent of some of the coordinates, as they are stored.
    pub extent: Extent,
}

/// Where a chunk's particles lie.
struct Rows<'a> {
    piece: &'a Piece,
    kind: usize,
    range: Range<usize>,
}

impl Rows<'_> {
    fn read(&self, column: Column) -> Result<Vec<f32>> {
        self.piece.read(column, self.kind, self.range.clone())
    }

    fn file(&self) -> Display<'_> {
        self.piece.path.display()
    }
}

impl Snapshot {
    /// Reads the particles in the file's units. Positions are moved along z by `shift` times the
    /// velocity if it is given, and are wrapped into the box.
    pub fn chunks(&self, shift: Option<f32>) -> impl Iterator<Item = Result<Chunk>> + Send {
        self.rows_by_chunk()
            .map(move |rows| self.read_chunk(&rows, shift))
    }

    /// Reads haloes as [`Self::chunks`] does, with each one's weight multiplied by its mass.
    pub fn chunks_by_mass(&self, shift: Option<f32>) -> impl Iterator<Item = Result<Chunk>> + Send {
        self.rows_by_chunk().map(move |rows| {
            let mut chunk = self.read_chunk(&rows, shift)?;
            let mut masses = self.read_halo_masses(&rows)?;
            for (mass, weight) in masses.iter_mut().zip(chunk.masses.iter().flatten()) {
                *mass *= weight;
            }
            chunk.masses = Some(masses);
            Ok(chunk)
        })
    }

    /// Reads positions in Mpc/h, and for haloes their masses. Each chunk comes with its peculiar
    /// velocities in km/s.
    pub fn phase_space(&self) -> Result<impl Iterator<Item = Result<(Chunk, Vec<[f32; 3]>)>>> {
        self.require(Column::Velocities)?;
        ensure!(
            !self.is_weighted,
            "its particles differ in mass, and mocks need particles of equal mass"
        );
        let chunks = self.rows_by_chunk();
        Ok(chunks.map(|rows| self.read_phase_space(&rows)))
    }

    /// Reads all the positions to find their extent, as they are stored.
    pub(super) fn extent(&self) -> Result<Extent> {
        let mut extent = Extent::EMPTY;
        for rows in self.rows_by_chunk() {
            extent = extent.join(Extent::of(&rows.read(Column::Positions)?));
        }
        Ok(extent)
    }

    fn rows_by_chunk(&self) -> impl Iterator<Item = Rows<'_>> + Send {
        self.parts().flat_map(|(piece, kind)| {
            let count = piece.header.counts[kind] as usize;
            runs_of_rows(count).map(move |range| Rows { piece, kind, range })
        })
    }

    fn read_chunk(&self, rows: &Rows, shift: Option<f32>) -> Result<Chunk> {
        let coordinates = rows.read(Column::Positions)?;
        let extent = Extent::of(coordinates.iter().step_by(EXTENT_STRIDE));
        let mut positions = into_vectors(coordinates);

        if let Some(shift) = shift {
            let velocities = into_vectors(rows.read(Column::Velocities)?);
            for ([_, _, z], [_, _, velocity]) in positions.iter_mut().zip(velocities) {
                *z += shift * velocity;
            }
        }
        self.wrap(&mut positions, rows)?;

        let mut weights = None;
        if self.is_weighted {
            weights = Some(rows.piece.read_weights(rows.kind, rows.range.clone())?);
        }
        if let Some(least) = self.least_stored_mass(rows) {
            let masses = rows.read(Column::Masses)?;
            keep_heavy(&mut positions, &masses, least);
            if let Some(weights) = &mut weights {
                keep_heavy(weights, &masses, least);
            }
        }
        Ok(Chunk {
            positions,
            masses: weights,
            extent,
        })
    }

    /// Gives any cut in mass, as the rows' file would store it.
    fn least_stored_mass(&self, rows: &Rows) -> Option<f32> {
        let min_mass = self.min_halo_mass.filter(|&mass| mass > 0.0)?;
        Some(rows.piece.stored_mass(min_mass))
    }

    /// Reads the masses in M☉/h of the haloes that pass any cut.
    fn read_halo_masses(&self, rows: &Rows) -> Result<Vec<f32>> {
        let mut masses = rows.read(Column::Masses)?;
        if let Some(least) = self.least_stored_mass(rows) {
            masses.retain(|&mass| mass >= least);
        }
        for mass in &mut masses {
            *mass = rows.piece.mass_of(*mass) as f32;
            ensure!(*mass >= 0.0, "a halo's mass is negative");
        }
        Ok(masses)
    }

    fn wrap(&self, positions: &mut [[f32; 3]], rows: &Rows) -> Result<()> {
        let length = self.box_length as f32;
        for x in positions.as_flattened_mut() {
            if !(0.0..length).contains(x) {
                ensure!(
                    x.abs() < MAX_BOXES_AWAY * length,
                    "{}: a particle lies at {x}, in a box of {length}",
                    rows.file()
                );
                *x = x.rem_euclid(length);
            }
        }
        Ok(())
    }

    fn read_phase_space(&self, rows: &Rows) -> Result<(Chunk, Vec<[f32; 3]>)> {
        let mut chunk = self.read_chunk(rows, None)?;
        let length = self.box_length as f32;
        let side = self.box_size.mpc_per_h() as f32;
        for x in chunk.positions.as_flattened_mut() {
            *x = (*x / length * side).min(side);
        }
        if self.min_halo_mass.is_some() {
            chunk.masses = Some(rows.read(Column::Masses)?);
        }

        let km_per_s = self.header().velocity_unit.at(self.redshift) as f32;
        let mut velocities = rows.read(Column::Velocities)?;
        for velocity in &mut velocities {
            *velocity *= km_per_s;
        }
        Ok((chunk, into_vectors(velocities)))
    }
}

/// Splits so many rows into the runs that are read at once.
pub(super) fn runs_of_rows(count: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (0..count).step_by(CHUNK_PARTICLES);
    starts.map(move |start| start..count.min(start + CHUNK_PARTICLES))
}

/// Keeps the values of the haloes that have at least the `least` mass.
fn keep_heavy<T>(values: &mut Vec<T>, masses: &[f32], least: f32) {
    let mut masses = masses.iter();
    values.retain(|_| masses.next().is_some_and(|&mass| mass >= least));
}

fn into_vectors(components: Vec<f32>) -> Vec<[f32; 3]> {
    components.as_chunks().0.to_vec()
}
