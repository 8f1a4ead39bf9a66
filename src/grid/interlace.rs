//! Interlacing, which cancels a grid's strongest aliases with a second grid half a cell away.
//!
//! Mode n of a grid with N cells a side is the sum of W(m) δ(m) over the aliases m = n + N j. If
//! the points are first moved half a cell along each axis, each term gains the phase
//! exp(−iπ Σmₐ/N) = (−1)^Σjₐ exp(−iπ Σnₐ/N). So once the last factor is taken out, the terms with
//! an odd Σjₐ cancel in the mean of the two grids.

use std::f32::consts::PI;

use anyhow::Result;
use rayon::prelude::*;

use super::host_modes::{Complex32, HostModes, WaveVector};
use super::{BoxSize, Lattice};

/// Moves points half a cell along each axis. They lie in a periodic box of `length`, which has
/// `side` cells along a side.
pub fn move_half_a_cell(positions: &mut [[f32; 3]], length: f64, side: usize) {
    let half_cell = length / (2 * side) as f64;
    positions.as_flattened_mut().par_iter_mut().for_each(|x| {
        let moved = f64::from(*x) + half_cell;
        let wrapped = if moved < length {
            moved
        } else {
            moved - length
        };
        *x = wrapped as f32;
    });
}

/// Averages the field of some points with their field after [`move_half_a_cell`].
pub fn interlaced(plain: Vec<f32>, moved: Vec<f32>, side: usize) -> Result<Vec<f32>> {
    // Nothing here depends on the box's size.
    let lattice = Lattice::on_host(side, BoxSize::QUIJOTE);
    let plain = HostModes::of(lattice.upload(plain).modes())?;
    let moved = HostModes::of(lattice.upload(moved).modes())?;

    let mean = plain.map(|n, mode| {
        let phase = PI * sum_of_components(n, side) as f32 / side as f32;
        0.5 * (mode + moved.at(n) * Complex32::cis(phase))
    });
    drop(moved);
    mean.upload(&lattice).grid().into_vec()
}

/// Returns Σnₐ. A component at the Nyquist frequency could have either sign, and a real field needs
/// opposite ones in n and −n. So it takes its sign from one of the other components.
fn sum_of_components(n: WaveVector, side: usize) -> i32 {
    let is_nyquist = |component: i32| 2 * component.unsigned_abs() as usize == side;
    let signed = n
        .into_iter()
        .rfind(|&other| other != 0 && !is_nyquist(other));
    let sign = -signed.map_or(1, i32::signum);

    let mut sum = 0;
    for component in n {
        if is_nyquist(component) {
            sum += sign * component.abs();
        } else {
            sum += component;
        }
    }
    sum
}
