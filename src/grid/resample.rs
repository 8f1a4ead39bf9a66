//! From one grid to the field that another grid and scheme would have given.

use super::host_modes::{HostModes, aliases, product_over_axes};
use super::{BoxSize, Lattice, Scheme};

/// Resamples a cube. Each pair gives a grid's side and the scheme that it is assigned by.
///
/// A grid's mode n is the sum of W(m) δ(m) over the aliases m of n. Those past the source's Nyquist
/// frequency are left out.
pub fn resampled(
    source: Vec<f32>,
    (source_side, source_scheme): (usize, Scheme),
    (side, scheme): (usize, Scheme),
) -> Vec<f32> {
    // Nothing here depends on the box's size.
    let lattice = Lattice::on_host(side, BoxSize::QUIJOTE);
    let modes = lattice.with_side(source_side).upload(source).modes();
    let modes = HostModes::of(modes).expect("the host's tensors can be read");

    let gain = |m: usize| {
        let window_ratio =
            scheme.window_along_axis(m, side) / source_scheme.window_along_axis(m, source_side);
        window_ratio * side as f32 / source_side as f32
    };
    let gains: Vec<f32> = (0..=source_side / 2).map(gain).collect();
    let reach = (source_side as i32 - 1) / 2;
    let resampled = HostModes::from_fn(side, |n| {
        aliases(n, side, reach)
            .map(|m| modes.at(m) * product_over_axes(&gains, m))
            .sum()
    });
    drop(modes);

    let grid = resampled.upload(&lattice).grid();
    grid.into_vec().expect("the host's tensors can be read")
}
