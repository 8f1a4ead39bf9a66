//! Linear least squares, from sums of products that the caller has taken.

use nalgebra::{DMatrix, DVector};

/// A stage's features are nearly collinear at low k, and some vanish on the Nyquist planes, hence a
/// slight ridge.
pub(super) const RIDGE: f64 = 1e-7;

/// Solves the normal equations, with each diagonal entry raised by this share of itself.
///
/// The ridge keeps nearly collinear features finite, and a feature that vanishes gets no weight.
/// Sums that are not finite give NaN.
pub fn ridge_solve(mut normal: DMatrix<f64>, right: &DVector<f64>, ridge: f64) -> DVector<f64> {
    let floor = 1e-14 * normal.diagonal().max() + f64::MIN_POSITIVE;
    normal.set_diagonal(&normal.diagonal().map(|entry| entry * (1.0 + ridge) + floor));
    match normal.cholesky() {
        Some(factor) => factor.solve(right),
        None => right.scale(f64::NAN),
    }
}
