//! The linear density field, scaled to today.

use std::f32::consts::{FRAC_1_SQRT_2, PI};

use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use crate::cosmology::LinearSpectrum;
use crate::grid::BoxSize;
use crate::kernels::fft::{Complex32, Fft3, Modes, WaveVector, norm_squared};
use crate::runtime::random::Stream;

/// With local non-Gaussianity the potential is Φ = φ + f_NL (φ² − ⟨φ²⟩), and δ = √(P/P_φ) Φ.
pub(super) fn density(
    fft: &Fft3,
    grid: usize,
    box_size: BoxSize,
    spectrum: &LinearSpectrum,
    f_nl: f64,
    phases: Stream,
    given: Option<&Modes>,
) -> Modes {
    // A mode of power P has ⟨|F|²⟩ = P N⁶/L³. Tables run over |n|².
    let amplitudes = |power: &dyn Fn(f64) -> f64| -> Vec<f32> {
        let volume_factor = ((grid * grid) as f64 / box_size.mpc_per_h()).powi(3);
        let amplitude = |n2: usize| {
            (volume_factor * power(box_size.k_fundamental() * (n2 as f64).sqrt())).sqrt() as f32
        };
        (0..=3 * (grid / 2).pow(2)).map(amplitude).collect()
    };
    // The mean is zero, and a displacement is undefined on the Nyquist planes.
    let excited = |n: WaveVector| n != [0; 3] && n.iter().all(|n| 2 * n != grid as i32);
    let white = |n: WaveVector| match given
        .filter(|given| n.iter().all(|n| 2 * n.abs() < given.grid() as i32))
    {
        // Particles start half a spacing off the grid points.
        Some(given) => {
            given.at(n)
                * Complex32::from_polar(
                    (given.grid() as f32).powf(-1.5),
                    PI * n.iter().sum::<i32>() as f32 / grid as f32,
                )
        }
        None => white_mode(phases, n),
    };
    let gaussian = |amplitudes: &[f32]| {
        Modes::from_fn(grid, |n, _| {
            if excited(n) {
                white(n) * amplitudes[norm_squared(n)]
            } else {
                Complex32::ZERO
            }
        })
    };
    let of_delta = amplitudes(&|k| spectrum.power(k));
    if f_nl == 0.0 {
        return gaussian(&of_delta);
    }
    let of_phi = amplitudes(&spectrum.potential_power());
    let mut potential = fft.inverse(&gaussian(&of_phi));
    potential
        .par_iter_mut()
        .for_each(|phi| *phi += f_nl as f32 * *phi * *phi);
    let response = |n| of_delta[norm_squared(n)] / of_phi[norm_squared(n)];
    fft.forward(&potential).map(|n, mode| {
        if excited(n) {
            mode * response(n)
        } else {
            Complex32::ZERO
        }
    })
}

/// A unit complex Gaussian keyed by its wave vector, so a seed gives the same universe at any resolution.
fn white_mode(phases: Stream, n @ [x, y, z]: WaveVector) -> Complex32 {
    if z == 0 && (x, y) < (0, 0) {
        return white_mode(phases, n.map(|n| -n)).conj();
    }
    let key = n.iter().fold(0, |key, n| key << 16 | u64::from(*n as u16));
    let mut rng = phases.at(key).rng();
    Complex32::new(rng.sample(StandardNormal), rng.sample(StandardNormal)) * FRAC_1_SQRT_2
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cosmology::Cosmology;

    #[test]
    fn positive_f_nl_skews_towards_overdensities() {
        let (fft, spectrum) = (
            Fft3::new(32),
            LinearSpectrum::new(Cosmology::FIDUCIAL, None).unwrap(),
        );
        let skewness = |f_nl| {
            let delta = fft.inverse(&density(
                &fft,
                32,
                BoxSize::QUIJOTE,
                &spectrum,
                f_nl,
                Stream::new(2),
                None,
            ));
            let moment = |power| {
                delta.iter().map(|&d| f64::from(d).powi(power)).sum::<f64>() / delta.len() as f64
            };
            moment(3) / moment(2).powf(1.5)
        };
        // The skewness is about 6 f_NL σ_Φ, and the modes in this box give σ_Φ ≈ 4e-5.
        let per_f_nl = (skewness(300.0) - skewness(-300.0)) / 600.0;
        assert!((1.2e-4..3e-4).contains(&per_f_nl), "{per_f_nl}");
    }
}
