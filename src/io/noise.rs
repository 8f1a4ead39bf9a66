//! White noise in the files that monofonIC and MUSIC read.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;

use super::atomic::Output;
use super::{Attribute, h5};
use crate::grid::Field;

/// The name of the dataset in monofonIC's file.
pub const WHITE_NOISE: &str = "white_noise";

/// Writes a cube at an HDF5 file's root, in C order. Positive values are overdense.
pub fn write_monofonic(
    output: Output,
    noise: &Field,
    settings: &[(&str, Attribute)],
) -> Result<()> {
    h5::write(output, noise.box_size(), settings, |file| {
        h5::write_cube(file, WHITE_NOISE, noise.grid(), noise.values())?;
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

    let values = noise.values();
    let mut plane = vec![0.0_f32; grid * grid];
    for z in 0..grid {
        for y in 0..grid {
            for x in 0..grid {
                plane[y * grid + x] = -values[(x * grid + y) * grid + z];
            }
        }
        write_record(&mut file, bytemuck::cast_slice(&plane))?;
    }
    Ok(file.flush()?)
}

/// Writes `bytes` between two copies of their length, as Fortran does.
fn write_record(file: &mut impl Write, bytes: &[u8]) -> std::io::Result<()> {
    let length = (bytes.len() as u32).to_ne_bytes();
    file.write_all(&length)?;
    file.write_all(bytes)?;
    file.write_all(&length)
}
