//! A part's running mean and variance, which stand in for the samples that are not kept.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::files::checksum;
use crate::io::atomic::Output;
use crate::io::samples::SampleLayout;
use crate::runtime::ranks::Part;

const PREFIX: &str = "sums-";

/// Welford's sums over a part's first `count` samples, with a cube for each component.
pub struct Sums {
    pub count: usize,
    pub mean: Vec<Vec<f32>>,
    pub square_deviations: Vec<Vec<f32>>,
}

impl Sums {
    /// Writes the cubes and then the seal.
    pub(super) fn write(&self, path: &Path) -> Result<()> {
        Output::new(path, true).write_with(|staged| {
            let mut file = File::create(staged)?;
            for cube in self.mean.iter().chain(&self.square_deviations) {
                file.write_all(bytemuck::cast_slice(cube))?;
            }
            Ok(file.write_all(bytemuck::bytes_of(&self.seal()))?)
        })?;
        Ok(())
    }

    pub(super) fn read(path: &Path, layout: &SampleLayout) -> Option<Self> {
        let mut file = File::open(path).ok()?;
        let mean = read_cubes(&mut file, layout)?;
        let square_deviations = read_cubes(&mut file, layout)?;
        let mut seal = [0_u32; 3];
        file.read_exact(bytemuck::bytes_of_mut(&mut seal)).ok()?;

        let sums = Self {
            count: seal[0] as usize,
            mean,
            square_deviations,
        };
        (sums.seal() == seal).then_some(sums)
    }

    /// The count, and the checksums of the two sums.
    fn seal(&self) -> [u32; 3] {
        let count = self.count as u32;
        [
            count,
            checksum(&self.mean) ^ count,
            checksum(&self.square_deviations),
        ]
    }
}

pub(super) fn path(folder: &Path, part: Part) -> PathBuf {
    folder.join(format!("{PREFIX}{}-of-{}", part.index(), part.count()))
}

/// Whether a journal's folder holds the sums of any part.
pub(super) fn any_in(folder: &Path) -> bool {
    let Ok(entries) = fs::read_dir(folder) else {
        return false;
    };
    entries
        .flatten()
        .any(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
}

fn read_cubes(file: &mut File, layout: &SampleLayout) -> Option<Vec<Vec<f32>>> {
    let mut cubes = Vec::new();
    for _ in 0..layout.components() {
        let mut cube = vec![0.0_f32; layout.cells()];
        file.read_exact(bytemuck::cast_slice_mut(&mut cube)).ok()?;
        cubes.push(cube);
    }
    Some(cubes)
}
