//! Finds a slab of a field that was never filled in.
//!
//! A file that is written piece by piece, with h5py or `open_memmap`, holds zeros wherever the job
//! stopped short, and nothing in it records that.

use anyhow::{Result, bail};

/// A field whose other cells are zero more often than this is sparse or masked, and so may have
/// empty planes of its own.
const MAX_SHARE_OF_ZEROS: f64 = 0.01;
/// A smaller cube's planes have too few cells to go by.
const MIN_GRID: usize = 8;

/// Refuses a cube that has a slab of exact zeros, and hardly any elsewhere.
pub(super) fn check_filled(values: &[f32], grid: usize) -> Result<()> {
    if grid < MIN_GRID {
        return Ok(());
    }
    for axis in 0..3 {
        let is_empty = |&plane: &usize| is_plane_empty(values, grid, axis, plane);
        let empty: Vec<usize> = (0..grid).filter(is_empty).collect();
        // A sine wave has a lone plane of zeros too, but it is not the last.
        let has_slab = empty.windows(2).any(|pair| pair[1] == pair[0] + 1);
        if empty.len() == grid || !(has_slab || empty.contains(&(grid - 1))) {
            continue;
        }

        let in_planes = empty.len() * grid * grid;
        let elsewhere = values.iter().filter(|&&value| value == 0.0).count() - in_planes;
        if (elsewhere as f64) < MAX_SHARE_OF_ZEROS * (values.len() - in_planes) as f64 {
            bail!(
                "{} of its {grid} planes along axis {axis} hold only zeros, starting at plane {}; \
                 was all of it ever written?",
                empty.len(),
                empty[0]
            );
        }
    }
    Ok(())
}

fn is_plane_empty(values: &[f32], grid: usize, axis: usize, plane: usize) -> bool {
    let value = |row: usize, column: usize| {
        let [x, y, z] = match axis {
            0 => [plane, row, column],
            1 => [row, plane, column],
            _ => [row, column, plane],
        };
        values[(x * grid + y) * grid + z]
    };
    (0..grid).all(|row| (0..grid).all(|column| value(row, column) == 0.0))
}
