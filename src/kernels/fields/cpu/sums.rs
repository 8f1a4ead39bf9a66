//! Sums in f64. Each plane is summed by one thread, and then the planes in order.

use nalgebra::DMatrix;
use rayon::prelude::*;

use super::interpreter::{Block, Interpreter};
use super::lane::Rows;
use super::{LEAST_WORK, prefetch_range};
use crate::kernels::Isa;
use crate::kernels::fields::{Members, Program, frequency, largest_norm_squared};

pub(super) fn totals(program: &Program) -> Vec<f64> {
    over_planes(program, program.code.outputs.len(), |block, sums| {
        for (term, sum) in sums.iter_mut().enumerate() {
            *sum += total(block.output(term));
        }
    })
}

pub(super) fn by_shell(program: &Program, edges: &[u32]) -> Vec<Vec<f64>> {
    let [side, _, half] = program.shape;
    let terms = program.code.outputs.len();
    let shells = edges.len() - 1;

    // Modes outside every shell go to one more, which is dropped.
    let shell_at = |norm_squared: u32| {
        let edges_below = edges.partition_point(|&edge| edge <= norm_squared);
        edges_below.checked_sub(1).unwrap_or(shells) as u32
    };
    let shell_of: Vec<u32> = (0..=largest_norm_squared(side) as u32)
        .map(shell_at)
        .collect();

    let sums = over_planes(program, (shells + 1) * terms, |block, sums| {
        for (index, row) in block.rows.numbers().enumerate() {
            let across = frequency(row / side, side).pow(2) + frequency(row % side, side).pow(2);
            let shell_of = &shell_of[across as usize..];
            let row_of = |term: usize| &block.output(term)[index * half..][..half];
            if terms == 3 {
                add_rows([0, 1, 2].map(row_of), shell_of, sums, terms);
            } else {
                for term in 0..terms {
                    add_rows([row_of(term)], shell_of, &mut sums[term..], terms);
                }
            }
        }
    });
    let of_term = |term: usize| {
        (0..shells)
            .map(|shell| sums[shell * terms + term])
            .collect()
    };
    (0..terms).map(of_term).collect()
}

/// Adds one row of neighbouring terms to sums `[shell][term]`, where `shell_of` goes by n_z².
///
/// Each addition waits for the one before it to the same shell, so the three terms of a comparison
/// of two fields take little longer together than one does alone.
fn add_rows<const ROWS: usize>(
    rows: [&[f32]; ROWS],
    shell_of: &[u32],
    sums: &mut [f64],
    terms: usize,
) {
    for z in 0..rows[0].len() {
        let sums = &mut sums[shell_of[z * z] as usize * terms..][..ROWS];
        for (sum, row) in sums.iter_mut().zip(rows) {
            *sum += f64::from(row[z]);
        }
    }
}

pub(super) fn pooled_products(columns: &[&[[f32; 2]]], members: &Members) -> Vec<Vec<f64>> {
    let of_group = |group: usize| {
        let modes = members.of_group(group);
        let mut parts = vec![[0.0; 2]; modes.len() * columns.len()];
        // An empty group has no chunks, whatever their length.
        for (index, parts) in parts.chunks_mut(modes.len().max(1)).enumerate() {
            // A group's modes are scattered, so the next column's are fetched while these are read.
            let column = columns[index];
            let next_column = columns[(index + 1) % columns.len()];
            for (parts, &mode) in parts.iter_mut().zip(modes) {
                prefetch_range(next_column, mode as usize, 1);
                *parts = column[mode as usize].map(f64::from);
            }
        }
        let data = DMatrix::from_vec(2 * modes.len(), columns.len(), parts.into_flattened());
        (data.transpose() * data).data.into()
    };
    (0..members.groups())
        .into_par_iter()
        .map(of_group)
        .collect()
}

/// Has `add` add each block to `count` sums.
fn over_planes(
    program: &Program,
    count: usize,
    add: impl Fn(Block, &mut [f64]) + Sync,
) -> Vec<f64> {
    let [nx, ny, nz] = program.shape;
    let interpreter = Interpreter::new(program);
    let planes: Vec<Vec<f64>> = (0..nx)
        .into_par_iter()
        .with_min_len(LEAST_WORK.div_ceil(ny * nz))
        .map_init(
            || interpreter.registers(),
            |registers, x| {
                let mut sums = vec![0.0; count];
                interpreter.run(Rows::of_plane(x, ny), registers, |block| {
                    add(block, &mut sums)
                });
                sums
            },
        )
        .collect();

    let mut totals = vec![0.0; count];
    for sums in planes {
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total += sum;
        }
    }
    totals
}

fn total(values: &[f32]) -> f64 {
    // Separate sums let the loop vectorise, with an order that no instruction set changes.
    const LANES: usize = 16;
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    Isa::best().run(
        #[inline(always)]
        |_| {
            for group in groups {
                for (sum, &value) in sums.iter_mut().zip(group) {
                    *sum += f64::from(value);
                }
            }
        },
    );
    sums.iter().sum::<f64>() + rest.iter().map(|&value| f64::from(value)).sum::<f64>()
}
