//! Reads Ω_m from the shape of the reconstructed spectrum: its turnover and its baryon wiggles.
//!
//! A regression would need thousands of boxes to learn what linear theory says of those. The answer
//! is only one of the growth's inputs, so training still sets its bias and how far it is trusted.

use rayon::prelude::*;

use crate::cosmology::{Cosmology, Suite, spectrum_shape};
use crate::grid::Scheme;
use crate::kernels::fft::{Modes, norm_squared, shell_sums};
use crate::runtime::random::Stream;

/// Cosmologies over Quijote's ranges, which are the prior.
const CANDIDATES: usize = 8192;
/// Past either of these, μ has lost too much power: in h/Mpc, and over the Nyquist frequency.
const MAX_K: f64 = 0.2;
const MAX_FREQUENCY: f64 = 0.75;
/// Aliases and lost power, as a share of P in the last shell. They fall as k⁴ below it.
const MODEL_ERROR: f64 = 0.03;

/// The posterior mean of ln Ω_m for a linear field gridded by `scheme`, whatever its amplitude.
pub(super) fn log_omega_m(linear: &Modes, scheme: Scheme, k_fundamental: f64) -> f64 {
    let (grid, window) = (linear.grid(), scheme.window(linear.grid()));
    let count = (MAX_FREQUENCY * (grid / 2) as f64).min(MAX_K / k_fundamental) as usize;
    let shell_of = |n2: usize| n2.isqrt().checked_sub(1).filter(|shell| *shell < count);
    let sums = shell_sums(grid, count, shell_of, |n, i| {
        // The plane k_z = 0 holds each mode twice.
        let share = if n[2] == 0 { 0.5 } else { 1.0 };
        let power = (linear.values()[i] / window(n)).norm_sqr();
        [1.0, (norm_squared(n) as f64).sqrt(), power.into()].map(|term| share * term)
    });
    // k, ln P, and 1 over the variance of ln P.
    let shell = |&[modes, n, power]: &[f64; 3]| {
        let model_error = MODEL_ERROR * (n / modes / count as f64).powi(4);
        [
            n / modes * k_fundamental,
            (power / modes + 1e-30).ln(),
            (modes.recip() + model_error.powi(2)).recip(),
        ]
    };
    let shells: Vec<[f64; 3]> = sums.iter().map(shell).collect();
    let total_weight = shells.iter().map(|[.., weight]| weight).sum::<f64>() + f64::MIN_POSITIVE;

    let chi_squared = |cosmology: &Cosmology| {
        let shape = spectrum_shape(*cosmology).expect("Quijote's ranges are within the fit's");
        let [sum, squares] =
            shells
                .iter()
                .fold([0.0; 2], |[sum, squares], [k, log_power, weight]| {
                    let residual = log_power - shape(*k).ln();
                    [
                        sum + weight * residual,
                        squares + weight * residual * residual,
                    ]
                });
        squares - sum * sum / total_weight
    };
    let candidates = Suite::Bsq.cosmologies(CANDIDATES, Stream::new(0));
    let misfits: Vec<f64> = candidates.par_iter().map(chi_squared).collect();
    let least = misfits.iter().copied().fold(f64::MAX, f64::min);
    let likelihoods = misfits.iter().map(|misfit| ((least - misfit) / 2.0).exp());
    let weighted = likelihoods
        .clone()
        .zip(&candidates)
        .map(|(weight, cosmology)| weight * cosmology.omega_m.ln());
    weighted.sum::<f64>() / likelihoods.sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gravity::Resolution;
    use crate::gravity::simulate;
    use crate::grid::BoxSize;
    use crate::grid::Effects;
    use crate::kernels::fft::Fft3;

    #[test]
    fn initial_conditions_give_away_their_matter_density() {
        let resolution = Resolution::new(64, Some(64), 1, BoxSize::QUIJOTE).unwrap();
        for (seed, omega_m) in [0.15, 0.3, 0.45].into_iter().enumerate() {
            let cosmology = Cosmology {
                omega_m,
                ..Cosmology::FIDUCIAL
            };
            let [start, _] = simulate(
                cosmology,
                None,
                resolution,
                Effects::default(),
                Stream::new(seed as u64),
            )
            .unwrap();
            let modes = Fft3::new(64).forward(start.values());
            let found = log_omega_m(&modes, Scheme::Cic, BoxSize::QUIJOTE.k_fundamental()).exp();
            assert!(
                (found / omega_m - 1.0).abs() < 0.25,
                "{found} against {omega_m}"
            );
        }
    }
}
