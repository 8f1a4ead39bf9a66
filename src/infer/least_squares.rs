//! Linear least squares, from sums of products that the caller has taken.

use nalgebra::{DMatrix, DVector};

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
