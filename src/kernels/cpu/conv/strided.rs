//! The 4³ convolution of stride 2 and its transpose, as products of windows with the weights.
//!
//! Coarse voxel i sees the fine ones 2i − 1 to 2i + 2. So in the transpose, the fine block of
//! 2i − 1 and 2i comes from the coarse window of i − 1 and i. A block of windows is gathered and
//! used while it is in cache.
//!
//! Weights are `[tap][fine channel][coarse channel]` throughout.

use std::ops::Range;

use rayon::prelude::*;

use super::panels::{GradientScratch, Panels, Product, Scratch, View};
use super::tasks::{add_shares, for_each_task, pieces, share_of};
use crate::kernels::cpu::output::{Buffer, Output};
use crate::kernels::cpu::simd::{Isa, LINE, Line};
use crate::kernels::cpu::volume::{Storage, Volume};

/// The kernel's side, and the number of its taps.
const KERNEL: usize = 4;
const TAPS: usize = KERNEL.pow(3);
/// The number of voxels in a 2³ block.
const CORNERS: usize = 8;

/// How many windows make a block.
const ROWS: usize = 72;
/// A block's scratch has one row more, since an odd stride spreads a row's chunks over the cache's
/// sets.
const PADDED_ROWS: usize = ROWS + 1;
/// How many terms are summed at once, so that a column of weights stays in the nearest cache.
const DEPTH: usize = 256;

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
    windows.multiply(isa, &matrix, |row, voxel| {
        // SAFETY: each row is one voxel, and is visited once.
        unsafe { output.write(row * channels, voxel) }
    });
    // SAFETY: the rows cover the result.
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
    windows.multiply(isa, &matrix, |row, block| {
        let (sample, [i, j, k]) = windows.place(row);
        for (corner, values) in block.chunks(channels).enumerate() {
            let [dx, dy, dz] = corner_offsets(corner);
            let x = (2 * i + dx).wrapping_sub(1);
            let y = (2 * j + dy).wrapping_sub(1);
            let z = (2 * k + dz).wrapping_sub(1);
            if x < fine_x && y < fine_y && z < fine_z {
                let voxel = ((sample * fine_x + x) * fine_y + y) * fine_z + z;
                // SAFETY: each fine voxel lies in one block.
                unsafe { output.write(voxel * channels, values) };
            }
        }
    });
    // SAFETY: the blocks cover the result.
    unsafe { output.finish() }
}

/// Computes the weights' gradient, for either direction.
///
/// A task is one plane of taps and a share of the blocks. The shares depend on the shape alone.
pub(in crate::kernels::cpu) fn weight_gradient(isa: Isa, fine: Volume, coarse: Volume) -> Vec<f32> {
    const MIN_BLOCKS_PER_SHARE: usize = 64;
    const MAX_SHARES: usize = 16;

    let windows = Windows::of_fine(fine);
    let channels = coarse.channels();
    let rows = windows.plane_length();
    let blocks = windows.blocks();
    let shares = (blocks / MIN_BLOCKS_PER_SHARE).clamp(1, MAX_SHARES);
    let length = KERNEL * rows * channels;
    let by_share = Output::new(shares * length, Storage::F32);

    let new_scratch = || GradientScratch {
        x: Panels::new(1, PADDED_ROWS, rows),
        gradient: Panels::new(1, ROWS, channels),
        sums: Panels::new(1, rows, channels),
    };
    for_each_task(KERNEL * shares, new_scratch, |scratch, task| {
        let plane = task % KERNEL;
        let own_blocks = share_of(blocks, task / KERNEL, shares);
        // SAFETY: the scratch is this task's, as is its part of `by_share`. Every share has a
        // block.
        unsafe {
            for block in own_blocks.clone() {
                let voxels = windows.rows_of(block);
                let product = Product {
                    left: scratch.x.view,
                    right: scratch.gradient.view,
                    sums: scratch.sums.view,
                    points: 1,
                    rows,
                    depth: voxels.len(),
                    channels,
                    transposed: true,
                    continues: block > own_blocks.start,
                };
                windows.gather(voxels.clone(), plane..plane + 1, product.left);
                copy_voxels(coarse, voxels, product.right);
                product.run(isa);
            }

            for row in 0..rows {
                let row_start = (task * rows + row) * channels;
                for (chunk, columns) in pieces(channels, LINE).enumerate() {
                    let line = scratch.sums.view.at(chunk, row).start.read();
                    by_share.write(row_start + columns.start, &line.0[..columns.len()]);
                }
            }
        }
    });

    // SAFETY: the tasks cover every share and plane.
    let by_share = unsafe { by_share.finish() };
    add_shares(by_share.into_f32(), length)
}

/// Copies some `voxels` to a row each.
///
/// # Safety
/// `to` must have room for them, for this thread alone.
unsafe fn copy_voxels(x: Volume, voxels: Range<usize>, to: View) {
    let channels = x.channels();
    let values = x
        .values
        .slice(voxels.start * channels..voxels.end * channels);
    for (row, voxel) in values.chunks(channels).enumerate() {
        for (chunk, line) in voxel.chunks(LINE).enumerate() {
            unsafe { to.at(chunk, row).start.write(Line::padded(line)) };
        }
    }
}

/// A corner's place in its 2³ block, along x, y and z.
fn corner_offsets(corner: usize) -> [usize; 3] {
    [corner / 4, corner / 2 % 2, corner % 2]
}

/// The matrix whose entry (i, j) is `weight[row_offsets[i] + column_offsets[j]]`.
struct WeightMatrix<'a> {
    weight: &'a [f32],
    row_offsets: Vec<usize>,
    column_offsets: Vec<usize>,
}

impl<'a> WeightMatrix<'a> {
    /// Makes the matrix that takes a coarse window to a fine block.
    fn transposed(weight: &'a [f32], fine_channels: usize, coarse_channels: usize) -> Self {
        let tap_offset = |corner: usize| {
            let [x, y, z] = corner_offsets(corner);
            ((x * KERNEL + y) * KERNEL + z) * fine_channels * coarse_channels
        };

        // Along an axis, corner t of the window reaches corner c of the block through tap
        // c + 2(1 − t).
        let mut row_offsets = Vec::new();
        let mut column_offsets = Vec::new();
        for corner in 0..CORNERS {
            let opposite = CORNERS - 1 - corner;
            row_offsets
                .extend((0..coarse_channels).map(|coarse| 2 * tap_offset(opposite) + coarse));
            column_offsets
                .extend((0..fine_channels).map(|fine| tap_offset(corner) + fine * coarse_channels));
        }
        Self {
            weight,
            row_offsets,
            column_offsets,
        }
    }

    /// Lays the matrix out as the right factor of a [`Product`].
    fn packed(&self) -> Panels {
        let Self {
            weight,
            row_offsets,
            column_offsets,
        } = self;
        let packed = Panels::new(1, row_offsets.len(), column_offsets.len());
        let to = packed.view;

        let tasks: Vec<_> = pieces(row_offsets.len(), LINE).collect();
        tasks.into_par_iter().for_each(|rows| {
            for (chunk, columns) in column_offsets.chunks(LINE).enumerate() {
                for row in rows.clone() {
                    let mut line = Line::ZERO;
                    for (value, column_offset) in line.0.iter_mut().zip(columns) {
                        *value = weight[row_offsets[row] + column_offset];
                    }
                    // SAFETY: tasks differ in rows.
                    unsafe { to.at(chunk, row).start.write(line) };
                }
            }
        });
        packed
    }
}

/// A matrix with a row for each place i, which holds the `size`³ voxels from `stride` · i − 1 on.
struct Windows<'a> {
    x: Volume<'a>,
    size: usize,
    stride: usize,
    /// The number of places along each axis.
    places: [usize; 3],
}

impl<'a> Windows<'a> {
    /// Makes a window for each coarse voxel.
    fn of_fine(x: Volume<'a>) -> Self {
        let [_, nx, ny, nz, _] = x.dims;
        Self {
            x,
            size: KERNEL,
            stride: 2,
            places: [nx / 2, ny / 2, nz / 2],
        }
    }

    /// Makes a window for each fine block, of which those at a face lie half outside.
    fn of_coarse(x: Volume<'a>) -> Self {
        let [_, nx, ny, nz, _] = x.dims;
        Self {
            x,
            size: 2,
            stride: 1,
            places: [nx + 1, ny + 1, nz + 1],
        }
    }

    fn rows(&self) -> usize {
        self.x.samples() * self.places.iter().product::<usize>()
    }

    fn blocks(&self) -> usize {
        self.rows().div_ceil(ROWS)
    }

    fn rows_of(&self, block: usize) -> Range<usize> {
        block * ROWS..self.rows().min((block + 1) * ROWS)
    }

    /// Returns a row's sample, and its place in that.
    fn place(&self, row: usize) -> (usize, [usize; 3]) {
        let [nx, ny, nz] = self.places;
        (
            row / nz / ny / nx,
            [row / nz / ny % nx, row / nz % ny, row % nz],
        )
    }

    /// How many values one plane of a window has.
    fn plane_length(&self) -> usize {
        self.size * self.size * self.x.channels()
    }

    /// Copies some `planes` of some `rows` of windows.
    ///
    /// # Safety
    /// `to` must have room for them, for this thread alone.
    unsafe fn gather(&self, rows: Range<usize>, planes: Range<usize>, to: View) {
        let Self { size, stride, .. } = *self;
        let [_, nx, ny, nz, channels] = self.x.dims;
        let mut window = vec![0.0; (planes.len() * self.plane_length()).next_multiple_of(LINE)];

        for (index, row) in rows.enumerate() {
            // The taps along z that lie inside the volume are one run in memory.
            let (sample, [i, j, k]) = self.place(row);
            let taps = usize::from(k == 0)..size.min(nz + 1 - stride * k);
            let first_z = stride * k + taps.start - 1;

            let offsets = planes
                .clone()
                .flat_map(|dx| (0..size).map(move |dy| (dx, dy)));
            for ((dx, dy), run) in offsets.zip(window.chunks_mut(size * channels)) {
                let x = (stride * i + dx).wrapping_sub(1);
                let y = (stride * j + dy).wrapping_sub(1);
                let is_inside = x < nx && y < ny;
                if !is_inside || taps.len() < size {
                    run.fill(0.0);
                }
                if is_inside {
                    let voxel = ((sample * nx + x) * ny + y) * nz + first_z;
                    let inside = &mut run[taps.start * channels..taps.end * channels];
                    self.x.values.copy(voxel * channels, inside);
                }
            }

            let (lines, _) = window.as_chunks();
            for (chunk, values) in lines.iter().enumerate() {
                unsafe { to.at(chunk, index).start.write(Line(*values)) };
            }
        }
    }

    /// Hands `take` each row's number, and its product with the `matrix`.
    fn multiply(&self, isa: Isa, matrix: &WeightMatrix, take: impl Fn(usize, &[f32]) + Sync) {
        let depth = matrix.row_offsets.len();
        let channels = matrix.column_offsets.len();
        assert_eq!(depth, self.size * self.plane_length());
        let packed = matrix.packed();
        let weights = packed.view;

        let new_scratch = || Scratch {
            factor: Panels::new(1, PADDED_ROWS, depth),
            sums: Panels::new(1, PADDED_ROWS, channels),
        };
        for_each_task(self.blocks(), new_scratch, |scratch, block| {
            let rows = self.rows_of(block);
            let windows = scratch.factor.view;
            let sums = scratch.sums.view;
            let mut values = vec![0.0; channels.next_multiple_of(LINE)];
            // SAFETY: the scratch is this task's, and each step reads what the last one wrote.
            unsafe {
                self.gather(rows.clone(), 0..self.size, windows);
                for terms in pieces(depth, DEPTH) {
                    let product = Product {
                        left: windows.at(terms.start / LINE, 0),
                        right: weights.at(0, terms.start),
                        sums,
                        points: 1,
                        rows: rows.len(),
                        depth: terms.len(),
                        channels,
                        transposed: false,
                        continues: terms.start > 0,
                    };
                    product.run(isa);
                }

                for (index, row) in rows.enumerate() {
                    let (lines, _) = values.as_chunks_mut();
                    for (chunk, line) in lines.iter_mut().enumerate() {
                        *line = sums.at(chunk, index).start.read().0;
                    }
                    take(row, &values[..channels]);
                }
            }
        });
    }
}
