//! A large volume's windows times their weights, by Winograd's F(3, 2) along each axis.
//!
//! A window is 2³ blocks of voxels, and the next window starts one block on. So over blocks, both a
//! strided convolution and its transpose are a 2³ convolution. A tile of 3³ windows then takes 4³
//! products, where the direct way takes 6³, and copies each voxel under a third as often.

use std::ops::Range;

use super::windows::{Place, WeightMatrix, Windows};
use crate::kernels::cpu::conv::panels::{Panels, Product, Scratch, View};
use crate::kernels::cpu::conv::tasks::{for_each_task, pieces};
use crate::kernels::cpu::conv::transforms::{Cube, Transform};
use crate::kernels::cpu::simd::{Isa, LINE, Line, prefetch};

/// A tile has this many windows along each axis, and one block more.
pub(super) const TILE: usize = 3;
pub(super) const SIDE: usize = TILE + 1;
pub(super) const POINTS: usize = SIDE.pow(3);
/// A window has this many blocks along each axis.
pub(super) const TAPS: usize = 2;
/// A task takes this many tiles through the transforms and the products.
pub(super) const TILES_AT_ONCE: usize = 16;
/// This many of the product's channels are summed at once.
const PANEL: usize = 32;
/// Fewer windows than this would not repay the transform of the weights.
const LEAST_WINDOWS: usize = 4096;

/// The windows of one volume, in tiles.
pub(super) struct Tiled<'a> {
    pub windows: &'a Windows<'a>,
    /// The number of tiles along each axis.
    tiles: [usize; 3],
    /// The lines that a block's values are read as.
    chunks: Vec<Chunk>,
}

/// Up to a line of one of a block's runs along z, which are contiguous in memory.
#[derive(Clone, Copy)]
struct Chunk {
    /// The run's place in its block, along x and y.
    run: [usize; 2],
    /// The line's first value in the run.
    first: usize,
}

impl<'a> Tiled<'a> {
    /// There are none if the direct way is quicker: for few windows, or for runs that would leave
    /// most of their lines empty.
    pub fn of(windows: &'a Windows<'a>) -> Option<Self> {
        let run_length = windows.stride * windows.x.channels();
        if windows.rows() < LEAST_WINDOWS || 2 * run_length < LINE {
            return None;
        }
        let mut chunks = Vec::new();
        for x in 0..windows.stride {
            for y in 0..windows.stride {
                let firsts = (0..run_length).step_by(LINE);
                chunks.extend(firsts.map(|first| Chunk { run: [x, y], first }));
            }
        }
        Some(Self {
            windows,
            tiles: windows.places.map(|places| places.div_ceil(TILE)),
            chunks,
        })
    }

    /// Hands `take` each window's place, and its product with the `matrix`.
    pub fn multiply(&self, isa: Isa, matrix: &WeightMatrix, take: impl Fn(Place, &[f32]) + Sync) {
        let depth = self.chunks.len() * LINE;
        let channels = matrix.column_offsets.len();
        let panels: Vec<_> = pieces(channels, PANEL).collect();
        let weights = self.transformed_weights(isa, matrix);
        let groups: Vec<_> = pieces(self.count(), TILES_AT_ONCE).collect();

        let new_scratch = || Scratch {
            factor: Panels::new(POINTS, TILES_AT_ONCE, depth),
            sums: Panels::new(POINTS, TILES_AT_ONCE, channels),
        };
        for_each_task(groups.len(), new_scratch, |scratch, task| {
            let tiles = groups[task].clone();
            let mut results = vec![Line::ZERO; TILE.pow(3) * channels.div_ceil(LINE)];
            // SAFETY: the scratch is this task's, and each step reads what the last one wrote.
            unsafe {
                for (row, tile) in tiles.clone().enumerate() {
                    self.read(
                        isa,
                        self.first_window(tile),
                        0..self.chunks.len(),
                        scratch.factor.view.at(0, row),
                    );
                }
                for panel in &panels {
                    let product = Product {
                        left: scratch.factor.view,
                        right: weights.view.at(panel.start / LINE, 0),
                        sums: scratch.sums.view.at(panel.start / LINE, 0),
                        points: POINTS,
                        rows: tiles.len(),
                        depth,
                        channels: panel.len(),
                        transposed: false,
                        continues: false,
                    };
                    product.run(isa);
                }
                for (row, tile) in tiles.enumerate() {
                    to_windows(isa, scratch.sums.view.at(0, row), &mut results);
                    self.hand_over(self.first_window(tile), &results, channels, &take);
                }
            }
        });
    }

    /// Counts the tiles of all the samples.
    pub fn count(&self) -> usize {
        self.windows.x.samples() * self.tiles.iter().product::<usize>()
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    pub fn first_window(&self, tile: usize) -> Place {
        let Place { sample, indices } = Place::of(tile, self.tiles);
        Place {
            sample,
            indices: indices.map(|index| TILE * index),
        }
    }

    /// Transforms some `chunks` of the blocks of the tile that begins with this window, into one
    /// row of a stack.
    ///
    /// # Safety
    /// `to` must have room for them, for this thread alone.
    pub unsafe fn read(&self, isa: Isa, first: Place, chunks: Range<usize>, to: View) {
        let mut blocks = [Line::ZERO; POINTS];
        for (index, &chunk) in self.chunks[chunks].iter().enumerate() {
            isa.run(
                #[inline(always)]
                |_| self.read_chunk(first, chunk, &mut blocks),
            );
            let from = Cube::strided(blocks.as_mut_ptr(), SIDE, 1);
            let to = Cube::strided(to.at(index, 0).start, SIDE, to.point_stride);
            unsafe { Transform::PairInputs.apply(isa, from, to) };
        }
    }

    /// Copies one chunk of each of a tile's blocks. Lanes past the end of a run take the values
    /// that follow it, and have no weights.
    #[inline(always)]
    fn read_chunk(&self, first: Place, chunk: Chunk, blocks: &mut [Line; POINTS]) {
        let Windows {
            x: volume, stride, ..
        } = *self.windows;
        let [_, nx, ny, nz, channels] = volume.dims;
        let [i, j, k] = first.indices;
        let row_length = nz * channels;
        // A tile reads too many rows for the processor to foresee, so it fetches for a later one.
        let ahead = 2 * TILE * stride * channels;

        for (index, along_z) in blocks.chunks_exact_mut(SIDE).enumerate() {
            let x = (stride * (i + index / SIDE) + chunk.run[0]).wrapping_sub(1);
            let y = (stride * (j + index % SIDE) + chunk.run[1]).wrapping_sub(1);
            if x >= nx || y >= ny {
                along_z.fill(Line::ZERO);
                continue;
            }
            let row = ((first.sample * nx + x) * ny + y) * row_length;
            for (step, line) in along_z.iter_mut().enumerate() {
                // The first block begins one voxel before the row, so this is that much too far.
                let start = stride * (k + step) * channels + chunk.first;
                if start >= channels && start + LINE <= row_length + channels {
                    prefetch(volume.values.address(row + start + ahead));
                    volume.values.copy(row + start - channels, &mut line.0);
                    continue;
                }
                *line = Line::ZERO;
                let inside = start.max(channels)..(start + LINE).min(row_length + channels);
                if !inside.is_empty() {
                    let lanes = &mut line.0[inside.start - start..inside.end - start];
                    volume.values.copy(row + inside.start - channels, lanes);
                }
            }
        }
    }

    /// Hands over the `results` of those of a tile's windows that exist.
    fn hand_over(
        &self,
        first: Place,
        results: &[Line],
        channels: usize,
        take: impl Fn(Place, &[f32]),
    ) {
        for (window, lines) in results.chunks(channels.div_ceil(LINE)).enumerate() {
            if let Some(place) = first.in_tile(window, TILE, self.windows.places) {
                take(place, &Line::values(lines)[..channels]);
            }
        }
    }

    /// Makes the matrix at each point, with a row for each lane of each chunk.
    fn transformed_weights(&self, isa: Isa, matrix: &WeightMatrix) -> Panels {
        let channels = matrix.column_offsets.len();
        let weights = Panels::new(POINTS, self.chunks.len() * LINE, channels);
        let view = weights.view;

        for_each_task(
            self.chunks.len(),
            || (),
            |(), index| {
                for lane in 0..LINE {
                    for (piece, columns) in pieces(channels, LINE).enumerate() {
                        let mut taps: [Line; TAPS.pow(3)] = std::array::from_fn(|tap| {
                            match self.row_of(tap, index * LINE + lane) {
                                Some(row) => matrix.line(row, columns.clone()),
                                None => Line::ZERO,
                            }
                        });
                        let from = Cube::strided(taps.as_mut_ptr(), TAPS, 1);
                        let start = view.at(piece, index * LINE + lane).start;
                        let to = Cube::strided(start, SIDE, view.point_stride);
                        // SAFETY: tasks differ in rows.
                        unsafe { Transform::PairTaps.apply(isa, from, to) };
                    }
                }
            },
        );
        weights
    }

    /// Finds the direct matrix's row for one of a window's blocks, and a `lane` that counts on
    /// through its chunks.
    pub fn row_of(&self, block: usize, lane: usize) -> Option<usize> {
        let chunk = self.chunks[lane / LINE];
        let Windows { size, stride, .. } = *self.windows;
        let channels = self.windows.x.channels();
        let [x, y, z] = Place::of(block, [TAPS; 3])
            .indices
            .map(|index| stride * index);
        let run = ((x + chunk.run[0]) * size + y + chunk.run[1]) * size + z;
        let in_run = chunk.first + lane % LINE;
        (in_run < stride * channels).then_some(run * channels + in_run)
    }
}

/// Transforms one row of a stack of `sums` to the lines of each of a tile's windows.
///
/// # Safety
/// The sums must have been written.
unsafe fn to_windows(isa: Isa, sums: View, results: &mut [Line]) {
    let lines = results.len() / TILE.pow(3);
    for line in 0..lines {
        let from = Cube::strided(sums.at(line, 0).start, SIDE, sums.point_stride);
        let to = Cube::strided(results[line..].as_mut_ptr(), TILE, lines);
        unsafe { Transform::PairOutputs.apply(isa, from, to) };
    }
}
