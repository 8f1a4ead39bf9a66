//! From one grid to the field that another grid and scheme would have given.

use super::Scheme;
use crate::kernels::fft::{Complex32, Fft3, Modes, separable};

/// A grid's mode n is the sum of W(m) δ(m) over the aliases m of n. Those past `source`'s Nyquist
/// frequency are left out.
pub fn resampled(
    source: Vec<f32>,
    (side, source_scheme): (usize, Scheme),
    (grid, scheme): (usize, Scheme),
) -> Vec<f32> {
    let modes = Fft3::new(side).forward(&source);
    drop(source);
    let gain = separable(side, |m| {
        scheme.window_along_axis(m, grid) / source_scheme.window_along_axis(m, side) * grid as f32
            / side as f32
    });
    let (reach, step) = ((side as i32 - 1) / 2, grid as i32);
    let aliases = |n: i32| ((n + reach).rem_euclid(step) - reach..=reach).step_by(grid);
    Fft3::new(grid).inverse(&Modes::from_fn(grid, |[x, y, z], _| {
        let all = aliases(x)
            .flat_map(|x| aliases(y).flat_map(move |y| aliases(z).map(move |z| [x, y, z])));
        all.map(|m| modes.at(m) * gain(m)).sum::<Complex32>()
    }))
}
