//! Predicts one number of a box, such as its growth, from a few others.

use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

/// A quadratic in a box's spectrum or in its cosmological parameters.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Regression {
    centre: Vec<f64>,
    scales: Vec<f64>,
    weights: Vec<f64>,
    /// This is the error for boxes that are left out of the fit.
    pub scatter: f64,
}

/// A ridge regression of one strength.
struct Trial {
    weights: DVector<f64>,
    /// The mean square error when each box is left out in turn.
    left_out_variance: f64,
}

impl Regression {
    /// Fits by ridge regression, with the strength that best predicts each box from the others.
    pub fn fit(inputs: &[impl AsRef<[f64]>], values: &[f64], inputs_share_a_unit: bool) -> Self {
        let inputs: Vec<&[f64]> = inputs.iter().map(AsRef::as_ref).collect();
        let model = Self::standardising(&inputs, inputs_share_a_unit);
        let terms: Vec<DVector<f64>> = inputs.iter().map(|inputs| model.terms(inputs)).collect();
        let design = DMatrix::from_columns(&terms);
        let wanted = DVector::from_column_slice(values);

        // With more terms than boxes, a weak ridge can pass by luck and then extrapolate wildly.
        let weakest = if design.nrows() > values.len() {
            -3
        } else {
            -8
        };
        let best = (weakest..=8)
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

    /// Makes a model with no weights, which centres and scales the inputs.
    fn standardising(inputs: &[&[f64]], inputs_share_a_unit: bool) -> Self {
        let used = inputs[0].len();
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

    /// Predicts the value for the mean of the inputs.
    pub fn at_centre(&self) -> f64 {
        self.predict(&self.centre)
    }

    pub fn predict(&self, inputs: &[f64]) -> f64 {
        self.terms(inputs)
            .iter()
            .zip(&self.weights)
            .map(|(term, weight)| term * weight)
            .sum()
    }

    /// Gives the square of a value's error, over that of the scatter.
    pub fn chi_squared(&self, inputs: &[f64], value: f64) -> f64 {
        ((value - self.predict(inputs)) / self.scatter.max(1e-6)).powi(2)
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
