//! The spectrum loss's shells, on the field primitives. Cubes are `[batch, N, N, N]`.

use burn::tensor::{Device, Tensor};
use rayon::prelude::*;

use crate::kernels::SpectrumShells;
use crate::kernels::fields::{self, Binary, Formula};
use crate::kernels::transfer::to_host;

/// Sums |F|²/N³ over each shell of each cube, and returns `[batch × shell]`.
pub(super) fn shell_energy(cubes: Tensor<4>) -> Vec<f32> {
    let [batch, grid, ..] = cubes.dims();
    let shells = SpectrumShells::new(grid);
    let energies = |index: usize| {
        let [re, im] = modes(&cubes, index).map(|part| part.clone().binary(Binary::Multiply, part));
        let power = re.binary(Binary::Add, im);
        shells.sum(power.binary(Binary::Divide, Formula::number(grid.pow(3) as f32)))
    };
    let by_cube: Vec<_> = (0..batch).into_par_iter().map(energies).collect();
    by_cube.concat()
}

/// Multiplies each mode by its shell's gain, from `[batch × shell]`, and modes in no shell by 0.
pub(super) fn shell_filter(cubes: Tensor<4>, gains: &[f32]) -> Vec<f32> {
    let grid = cubes.dims()[1];
    let shells = SpectrumShells::new(grid);
    let filter = |(index, gains): (usize, &[f32])| {
        let gain_at = |norm_squared| {
            shells
                .shell_of(norm_squared)
                .map_or(0.0, |shell| gains[shell])
        };
        let gain = fields::radial(grid, gain_at);
        let filtered = modes(&cubes, index).map(|part| part.binary(Binary::Multiply, gain.clone()));
        to_host(fields::inverse_transform(grid, &filtered, &Device::flex()))
            .expect("it is on the host")
    };
    let by_cube: Vec<_> = gains
        .par_chunks(shells.count())
        .enumerate()
        .map(filter)
        .collect();
    by_cube.concat()
}

/// Transforms one cube, and gives its modes' real and imaginary parts.
fn modes(cubes: &Tensor<4>, index: usize) -> [Formula; 2] {
    let grid = cubes.dims()[1];
    let [cells] = Formula::read(
        cubes
            .clone()
            .narrow(0, index, 1)
            .reshape([grid, grid, grid, 1]),
    );
    Formula::read(fields::transform(grid, &cells, &Device::flex()))
}
