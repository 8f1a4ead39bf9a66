//! Sums over all points, and over shells of modes.
//!
//! Each thread adds a few terms in f32, and its block adds those up in a tree. The host adds the
//! blocks' sums in f64. The order depends only on the shape, so the bits never change.

use anyhow::Result;
use burn::tensor::Device;
use cubecl::prelude::*;

use super::pointwise::{Inputs, inputs, outputs_at};
use super::{split, tables};
use crate::kernels::fields::largest_norm_squared;
use crate::kernels::fields::program::Program;
use crate::kernels::gpu::cube::{Buffer, Gpu, THREADS, launch};
use crate::kernels::transfer::to_host;

/// This many blocks fill a large GPU, and their sums take only 4 kB for each term.
const MAX_BLOCKS: usize = 1024;
const MIN_POINTS_PER_THREAD: usize = 8;
/// The trees of this many terms fill the 16 kB of shared memory that WebGPU promises.
const MAX_TERMS: usize = 16;

pub(in crate::kernels::fields) fn sums(program: &Program, device: &Device) -> Result<Vec<f64>> {
    let gpu = Gpu::of(device);
    let points: usize = program.shape.iter().product();
    let blocks = points
        .div_ceil(THREADS * MIN_POINTS_PER_THREAD)
        .clamp(1, MAX_BLOCKS);

    let terms = program.code.outputs.len();
    let partials = gpu.empty(terms * blocks);
    let mut first_term = 0;
    for part in split::parts(program, MAX_TERMS, &gpu) {
        // SAFETY: the program's sizes were checked, and each term has a place for each block.
        unsafe {
            launch!(
                sum_points,
                gpu,
                blocks,
                inputs(&part, &gpu),
                partials.arg(),
                first_term,
                blocks
            );
        }
        first_term += part.code.outputs.len();
    }
    totals(partials, terms, blocks, &gpu)
}

pub(in crate::kernels::fields) fn shell_sums(
    program: &Program,
    edges: &[u32],
    device: &Device,
) -> Result<Vec<Vec<f64>>> {
    let gpu = Gpu::of(device);
    let side = program.shape[0];
    let shells = edges.len() - 1;
    let blocks_per_shell = MAX_BLOCKS
        .div_ceil(shells)
        .min(side.pow(2).div_ceil(THREADS));
    let blocks = shells * blocks_per_shell;
    let past_corner = largest_norm_squared(side) as u32 + 1;
    let edges = tables::resident_words(edges.iter().map(|&edge| edge.min(past_corner)), &gpu);

    let terms = program.code.outputs.len();
    let partials = gpu.empty(terms * blocks);
    let mut first_term = 0;
    for part in split::parts(program, MAX_TERMS, &gpu) {
        // SAFETY: as in `sums`, and each shell has both of its edges.
        unsafe {
            launch!(
                sum_shells,
                gpu,
                blocks,
                inputs(&part, &gpu),
                edges.arg(),
                partials.arg(),
                first_term,
                blocks,
                blocks_per_shell
            );
        }
        first_term += part.code.outputs.len();
    }

    let totals = totals(partials, terms * shells, blocks_per_shell, &gpu)?;
    Ok(totals.chunks(shells).map(<[f64]>::to_vec).collect())
}

/// Downloads `count` runs of `length` partial sums, and adds up each run.
fn totals(partials: Buffer, count: usize, length: usize, gpu: &Gpu) -> Result<Vec<f64>> {
    let partials = to_host(gpu.tensor(partials, [count * length]))?;
    let total = |run: &[f32]| run.iter().copied().map(f64::from).sum();
    Ok(partials.chunks(length).map(total).collect())
}

#[cube(launch_unchecked, create_dummy_kernel)]
fn sum_points(inputs: &Inputs, partials: &mut [f32], first_term: usize, blocks: usize) {
    let points = comptime![inputs.shape.iter().product::<usize>()];
    let terms = comptime![inputs.code.outputs.len()];
    let mut sums = zeros(terms);
    for point in range_stepped(ABSOLUTE_POS, points, blocks * THREADS) {
        add_point(&mut sums, inputs, point);
    }
    write_block_sums(&sums, partials, first_term, blocks, terms);
}

/// Gives each shell some blocks, whose threads share out the rows along z. A row crosses the shell
/// in one run of modes, so no mode is read twice.
#[cube(launch_unchecked, create_dummy_kernel)]
fn sum_shells(
    inputs: &Inputs,
    edges: &[u32],
    partials: &mut [f32],
    first_term: usize,
    blocks: usize,
    blocks_per_shell: usize,
) {
    if CUBE_POS >= blocks {
        terminate!();
    }
    let side = comptime![inputs.shape[0]];
    let kept = comptime![inputs.shape[2]];
    let terms = comptime![inputs.code.outputs.len()];
    let shell = CUBE_POS / blocks_per_shell;
    let inner_edge = edges[shell] as usize;
    let outer_edge = edges[shell + 1] as usize;
    let threads = blocks_per_shell * THREADS;

    let mut sums = zeros(terms);
    for row in range_stepped(ABSOLUTE_POS % threads, comptime![side * side], threads) {
        let x = min(row / side, side - row / side);
        let y = min(row % side, side - row % side);
        let across = x * x + y * y;
        let start = root_rounded_up(max(inner_edge, across) - across);
        let end = min(root_rounded_up(max(outer_edge, across) - across), kept);
        for z in start..end {
            add_point(&mut sums, inputs, row * kept + z);
        }
    }
    write_block_sums(&sums, partials, first_term, blocks, terms);
}

/// Gives the least integer whose square is at least `square`, which must be below 2²⁴.
#[cube]
pub(super) fn root_rounded_up(square: usize) -> usize {
    // Rounding to the nearest first makes the answer safe from a square root's last bits.
    let nearest = usize::cast_from(f32::cast_from(square).sqrt() + 0.5);
    nearest + usize::cast_from(nearest * nearest < square)
}

#[cube]
fn zeros(#[comptime] terms: usize) -> Array<f32> {
    let mut sums = Array::<f32>::new(terms);
    #[unroll]
    for term in 0..terms {
        sums[term] = 0.0;
    }
    sums
}

#[cube]
fn add_point(sums: &mut Array<f32>, inputs: &Inputs, point: usize) {
    let values = outputs_at(inputs, point);
    #[unroll]
    for term in 0..values.len() {
        sums[term] += values[term];
    }
}

/// Adds up the threads' sums, and writes them to `partials`, which is `[term][block]`.
#[cube]
fn write_block_sums(
    sums: &Array<f32>,
    partials: &mut [f32],
    first_term: usize,
    blocks: usize,
    #[comptime] terms: usize,
) {
    let thread = UNIT_POS as usize;
    let mut trees = Shared::<[f32]>::new_slice(comptime![terms * THREADS]);
    #[unroll]
    for term in 0..terms {
        trees[term * THREADS + thread] = sums[term];
    }
    sync_cube();

    for level in 1..comptime![THREADS.ilog2() as usize + 1] {
        let width = THREADS >> level;
        if thread < width {
            for term in 0..terms {
                let place = term * THREADS + thread;
                trees[place] = trees[place] + trees[place + width];
            }
        }
        sync_cube();
    }

    if thread < terms {
        partials[(first_term + thread) * blocks + CUBE_POS] = trees[thread * THREADS];
    }
}
