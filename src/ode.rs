//! Fixed-step solvers for dx/dt = v(x, t). They know nothing of networks or cosmology.

use std::ops::{Add, Mul, Range};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Solver {
    Euler,
    Heun,
    Rk4,
}

impl Solver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Euler => "euler",
            Self::Heun => "heun",
            Self::Rk4 => "rk4",
        }
    }

    /// Evaluations of v in a step, which for these three is also the order of accuracy.
    pub fn evaluations(self) -> usize {
        match self {
            Self::Euler => 1,
            Self::Heun => 2,
            Self::Rk4 => 4,
        }
    }

    pub fn integrate<X>(self, mut x: X, span: Range<f64>, steps: usize, mut v: impl FnMut(X, f64) -> X) -> X
    where
        X: Clone + Add<Output = X> + Mul<f64, Output = X>,
    {
        let dt = (span.end - span.start) / steps as f64;
        for step in 0..steps {
            let t = span.start + step as f64 * dt;
            let k1 = v(x.clone(), t);
            let mut probe =
                |slope: &X, fraction: f64| v(x.clone() + slope.clone() * (fraction * dt), t + fraction * dt);
            let change = match self {
                Self::Euler => k1 * dt,
                Self::Heun => (probe(&k1, 1.0) + k1) * (dt / 2.0),
                Self::Rk4 => {
                    let k2 = probe(&k1, 0.5);
                    let k3 = probe(&k2, 0.5);
                    let k4 = probe(&k3, 1.0);
                    (k1 + (k2 + k3) * 2.0 + k4) * (dt / 6.0)
                }
            };
            x = x + change;
        }
        x
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// dx/dt = x cos t has the solution exp(sin t).
    #[test]
    fn each_solver_has_its_stated_order() {
        for solver in [Solver::Euler, Solver::Heun, Solver::Rk4] {
            let error =
                |steps| (solver.integrate(1.0, 0.0..1.0, steps, |x: f64, t| x * t.cos()) - 1f64.sin().exp()).abs();
            let order = (error(64) / error(128)).log2();
            assert!((order - solver.evaluations() as f64).abs() < 0.1, "{solver:?}: {order}");
        }
    }
}
