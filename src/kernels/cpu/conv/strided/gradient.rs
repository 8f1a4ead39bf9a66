//! The gradient of a strided convolution's weights, which is the windows' transpose times the
//! coarse volume.
//!
//! Each task has a share of the windows. The shares depend on the shape alone, so the result does
//! not depend on the thread count.

use std::ops::Range;

use super::tiled::{POINTS, SIDE, TAPS, TILE, TILES_AT_ONCE, Tiled};
use super::windows::{KERNEL, PADDED_ROWS, Place, ROWS, Windows};
use crate::kernels::cpu::conv::panels::{GradientScratch, Panels, Product, View};
use crate::kernels::cpu::conv::tasks::{add_shares, for_each_task, pieces, share_of};
use crate::kernels::cpu::conv::transforms::{Cube, Transform};
use crate::kernels::cpu::output::Output;
use crate::kernels::cpu::simd::{Isa, LINE, Line};
use crate::kernels::cpu::volume::{Storage, Volume};

const MAX_SHARES: usize = 16;

/// Computes the weights' gradient, for either direction.
pub(in crate::kernels::cpu) fn weight_gradient(isa: Isa, fine: Volume, coarse: Volume) -> Vec<f32> {
    let windows = Windows::of_fine(fine);
    match Tiled::of(&windows) {
        Some(tiled) => in_tiles(isa, &tiled, coarse),
        None => directly(isa, &windows, coarse),
    }
}

/// A task has some chunks of the blocks, and sums their products at each of Winograd's points.
fn in_tiles(isa: Isa, tiled: &Tiled, coarse: Volume) -> Vec<f32> {
    const MIN_GROUPS_PER_SHARE: usize = 24;
    /// A task's sums have at most this many lines at each point, so that they stay in cache.
    const LINES_OF_SUMS: usize = 128;

    let channels = coarse.channels();
    let lines = channels.div_ceil(LINE);
    let chunks_at_once = (LINES_OF_SUMS / LINE / lines).max(1);
    let parts: Vec<_> = pieces(tiled.chunk_count(), chunks_at_once).collect();
    let groups: Vec<_> = pieces(tiled.count(), TILES_AT_ONCE).collect();
    let shares = (groups.len() / MIN_GROUPS_PER_SHARE).clamp(1, MAX_SHARES);
    let length = KERNEL * tiled.windows.plane_length() * channels;
    let by_share = Output::new(shares * length, Storage::F32);

    let new_scratch = || GradientScratch {
        x: Panels::new(POINTS, TILES_AT_ONCE, chunks_at_once * LINE),
        gradient: Panels::new(POINTS, TILES_AT_ONCE, channels),
        sums: Panels::new(POINTS, chunks_at_once * LINE, channels),
    };
    for_each_task(shares * parts.len(), new_scratch, |scratch, task| {
        let share = task / parts.len();
        let chunks = parts[task % parts.len()].clone();
        let own_groups = &groups[share_of(groups.len(), share, shares)];
        // SAFETY: the scratch is this task's, as are its chunks' rows in its share. Every share has
        // a group.
        unsafe {
            for (index, tiles) in own_groups.iter().enumerate() {
                for (row, tile) in tiles.clone().enumerate() {
                    let first = tiled.first_window(tile);
                    tiled.read(isa, first, chunks.clone(), scratch.x.view.at(0, row));
                    read_coarse_tile(isa, coarse, first, scratch.gradient.view.at(0, row));
                }
                let product = Product {
                    left: scratch.x.view,
                    right: scratch.gradient.view,
                    sums: scratch.sums.view,
                    points: POINTS,
                    rows: chunks.len() * LINE,
                    depth: tiles.len(),
                    channels,
                    transposed: true,
                    continues: index > 0,
                };
                product.run(isa);
            }

            for row in 0..chunks.len() * LINE {
                for (line, columns) in pieces(channels, LINE).enumerate() {
                    let taps = to_taps(isa, scratch.sums.view.at(line, row));
                    for (tap, values) in taps.iter().enumerate() {
                        if let Some(to) = tiled.row_of(tap, chunks.start * LINE + row) {
                            let start = share * length + to * channels + columns.start;
                            by_share.write(start, &values.0[..columns.len()]);
                        }
                    }
                }
            }
        }
    });

    // SAFETY: the tasks cover every share and chunk, and the chunks cover the rows.
    let by_share = unsafe { by_share.finish() };
    add_shares(by_share.into_f32(), length)
}

/// Transforms the coarse voxels of the tile that begins with this window, into one row of a stack.
///
/// # Safety
/// `to` must have room for them, for this thread alone.
unsafe fn read_coarse_tile(isa: Isa, coarse: Volume, first: Place, to: View) {
    let [_, nx, ny, nz, channels] = coarse.dims;
    let sides = [nx, ny, nz];
    for (line, columns) in pieces(channels, LINE).enumerate() {
        let mut voxels = [Line::ZERO; TILE.pow(3)];
        isa.run(
            #[inline(always)]
            |_| {
                for (window, values) in voxels.iter_mut().enumerate() {
                    let Some(place) = first.in_tile(window, TILE, sides) else {
                        continue;
                    };
                    let start = place.number(sides) * channels + columns.start;
                    // A whole line is spelled out, since a constant length is copied in place.
                    match columns.len() {
                        LINE => coarse.values.copy(start, &mut values.0),
                        count => coarse.values.copy(start, &mut values.0[..count]),
                    }
                }
            },
        );
        let from = Cube::strided(voxels.as_mut_ptr(), TILE, 1);
        let to = Cube::strided(to.at(line, 0).start, SIDE, to.point_stride);
        unsafe { Transform::PairOutputGradients.apply(isa, from, to) };
    }
}

/// Transforms one line of `sums` from the points to a window's blocks.
///
/// # Safety
/// The sums must have been written.
unsafe fn to_taps(isa: Isa, sums: View) -> [Line; TAPS.pow(3)] {
    let mut taps = [Line::ZERO; TAPS.pow(3)];
    let from = Cube::strided(sums.start, SIDE, sums.point_stride);
    let to = Cube::strided(taps.as_mut_ptr(), TAPS, 1);
    unsafe { Transform::PairGradients.apply(isa, from, to) };
    taps
}

/// A task has one plane of taps.
fn directly(isa: Isa, windows: &Windows, coarse: Volume) -> Vec<f32> {
    const MIN_BLOCKS_PER_SHARE: usize = 64;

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
