//! The 4³ convolution of stride 2 and its transpose, as products of windows with the weights.
//!
//! Coarse voxel i sees the fine ones 2i − 1 to 2i + 2. So in the transpose, the fine block of 2i − 1 and 2i
//! comes from the coarse window of i − 1 and i. A block of windows is gathered and used while it is in cache.

use std::ops::Range;

use rayon::prelude::*;

use super::ends::padded;
use super::panels::{Panels, Product, View};
use super::{for_each_task, pieces};
use crate::kernels::cpu::output::{Buffer, Output};
use crate::kernels::cpu::simd::{Isa, LINE, Line};
use crate::kernels::cpu::volume::{Storage, Volume};

const ROWS: usize = 72;
/// So that a column of weights stays in the nearest cache.
const DEPTH: usize = 256;
/// Of the rows, for the weights' gradient.
const MAX_SHARES: usize = 16;

/// A row for each place i, of the voxels from `stride` i − 1 on.
struct Windows<'a> {
    x: Volume<'a>,
    size: usize,
    stride: usize,
    places: [usize; 3],
}

impl<'a> Windows<'a> {
    fn of_fine(x: Volume<'a>) -> Self {
        Self {
            x,
            size: 4,
            stride: 2,
            places: [1, 2, 3].map(|axis| x.dims[axis] / 2),
        }
    }

    fn rows(&self) -> usize {
        self.x.dims[0] * self.places.iter().product::<usize>()
    }

    /// The sample, and the place in it.
    fn place(&self, row: usize) -> [usize; 4] {
        let [nx, ny, nz] = self.places;
        [
            row / nz / ny / nx,
            row / nz / ny % nx,
            row / nz % ny,
            row % nz,
        ]
    }

    /// Values in one plane of a window.
    fn plane(&self) -> usize {
        self.size * self.size * self.x.channels()
    }

    /// # Safety
    /// `to` must have room for these `planes` of these `rows`, for this thread alone.
    unsafe fn gather(&self, rows: Range<usize>, planes: Range<usize>, to: View) {
        let ([_, nx, ny, nz, channels], size) = (self.x.dims, self.size);
        let mut window = vec![0.0; (planes.len() * self.plane()).next_multiple_of(LINE)];
        for (index, row) in rows.enumerate() {
            let [sample, i, j, k] = self.place(row);
            let taps = usize::from(k == 0)..size.min(nz + 1 - self.stride * k);
            let runs = planes.clone().flat_map(|a| (0..size).map(move |b| (a, b)));
            for ((a, b), run) in runs.zip(window.chunks_mut(size * channels)) {
                let [x, y] =
                    [self.stride * i + a, self.stride * j + b].map(|place| place.wrapping_sub(1));
                let is_inside = x < nx && y < ny;
                if !is_inside || taps.len() < size {
                    run.fill(0.0);
                }
                if is_inside {
                    let voxel =
                        ((sample * nx + x) * ny + y) * nz + self.stride * k + taps.start - 1;
                    self.x.values.copy(
                        voxel * channels,
                        &mut run[taps.start * channels..taps.end * channels],
                    );
                }
            }
            for (chunk, values) in window.as_chunks().0.iter().enumerate() {
                unsafe { to.at(chunk, index).start.write(Line(*values)) };
            }
        }
    }

    /// Hands `take` each row's product with the matrix whose entries are `weight[by_row[i] + by_column[j]]`.
    fn multiply(
        &self,
        isa: Isa,
        weight: &[f32],
        [by_row, by_column]: [&[usize]; 2],
        take: impl Fn(usize, &[f32]) + Sync,
    ) {
        let (depth, channels) = (by_row.len(), by_column.len());
        assert_eq!(depth, self.size * self.plane());
        let packed = Panels::new(1, depth, channels);
        let right = packed.view;
        Vec::from_iter(pieces(depth, LINE))
            .into_par_iter()
            .for_each(|some| {
                for (chunk, columns) in by_column.chunks(LINE).enumerate() {
                    for row in some.clone() {
                        let mut line = Line([0.0; LINE]);
                        line.0
                            .iter_mut()
                            .zip(columns)
                            .for_each(|(value, column)| *value = weight[by_row[row] + column]);
                        // SAFETY: tasks differ in rows.
                        unsafe { right.at(chunk, row).start.write(line) };
                    }
                }
            });
        // An odd stride spreads a row's chunks over the cache's sets.
        let scratch = || [depth, channels].map(|columns| Panels::new(1, ROWS + 1, columns));
        for_each_task(
            self.rows().div_ceil(ROWS),
            scratch,
            |[left, sums], block| {
                let (some, left, sums) = (
                    block * ROWS..self.rows().min((block + 1) * ROWS),
                    left.view,
                    sums.view,
                );
                let mut values = vec![0.0; channels.next_multiple_of(LINE)];
                // SAFETY: the scratch is this task's, and each step reads what the last one wrote.
                unsafe {
                    self.gather(some.clone(), 0..self.size, left);
                    for part in pieces(depth, DEPTH) {
                        let (left, right) =
                            (left.at(part.start / LINE, 0), right.at(0, part.start));
                        let (rows, depth, continues) = (some.len(), part.len(), part.start > 0);
                        Product {
                            left,
                            right,
                            sums,
                            points: 1,
                            rows,
                            depth,
                            channels,
                            transposed: false,
                            continues,
                        }
                        .run(isa);
                    }
                    for (index, row) in some.enumerate() {
                        (values.as_chunks_mut().0.iter_mut().zip(0..))
                            .for_each(|(to, chunk)| *to = sums.at(chunk, index).start.read().0);
                        take(row, &values[..channels]);
                    }
                }
            },
        );
    }
}

/// `weight` is `[tap][fine channel][coarse channel]`, here and below.
pub(in crate::kernels::cpu) fn down(isa: Isa, fine: Volume, weight: &[f32]) -> Buffer {
    let (windows, depth) = (Windows::of_fine(fine), 64 * fine.channels());
    let channels = weight.len() / depth;
    let output = Output::new(windows.rows() * channels, fine.values.storage());
    let [by_row, by_column] = [(depth, channels), (channels, 1)]
        .map(|(count, step)| Vec::from_iter((0..count).map(|i| i * step)));
    // SAFETY: each row is one voxel, and they cover the result.
    windows.multiply(isa, weight, [&by_row, &by_column], |row, values| unsafe {
        output.write(row * channels, values)
    });
    unsafe { output.finish() }
}

pub(in crate::kernels::cpu) fn up(isa: Isa, coarse: Volume, weight: &[f32]) -> Buffer {
    let ([_, nx, ny, nz, inputs], matrix) = (coarse.dims, weight.len() / 64);
    let (windows, channels) = (
        Windows {
            x: coarse,
            size: 2,
            stride: 1,
            places: [nx + 1, ny + 1, nz + 1],
        },
        matrix / inputs,
    );
    // Corner t of the window reaches corner c of the block through tap c + 2 − 2t.
    let tap = |corner: usize| (corner / 4 * 16 + corner / 2 % 2 * 4 + corner % 2) * matrix;
    let by_row = Vec::from_iter((0..8 * inputs).map(|i| 2 * tap(7 - i / inputs) + i % inputs));
    let by_column =
        Vec::from_iter((0..8 * channels).map(|j| tap(j / channels) + j % channels * inputs));
    let output = Output::new(8 * coarse.voxels() * channels, coarse.values.storage());
    windows.multiply(isa, weight, [&by_row, &by_column], |row, block| {
        let [sample, i, j, k] = windows.place(row);
        for (corner, values) in block.chunks(channels).enumerate() {
            let [x, y, z] = [
                2 * i + corner / 4,
                2 * j + corner / 2 % 2,
                2 * k + corner % 2,
            ]
            .map(|place| place.wrapping_sub(1));
            if x < 2 * nx && y < 2 * ny && z < 2 * nz {
                // SAFETY: each fine voxel lies in one block.
                unsafe {
                    output.write(
                        (((2 * sample * nx + x) * 2 * ny + y) * 2 * nz + z) * channels,
                        values,
                    )
                };
            }
        }
    });
    // SAFETY: the blocks cover the result.
    unsafe { output.finish() }
}

/// A task is one plane of taps and a share of the rows. The shares depend on the shape alone.
pub(in crate::kernels::cpu) fn weight_gradient(isa: Isa, fine: Volume, coarse: Volume) -> Vec<f32> {
    let (windows, channels) = (Windows::of_fine(fine), coarse.channels());
    let (rows, blocks) = (windows.plane(), windows.rows().div_ceil(ROWS));
    let (shares, length) = ((blocks / 64).clamp(1, MAX_SHARES), 4 * rows * channels);
    let partial = Output::new(shares * length, Storage::F32);
    let scratch = || {
        [(ROWS + 1, rows), (ROWS, channels), (rows, channels)]
            .map(|(rows, columns)| Panels::new(1, rows, columns))
    };
    for_each_task(4 * shares, scratch, |scratch, task| {
        let ([left, right, sums], share, plane) = (
            scratch.each_ref().map(|panels| panels.view),
            task / 4,
            task % 4,
        );
        let first = blocks * share / shares;
        // SAFETY: the scratch is this task's, as is its part of `partial`. Every share has a block.
        unsafe {
            for block in first..blocks * (share + 1) / shares {
                let some = block * ROWS..windows.rows().min((block + 1) * ROWS);
                windows.gather(some.clone(), plane..plane + 1, left);
                let values = coarse
                    .values
                    .slice(some.start * channels..some.end * channels);
                for (row, voxel) in values.chunks(channels).enumerate() {
                    voxel
                        .chunks(LINE)
                        .zip(0..)
                        .for_each(|(line, chunk)| right.at(chunk, row).start.write(padded(line)));
                }
                let (depth, continues) = (some.len(), block > first);
                Product {
                    left,
                    right,
                    sums,
                    points: 1,
                    rows,
                    depth,
                    channels,
                    transposed: true,
                    continues,
                }
                .run(isa);
            }
            for row in 0..rows {
                for (chunk, some) in pieces(channels, LINE).enumerate() {
                    partial.write(
                        (task * rows + row) * channels + some.start,
                        &sums.at(chunk, row).start.read().0[..some.len()],
                    );
                }
            }
        }
    });
    // SAFETY: the tasks cover every share and plane.
    super::weight_gradient::add_shares(unsafe { partial.finish() }.into_f32(), length)
}
