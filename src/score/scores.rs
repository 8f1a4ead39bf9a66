//! Scores of posterior samples against the true initial conditions.
//!
//! Each is computed for every sample and then averaged. Spectra use bins 1 to N/2, with no window
//! removed.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Metric;
use super::calibration::{Tally, shape};
use crate::grid::cross_spectrum;
use crate::grid::{Field, mean_and_variance};
use crate::kernels::fft::{Fft3, Modes};

#[derive(Clone, Debug)]
pub struct Scores {
    /// By [`Metric`], and not finite where one is undefined.
    values: [f64; Metric::ALL.len()],
    pub pairs: usize,
    pub samples: usize,
    pub curves: Curves,
}

impl Scores {
    pub fn get(&self, metric: Metric) -> Option<f64> {
        Some(self.values[metric as usize]).filter(|value| value.is_finite())
    }

    pub fn formatted(&self, metric: Metric) -> String {
        self.get(metric)
            .map_or("none".into(), |value| format!("{value:.4}"))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Curves {
    /// In h/Mpc.
    pub k: Vec<f64>,
    pub power_truth: Band,
    pub power_sample: Band,
    pub correlation: Band,
    pub transfer: Band,
    /// In each bin of k.
    pub spread_skill: Vec<f64>,
    /// The share of cells with 0 to M samples below the truth.
    pub rank_histogram: Vec<f64>,
}

/// For each bin: the mean of several curves, and the range of their central 95%.
#[derive(Clone, Debug, Serialize)]
pub struct Band {
    pub mean: Vec<f64>,
    pub low: Vec<f64>,
    pub high: Vec<f64>,
}

impl Band {
    pub fn line(values: Vec<f64>) -> Self {
        Self {
            low: values.clone(),
            high: values.clone(),
            mean: values,
        }
    }

    fn of(curves: &[Vec<f64>]) -> Self {
        let mut band = Self {
            mean: Vec::new(),
            low: Vec::new(),
            high: Vec::new(),
        };
        for bin in 0..curves[0].len() {
            let mut values: Vec<f64> = curves.iter().map(|curve| curve[bin]).collect();
            values.sort_by(f64::total_cmp);
            let quantile = |q: f64| {
                let position = q * (values.len() - 1) as f64;
                let (below, above) = (
                    values[position.floor() as usize],
                    values[position.ceil() as usize],
                );
                below + position.fract() * (above - below)
            };
            band.mean.push(mean(values.iter().copied()));
            band.low.push(quantile(0.025));
            band.high.push(quantile(0.975));
        }
        band
    }
}

/// Collects scores pair by pair and sample by sample, holding one ensemble at a time.
#[derive(Default)]
pub struct Scorer {
    k: Vec<f64>,
    power_truth: Vec<Vec<f64>>,
    power_sample: Vec<Vec<f64>>,
    correlation: Vec<Vec<f64>>,
    transfer: Vec<Vec<f64>>,
    /// The values, for each sample or each pair, of the metrics that are plain means.
    terms: [Vec<f64>; Metric::ALL.len()],
    ranks: Vec<Vec<f64>>,
    /// For each pair, (1 + 1/M) × the ensemble's variance and the square error of its mean, over the
    /// truth's variance: in all, and then in each bin.
    spread_and_error: Vec<Vec<[f64; 2]>>,
}

impl Scorer {
    /// `draw` passes each of this truth's samples, at least one, to the function that it is given.
    pub fn add_pair(
        &mut self,
        truth: &Field,
        draw: impl FnOnce(&mut dyn FnMut(&Field)) -> Result<()>,
    ) -> Result<()> {
        let (_, variance) = mean_and_variance(truth.values());
        ensure!(
            variance > 0.0,
            "the truth is constant, so no score is defined"
        );
        let (fft, bins) = (Fft3::new(truth.grid()), truth.grid() / 2);
        let spectrum = |a: &Modes, b: &Modes| cross_spectrum(a, b, truth.box_size());
        let true_modes = fft.forward(truth.values());
        let true_spectrum = spectrum(&true_modes, &true_modes);
        let true_power = &true_spectrum.power[..bins];
        let mean_power = mean(true_power.iter().copied());
        let relative_error = |values: &[f32]| {
            mean(
                values
                    .iter()
                    .zip(truth.values())
                    .map(|(a, b)| f64::from(a - b).powi(2)),
            ) / variance
        };

        let error_power = |modes: &Modes| {
            let error = Modes::from_fn(truth.grid(), |_, i| {
                modes.values()[i] - true_modes.values()[i]
            });
            spectrum(&error, &error).power
        };

        let (mut tally, mut summed_error_power) = (Tally::new(truth.values()), vec![0.0; bins]);
        draw(&mut |sample| {
            tally.add(sample.values());
            let modes = fft.forward(sample.values());
            let (power, cross) = (
                spectrum(&modes, &modes).power,
                spectrum(&modes, &true_modes).power,
            );
            let misfit = |reference: &dyn Fn(usize) -> f64| {
                mean((0..bins).map(|b| (true_power[b] - reference(b)).powi(2)))
            };
            // The paper's Eq. 19, on fields divided by the truth's σ.
            self.record(
                [Metric::Vrmse],
                [(relative_error(sample.values()) / (1.0 + 1e-6)).sqrt()],
            );
            self.record(
                [Metric::R2],
                [1.0 - misfit(&|b| power[b]) / misfit(&|_| mean_power)],
            );
            self.record([Metric::Skewness, Metric::Kurtosis], shape(sample.values()));
            summed_error_power
                .iter_mut()
                .zip(error_power(&modes))
                .for_each(|(sum, power)| *sum += power);
            self.correlation.push(
                (0..bins)
                    .map(|b| cross[b] / (power[b] * true_power[b]).sqrt())
                    .collect(),
            );
            self.transfer.push(
                (0..bins)
                    .map(|b| (power[b] / true_power[b]).sqrt())
                    .collect(),
            );
            self.power_sample.push(power[..bins].to_vec());
        })?;

        let (ensemble, count) = (&tally.ensemble, tally.ensemble.count() as f64);
        let overall = [
            mean(ensemble.variance().map(f64::from)) / variance,
            relative_error(ensemble.mean()),
        ];
        // Σ|eᵢ − ē|² = Σ|eᵢ|² − M|ē|², for the samples' errors e.
        let in_bin = |(sum, of_mean): (&f64, f64)| {
            [
                (sum - count * of_mean).max(0.0) / (count - 1.0) / variance,
                of_mean / variance,
            ]
        };
        let by_bin = summed_error_power
            .iter()
            .zip(error_power(&fft.forward(ensemble.mean())))
            .map(in_bin);
        let terms = std::iter::once(overall)
            .chain(by_bin)
            .map(|[spread, error]| [(1.0 + 1.0 / count) * spread, error]);
        self.spread_and_error.push(terms.collect());
        self.record([Metric::Crps], [tally.crps() / variance.sqrt()]);
        self.record([Metric::Coverage68, Metric::Coverage95], tally.coverage());
        self.record(
            [Metric::SkewnessTruth, Metric::KurtosisTruth],
            shape(truth.values()),
        );
        self.ranks.push(tally.ranks());
        self.k = true_spectrum.k[..bins].to_vec();
        self.power_truth.push(true_power.to_vec());
        Ok(())
    }

    fn record<const N: usize>(&mut self, metrics: [Metric; N], values: [f64; N]) {
        metrics
            .into_iter()
            .zip(values)
            .for_each(|(metric, value)| self.terms[metric as usize].push(value));
    }

    pub fn finish(self) -> Scores {
        let spread_skill = |index: usize| {
            let [spread, error] =
                [0, 1].map(|term| mean(self.spread_and_error.iter().map(|pair| pair[index][term])));
            (spread / error).sqrt()
        };
        let value = |metric| match metric {
            Metric::SpreadSkill => spread_skill(0),
            Metric::Ck => mean(self.correlation.iter().flatten().copied()),
            Metric::Tk => {
                1.0 - mean(
                    self.transfer
                        .iter()
                        .flatten()
                        .map(|transfer| (transfer - 1.0).abs()),
                )
            }
            _ => mean(self.terms[metric as usize].iter().copied()),
        };
        Scores {
            values: Metric::ALL.map(value),
            pairs: self.power_truth.len(),
            samples: self.power_sample.len() / self.power_truth.len(),
            curves: Curves {
                spread_skill: (1..=self.k.len()).map(spread_skill).collect(),
                rank_histogram: Band::of(&self.ranks).mean,
                k: self.k,
                power_truth: Band::of(&self.power_truth),
                power_sample: Band::of(&self.power_sample),
                correlation: Band::of(&self.correlation),
                transfer: Band::of(&self.transfer),
            },
        }
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::BoxSize;
    use crate::runtime::random::{Stream, normal_values};

    /// Scores fields 0.003 (0.8 s + `spread` n), which share s, against a truth with spread 0.6.
    fn scores(spread: f32, samples: u64) -> Scores {
        let noise = |seed| normal_values(Stream::new(seed), 32 * 32 * 32);
        let field = |seed, spread: f32| {
            let values = noise(0)
                .into_iter()
                .zip(noise(seed))
                .map(|(s, n)| 0.003 * (0.8 * s + spread * n));
            Field::new(values.collect(), 32, BoxSize::QUIJOTE).unwrap()
        };
        let mut scorer = Scorer::default();
        let draw = |add: &mut dyn FnMut(&Field)| {
            (0..samples).for_each(|index| add(&field(2 + index, spread)));
            Ok(())
        };
        scorer.add_pair(&field(1, 0.6), draw).unwrap();
        scorer.finish()
    }

    #[test]
    fn an_exact_posterior_gets_its_analytic_scores() {
        let exact = scores(0.6, 4);
        // For two draws of σ = 0.6, the root-mean-square distance is σ√2 and the CRPS is σ/√π.
        for (metric, value, tolerance) in [
            (Metric::Vrmse, 0.6 * 2f64.sqrt(), 0.01),
            (Metric::Ck, 0.64, 0.03),
            (Metric::Tk, 1.0, 0.04),
            (Metric::SpreadSkill, 1.0, 0.01),
            (Metric::Crps, 0.6 / std::f64::consts::PI.sqrt(), 0.005),
            (Metric::Coverage68, 0.683, 0.01),
            (Metric::Coverage95, 0.95, 0.005),
            (Metric::Kurtosis, 0.0, 0.06),
        ] {
            assert!(
                (exact.get(metric).unwrap() - value).abs() < tolerance,
                "{metric:?} in {exact:?}"
            );
        }
        assert!(
            exact
                .curves
                .rank_histogram
                .iter()
                .all(|share| (share - 0.2).abs() < 0.01)
        );
        assert!(
            exact.curves.spread_skill[6..]
                .iter()
                .all(|ratio| (ratio - 1.0).abs() < 0.08)
        );
    }

    #[test]
    fn collapse_flatters_vrmse_but_shows_in_spread_and_transfer() {
        let collapsed = scores(0.0, 4);
        let [vrmse, tk] = [Metric::Vrmse, Metric::Tk].map(|metric| collapsed.get(metric).unwrap());
        assert!((vrmse - 0.6).abs() < 0.01 && (tk - 0.8).abs() < 0.03);
        assert_eq!(
            [Metric::SpreadSkill, Metric::Coverage95].map(|metric| collapsed.get(metric)),
            [Some(0.0); 2]
        );
        assert_eq!(collapsed.curves.rank_histogram[1..4], [0.0; 3]);
        assert_eq!(
            [Metric::SpreadSkill, Metric::Crps].map(|metric| scores(0.6, 1).get(metric)),
            [None; 2]
        );
    }
}
