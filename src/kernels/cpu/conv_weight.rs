//! The convolution's weight gradient.
//!
//! A task owns one block of input channels, one block of output channels and a share of the tiles.
//! For each tile it holds the sums of three z taps and a few inputs in registers while it sweeps the
//! voxels. The shares depend on the shape alone, so the result does not depend on the thread count.

#![allow(clippy::needless_range_loop, reason = "register arrays read best with indices")]

use rayon::prelude::*;

use super::output::collect_pieces;
use super::simd::{Aligned, Isa, Vector};
use super::tile::{DEPTH, TILE_VOXELS, Tile, Volume, for_isa, halo_index, halo_voxels};
use crate::kernels::Padding;

const TASKS: usize = 64;
const MIN_TILES_PER_TASK: usize = 8;

/// Returns `[tap][input][output]`.
pub(super) fn weight_gradient(isa: Isa, x: Volume, gradient: Volume, size: usize, padding: Padding) -> Vec<f32> {
    for_isa!(isa, size, gradient.channels(), correlate::<4, 2>(isa, x, gradient, padding))
}

fn correlate<V: Vector, const INPUTS: usize, const WIDTH: usize, const SIZE: usize>(
    isa: Isa,
    x: Volume,
    gradient: Volume,
    padding: Padding,
) -> Vec<f32> {
    let (inputs, outputs, width) = (x.channels(), gradient.channels(), WIDTH * V::LANES);
    let output_blocks = outputs.div_ceil(width);
    let blocks = inputs.div_ceil(DEPTH) * output_blocks;
    let tiles = x.tiles();
    let shares = TASKS.div_ceil(blocks).min(tiles.len().div_ceil(MIN_TILES_PER_TASK));

    let scratch = || (Aligned::zeros(halo_voxels(SIZE) * DEPTH), Aligned::zeros(TILE_VOXELS * width));
    let task = |(x_block, gradient_block): &mut (Aligned, Aligned), task: usize| {
        let (share, block) = (task / blocks, task % blocks);
        let (first_input, first_output) = (block / output_blocks * DEPTH, block % output_blocks * width);
        let input_range = first_input..inputs.min(first_input + DEPTH);
        let output_range = first_output..outputs.min(first_output + width);
        let mut sums = Aligned::zeros(SIZE.pow(3) * DEPTH * width);
        isa.run(
            #[inline(always)]
            || {
                for &tile in &tiles[tiles.len() * share / shares..tiles.len() * (share + 1) / shares] {
                    x.gather(tile, SIZE, padding, input_range.clone(), DEPTH, x_block);
                    gradient.gather(tile, 1, padding, output_range.clone(), WIDTH * V::LANES, gradient_block);
                    // SAFETY: `for_isa` pairs V with `isa`, and the slices are whole blocks.
                    unsafe {
                        accumulate::<V, INPUTS, WIDTH, SIZE>(
                            tile,
                            x_block,
                            gradient_block,
                            input_range.len(),
                            &mut sums,
                        )
                    };
                }
            },
        );
        sums
    };
    let partial: Vec<Aligned> = (0..shares * blocks).into_par_iter().map_init(scratch, task).collect();

    collect_pieces(SIZE.pow(3) * inputs * outputs, outputs, |range, row| {
        let (tap, input) = (range.start / outputs / inputs, range.start / outputs % inputs);
        row.fill(0.0);
        for (output_block, totals) in row.chunks_mut(width).enumerate() {
            for sums in partial[input / DEPTH * output_blocks + output_block..].iter().step_by(blocks) {
                let sums = &sums[(tap * DEPTH + input % DEPTH) * width..];
                totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
            }
        }
    })
}

/// Adds one tile's contribution to `sums`, which is `[tap][input][output]` for one pair of blocks.
#[inline(always)]
unsafe fn accumulate<V: Vector, const INPUTS: usize, const WIDTH: usize, const SIZE: usize>(
    tile: Tile,
    x_block: &[f32],
    gradient_block: &[f32],
    depth: usize,
    sums: &mut [f32],
) {
    for column in 0..SIZE * SIZE {
        for first in (0..depth).step_by(INPUTS) {
            unsafe {
                let mut held = [[[V::splat(0.0); WIDTH]; INPUTS]; SIZE];
                for x in 0..tile.extent[0] {
                    for y in 0..tile.extent[1] {
                        let inputs = x_block
                            .as_ptr()
                            .add(halo_index(SIZE, x + column / SIZE, y + column % SIZE, 0) * DEPTH + first);
                        let gradients = gradient_block.as_ptr().add(halo_index(1, x, y, 0) * WIDTH * V::LANES);
                        for z in 0..tile.extent[2] {
                            let mut gradient = [V::splat(0.0); WIDTH];
                            for part in 0..WIDTH {
                                gradient[part] = V::load(gradients.add((z * WIDTH + part) * V::LANES));
                            }
                            for dz in 0..SIZE {
                                for input in 0..INPUTS {
                                    // Volatile, or the compiler carries inputs between voxels and spills the sums.
                                    let value = V::splat(inputs.add((z + dz) * DEPTH + input).read_volatile());
                                    for part in 0..WIDTH {
                                        held[dz][input][part] = value.mul_add(gradient[part], held[dz][input][part]);
                                    }
                                }
                            }
                        }
                    }
                }
                for dz in 0..SIZE {
                    for input in 0..INPUTS {
                        for part in 0..WIDTH {
                            let row = (column * SIZE + dz) * DEPTH + first + input;
                            let sum = sums.as_mut_ptr().add((row * WIDTH + part) * V::LANES);
                            held[dz][input][part].mul_add(V::splat(1.0), V::load(sum)).store(sum);
                        }
                    }
                }
            }
        }
    }
}
