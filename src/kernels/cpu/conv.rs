//! Direct 3D convolution.
//!
//! A task is one tile and some blocks of output channels. It gathers the tile's inputs once. Then,
//! for each block of inputs, it sweeps the tile in runs along z, holding the run's sums in registers
//! while the three z taps of a weight are each used on every voxel of the run.

#![allow(clippy::needless_range_loop, reason = "register arrays read best with indices")]

use rayon::prelude::*;

use super::output::Output;
use super::simd::{Aligned, Isa, Vector};
use super::tile::{DEPTH, TILE_VOXELS, Tile, Volume, for_isa, halo_index, halo_voxels};
use crate::kernels::ConvSpec;

pub(super) struct Conv<'a> {
    pub x: Volume<'a>,
    /// `[tap][input][output]`, or `[mirrored tap][output][input]` if `adjoint`.
    pub weight: &'a [f32],
    pub adjoint: bool,
    pub size: usize,
    pub outputs: usize,
    pub bias: &'a [f32],
    pub addend: Option<Volume<'a>>,
    pub spec: ConvSpec,
}

impl Conv<'_> {
    pub fn run(&self, isa: Isa) -> Vec<f32> {
        for_isa!(isa, self.size, self.outputs, convolve::<8, 4>(self, isa))
    }

    /// Weights in the order of use: `[output block][input block][x and y tap][input][z tap][output]`.
    fn pack_weights(&self, width: usize) -> Aligned {
        let (inputs, size, taps) = (self.x.channels(), self.size, self.size.pow(3));
        let input_blocks = inputs.div_ceil(DEPTH);
        let block_length = taps * DEPTH * width;
        let mut packed = Aligned::zeros(self.outputs.div_ceil(width) * input_blocks * block_length);
        let blocks = packed.par_chunks_mut(block_length).with_min_len(27 / taps);
        blocks.enumerate().for_each(|(index, block)| {
            let (first_output, first_input) = (index / input_blocks * width, index % input_blocks * DEPTH);
            let count = width.min(self.outputs - first_output);
            for tap in 0..taps {
                for input in first_input..inputs.min(first_input + DEPTH) {
                    let row = (tap / size * DEPTH + input % DEPTH) * size + tap % size;
                    let row = &mut block[row * width..][..count];
                    if self.adjoint {
                        let start = ((taps - 1 - tap) * self.outputs + first_output) * inputs + input;
                        row.iter_mut()
                            .enumerate()
                            .for_each(|(output, value)| *value = self.weight[start + output * inputs]);
                    } else {
                        row.copy_from_slice(
                            &self.weight[(tap * inputs + input) * self.outputs + first_output..][..count],
                        );
                    }
                }
            }
        });
        packed
    }

    /// Adds bias and addend to one block of a tile's sums, scales them and writes them out.
    ///
    /// # Safety
    /// No other thread may be given this tile and block.
    #[inline(always)]
    unsafe fn finish_block(
        &self,
        tile: Tile,
        first_output: usize,
        count: usize,
        width: usize,
        sums: &mut [f32],
        output: &Output,
    ) {
        let bias = &self.bias[first_output..][..count];
        let [x0, y0, z0] = tile.origin;
        let addend = self.addend.map(|addend| (addend.values, addend.voxels_per_sample() == 1));
        for x in 0..tile.extent[0] {
            for y in 0..tile.extent[1] {
                for z in 0..tile.extent[2] {
                    let voxel = self.x.voxel_index(tile.sample, [x0 + x, y0 + y, z0 + z]);
                    let sums = &mut sums[halo_index(1, x, y, z) * width..][..count];
                    if let Some((addend, per_sample)) = addend {
                        let row = if per_sample { tile.sample } else { voxel };
                        let addend = &addend[row * self.outputs + first_output..][..count];
                        for channel in 0..count {
                            sums[channel] += addend[channel];
                        }
                    }
                    for channel in 0..count {
                        sums[channel] = (sums[channel] + bias[channel]) * self.spec.scale;
                    }
                    unsafe { output.write(voxel * self.outputs + first_output, sums) };
                }
            }
        }
    }
}

fn convolve<V: Vector, const RUN: usize, const WIDTH: usize, const SIZE: usize>(conv: &Conv, isa: Isa) -> Vec<f32> {
    let (x, width) = (conv.x, WIDTH * V::LANES);
    let (input_blocks, output_blocks) = (x.channels().div_ceil(DEPTH), conv.outputs.div_ceil(width));
    let weights = conv.pack_weights(width);
    let (weight_block, input_block) = (SIZE.pow(3) * DEPTH * width, halo_voxels(SIZE) * DEPTH);

    // Output channels are shared out only when there are too few tiles to occupy the threads.
    let tiles = x.tiles();
    let shares = (4 * rayon::current_num_threads()).div_ceil(tiles.len()).min(output_blocks);
    let output = Output::new(x.dims[0] * x.voxels_per_sample() * conv.outputs);
    let scratch = || (Aligned::zeros(input_blocks * input_block), Aligned::zeros(TILE_VOXELS * width));
    (0..tiles.len() * shares).into_par_iter().for_each_init(scratch, |(inputs, sums), task| {
        let (tile, share) = (tiles[task / shares], task % shares);
        let (inputs, sums) = (&mut **inputs, &mut **sums);
        isa.run(
            #[inline(always)]
            || {
                let width = WIDTH * V::LANES;
                x.gather(tile, SIZE, conv.spec.padding, 0..x.channels(), DEPTH, inputs);
                for block in (share..output_blocks).step_by(shares) {
                    sums.fill(0.0);
                    for (index, inputs) in inputs.chunks_exact(input_block).enumerate() {
                        let weights = &weights[(block * input_blocks + index) * weight_block..][..weight_block];
                        let depth = DEPTH.min(x.channels() - index * DEPTH);
                        // SAFETY: `for_isa` pairs V with `isa`, and the slices are whole blocks.
                        unsafe { accumulate::<V, RUN, WIDTH, SIZE>(tile, inputs, weights, depth, sums) };
                    }
                    let first = block * width;
                    // SAFETY: tasks differ in tile or share. The first arm has a constant length, so it unrolls.
                    match conv.outputs - first {
                        left if left >= width => unsafe { conv.finish_block(tile, first, width, width, sums, &output) },
                        left => unsafe { conv.finish_block(tile, first, left, width, sums, &output) },
                    }
                }
            },
        );
    });
    // SAFETY: the tasks cover every tile and output block.
    unsafe { output.finish() }
}

/// Adds one block of inputs' contribution to a tile's sums for one block of outputs.
#[inline(always)]
unsafe fn accumulate<V: Vector, const RUN: usize, const WIDTH: usize, const SIZE: usize>(
    tile: Tile,
    inputs: &[f32],
    weights: &[f32],
    depth: usize,
    sums: &mut [f32],
) {
    for row in 0..tile.extent[0] * tile.extent[1] {
        let (x, y) = (row / tile.extent[1], row % tile.extent[1]);
        for z in (0..tile.extent[2]).step_by(RUN) {
            unsafe {
                let sums = sums.as_mut_ptr().add(halo_index(1, x, y, z) * WIDTH * V::LANES);
                let mut run = [[V::splat(0.0); WIDTH]; RUN];
                for column in 0..SIZE * SIZE {
                    let inputs = inputs.as_ptr().add(halo_index(SIZE, x + column / SIZE, y + column % SIZE, z) * DEPTH);
                    for input in 0..depth {
                        let weights = weights.as_ptr().add((column * DEPTH + input) * SIZE * WIDTH * V::LANES);
                        // Taps outermost, so that consecutive multiplies never wait on the same sum.
                        for dz in 0..SIZE {
                            let mut tap = [V::splat(0.0); WIDTH];
                            for part in 0..WIDTH {
                                tap[part] = V::load(weights.add((dz * WIDTH + part) * V::LANES));
                            }
                            for voxel in 0..RUN {
                                let value = V::splat(*inputs.add((voxel + dz) * DEPTH + input));
                                for part in 0..WIDTH {
                                    run[voxel][part] = value.mul_add(tap[part], run[voxel][part]);
                                }
                            }
                        }
                    }
                }
                for voxel in 0..RUN {
                    for part in 0..WIDTH {
                        let sum = sums.add((voxel * WIDTH + part) * V::LANES);
                        run[voxel][part].mul_add(V::splat(1.0), V::load(sum)).store(sum);
                    }
                }
            }
        }
    }
}
