//! A volume's windows as the rows of a matrix, and their direct product with the weights.
//!
//! A block of windows is gathered and used while it is in cache.

use std::ops::Range;

use rayon::prelude::*;

use crate::kernels::cpu::conv::panels::{Panels, Product, Scratch, View};
use crate::kernels::cpu::conv::tasks::{for_each_task, pieces};
use crate::kernels::cpu::simd::{Isa, LINE, Line};
use crate::kernels::cpu::volume::Volume;

/// The kernel's side, and the number of its taps.
pub(super) const KERNEL: usize = 4;
pub(super) const TAPS: usize = KERNEL.pow(3);
/// The number of voxels in a 2³ block.
pub(super) const CORNERS: usize = 8;

/// How many windows make a block.
pub(super) const ROWS: usize = 72;
/// A block's scratch has one row more, since an odd stride spreads a row's chunks over the cache's
/// sets.
pub(super) const PADDED_ROWS: usize = ROWS + 1;
/// How many terms are summed at once, so that a column of weights stays in the nearest cache.
const DEPTH: usize = 256;

/// One place of one sample, in a lattice of windows or of tiles.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub sample: usize,
    pub indices: [usize; 3],
}

impl Place {
    /// Finds the place that has this `number`, in C order.
    #[inline(always)]
    pub fn of(number: usize, [nx, ny, nz]: [usize; 3]) -> Self {
        Self {
            sample: number / nz / ny / nx,
            indices: [number / nz / ny % nx, number / nz % ny, number % nz],
        }
    }

    /// Finds the place that has this `number` in the tile of this `side` that starts here, unless
    /// it is past the end of these `places`.
    #[inline(always)]
    pub fn in_tile(self, number: usize, side: usize, places: [usize; 3]) -> Option<Self> {
        let [i, j, k] = self.indices;
        let [di, dj, dk] = Self::of(number, [side; 3]).indices;
        let indices = [i + di, j + dj, k + dk];
        let exists = (0..3).all(|axis| indices[axis] < places[axis]);
        exists.then_some(Self { indices, ..self })
    }

    #[inline(always)]
    pub fn number(self, [nx, ny, nz]: [usize; 3]) -> usize {
        let [i, j, k] = self.indices;
        ((self.sample * nx + i) * ny + j) * nz + k
    }
}

/// The matrix whose entry (i, j) is `weight[row_offsets[i] + column_offsets[j]]`.
pub(super) struct WeightMatrix<'a> {
    pub weight: &'a [f32],
    pub row_offsets: Vec<usize>,
    pub column_offsets: Vec<usize>,
}

impl<'a> WeightMatrix<'a> {
    /// Makes the matrix that takes a coarse window to a fine block.
    pub fn transposed(weight: &'a [f32], fine_channels: usize, coarse_channels: usize) -> Self {
        let tap_offset = |corner: usize| {
            let [x, y, z] = Place::of(corner, [2; 3]).indices;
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

    /// Copies up to a line of one row.
    pub fn line(&self, row: usize, columns: Range<usize>) -> Line {
        let mut line = Line::ZERO;
        for (value, column_offset) in line.0.iter_mut().zip(&self.column_offsets[columns]) {
            *value = self.weight[self.row_offsets[row] + column_offset];
        }
        line
    }

    /// Lays the matrix out as the right factor of a [`Product`].
    fn packed(&self) -> Panels {
        let channels = self.column_offsets.len();
        let packed = Panels::new(1, self.row_offsets.len(), channels);
        let to = packed.view;

        let tasks: Vec<_> = pieces(self.row_offsets.len(), LINE).collect();
        tasks.into_par_iter().for_each(|rows| {
            for (chunk, columns) in pieces(channels, LINE).enumerate() {
                for row in rows.clone() {
                    // SAFETY: tasks differ in rows.
                    unsafe {
                        to.at(chunk, row)
                            .start
                            .write(self.line(row, columns.clone()))
                    };
                }
            }
        });
        packed
    }
}

/// A matrix with a row for each place i, which holds the `size`³ voxels from `stride` · i − 1 on.
pub(super) struct Windows<'a> {
    pub x: Volume<'a>,
    pub size: usize,
    pub stride: usize,
    /// The number of places along each axis.
    pub places: [usize; 3],
}

impl<'a> Windows<'a> {
    /// Makes a window for each coarse voxel.
    pub fn of_fine(x: Volume<'a>) -> Self {
        let [_, nx, ny, nz, _] = x.dims;
        Self {
            x,
            size: KERNEL,
            stride: 2,
            places: [nx / 2, ny / 2, nz / 2],
        }
    }

    /// Makes a window for each fine block, of which those at a face lie half outside.
    pub fn of_coarse(x: Volume<'a>) -> Self {
        let [_, nx, ny, nz, _] = x.dims;
        Self {
            x,
            size: 2,
            stride: 1,
            places: [nx + 1, ny + 1, nz + 1],
        }
    }

    pub fn rows(&self) -> usize {
        self.x.samples() * self.places.iter().product::<usize>()
    }

    pub fn blocks(&self) -> usize {
        self.rows().div_ceil(ROWS)
    }

    pub fn rows_of(&self, block: usize) -> Range<usize> {
        block * ROWS..self.rows().min((block + 1) * ROWS)
    }

    /// How many values one plane of a window has.
    pub fn plane_length(&self) -> usize {
        self.size * self.size * self.x.channels()
    }

    /// Copies some `planes` of some `rows` of windows.
    ///
    /// # Safety
    /// `to` must have room for them, for this thread alone.
    pub unsafe fn gather(&self, rows: Range<usize>, planes: Range<usize>, to: View) {
        let Self { size, stride, .. } = *self;
        let [_, nx, ny, nz, channels] = self.x.dims;
        let mut window = vec![0.0; (planes.len() * self.plane_length()).next_multiple_of(LINE)];

        for (index, row) in rows.enumerate() {
            // The taps along z that lie inside the volume are one run in memory.
            let Place {
                sample,
                indices: [i, j, k],
            } = Place::of(row, self.places);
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

    /// Hands `take` each window's place, and its product with the `matrix`.
    pub fn multiply(&self, isa: Isa, matrix: &WeightMatrix, take: impl Fn(Place, &[f32]) + Sync) {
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
                    take(Place::of(row, self.places), &values[..channels]);
                }
            }
        });
    }
}
