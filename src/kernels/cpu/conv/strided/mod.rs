//! The 4³ convolution of stride 2 and its transpose, as products of windows with the weights.
//!
//! Coarse voxel i sees the fine ones 2i − 1 to 2i + 2. So in the transpose, the fine block of
//! 2i − 1 and 2i comes from the coarse window of i − 1 and i. A large volume is multiplied in
//! Winograd's basis, and a small one directly.
//!
//! Weights are `[tap][fine channel][coarse channel]` throughout.

mod gradient;
mod tiled;
mod windows;

pub(in crate::kernels::cpu) use gradient::weight_gradient;
use tiled::Tiled;
use windows::{CORNERS, Place, TAPS, WeightMatrix, Windows};

use crate::kernels::cpu::output::{Buffer, Output};
use crate::kernels::cpu::simd::Isa;
use crate::kernels::cpu::volume::Volume;

/// Convolves a fine volume down to a coarse one.
pub(in crate::kernels::cpu) fn down(isa: Isa, fine: Volume, weight: &[f32]) -> Buffer {
    let windows = Windows::of_fine(fine);
    let depth = TAPS * fine.channels();
    let channels = weight.len() / depth;
    let matrix = WeightMatrix {
        weight,
        row_offsets: (0..depth).map(|row| row * channels).collect(),
        column_offsets: (0..channels).collect(),
    };

    let output = Output::new(windows.rows() * channels, fine.values.storage());
    multiply(isa, &windows, &matrix, |place, voxel| {
        // SAFETY: each window is one voxel, and is visited once.
        unsafe { output.write(place.number(windows.places) * channels, voxel) }
    });
    // SAFETY: the windows cover the result.
    unsafe { output.finish() }
}

/// Convolves a coarse volume up to a fine one, by the transpose of [`down`].
pub(in crate::kernels::cpu) fn up(isa: Isa, coarse: Volume, weight: &[f32]) -> Buffer {
    let [_, nx, ny, nz, inputs] = coarse.dims;
    let [fine_x, fine_y, fine_z] = [2 * nx, 2 * ny, 2 * nz];
    let channels = weight.len() / TAPS / inputs;
    let windows = Windows::of_coarse(coarse);
    let matrix = WeightMatrix::transposed(weight, channels, inputs);

    let output = Output::new(
        CORNERS * coarse.voxels() * channels,
        coarse.values.storage(),
    );
    multiply(isa, &windows, &matrix, |place, block| {
        let [i, j, k] = place.indices;
        // Those of a block's two voxels along z that lie inside the volume are one run in memory.
        let inside = usize::from(k == 0)..2 - usize::from(k == nz);
        let z = 2 * k + inside.start - 1;
        for (pair, values) in block.chunks_exact(2 * channels).enumerate() {
            let x = (2 * i + pair / 2).wrapping_sub(1);
            let y = (2 * j + pair % 2).wrapping_sub(1);
            if x < fine_x && y < fine_y {
                let voxel = ((place.sample * fine_x + x) * fine_y + y) * fine_z + z;
                let run = &values[inside.start * channels..inside.end * channels];
                // SAFETY: each fine voxel lies in one block.
                unsafe { output.write(voxel * channels, run) };
            }
        }
    });
    // SAFETY: the blocks cover the result.
    unsafe { output.finish() }
}

/// Hands `take` each window's place, and its product with the `matrix`.
fn multiply(
    isa: Isa,
    windows: &Windows,
    matrix: &WeightMatrix,
    take: impl Fn(Place, &[f32]) + Sync,
) {
    match Tiled::of(windows) {
        Some(tiled) => tiled.multiply(isa, matrix, take),
        None => windows.multiply(isa, matrix, take),
    }
}
