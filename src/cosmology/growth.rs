//! Growth factors with matter and Λ only, as in Quijote's initial conditions.
//!
//! With dots for d/d ln a, the first- and second-order factors obey
//!
//! ```text
//! D̈ + (2 − 3Ω/2) Ḋ = (3Ω/2) D        Ë + (2 − 3Ω/2) Ė = (3Ω/2)(E − D²)
//! ```
//!
//! from the matter era's D = a and E = −3D²/7.

use ndarray::{Array1, array};

use crate::ode::Solver;

/// Normalised to D = 1 today.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub d: f64,
    pub e: f64,
    /// dE/dD.
    pub e_prime: f64,
    /// f = d ln D/d ln a.
    pub rate: f64,
}

pub struct GrowthHistory {
    omega_m: f64,
    today: f64,
}

impl GrowthHistory {
    pub fn new(omega_m: f64) -> Self {
        Self {
            omega_m,
            today: integrate(omega_m, 1.0)[0],
        }
    }

    /// D today, in the normalisation where D = a during the matter era.
    pub fn suppression(&self) -> f64 {
        self.today
    }

    pub fn at_scale_factor(&self, a: f64) -> Growth {
        let state = integrate(self.omega_m, a);
        Growth {
            d: state[0] / self.today,
            e: state[2] / self.today.powi(2),
            e_prime: state[3] / state[1] / self.today,
            rate: state[1] / state[0],
        }
    }

    /// The moment when the growth factor is `d`, by Newton's method in ln a.
    pub fn at_growth(&self, d: f64) -> Growth {
        let mut a = d * self.today;
        for _ in 0..8 {
            let state = integrate(self.omega_m, a);
            a *= (d * self.today / state[0]).powf(state[0] / state[1]);
        }
        self.at_scale_factor(a)
    }
}

/// [D, Ḋ, E, Ė] at scale factor `a`.
fn integrate(omega_m: f64, a: f64) -> Array1<f64> {
    const START: f64 = 1e-3;
    let e = -3.0 / 7.0 * START * START;
    Solver::Rk4.integrate(
        array![START, START, e, 2.0 * e],
        START.ln()..a.ln(),
        160,
        |y, ln_a| {
            let source = 1.5 * omega_m / (omega_m + (1.0 - omega_m) * (3.0 * ln_a).exp());
            let friction = 2.0 - source;
            array![
                y[1],
                source * y[0] - friction * y[1],
                y[3],
                source * (y[2] - y[0] * y[0]) - friction * y[3]
            ]
        },
    )
}

/// The Ω_m, from 0.05 to 1, in which D at the first redshift is `ratio` times D at the second, later one.
pub fn omega_m_for_growth(ratio: f64, redshifts: [f64; 2]) -> f64 {
    let halve = |[low, high]: [f64; 2], _| {
        let middle = (low + high) / 2.0;
        let history = GrowthHistory::new(middle);
        let [early, late] = redshifts.map(|z| history.at_scale_factor(1.0 / (1.0 + z)).d);
        if early / late > ratio {
            [middle, high]
        } else {
            [low, middle]
        }
    };
    (0..16).fold([0.05, 1.0], halve)[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_heaths_integral_and_bouchets_fit() {
        let omega_m = 0.3175;
        let history = GrowthHistory::new(omega_m);
        let hubble = |a: f64| (omega_m / a.powi(3) + 1.0 - omega_m).sqrt();
        let integral: f64 = (0..100_000)
            .map(|i| (i as f64 + 0.5) * 1e-5)
            .map(|a| 1e-5 / (a * hubble(a)).powi(3))
            .sum();
        assert!((history.suppression() - 2.5 * omega_m * integral).abs() < 1e-5);
        let today = history.at_growth(1.0);
        assert!((today.d - 1.0).abs() < 1e-8);
        assert!((today.e / (-3.0 / 7.0 * omega_m.powf(-1.0 / 143.0)) - 1.0).abs() < 1e-3);
    }
}
