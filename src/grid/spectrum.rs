//! Power spectra, binned as Pylians bins them.

use serde::{Deserialize, Serialize};

use crate::grid::{BoxSize, Field, Scheme};
use crate::kernels::fft::{Fft3, Modes, WaveVector, norm_squared, shell_sums};

/// Bin b, from 1, holds the modes with b ≤ |n| < b + 1. The bins run to the corner of the cube.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spectrum {
    /// The mean wavenumber, in h/Mpc.
    pub k: Vec<f64>,
    /// In (Mpc/h)³.
    pub power: Vec<f64>,
    /// A mode and its conjugate count once.
    pub modes: Vec<u64>,
}

/// P(k), divided by the squared window of `scheme` if one is given.
pub fn power_spectrum(field: &Field, scheme: Option<Scheme>) -> Spectrum {
    let mut modes = Fft3::new(field.grid()).forward(field.values());
    if let Some(window) = scheme.map(|scheme| scheme.window(field.grid())) {
        modes.update(|n, _, mode| *mode /= window(n));
    }
    cross_spectrum(&modes, &modes, field.box_size())
}

/// L³/N⁶ times each bin's mean of Re(a b*).
pub fn cross_spectrum(a: &Modes, b: &Modes, box_size: BoxSize) -> Spectrum {
    let grid = a.grid();
    let term = |n: WaveVector, index: usize| {
        if !counts(n, grid) {
            return [0.0; 3];
        }
        let (a, b) = (a.values()[index], b.values()[index]);
        [
            1.0,
            (norm_squared(n) as f64).sqrt(),
            f64::from(a.re) * f64::from(b.re) + f64::from(a.im) * f64::from(b.im),
        ]
    };
    let bins = (3 * (grid / 2).pow(2)).isqrt();
    let sums = shell_sums(grid, bins, |n2| n2.isqrt().checked_sub(1), term);
    let volume_factor = (box_size.mpc_per_h() / (grid * grid) as f64).powi(3);
    Spectrum {
        k: sums
            .iter()
            .map(|[modes, radius, _]| box_size.k_fundamental() * radius / modes)
            .collect(),
        power: sums
            .iter()
            .map(|[modes, _, product]| volume_factor * product / modes)
            .collect(),
        modes: sums.iter().map(|[modes, ..]| *modes as u64).collect(),
    }
}

/// The correlation coefficient over the modes with |n| < 6, or with |n| < N/2 on a smaller grid.
pub fn large_scale_correlation(a: &Modes, b: &Modes) -> f64 {
    let term = |_, i: usize| {
        let (a, b) = (a.values()[i], b.values()[i]);
        [a.norm_sqr(), (a * b.conj()).re, b.norm_sqr()].map(f64::from)
    };
    let reach = (a.grid() / 2).min(6);
    let [first, cross, second] = shell_sums(
        a.grid(),
        1,
        |n2| (1..reach * reach).contains(&n2).then_some(0),
        term,
    )[0];
    cross / (first * second).sqrt().max(f64::MIN_POSITIVE)
}

/// Where n_z is its own negative, a mode's conjugate is stored too; this picks one of the two.
fn counts([x, y, z]: WaveVector, grid: usize) -> bool {
    let own_negative = |n: i32| n == 0 || 2 * n == grid as i32;
    !own_negative(z) || (x >= 0 && (!own_negative(x) || y >= 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_are_those_of_published_quijote_spectra_and_a_wave_has_its_power() {
        let wave = (0..32 * 32 * 32)
            .map(|i| 0.1 * (std::f32::consts::TAU * 3.0 * (i / 32 % 32) as f32 / 32.0).cos());
        let spectrum = power_spectrum(
            &Field::new(wave.collect(), 32, BoxSize::QUIJOTE).unwrap(),
            None,
        );
        assert_eq!(spectrum.modes[..5], [13, 33, 79, 117, 205]);
        assert_eq!(
            (spectrum.k.len(), spectrum.modes.iter().sum::<u64>()),
            (27, (32 * 32 * 32 + 8) / 2 - 1)
        );
        assert!(
            (spectrum.k[0] - 0.00889964).abs() < 1e-8 && (spectrum.k[2] - 0.02144790).abs() < 1e-8
        );
        // One of the bin's 79 modes has the power L³A²/4.
        assert!((spectrum.power[2] / (1e9 * 0.01 / 4.0 / 79.0) - 1.0).abs() < 1e-5);
        assert!(spectrum.power[1] < 1e-6 && spectrum.power[3] < 1e-6);
    }
}
