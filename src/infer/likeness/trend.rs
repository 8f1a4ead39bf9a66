//! How a statistic changes with the spectrum's height and tilt, over a model's boxes.

use nalgebra::{DMatrix, DVector};

use super::allowance::Scatter;
use crate::infer::least_squares::ridge_solve;

/// With ν degrees of freedom, the excess scatter is widened by 1 + this/ν, as Student's t is.
const FEW_BOXES_WIDENING: f64 = 5.0;
/// A trend needs this many boxes for each of its terms.
const BOXES_PER_TERM: usize = 3;
/// A trend is a constant, a plane or a quadratic.
const TREND_TERMS: [usize; 3] = [1, 3, 6];

/// A statistic's least-squares fit over a model's boxes.
pub(super) struct Trend {
    pub weights: Vec<f64>,
    boxes: usize,
    freedom: f64,
    /// This is the variance about the trend.
    scatter_squared: f64,
}

impl Trend {
    /// Fits each box's value to as many of its `terms` as best predict a new box.
    pub fn best(terms: &[[f64; 6]], values: &DVector<f64>, has_trend: bool) -> Self {
        let mut best = Self::fitted(terms, values, 1);
        for count in TREND_TERMS {
            if !has_trend || count * BOXES_PER_TERM > terms.len() {
                break;
            }
            let trend = Self::fitted(terms, values, count);
            if trend.cost() < best.cost() {
                best = trend;
            }
        }
        best
    }

    fn fitted(terms: &[[f64; 6]], values: &DVector<f64>, count: usize) -> Self {
        let design = DMatrix::from_fn(terms.len(), count, |row, term| terms[row][term]);
        let weights = ridge_solve(design.tr_mul(&design), &design.tr_mul(values), 1e-12);
        let freedom = (terms.len() - count).max(1) as f64;
        Self {
            scatter_squared: (values - design * &weights).norm_squared() / freedom,
            weights: weights.as_slice().to_vec(),
            boxes: terms.len(),
            freedom,
        }
    }

    /// Gives the factor by which the trend's own error raises a new box's variance.
    fn inflation(&self) -> f64 {
        1.0 + self.weights.len() as f64 / self.boxes as f64
    }

    /// Gives Schwarz's criterion, by which a term must explain more than chance would.
    fn cost(&self) -> f64 {
        let boxes = self.boxes as f64;
        let squares = self.scatter_squared * self.freedom;
        boxes * squares.ln() + self.weights.len() as f64 * boxes.ln()
    }

    /// Gives a new box's scatter about the trend, given how much it would be by `chance`.
    pub fn scatter(&self, chance: f64, cosmology_varies: bool) -> Scatter {
        // A measured variance is itself uncertain, and only what lies beyond its error is excess.
        let explained = chance * chance * (1.0 + (2.0 / self.freedom).sqrt());
        let excess = (self.scatter_squared - explained).max(0.0).sqrt();
        let widening = 1.0 + FEW_BOXES_WIDENING / self.freedom;
        let inflation = self.inflation().sqrt();
        Scatter {
            chance: inflation * chance,
            excess: inflation * widening * excess,
            cosmology_varies,
        }
    }
}
