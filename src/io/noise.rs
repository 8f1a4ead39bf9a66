//! The cubes that a sample is exported as, such as the white noise that monofonIC and MUSIC read.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use super::atomic::Output;
use super::{Attribute, h5};
use crate::grid::Field;

/// The name of the dataset in monofonIC's file.
pub const WHITE_NOISE: &str = "white_noise";
/// The name of the dataset in a file of the linear field.
pub const LINEAR_DENSITY: &str = "delta_linear";
/// MUSIC's planes are gathered this many at a time, which is the values in a cache line.
const PLANES_AT_ONCE: usize = 16;

/// Writes a cube as the dataset `name` at an HDF5 file's root, in C order.
pub fn write_hdf5_cube(
    output: Output,
    name: &str,
    cube: &Field,
    settings: &[(&str, Attribute)],
) -> Result<()> {
    h5::write(output, cube.box_size(), settings, |file| {
        h5::write_cube(file, name, cube.grid(), cube.values())?;
        Ok(())
    })?;
    Ok(())
}

/// Writes Fortran records: the three sides and a seed, and then a plane for each z, with x fastest.
/// Positive values are underdense.
pub fn write_music(output: Output, noise: &Field) -> Result<()> {
    output.write_with(|path| write_music_records(path, noise))?;
    Ok(())
}

fn write_music_records(path: &Path, noise: &Field) -> Result<()> {
    let grid = noise.grid();
    let mut file = BufWriter::new(File::create(path)?);

    let side = grid as i32;
    let seed = 0;
    write_record(&mut file, bytemuck::cast_slice(&[side, side, side, seed]))?;

    for first_z in (0..grid).step_by(PLANES_AT_ONCE) {
        let depth = PLANES_AT_ONCE.min(grid - first_z);
        let slab = negated_slab(noise, first_z, depth);
        for z in 0..depth {
            let rows: Vec<&[f32]> = slab.chunks(grid).skip(z).step_by(depth).collect();
            write_record(&mut file, bytemuck::cast_slice(&rows.concat()))?;
        }
    }
    Ok(file.flush()?)
}

/// Gathers `depth` planes of −`noise` from `first_z` on, in the order `[y, z, x]`.
fn negated_slab(noise: &Field, first_z: usize, depth: usize) -> Vec<f32> {
    let grid = noise.grid();
    let values = noise.values();
    let mut slab = vec![0.0; grid * depth * grid];
    let by_y = slab.par_chunks_mut(depth * grid).enumerate();
    by_y.for_each(|(y, rows)| {
        for x in 0..grid {
            let along_z = &values[(x * grid + y) * grid + first_z..][..depth];
            for (z, value) in along_z.iter().enumerate() {
                rows[z * grid + x] = -value;
            }
        }
    });
    slab
}

/// Writes `bytes` between two copies of their length, as Fortran does.
fn write_record(file: &mut impl Write, bytes: &[u8]) -> std::io::Result<()> {
    let length = (bytes.len() as u32).to_ne_bytes();
    file.write_all(&length)?;
    file.write_all(bytes)?;
    file.write_all(&length)
}
