//! Cubes that are plain vectors in the host's memory, as mocks and files have them.

use rayon::prelude::*;

use super::{BoxSize, Lattice};

/// Makes the cube that has `value(i)` at index i.
pub fn tabulate<T: Send>(grid: usize, value: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
    (0..grid.pow(3))
        .into_par_iter()
        .with_min_len(1 << 12)
        .map(value)
        .collect()
}

/// Takes the [boxcar](super::Grid::boxcar) mean of a cube.
pub fn boxcar(cube: &[f32], grid: usize, width: usize) -> Vec<f32> {
    // The width is in cells, so the box's size plays no part.
    let lattice = Lattice::on_host(grid, BoxSize::QUIJOTE);
    let means = lattice.upload(cube.to_vec()).boxcar(width);
    means.into_vec().expect("the host's tensors can be read")
}
