//! A constrained realisation (Hoffman and Ribak 1991): a fine linear field with a given coarse
//! grid.
//!
//! The grid's mode n is the sum of W(m) δ(m) over the aliases m of n. What a random field lacks of
//! that sum is shared among them in proportion to W(m) P(m).

use super::linear::lattice_phase;
use crate::grid::Scheme;
use crate::grid::host_modes::{
    Complex32, HostModes, WaveVector, aliases, norm_squared, product_over_axes,
};
use crate::kernels::fields::largest_norm_squared;

/// Changes `random`, which lies on the particles' lattice, so that `scheme` would grid it as
/// `wanted`. `power` gives P for a value of |n|.
pub(super) fn constrain(
    random: HostModes,
    wanted: &HostModes,
    scheme: Scheme,
    power: impl Fn(f64) -> f64,
) -> HostModes {
    let fine = random.side();
    let coarse = wanted.side();
    let power_at = |n2: usize| power((n2.max(1) as f64).sqrt()) as f32;
    let powers: Vec<f32> = (0..=largest_norm_squared(fine)).map(power_at).collect();

    // The lattice's Nyquist planes stay empty, since a displacement is undefined there.
    let window_at = |n: usize| {
        if 2 * n == fine {
            0.0
        } else {
            scheme.window_along_axis(n, coarse)
        }
    };
    let windows: Vec<f32> = (0..=fine / 2).map(window_at).collect();
    let cells_ratio = (coarse as f32 / fine as f32).powi(3);
    // The phase depends only on the sum of the components, which is at least −3N/2.
    let least_sum = -3 * (fine as i32 / 2);
    let phases: Vec<Complex32> = (least_sum..=-least_sum)
        .map(|sum| lattice_phase([sum, 0, 0], fine).conj())
        .collect();
    let response = |m: WaveVector| {
        let phase = phases[(m[0] + m[1] + m[2] - least_sum) as usize];
        phase * (cells_ratio * product_over_axes(&windows, m))
    };

    let shortfall = HostModes::from_fn(coarse, |n| {
        if n == [0; 3] {
            return Complex32::ZERO;
        }
        let mut found = Complex32::ZERO;
        let mut variance = 0.0;
        for m in aliases(n, coarse, fine as i32 / 2 - 1) {
            let response = response(m);
            found += response * random.at(m);
            variance += response.norm_sqr() * powers[norm_squared(m)];
        }
        (wanted.at(n) - found) / variance
    });
    random.map(|m, mode| mode + response(m).conj() * powers[norm_squared(m)] * shortfall.at(m))
}
