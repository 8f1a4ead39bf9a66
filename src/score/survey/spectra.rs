//! Spectra inside a mask. They are divided by its share of the box, and no window is removed.

use serde::Serialize;

use crate::grid::{Spectrum, cross_spectrum, tabulate};
use crate::kernels::fft::{Fft3, Modes, norm_squared};
use crate::observe::survey::Frame;

pub(super) struct Spectrometer {
    pub frame: Frame,
    pub fft: Fft3,
    sight: Vec<[f32; 3]>,
    /// The mask's share of the box.
    fill: f64,
}

impl Spectrometer {
    pub fn new(frame: Frame, fill: f64) -> Self {
        Self {
            frame,
            fft: Fft3::new(frame.grid),
            sight: tabulate(frame.grid, |cell| frame.line_of_sight(cell).0),
            fill,
        }
    }

    /// Up to the Nyquist frequency. A survey fills only part of its box, so several of Pylians' bins make one.
    pub fn spectrum(&self, a: &Modes, b: &Modes) -> Spectrum {
        let (fine, grid) = (cross_spectrum(a, b, self.frame.box_size), self.frame.grid);
        let width = (grid / 32).clamp(1, 4);
        // The first of Pylians' bins starts at |n| = 1, so ours end at multiples of their width.
        let bins = || {
            (0..grid / 2 / width)
                .map(|bin| (bin * width).saturating_sub(1)..(bin + 1) * width - 1)
                .filter(|bins| !bins.is_empty())
        };
        let modes: Vec<u64> = bins().map(|bins| fine.modes[bins].iter().sum()).collect();
        let mean = |values: &[f64], scale: f64| {
            let sum = |bins: std::ops::Range<usize>| {
                bins.map(|bin| values[bin] * fine.modes[bin] as f64)
                    .sum::<f64>()
            };
            bins()
                .zip(&modes)
                .map(|(bins, &modes)| scale * sum(bins) / modes as f64)
                .collect()
        };
        Spectrum {
            k: mean(&fine.k, 1.0),
            power: mean(&fine.power, 1.0 / self.fill),
            modes,
        }
    }

    pub fn power(&self, a: &Modes, b: &Modes) -> Vec<f64> {
        self.spectrum(a, b).power
    }

    /// P₂ and P₄ about each cell's own line of sight, by Yamamoto's estimator. Legendre's L(k̂·r̂) is a sum of
    /// harmonics Y(k̂) Y(r̂), so each takes one transform (Hand et al. 2017).
    pub fn multipoles(&self, values: &[f32], modes: &Modes) -> [Vec<f64>; 2] {
        [(2.0, &QUADRUPOLE[..]), (4.0, &HEXADECAPOLE)].map(|(order, harmonics)| {
            let mut sum = Modes::zeros(self.frame.grid);
            for harmonic in harmonics {
                let term = self.fft.forward_of(|cell| {
                    if values[cell] == 0.0 {
                        0.0
                    } else {
                        values[cell] * harmonic(self.sight[cell])
                    }
                });
                let unit = |n: [i32; 3]| {
                    let inverse = (norm_squared(n).max(1) as f32).sqrt().recip();
                    n.map(|component| component as f32 * inverse)
                };
                sum.update(|n, i, mode| *mode += term.values()[i] * harmonic(unit(n)));
            }
            self.power(modes, &sum)
                .into_iter()
                .map(|power| (2.0 * order + 1.0) * power)
                .collect()
        })
    }
}

type Harmonic = fn([f32; 3]) -> f32;

const QUADRUPOLE: [Harmonic; 5] = [
    |[_, _, z]| 1.5 * z * z - 0.5,
    |[x, _, z]| 3f32.sqrt() * x * z,
    |[_, y, z]| 3f32.sqrt() * y * z,
    |[x, y, _]| 3f32.sqrt() / 2.0 * (x * x - y * y),
    |[x, y, _]| 3f32.sqrt() * x * y,
];

const HEXADECAPOLE: [Harmonic; 9] = [
    |[_, _, z]| (35.0 * z.powi(4) - 30.0 * z * z + 3.0) / 8.0,
    |[x, _, z]| 10f32.sqrt() / 4.0 * x * z * (7.0 * z * z - 3.0),
    |[_, y, z]| 10f32.sqrt() / 4.0 * y * z * (7.0 * z * z - 3.0),
    |[x, y, z]| 5f32.sqrt() / 4.0 * (x * x - y * y) * (7.0 * z * z - 1.0),
    |[x, y, z]| 5f32.sqrt() / 2.0 * x * y * (7.0 * z * z - 1.0),
    |[x, y, z]| 70f32.sqrt() / 4.0 * x * z * (x * x - 3.0 * y * y),
    |[x, y, z]| 70f32.sqrt() / 4.0 * y * z * (3.0 * x * x - y * y),
    |[x, y, _]| 35f32.sqrt() / 8.0 * (x.powi(4) - 6.0 * x * x * y * y + y.powi(4)),
    |[x, y, _]| 35f32.sqrt() / 2.0 * x * y * (x * x - y * y),
];

/// For each estimate: the truth's spectrum, its own, and their cross-spectrum.
#[derive(Clone, Default)]
pub(super) struct SpectraTally(Vec<[Vec<f64>; 3]>);

/// Means over the estimates, by bin.
#[derive(Clone, Debug, Serialize)]
pub struct Spectra {
    pub power_truth: Vec<f64>,
    pub power: Vec<f64>,
    pub cross: Vec<f64>,
    pub correlation: Vec<f64>,
    pub power_ratio: Vec<f64>,
    /// σ of that ratio among the estimates.
    pub power_ratio_sigma: Vec<f64>,
}

impl SpectraTally {
    /// The spectra of a vector are summed over its components.
    pub fn add(&mut self, meter: &Spectrometer, truth: &[Modes], estimate: &[Modes]) {
        let sum = |a: &[Modes], b: &[Modes]| {
            let parts: Vec<_> = a.iter().zip(b).map(|(a, b)| meter.power(a, b)).collect();
            mean_of_curves(parts.iter())
                .into_iter()
                .map(|mean| mean * parts.len() as f64)
                .collect()
        };
        self.0.push([
            sum(truth, truth),
            sum(estimate, estimate),
            sum(truth, estimate),
        ]);
    }

    pub fn finish(&self) -> Spectra {
        let [power_truth, power, cross] =
            [0, 1, 2].map(|kind| mean_of_curves(self.0.iter().map(|spectra| &spectra[kind])));
        let by_bin = |value: &dyn Fn(usize) -> f64| (0..power.len()).map(value).collect::<Vec<_>>();
        let power_ratio = by_bin(&|bin| power[bin] / power_truth[bin]);
        let squares = |bin: usize| {
            self.0
                .iter()
                .map(|[truth, own, _]| (own[bin] / truth[bin] - power_ratio[bin]).powi(2))
                .sum::<f64>()
        };
        let power_ratio_sigma =
            by_bin(&|bin| (squares(bin) / (self.0.len().max(2) - 1) as f64).sqrt());
        let correlation = by_bin(&|bin| cross[bin] / (power[bin] * power_truth[bin]).sqrt());
        Spectra {
            power_truth,
            power,
            cross,
            correlation,
            power_ratio,
            power_ratio_sigma,
        }
    }
}

pub(super) fn mean_of_curves<'a>(curves: impl ExactSizeIterator<Item = &'a Vec<f64>>) -> Vec<f64> {
    let (count, mut mean) = (curves.len() as f64, Vec::new());
    for curve in curves {
        mean.resize(curve.len(), 0.0);
        mean.iter_mut()
            .zip(curve)
            .for_each(|(mean, value)| *mean += value / count);
    }
    mean
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::BoxSize;
    use crate::sky::Rotation;

    /// For a distant observer and modes of one size, P₂/P₀ = (4β/3 + 4β²/7)/(1 + 2β/3 + β²/5), and P₄ has 8β²/35.
    #[test]
    fn kaisers_multipoles_about_an_oblique_line_of_sight() {
        let (grid, beta, sight) = (32, 0.6, [2.0 / 7.0, -3.0 / 7.0, 6.0 / 7.0]);
        let frame = Frame {
            grid,
            box_size: BoxSize::QUIJOTE,
            observer: sight.map(|r| -1e8 * r),
            rotation: Rotation::identity().into(),
        };
        let meter = Spectrometer::new(frame, 1.0);
        let mu_squared = |n: [i32; 3]| {
            (0..3)
                .map(|a| f64::from(n[a]) * sight[a])
                .sum::<f64>()
                .powi(2)
                / norm_squared(n).max(1) as f64
        };
        let modes = Modes::from_fn(grid, |n, _| ((1.0 + beta * mu_squared(n)) as f32).into());
        let [quadrupole, hexadecapole] = meter.multipoles(&meter.fft.inverse(&modes), &modes);
        let sum = |spectrum: &[f64]| spectrum[6..].iter().sum::<f64>();
        let scale =
            (1.0 + 2.0 * beta / 3.0 + beta * beta / 5.0) / sum(&meter.power(&modes, &modes));
        assert!(
            (sum(&quadrupole) * scale - 4.0 * beta / 3.0 - 4.0 * beta * beta / 7.0).abs() < 0.01
        );
        assert!((sum(&hexadecapole) * scale - 8.0 * beta * beta / 35.0).abs() < 0.01);
        let (a, b) = (sight.map(|x| x as f32), [0.6, 0.0, -0.8]);
        let mu: f32 = (0..3).map(|i| a[i] * b[i]).sum();
        assert!(
            (HEXADECAPOLE.iter().map(|y| y(a) * y(b)).sum::<f32>()
                - HEXADECAPOLE[0]([0.0, 0.0, mu]))
            .abs()
                < 1e-6
        );
    }
}
