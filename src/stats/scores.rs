//! Scores of posterior samples against the true initial conditions.
//!
//! Each is computed for every sample and then averaged. Spectra use bins 1 to N/2, with no window
//! removed.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Ensemble, cross_spectrum};
use crate::fft::{Fft3, Modes};
use crate::field::{Field, mean_and_variance};

#[derive(Clone, Debug)]
pub struct Scores {
    /// The paper's Eq. 19, on fields divided by the truth's σ.
    pub vrmse: f64,
    /// The mean over bins of C(k) = P₁₂/√(P₁₁P₂₂).
    pub ck: f64,
    /// 1 − the mean over bins of |T(k) − 1|, with T = √(P_sample/P_true).
    pub tk: f64,
    /// R² of the sample's P(k), with the truth's as the reference.
    pub r2: f64,
    /// √((1 + 1/M) × ensemble variance ÷ squared error of the ensemble mean). It needs M ≥ 2.
    pub spread_skill: Option<f64>,
    pub pairs: usize,
    pub samples: usize,
    pub curves: Curves,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Vrmse,
    SpreadSkill,
    Ck,
    Tk,
    R2,
}

impl Metric {
    pub const ALL: [Self; 5] = [Self::Vrmse, Self::SpreadSkill, Self::Ck, Self::Tk, Self::R2];

    pub fn name(self) -> &'static str {
        ["vrmse", "spread_skill", "ck", "tk", "r2"][self as usize]
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Vrmse => "a sample's error over the truth's σ; lower is better if spread_skill is near 1",
            Self::SpreadSkill => "1 if the error bars are right, less if too small; needs two samples",
            Self::Ck => "mean cross-correlation C(k); 1 is perfect",
            Self::Tk => "1 − mean |T(k) − 1|; 1 is perfect",
            Self::R2 => "R² of the power spectrum; 1 is perfect",
        }
    }
}

impl Scores {
    pub fn get(&self, metric: Metric) -> Option<f64> {
        [Some(self.vrmse), self.spread_skill, Some(self.ck), Some(self.tk), Some(self.r2)][metric as usize]
    }

    pub fn formatted(&self, metric: Metric) -> String {
        self.get(metric).map_or("none".into(), |value| format!("{value:.4}"))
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
        Self { low: values.clone(), high: values.clone(), mean: values }
    }

    fn of(curves: &[Vec<f64>]) -> Self {
        let mut band = Self { mean: Vec::new(), low: Vec::new(), high: Vec::new() };
        for bin in 0..curves[0].len() {
            let mut values: Vec<f64> = curves.iter().map(|curve| curve[bin]).collect();
            values.sort_by(f64::total_cmp);
            let quantile = |q: f64| {
                let position = q * (values.len() - 1) as f64;
                let (below, above) = (values[position.floor() as usize], values[position.ceil() as usize]);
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
    vrmse: Vec<f64>,
    r2: Vec<f64>,
    /// Summed over pairs, each in units of its truth's variance.
    spread: f64,
    error_of_mean: f64,
}

impl Scorer {
    /// `draw` passes each of this truth's samples, at least one, to the function that it is given.
    pub fn add_pair(&mut self, truth: &Field, draw: impl FnOnce(&mut dyn FnMut(&Field)) -> Result<()>) -> Result<()> {
        let (_, variance) = mean_and_variance(truth.values());
        ensure!(variance > 0.0, "the truth is constant, so no score is defined");
        let (fft, bins) = (Fft3::new(truth.grid()), truth.grid() / 2);
        let spectrum = |a: &Modes, b: &Modes| cross_spectrum(a, b, truth.box_size());
        let true_modes = fft.forward(truth.values());
        let true_spectrum = spectrum(&true_modes, &true_modes);
        let true_power = &true_spectrum.power[..bins];
        let mean_power = mean(true_power.iter().copied());
        let relative_error =
            |values: &[f32]| mean(values.iter().zip(truth.values()).map(|(a, b)| f64::from(a - b).powi(2))) / variance;

        let mut ensemble = Ensemble::new(truth.values().len());
        draw(&mut |sample| {
            ensemble.add(sample.values());
            let modes = fft.forward(sample.values());
            let (power, cross) = (spectrum(&modes, &modes).power, spectrum(&modes, &true_modes).power);
            let misfit =
                |reference: &dyn Fn(usize) -> f64| mean((0..bins).map(|b| (true_power[b] - reference(b)).powi(2)));
            self.vrmse.push((relative_error(sample.values()) / (1.0 + 1e-6)).sqrt());
            self.r2.push(1.0 - misfit(&|b| power[b]) / misfit(&|_| mean_power));
            self.correlation.push((0..bins).map(|b| cross[b] / (power[b] * true_power[b]).sqrt()).collect());
            self.transfer.push((0..bins).map(|b| (power[b] / true_power[b]).sqrt()).collect());
            self.power_sample.push(power[..bins].to_vec());
        })?;

        self.spread += (1.0 + 1.0 / ensemble.count() as f64) * mean(ensemble.variance().map(f64::from)) / variance;
        self.error_of_mean += relative_error(ensemble.mean());
        self.k = true_spectrum.k[..bins].to_vec();
        self.power_truth.push(true_power.to_vec());
        Ok(())
    }

    pub fn finish(self) -> Scores {
        Scores {
            vrmse: mean(self.vrmse.iter().copied()),
            ck: mean(self.correlation.iter().flatten().copied()),
            tk: 1.0 - mean(self.transfer.iter().flatten().map(|transfer| (transfer - 1.0).abs())),
            r2: mean(self.r2.iter().copied()),
            spread_skill: Some((self.spread / self.error_of_mean).sqrt()).filter(|ratio| ratio.is_finite()),
            pairs: self.power_truth.len(),
            samples: self.vrmse.len() / self.power_truth.len(),
            curves: Curves {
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
    use crate::field::BoxSize;
    use crate::random::{Stream, normal_values};

    /// Scores fields 0.003 (0.8 s + `spread` n), which share s, against a truth with spread 0.6.
    fn scores(spread: f32, samples: u64) -> Scores {
        let noise = |seed| normal_values(Stream::new(seed), 32 * 32 * 32);
        let field = |seed, spread: f32| {
            let values = noise(0).into_iter().zip(noise(seed)).map(|(s, n)| 0.003 * (0.8 * s + spread * n));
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
        assert!((exact.vrmse - 0.6 * 2f64.sqrt()).abs() < 0.01, "{exact:?}");
        assert!((exact.ck - 0.64).abs() < 0.03 && exact.tk > 0.96);
        assert!((exact.spread_skill.unwrap() - 1.0).abs() < 0.01);
    }

    #[test]
    fn collapse_flatters_vrmse_but_shows_in_spread_and_transfer() {
        let collapsed = scores(0.0, 4);
        assert!((collapsed.vrmse - 0.6).abs() < 0.01 && (collapsed.tk - 0.8).abs() < 0.03);
        assert_eq!(collapsed.spread_skill, Some(0.0));
        assert_eq!(scores(0.6, 1).spread_skill, None);
    }
}
