//! The sums of squares that the losses use: over all cells, and over shells of modes.

use std::f32::consts::TAU;

use super::*;
use crate::kernels::{SpectrumShells, mean_square, shell_power};

#[test]
fn mean_square_matches_stock_burn() {
    let ours = |inputs: &[Tensor<1>], _| mean_square(inputs[0].clone());
    let stock = |inputs: &[Tensor<1>], _| inputs[0].clone().square().mean();
    check("mean square", &[8 * 37], &ours, &stock);
}

#[test]
fn shell_power_matches_a_dense_fourier_matrix() {
    for grid in [6, 10, 12] {
        let cells = grid * grid * grid;
        let transform = hartley_matrix(grid);
        let shell_sums = shell_matrix(grid);

        let ours =
            |inputs: &[Tensor<1>], _| flat(shell_power(shaped(&inputs[0], [2, grid, grid, grid])));
        let stock = |inputs: &[Tensor<1>], _| {
            let modes = shaped(&inputs[0], [2, cells]).matmul(transform.clone());
            flat(modes.square().matmul(shell_sums.clone()))
        };
        check(&format!("shells of {grid}³"), &[2 * cells], &ours, &stock);
    }
}

/// Lists a cube's integer wave vectors in C order. They serve as the cells' positions too.
fn wave_vectors(grid: usize) -> Vec<[i32; 3]> {
    let signed = |index: usize| {
        if index <= grid / 2 {
            index as i32
        } else {
            index as i32 - grid as i32
        }
    };
    let of_cell = |cell: usize| [cell / grid / grid, cell / grid % grid, cell % grid].map(signed);
    (0..grid.pow(3)).map(of_cell).collect()
}

/// Makes the matrix `[cell, mode]` that gives Re F − Im F.
///
/// Its squares sum to |F|² over a shell, which holds both n and −n.
fn hartley_matrix(grid: usize) -> Tensor<2> {
    let waves = wave_vectors(grid);
    let mut entries = Vec::new();
    for &position in &waves {
        for &wave in &waves {
            let phase = TAU * (inner_product(position, wave) % grid as i32) as f32 / grid as f32;
            entries.push(phase.cos() + phase.sin());
        }
    }
    on_cpu(&entries).reshape([waves.len(), waves.len()])
}

/// Makes the matrix `[mode, shell]` that sums each shell's modes and divides by N³.
fn shell_matrix(grid: usize) -> Tensor<2> {
    let shells = SpectrumShells::new(grid);
    let cells = grid.pow(3);
    let mut entries = vec![0.0; cells * shells.count()];
    for (mode, wave) in wave_vectors(grid).into_iter().enumerate() {
        if let Some(shell) = shells.shell_of(inner_product(wave, wave) as usize) {
            entries[mode * shells.count() + shell] = 1.0 / cells as f32;
        }
    }
    on_cpu(&entries).reshape([cells, shells.count()])
}

fn inner_product(a: [i32; 3], b: [i32; 3]) -> i32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}
