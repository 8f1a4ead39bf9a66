//! A least-squares fit that is held near a known answer, by the estimator of James and Stein.
//!
//! Chance alone lets p coefficients lower the squared error of their own data by p σ², and they
//! raise it as much on other data. So of a step that gains G, the share 1 − p σ²/G is taken. In
//! expectation that is never worse than the whole step, and it is none if nothing was gained.

use nalgebra::{DMatrix, DVector};

use super::least_squares::{RIDGE, ridge_solve};

/// The sums of products from which some features' coefficients follow.
pub(super) struct NormalEquations {
    pub normal: DMatrix<f64>,
    pub right: DVector<f64>,
    /// This is the sum of the target's squares.
    pub target_energy: f64,
    /// This is how many real numbers the sums are over.
    pub data: usize,
}

impl NormalEquations {
    /// Solves them, with the feature in this `row` alone as the known answer.
    pub fn solve_near(&self, row: usize) -> DVector<f64> {
        let coefficients = self.right.len();
        let mut known = DVector::zeros(coefficients);
        known[row] = 1.0;
        let unexplained = &self.right - self.normal.column(row);
        let step = ridge_solve(self.normal.clone(), &unexplained, RIDGE);

        let known_error = self.target_energy - 2.0 * self.right[row] + self.normal[(row, row)];
        let gain = step.dot(&unexplained);
        let variance = (known_error - gain) / self.data.saturating_sub(coefficients).max(1) as f64;
        let by_chance = coefficients as f64 * variance.max(0.0);
        if gain <= by_chance {
            return known;
        }
        known + step * (1.0 - by_chance / gain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three orthonormal features have the coefficients (1, `second`, 0), and leave 100 in 103
    /// numbers. So σ² = 1, and chance gains 3.
    fn solution(second: f64) -> DVector<f64> {
        let equations = NormalEquations {
            normal: DMatrix::identity(3, 3),
            right: DVector::from_vec(vec![1.0, second, 0.0]),
            target_energy: 1.0 + second * second + 100.0,
            data: 103,
        };
        equations.solve_near(0)
    }

    #[test]
    fn a_step_is_taken_as_far_as_it_beats_chance() {
        assert_eq!(solution(1.5).as_slice(), [1.0, 0.0, 0.0]);
        let expected = DVector::from_vec(vec![1.0, 3.0 * (1.0 - 3.0 / 9.0), 0.0]);
        assert!((solution(3.0) - expected).norm() < 1e-5);
    }
}
