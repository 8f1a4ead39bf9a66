//! A constrained realisation (Hoffman and Ribak 1991): a fine linear field with a given coarse grid.
//!
//! The grid's mode n is the sum of W(m) δ(m) over the aliases m of n. What a random field lacks of
//! that sum is shared among them in proportion to W(m) P(m).

use std::f32::consts::PI;

use crate::grid::Scheme;
use crate::kernels::fft::{Complex32, Modes, WaveVector, norm_squared, separable};

/// `random` lives on the particle lattice, half a spacing off the grid. `power` takes |n|.
pub(super) fn constrain(
    random: Modes,
    wanted: &Modes,
    scheme: Scheme,
    power: impl Fn(f64) -> f64,
) -> Modes {
    let (fine, grid) = (random.grid() as i32, wanted.grid() as i32);
    let powers: Vec<f32> = (0..=3 * (fine / 2).pow(2))
        .map(|n2| power(f64::from(n2.max(1)).sqrt()) as f32)
        .collect();
    // The lattice's Nyquist planes stay empty, since a displacement is undefined there.
    let along_axis = |n| {
        if 2 * n == fine as usize {
            0.0
        } else {
            scheme.window_along_axis(n, grid as usize)
        }
    };
    let (window, cells_ratio) = (
        separable(fine as usize, along_axis),
        (grid as f32 / fine as f32).powi(3),
    );
    let response = |m: WaveVector| {
        Complex32::from_polar(
            cells_ratio * window(m),
            -PI * m.iter().sum::<i32>() as f32 / fine as f32,
        )
    };

    let aliases = |n: i32| {
        (1 - fine / 2 + (n + fine / 2 - 1).rem_euclid(grid)..fine / 2).step_by(grid as usize)
    };
    let shortfall = Modes::from_fn(grid as usize, |n @ [x, y, z], _| {
        let (mut found, mut variance) = (Complex32::ZERO, 0.0);
        for m in aliases(x)
            .flat_map(|x| aliases(y).flat_map(move |y| aliases(z).map(move |z| [x, y, z])))
        {
            found += response(m) * random.at(m);
            variance += response(m).norm_sqr() * powers[norm_squared(m)];
        }
        if n == [0; 3] {
            Complex32::ZERO
        } else {
            (wanted.at(n) - found) / variance
        }
    });
    random.map(|m, mode| mode + response(m).conj() * powers[norm_squared(m)] * shortfall.at(m))
}
