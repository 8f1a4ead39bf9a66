//! The growth a from the observation's time back to the start, which depends on Ω_m.

use anyhow::{Result, ensure};
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::features::Scene;
use super::summary::ENOUGH_BOXES;
use crate::cosmology::Cosmology;
use crate::kernels::fft::{Modes, WaveVector, shell_sums};

/// ln a as a quadratic in a box's spectrum or its cosmological parameters.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct GrowthModel {
    centre: Vec<f64>,
    scales: Vec<f64>,
    weights: Vec<f64>,
    /// The error in ln a for boxes left out of the fit.
    pub scatter: f64,
}

impl GrowthModel {
    /// Ridge regression, with the strength that predicts best when each box is left out in turn.
    pub fn fit(inputs: &[Vec<f64>], log_growths: &[f64], inputs_share_a_unit: bool) -> Self {
        let (boxes, size) = (
            inputs.len(),
            if inputs.len() < ENOUGH_BOXES {
                0
            } else {
                inputs[0].len()
            },
        );
        let columns = DMatrix::from_fn(boxes, size, |row, column| inputs[row][column]);
        let variances: Vec<f64> = columns
            .column_iter()
            .map(|column| column.variance())
            .collect();
        let scale = |own: &f64| {
            let variance = if inputs_share_a_unit {
                variances.iter().sum()
            } else {
                own * size as f64
            };
            // A parameter that is fixed in training says nothing.
            if variance > 1e-12 {
                variance.sqrt().recip()
            } else {
                0.0
            }
        };
        let centre = columns.column_iter().map(|column| column.mean()).collect();
        let model = Self {
            centre,
            scales: variances.iter().map(scale).collect(),
            ..Self::default()
        };

        let design = DMatrix::from_columns(
            &inputs
                .iter()
                .map(|inputs| model.terms(inputs))
                .collect::<Vec<_>>(),
        );
        let wanted = DVector::from_column_slice(log_growths);
        let trial = |half_decades: i32| {
            let mut normal = &design * design.transpose();
            (1..normal.nrows())
                .for_each(|term| normal[(term, term)] += 10f64.powf(f64::from(half_decades) / 2.0));
            let influence = normal.cholesky()?.solve(&design);
            let weights = &influence * &wanted;
            let left_out = |i: usize| {
                let leverage = design.column(i).dot(&influence.column(i));
                (wanted[i] - design.column(i).dot(&weights)) / (1.0 - leverage).max(1e-6)
            };
            Some((
                (0..boxes).map(|i| left_out(i).powi(2)).sum::<f64>() / boxes as f64,
                weights,
            ))
        };
        let (variance, weights) = (-8..=8)
            .filter_map(trial)
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .expect("a ridge makes it positive definite");
        Self {
            weights: weights.iter().copied().collect(),
            scatter: variance.sqrt(),
            ..model
        }
    }

    pub fn predict(&self, inputs: &[f64]) -> f64 {
        self.terms(inputs)
            .iter()
            .zip(&self.weights)
            .map(|(term, weight)| term * weight)
            .sum()
    }

    /// 1, the scaled inputs, and their products.
    fn terms(&self, inputs: &[f64]) -> DVector<f64> {
        let scaled = self
            .centre
            .iter()
            .zip(&self.scales)
            .zip(inputs)
            .map(|((centre, scale), x)| (x - centre) * scale);
        let z: Vec<f64> = std::iter::once(1.0).chain(scaled).collect();
        DVector::from_vec(
            (0..z.len())
                .flat_map(|i| z[i..].iter().map(|other| z[i] * other).collect::<Vec<_>>())
                .collect(),
        )
    }
}

/// Each parameter's lowest and highest value in training.
#[derive(Serialize, Deserialize)]
pub(super) struct CosmologyRange([[f64; 2]; 6]);

impl CosmologyRange {
    pub fn of(cosmologies: &[Cosmology]) -> Result<Self> {
        let span = |index: usize| {
            let values = cosmologies
                .iter()
                .map(|cosmology| cosmology.values()[index]);
            values.fold([f64::MAX, f64::MIN], |[low, high], value| {
                [low.min(value), high.max(value)]
            })
        };
        let range = Self(std::array::from_fn(span));
        ensure!(
            cosmologies.len() >= ENOUGH_BOXES || range.0.iter().all(|[low, high]| low == high),
            "physics.cosmology is given, but learning its effect takes {ENOUGH_BOXES} training pairs, and there are {}",
            cosmologies.len()
        );
        Ok(range)
    }

    /// A quadratic can be trusted a little way past its data, and a fixed parameter only to its rounding.
    pub fn check(&self, cosmology: Cosmology) -> Result<()> {
        for ((name, value), [low, high]) in
            Cosmology::NAMES.iter().zip(cosmology.values()).zip(self.0)
        {
            let slack = (0.25 * (high - low)).max(0.025 * high.abs());
            ensure!(
                (low - slack..=high + slack).contains(&value),
                "{name} is {value}, but the model was trained only from {low:.4} to {high:.4}"
            );
        }
        Ok(())
    }
}

/// The a that brings a·`mean` closest to `target`.
pub(super) fn best_fit(target: &Modes, mean: &Modes) -> f64 {
    let [_, cross, mean_power] = products(target, mean, usize::MAX, |_| 1.0);
    cross / mean_power
}

/// A first a, from scales so large that they grow linearly. It puts μ in physical units.
pub(super) fn on_large_scales(target: &Modes, scene: &Scene) -> Result<f64> {
    let windows =
        [scene.setting.target_scheme, scene.setting.scheme].map(|scheme| scheme.window(scene.grid));
    let kaiser = |[x, y, z]: WaveVector| {
        1.0 + scene.shift_rate() * (z * z) as f32 / (x * x + y * y + z * z) as f32
    };
    let reach = (scene.grid / 4).clamp(3, 5);
    let [power, cross, _] = products(target, &scene.delta(), reach * reach, |n| {
        windows[0](n) / windows[1](n) / kaiser(n)
    });
    ensure!(
        cross > 0.0,
        "its two fields are unrelated on the largest scales"
    );
    Ok(power / cross)
}

/// Σ|a|², Σ Re(a b*) and Σ|b|² over 0 < |n|² < `limit`, with b times `gain`.
fn products(
    a: &Modes,
    b: &Modes,
    limit: usize,
    gain: impl Fn(WaveVector) -> f32 + Sync,
) -> [f64; 3] {
    let term = |n, i: usize| {
        let (a, b) = (a.values()[i], b.values()[i] * gain(n));
        [a.norm_sqr(), (a * b.conj()).re, b.norm_sqr()].map(f64::from)
    };
    shell_sums(
        a.grid(),
        1,
        |n2| (1..limit).contains(&n2).then_some(0),
        term,
    )[0]
}
