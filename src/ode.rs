//! Fixed-step solvers for dx/dt = v(x, t). They know nothing of networks or cosmology.

use std::ops::{Add, Mul, Range};

use serde::{Deserialize, Serialize};

/// A rule for taking one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Solver {
    Euler,
    /// The midpoint rule, which reaches each midpoint along the last step's slope. It is of second
    /// order with one evaluation.
    Lagged,
    Heun,
    Rk4,
}

impl Solver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Euler => "euler",
            Self::Lagged => "lagged",
            Self::Heun => "heun",
            Self::Rk4 => "rk4",
        }
    }

    /// How many times a step evaluates v.
    pub fn evaluations(self) -> usize {
        match self {
            Self::Euler | Self::Lagged => 1,
            Self::Heun => 2,
            Self::Rk4 => 4,
        }
    }

    /// Carries `x` from the start of `span` to its end, in equal steps.
    pub fn integrate<X>(
        self,
        mut x: X,
        span: Range<f64>,
        steps: usize,
        mut v: impl FnMut(X, f64) -> X,
    ) -> X
    where
        X: Clone + Add<Output = X> + Mul<f64, Output = X>,
    {
        let dt = (span.end - span.start) / steps as f64;
        let mut last_slope = None;
        for step in 0..steps {
            let t = span.start + step as f64 * dt;
            // Evaluates v a `fraction` of the step ahead, where `slope` leads from x.
            let mut slope_ahead = |slope: Option<&X>, fraction: f64| {
                let ahead = match slope {
                    Some(slope) => x.clone() + slope.clone() * (fraction * dt),
                    None => x.clone(),
                };
                v(ahead, t + fraction * dt)
            };

            let change = match self {
                Self::Euler => slope_ahead(None, 0.0) * dt,
                Self::Lagged => {
                    let slope = slope_ahead(last_slope.as_ref(), 0.5);
                    last_slope = Some(slope.clone());
                    slope * dt
                }
                Self::Heun => {
                    let k1 = slope_ahead(None, 0.0);
                    let k2 = slope_ahead(Some(&k1), 1.0);
                    (k2 + k1) * (dt / 2.0)
                }
                Self::Rk4 => {
                    let k1 = slope_ahead(None, 0.0);
                    let k2 = slope_ahead(Some(&k1), 0.5);
                    let k3 = slope_ahead(Some(&k2), 0.5);
                    let k4 = slope_ahead(Some(&k3), 1.0);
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
        let velocity = |x: f64, t: f64| x * t.cos();
        let exact = 1f64.sin().exp();
        let stated_orders = [
            (Solver::Euler, 1.0),
            (Solver::Lagged, 2.0),
            (Solver::Heun, 2.0),
            (Solver::Rk4, 4.0),
        ];

        for (solver, stated) in stated_orders {
            let error = |steps| (solver.integrate(1.0, 0.0..1.0, steps, velocity) - exact).abs();
            let order = (error(64) / error(128)).log2();
            assert!((order - stated).abs() < 0.1, "{solver:?}: {order}");
        }
    }
}
