//! White noise in the files that monofonIC and MUSIC read.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::Result;

use super::atomic::Output;
use super::{Attribute, h5};
use crate::grid::Field;

pub const WHITE_NOISE: &str = "white_noise";

/// A cube at the file's root, in C order. Positive is overdense.
pub fn write_monofonic(
    output: Output,
    noise: &Field,
    settings: &[(&str, Attribute)],
) -> Result<()> {
    let fill = |file: &hdf5::File| {
        h5::write_cube(file, WHITE_NOISE, noise.grid(), noise.values()).map(drop)
    };
    h5::write(output, noise.box_size(), settings, fill).map(drop)
}

/// Fortran records: the three sides and a seed, and then a plane for each z, with x fastest. Positive is underdense.
pub fn write_music(output: Output, noise: &Field) -> Result<()> {
    let (grid, values) = (noise.grid(), noise.values());
    let fill = |path: &std::path::Path| {
        let mut file = BufWriter::new(File::create(path)?);
        let mut record = |bytes: &[u8]| {
            let length = (bytes.len() as u32).to_ne_bytes();
            [&length, bytes, &length]
                .iter()
                .try_for_each(|bytes| file.write_all(bytes))
        };
        record(bytemuck::cast_slice(&[
            grid as i32,
            grid as i32,
            grid as i32,
            0,
        ]))?;
        for z in 0..grid {
            let plane: Vec<f32> = (0..grid * grid)
                .map(|i| -values[(i % grid * grid + i / grid) * grid + z])
                .collect();
            record(bytemuck::cast_slice(&plane))?;
        }
        Ok(file.flush()?)
    };
    output.write_with(fill).map(drop)
}
