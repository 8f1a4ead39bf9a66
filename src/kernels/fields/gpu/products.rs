//! The products of columns of modes, summed over groups in f64.
//!
//! A block takes one segment of a group's modes, and brings them into shared memory a tile at a
//! time. Each of its threads sums the products of a few pairs of columns, in the modes' order.

use std::ops::Range;

use anyhow::{Result, anyhow};
use burn::tensor::{Device, Tensor};
use cubecl::features::TypeUsage;
use cubecl::ir::FloatKind;
use cubecl::prelude::*;

use super::sums::root_rounded_up;
use super::tables;
use crate::kernels::fields::{Members, cpu};
use crate::kernels::gpu::cube::{Buffer, Gpu, THREADS, launch};
use crate::kernels::transfer::{Traffic, moved, to_device};

/// A larger group is shared between blocks, so that none keeps the rest waiting.
const SEGMENT: usize = 4096;
const TILE: usize = 32;
/// The tiles of this many columns fit in the 16 kB of shared memory that WebGPU promises.
const MAX_COLUMNS: usize = 60;
/// Beside its columns, the kernel takes the indices, the segments and its output.
const OTHER_BUFFERS: usize = 3;

type Mode = Vector<f32, Const<2>>;

pub(in crate::kernels::fields) fn pooled_products(
    columns: &[Tensor<4>],
    members: &Members,
    device: &Device,
) -> Result<Vec<Vec<f64>>> {
    let gpu = Gpu::of(device);
    let double = ElemType::Float(FloatKind::F64);
    if !gpu
        .client
        .properties()
        .type_usage(double)
        .contains(TypeUsage::Arithmetic)
    {
        let download = |column: &Tensor<4>| moved(column.clone(), &Device::flex());
        let columns: Vec<_> = columns.iter().map(download).collect::<Result<_>>()?;
        return cpu::pooled_products(&columns, members);
    }

    let width = columns.len();
    let mut products = vec![vec![0.0; width * width]; members.groups()];
    if members.indices.is_empty() {
        return Ok(products);
    }
    let indices = Buffer::of(uploaded_indices(members, device)?);
    let segments = segments(members);

    let max_columns = (gpu.max_buffers() - OTHER_BUFFERS).min(MAX_COLUMNS);
    for chosen in column_sets(width, max_columns) {
        let buffers: Vec<_> = chosen
            .iter()
            .map(|&column| Buffer::of(columns[column].clone()))
            .collect();
        let sums = segment_sums(&buffers, &indices, &segments, &gpu)?;
        fill_in(&mut products, width, &chosen, &segments, &sums);
    }
    Ok(products)
}

fn uploaded_indices(members: &Members, device: &Device) -> Result<Tensor<1>> {
    let upload = || {
        let bits = members.indices.iter().copied().map(f32::from_bits);
        to_device(bits.collect(), [members.indices.len()], device)
    };
    moved(members.uploaded.get_or_init(upload).clone(), device)
}

/// Some of a group's modes.
struct Segment {
    group: usize,
    /// Their places among the indices of all groups.
    places: Range<u32>,
}

fn segments(members: &Members) -> Vec<Segment> {
    let mut segments = Vec::new();
    for group in 0..members.groups() {
        let end = members.starts[group + 1];
        for start in (members.starts[group]..end).step_by(SEGMENT) {
            let places = start..end.min(start + SEGMENT as u32);
            segments.push(Segment { group, places });
        }
    }
    segments
}

/// Chooses sets of at most `max_columns` columns, so that every two columns meet in one of them.
fn column_sets(width: usize, max_columns: usize) -> Vec<Vec<usize>> {
    let all: Vec<usize> = (0..width).collect();
    if width <= max_columns {
        return vec![all];
    }
    let runs: Vec<&[usize]> = all.chunks(max_columns / 2).collect();
    let mut sets = Vec::new();
    for (index, later) in runs.iter().enumerate() {
        for earlier in &runs[..index] {
            sets.push([*earlier, *later].concat());
        }
    }
    sets
}

/// Counts the entries in the first rows of a lower triangle, with its diagonal.
fn triangle(rows: usize) -> usize {
    rows * (rows + 1) / 2
}

/// Gives the lower triangle of each segment's products.
fn segment_sums(
    columns: &[Buffer],
    indices: &Buffer,
    segments: &[Segment],
    gpu: &Gpu,
) -> Result<Vec<f64>> {
    let ends = segments.iter().map(|segment| segment.places.end);
    let bounds = tables::resident_words(std::iter::once(0).chain(ends), gpu);
    let count = segments.len() * triangle(columns.len());
    let sums = gpu.empty(2 * count);
    // SAFETY: the indices were checked against the columns, and each segment has a triangle of f64.
    unsafe {
        launch!(
            sum_products,
            gpu,
            segments.len(),
            columns.iter().map(Buffer::arg).collect(),
            indices.arg(),
            bounds.arg(),
            sums.arg(),
            segments.len()
        );
    }

    let bytes = gpu
        .client
        .read_one(sums.handle)
        .map_err(|error| anyhow!("the device failed: {error}"))?;
    Traffic::count_download(bytes.len());
    let (words, _) = bytes.as_chunks();
    Ok(words[..count]
        .iter()
        .copied()
        .map(f64::from_ne_bytes)
        .collect())
}

/// Adds up the segments' triangles for the `chosen` columns, into each group's whole matrix.
fn fill_in(
    products: &mut [Vec<f64>],
    width: usize,
    chosen: &[usize],
    segments: &[Segment],
    sums: &[f64],
) {
    let triangles = sums.chunks(triangle(chosen.len()));
    for (index, (segment, sums)) in segments.iter().zip(triangles).enumerate() {
        let matrix = &mut products[segment.group];
        // Another set of columns may have given some of these entries already.
        let starts_group = index == 0 || segments[index - 1].group != segment.group;
        for (row, &a) in chosen.iter().enumerate() {
            for (&b, sum) in chosen[..=row].iter().zip(&sums[triangle(row)..]) {
                let so_far = if starts_group {
                    0.0
                } else {
                    matrix[a * width + b]
                };
                matrix[a * width + b] = so_far + sum;
                matrix[b * width + a] = so_far + sum;
            }
        }
    }
}

#[cube(launch_unchecked, create_dummy_kernel)]
fn sum_products(
    columns: &Sequence<Box<[Mode]>>,
    indices: &[u32],
    bounds: &[u32],
    output: &mut [f64],
    segments: usize,
) {
    if CUBE_POS >= segments {
        terminate!();
    }
    let width = columns.len().comptime();
    let pairs = comptime![triangle(width)];
    let rounds = comptime![pairs.div_ceil(THREADS)];
    // An odd pitch puts the same mode of different columns in different banks.
    let pitch = comptime![TILE + 1];
    let thread = UNIT_POS as usize;
    let end = bounds[CUBE_POS + 1] as usize;

    let mut tile = Shared::<[Mode]>::new_slice(comptime![width * pitch]);
    let mut sums = Array::<f64>::new(rounds);
    #[unroll]
    for round in 0..rounds {
        sums[round] = 0.0;
    }

    for start in range_stepped(bounds[CUBE_POS] as usize, end, TILE) {
        let filled = min(end - start, TILE);
        let slot = thread % TILE;
        if slot < filled {
            let mode = indices[start + slot] as usize;
            #[unroll]
            for column in 0..width {
                if thread / TILE == column % comptime![THREADS / TILE] {
                    tile[column * pitch + slot] = columns[column][mode];
                }
            }
        }
        sync_cube();

        #[unroll]
        for round in 0..rounds {
            let pair = round * THREADS + thread;
            if pair < pairs {
                let row = (root_rounded_up(8 * pair + 9) - 2) / 2;
                let column = pair - row * (row + 1) / 2;
                for slot in 0..filled {
                    sums[round] +=
                        real_product(tile[row * pitch + slot], tile[column * pitch + slot]);
                }
            }
        }
        sync_cube();
    }

    #[unroll]
    for round in 0..rounds {
        let pair = round * THREADS + thread;
        if pair < pairs {
            output[CUBE_POS * pairs + pair] = sums[round];
        }
    }
}

/// Gives Re(a b*).
#[cube]
fn real_product(a: Mode, b: Mode) -> f64 {
    let real = f64::cast_from(a.extract(0usize)) * f64::cast_from(b.extract(0usize));
    let imaginary = f64::cast_from(a.extract(1usize)) * f64::cast_from(b.extract(1usize));
    real + imaginary
}
