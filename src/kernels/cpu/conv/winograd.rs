//! The basis of a 3³ kernel: 6³ points, and a row for each tile of 4³ voxels.
//!
//! Inputs are gathered a brick of up to 2³ tiles at a time, so that its tiles share their halos.

use std::array::from_fn;
use std::ops::Range;

use super::basis::Basis;
use super::panels::{Panels, View};
use super::sink::Sink;
use super::source::{OUTSIDE, Source};
use super::transforms::{self, Cube, Transform};
use crate::kernels::Padding;
use crate::kernels::cpu::simd::{Isa, LINE, Line};

/// The sides of the kernel, of a tile and of a whole brick, in voxels.
const KERNEL: usize = 3;
const TILE: usize = 4;
const BRICK: usize = 2 * TILE;
/// How far the inputs of a tile reach past its outputs.
const HALO: usize = 1;
/// How many channels of a brick are gathered at once.
const GATHERED: usize = 32;

/// A batch of volumes cut into bricks, which are packed into blocks.
pub(super) struct Winograd {
    sides: [usize; 3],
    padding: Padding,
    blocks: Vec<Vec<Brick>>,
}

/// Up to 2³ neighbouring tiles of one sample.
struct Brick {
    sample: usize,
    origin: [usize; 3],
    /// The number of tiles along each axis.
    tiles: [usize; 3],
    /// The first tile's row in the block.
    first_row: usize,
}

impl Brick {
    fn rows(&self) -> Range<usize> {
        self.first_row..self.first_row + self.tiles.iter().product::<usize>()
    }

    /// Lists each tile's row, and its first voxel's place in the brick.
    fn tiles(&self) -> impl Iterator<Item = (usize, [usize; 3])> {
        let [_, ny, nz] = self.tiles;
        let place = move |tile: usize| {
            [
                tile / nz / ny * TILE,
                tile / nz % ny * TILE,
                tile % nz * TILE,
            ]
        };
        self.rows()
            .enumerate()
            .map(move |(tile, row)| (row, place(tile)))
    }
}

impl Winograd {
    pub fn new([samples, nx, ny, nz, _]: [usize; 5], padding: Padding) -> Self {
        let sides = [nx, ny, nz];
        let [bricks_x, bricks_y, bricks_z] = sides.map(|side| side.div_ceil(BRICK));
        let per_sample = bricks_x * bricks_y * bricks_z;

        let mut blocks = Vec::new();
        let mut block = Vec::new();
        let mut rows = 0;
        for index in 0..samples * per_sample {
            let place = [
                index / bricks_z / bricks_y % bricks_x,
                index / bricks_z % bricks_y,
                index % bricks_z,
            ];
            let origin = place.map(|place| place * BRICK);
            let tiles = from_fn(|axis| BRICK.min(sides[axis] - origin[axis]).div_ceil(TILE));

            let brick_rows: usize = tiles.iter().product();
            if rows + brick_rows > Self::MAX_ROWS {
                blocks.push(std::mem::take(&mut block));
                rows = 0;
            }
            block.push(Brick {
                sample: index / per_sample,
                origin,
                tiles,
                first_row: rows,
            });
            rows += brick_rows;
        }
        if !block.is_empty() {
            blocks.push(block);
        }
        Self {
            sides,
            padding,
            blocks,
        }
    }

    /// Lists, in C order, the stored voxels under a box and its `halo`.
    ///
    /// The volume is stored `zoom` times coarser than the convolution sees it.
    fn voxels(
        &self,
        sample: usize,
        origin: [usize; 3],
        extent: [usize; 3],
        halo: usize,
        zoom: usize,
    ) -> Vec<usize> {
        let wraps = halo > 0 && self.padding == Padding::Periodic;
        let [xs, ys, zs]: [Vec<_>; 3] = from_fn(|axis| {
            let stored_place = |offset: usize| {
                let place = (origin[axis] + offset).wrapping_sub(halo);
                place_in_volume(place, self.sides[axis], wraps).map(|place| place / zoom)
            };
            (0..extent[axis] + 2 * halo).map(stored_place).collect()
        });

        let [nx, ny, nz] = self.sides.map(|side| side / zoom);
        let mut voxels = Vec::with_capacity(xs.len() * ys.len() * zs.len());
        for &x in &xs {
            for &y in &ys {
                let row_start = x.zip(y).map(|(x, y)| ((sample * nx + x) * ny + y) * nz);
                voxels.extend(zs.iter().map(|&z| match (row_start, z) {
                    (Some(row_start), Some(z)) => row_start + z,
                    _ => OUTSIDE,
                }));
            }
        }
        voxels
    }

    /// Gathers a block's bricks, and takes each tile to the points.
    ///
    /// The `transform` is that of inputs, which have a halo, or that of output gradients.
    unsafe fn read(
        &self,
        isa: Isa,
        block: usize,
        source: &Source,
        transform: Transform,
        channels: Range<usize>,
        to: View,
    ) {
        let halo = if matches!(transform, Transform::Inputs) {
            HALO
        } else {
            0
        };
        let gathered = Panels::new(1, (BRICK + 2 * halo).pow(3), GATHERED);

        for brick in &self.blocks[block] {
            let extent = brick.tiles.map(|tiles| tiles * TILE);
            let voxels = self.voxels(brick.sample, brick.origin, extent, halo, source.zoom());
            let [_, ny, nz] = extent.map(|extent| extent + 2 * halo);

            for first in channels.clone().step_by(GATHERED) {
                let group = first..channels.end.min(first + GATHERED);
                let first_chunk = (first - channels.start) / LINE;
                unsafe { source.read(isa, brick.sample, &voxels, group.clone(), gathered.view) };

                for chunk in 0..group.len().div_ceil(LINE) {
                    for (row, [x, y, z]) in brick.tiles() {
                        let tile = Cube {
                            start: gathered.view.at(chunk, (x * ny + y) * nz + z).start,
                            strides: [ny * nz, nz, 1],
                        };
                        let points = points(to.at(first_chunk + chunk, row));
                        unsafe { transform.apply(isa, tile, points) };
                    }
                }
            }
        }
    }
}

/// Finds the voxel along an axis that a `place` reads, if any. Place −1 is `usize::MAX`.
///
/// Only the two places that touch the volume wrap round, since no real output sees further.
fn place_in_volume(place: usize, side: usize, wraps: bool) -> Option<usize> {
    if place < side {
        Some(place)
    } else if wraps && place == usize::MAX {
        Some(side - 1)
    } else if wraps && place == side {
        Some(0)
    } else {
        None
    }
}

impl Basis for Winograd {
    const TAPS: usize = KERNEL.pow(3);
    const POINTS: usize = transforms::SIDE.pow(3);
    const MAX_ROWS: usize = 16;

    fn blocks(&self) -> usize {
        self.blocks.len()
    }

    fn rows(&self, block: usize) -> usize {
        self.blocks[block]
            .last()
            .map_or(0, |brick| brick.rows().end)
    }

    unsafe fn read_inputs(
        &self,
        isa: Isa,
        block: usize,
        x: &Source,
        channels: Range<usize>,
        to: View,
    ) {
        unsafe { self.read(isa, block, x, Transform::Inputs, channels, to) }
    }

    unsafe fn write_outputs(
        &self,
        isa: Isa,
        block: usize,
        sink: &Sink,
        channels: Range<usize>,
        sums: View,
    ) {
        let outputs = Panels::new(1, TILE.pow(3), channels.len());
        for brick in &self.blocks[block] {
            for (row, place) in brick.tiles() {
                let origin = from_fn(|axis| brick.origin[axis] + place[axis]);
                let voxels = self.voxels(brick.sample, origin, [TILE; 3], 0, 1);
                sink.prepare(&voxels, channels.clone());

                for chunk in 0..channels.len().div_ceil(LINE) {
                    let to = Cube::strided(outputs.view.at(chunk, 0).start, TILE, 1);
                    unsafe { Transform::Outputs.apply(isa, points(sums.at(chunk, row)), to) };
                }
                unsafe { sink.write(isa, brick.sample, &voxels, channels.clone(), outputs.view) };
            }
        }
    }

    unsafe fn read_gradients(
        &self,
        isa: Isa,
        block: usize,
        gradient: &Source,
        channels: Range<usize>,
        to: View,
    ) {
        unsafe {
            self.read(
                isa,
                block,
                gradient,
                Transform::OutputGradients,
                channels,
                to,
            )
        }
    }

    unsafe fn spread_taps(isa: Isa, taps: *mut Line, to: View) {
        unsafe { Transform::Taps.apply(isa, Cube::strided(taps, KERNEL, 1), points(to)) }
    }

    unsafe fn gather_taps(isa: Isa, from: View, taps: *mut Line) {
        unsafe { Transform::TapGradients.apply(isa, points(from), Cube::strided(taps, KERNEL, 1)) }
    }
}

/// Views one line's place at every point of a stack as a cube.
fn points(view: View) -> Cube {
    Cube::strided(view.start, transforms::SIDE, view.point_stride)
}
