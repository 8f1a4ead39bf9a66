//! The basis of a 3³ kernel: 6³ points, and a row for each tile of 4³ voxels.
//!
//! Inputs are gathered a brick of up to 2³ tiles at a time, so that its tiles share their halos.

use std::ops::Range;

use super::basis::Basis;
use super::ends::{OUTSIDE, Sink, Source};
use super::panels::{Panels, View};
use super::transforms::{Cube, Transform};
use crate::kernels::Padding;
use crate::kernels::cpu::simd::{Isa, LINE, Line};

const TILE: usize = 4;
const BRICK: usize = 2 * TILE;
/// Channels of a brick that are gathered at once.
const GATHERED: usize = 32;

pub(super) struct Winograd {
    sides: [usize; 3],
    padding: Padding,
    blocks: Vec<Vec<Brick>>,
}

struct Brick {
    sample: usize,
    origin: [usize; 3],
    /// Along each axis.
    tiles: [usize; 3],
    first_row: usize,
}

impl Brick {
    fn rows(&self) -> Range<usize> {
        self.first_row..self.first_row + self.tiles.iter().product::<usize>()
    }

    /// Each tile's row, and its first voxel's place in the brick.
    fn tiles(&self) -> impl Iterator<Item = (usize, [usize; 3])> {
        let [_, ny, nz] = self.tiles;
        self.rows()
            .enumerate()
            .map(move |(i, row)| (row, [i / nz / ny * TILE, i / nz % ny * TILE, i % nz * TILE]))
    }
}

impl Winograd {
    pub fn new([samples, nx, ny, nz, _]: [usize; 5], padding: Padding) -> Self {
        let (sides, mut blocks, mut rows) = ([nx, ny, nz], Vec::new(), Self::MAX_ROWS);
        let [bx, by, bz] = sides.map(|side| side.div_ceil(BRICK));
        for index in 0..samples * bx * by * bz {
            let origin =
                [index / bz / by % bx, index / bz % by, index % bz].map(|place| place * BRICK);
            let tiles = [0, 1, 2].map(|axis| BRICK.min(sides[axis] - origin[axis]).div_ceil(TILE));
            if rows + tiles.iter().product::<usize>() > Self::MAX_ROWS {
                blocks.push(Vec::new());
                rows = 0;
            }
            let brick = Brick {
                sample: index / (bx * by * bz),
                origin,
                tiles,
                first_row: rows,
            };
            rows = brick.rows().end;
            blocks
                .last_mut()
                .expect("the first brick began a block")
                .push(brick);
        }
        Self {
            sides,
            padding,
            blocks,
        }
    }

    /// The stored voxels under a box with a `halo`, in C order, for a volume that is stored `zoom` times coarser.
    fn voxels(
        &self,
        sample: usize,
        origin: [usize; 3],
        extent: [usize; 3],
        halo: usize,
        zoom: usize,
    ) -> Vec<usize> {
        let [nx, ny, nz] = self.sides.map(|side| side / zoom);
        let wraps = halo > 0 && self.padding == Padding::Periodic;
        let [xs, ys, zs] = [0, 1, 2].map(|axis| {
            let side = self.sides[axis];
            let place = |offset: usize| match (origin[axis] + offset).wrapping_sub(halo) {
                inside if inside < side => Some(inside / zoom),
                usize::MAX if wraps => Some((side - 1) / zoom),
                past => (wraps && past == side).then_some(0),
            };
            Vec::from_iter((0..extent[axis] + 2 * halo).map(place))
        });
        let mut voxels = Vec::with_capacity(xs.len() * ys.len() * zs.len());
        for x in &xs {
            for y in &ys {
                let row = x.zip(*y).map(|(x, y)| ((sample * nx + x) * ny + y) * nz);
                voxels.extend(
                    zs.iter()
                        .map(|z| row.zip(*z).map_or(OUTSIDE, |(row, z)| row + z)),
                );
            }
        }
        voxels
    }

    unsafe fn read(
        &self,
        isa: Isa,
        block: usize,
        x: &Source,
        halo: usize,
        channels: Range<usize>,
        to: View,
    ) {
        let transform = if halo == 1 {
            Transform::Inputs
        } else {
            Transform::OutputGradients
        };
        let gathered = Panels::new(1, (BRICK + 2 * halo).pow(3), GATHERED);
        for brick in &self.blocks[block] {
            let extent = brick.tiles.map(|tiles| tiles * TILE);
            let voxels = self.voxels(
                brick.sample,
                brick.origin,
                extent,
                halo,
                1 + usize::from(x.upsampled),
            );
            let [_, ny, nz] = extent.map(|extent| extent + 2 * halo);
            for first in channels.clone().step_by(GATHERED) {
                let some = first..channels.end.min(first + GATHERED);
                unsafe { x.read(isa, brick.sample, &voxels, some.clone(), gathered.view) };
                for chunk in 0..some.len().div_ceil(LINE) {
                    for (row, [x, y, z]) in brick.tiles() {
                        let from = Cube(
                            gathered.view.at(chunk, (x * ny + y) * nz + z).start,
                            [ny * nz, nz, 1],
                        );
                        unsafe {
                            transform.apply(
                                isa,
                                from,
                                points(to.at((first - channels.start) / LINE + chunk, row)),
                            )
                        };
                    }
                }
            }
        }
    }
}

impl Basis for Winograd {
    const TAPS: usize = 27;
    const POINTS: usize = 216;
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
        unsafe { self.read(isa, block, x, 1, channels, to) }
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
                let origin = [0, 1, 2].map(|axis| brick.origin[axis] + place[axis]);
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
        unsafe { self.read(isa, block, gradient, 0, channels, to) }
    }

    unsafe fn spread_taps(isa: Isa, taps: *mut Line, to: View) {
        unsafe { Transform::Taps.apply(isa, Cube::strided(taps, 3, 1), points(to)) }
    }

    unsafe fn gather_taps(isa: Isa, from: View, taps: *mut Line) {
        unsafe { Transform::TapGradients.apply(isa, points(from), Cube::strided(taps, 3, 1)) }
    }
}

fn points(view: View) -> Cube {
    Cube::strided(view.start, 6, view.point)
}
