//! The growth a from the observation's time back to the start, which depends on Ω_m.

use anyhow::{Result, ensure};
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::observed::ObservedBox;
use super::summary::ENOUGH_BOXES;
use crate::cosmology::Cosmology;
use crate::grid::{Filter, Modes, Shells};

/// ln a as a quadratic in a box's spectrum or its cosmological parameters.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct GrowthModel {
    centre: Vec<f64>,
    scales: Vec<f64>,
    weights: Vec<f64>,
    /// The error in ln a for boxes left out of the fit.
    pub scatter: f64,
}

/// A ridge regression of one strength.
struct Trial {
    weights: DVector<f64>,
    /// The mean square error when each box is left out in turn.
    left_out_variance: f64,
}

impl GrowthModel {
    /// Fits by ridge regression, with the strength that best predicts each box from the others.
    pub fn fit(inputs: &[&[f64]], log_growths: &[f64], inputs_share_a_unit: bool) -> Self {
        let model = Self::standardising(inputs, inputs_share_a_unit);
        let terms: Vec<DVector<f64>> = inputs.iter().map(|inputs| model.terms(inputs)).collect();
        let design = DMatrix::from_columns(&terms);
        let wanted = DVector::from_column_slice(log_growths);

        let best = (-8..=8)
            .map(|half_decades| 10_f64.powf(f64::from(half_decades) / 2.0))
            .filter_map(|ridge| Trial::new(&design, &wanted, ridge))
            .min_by(|a, b| a.left_out_variance.total_cmp(&b.left_out_variance))
            .expect("a ridge makes the equations positive definite");
        Self {
            weights: best.weights.iter().copied().collect(),
            scatter: best.left_out_variance.sqrt(),
            ..model
        }
    }

    /// Makes a model with no weights, which centres and scales the inputs. With few boxes it uses
    /// none.
    fn standardising(inputs: &[&[f64]], inputs_share_a_unit: bool) -> Self {
        let used = if inputs.len() < ENOUGH_BOXES {
            0
        } else {
            inputs[0].len()
        };
        let columns = DMatrix::from_fn(inputs.len(), used, |row, column| inputs[row][column]);
        let variances: Vec<f64> = columns
            .column_iter()
            .map(|column| column.variance())
            .collect();
        let scale = |own: &f64| {
            let variance = if inputs_share_a_unit {
                variances.iter().sum()
            } else {
                own * used as f64
            };
            // A parameter that is fixed in training says nothing.
            if variance > 1e-12 {
                variance.sqrt().recip()
            } else {
                0.0
            }
        };
        Self {
            centre: columns.column_iter().map(|column| column.mean()).collect(),
            scales: variances.iter().map(scale).collect(),
            ..Self::default()
        }
    }

    pub fn predict(&self, inputs: &[f64]) -> f64 {
        self.terms(inputs)
            .iter()
            .zip(&self.weights)
            .map(|(term, weight)| term * weight)
            .sum()
    }

    /// Lists 1, the scaled inputs, and their products.
    fn terms(&self, inputs: &[f64]) -> DVector<f64> {
        let mut scaled = vec![1.0];
        for ((input, centre), scale) in inputs.iter().zip(&self.centre).zip(&self.scales) {
            scaled.push((input - centre) * scale);
        }
        let mut terms = Vec::new();
        for (index, first) in scaled.iter().enumerate() {
            terms.extend(scaled[index..].iter().map(|second| first * second));
        }
        DVector::from_vec(terms)
    }
}

impl Trial {
    /// `design` has a column for each box. The constant term is not shrunk.
    fn new(design: &DMatrix<f64>, wanted: &DVector<f64>, ridge: f64) -> Option<Self> {
        let mut normal = design * design.transpose();
        for term in 1..normal.nrows() {
            normal[(term, term)] += ridge;
        }
        let influence = normal.cholesky()?.solve(design);
        let weights = &influence * wanted;

        let mut squares = 0.0;
        for (index, terms) in design.column_iter().enumerate() {
            let leverage = terms.dot(&influence.column(index));
            let left_out_error = (wanted[index] - terms.dot(&weights)) / (1.0 - leverage).max(1e-6);
            squares += left_out_error.powi(2);
        }
        Some(Self {
            weights,
            left_out_variance: squares / wanted.len() as f64,
        })
    }
}

/// Each parameter's lowest and highest value in training.
#[derive(Serialize, Deserialize)]
pub(super) struct CosmologyRange([[f64; 2]; 6]);

impl CosmologyRange {
    pub fn of(cosmologies: &[Cosmology]) -> Result<Self> {
        let mut spans = [[f64::MAX, f64::MIN]; 6];
        for cosmology in cosmologies {
            for ([low, high], value) in spans.iter_mut().zip(cosmology.values()) {
                *low = low.min(value);
                *high = high.max(value);
            }
        }
        let is_fixed = spans.iter().all(|[low, high]| low == high);
        ensure!(
            is_fixed || cosmologies.len() >= ENOUGH_BOXES,
            "physics.cosmology is given, but learning its effect takes {ENOUGH_BOXES} training \
             pairs, and there are {}",
            cosmologies.len()
        );
        Ok(Self(spans))
    }

    /// A quadratic can be trusted a little way past its data, and a fixed parameter only to its
    /// rounding.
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

/// Finds the a that brings a·`mean` closest to `target`. A mean has nothing at k = 0.
pub(super) fn best_fit(target: &Modes, mean: &Modes) -> Result<f64> {
    let [cross, mean_power] = Filter::sums([&target.cross(mean), &mean.power()])?;
    Ok(cross / mean_power)
}

/// Finds a first a, from scales so large that they grow linearly. It puts μ in physical units.
pub(super) fn on_large_scales(target: &Modes, observed: &ObservedBox) -> Result<f64> {
    let lattice = observed.lattice();
    let mu_squared = lattice.along_frequency(2, |n| (n * n) as f32) / lattice.norm_squared();
    let kaiser_boost = 1.0 + mu_squared * observed.model.line_of_sight_rate() as f32;
    let sharp = observed.model.sharpened(&observed.delta_modes(), 1);
    let linear = sharp * (lattice.window(observed.target_scheme) / kaiser_boost);

    let reach = (lattice.side() as u32 / 4).clamp(3, 5);
    let [power, cross] =
        Shells::single(1..reach * reach).sums([&target.power(), &target.cross(&linear)])?;
    ensure!(
        cross[0] > 0.0,
        "its two fields are unrelated on the largest scales"
    );
    Ok(power[0] / cross[0])
}
