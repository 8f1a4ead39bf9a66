//! Growth factors with matter and Λ only, as in Quijote's initial conditions.
//!
//! With dots for d/d ln a, the first- and second-order factors obey
//!
//! ```text
//! D̈ + (2 − 3Ω/2) Ḋ = (3Ω/2) D        Ë + (2 − 3Ω/2) Ė = (3Ω/2)(E − D²)
//! ```
//!
//! from the matter era's D = a and E = −3D²/7.

use std::ops::{Add, Mul};

use crate::ode::Solver;

/// The growth factors at one moment, normalised to D = 1 today.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    /// The first-order factor D.
    pub d: f64,
    /// The second-order factor E.
    pub e: f64,
    /// dE/dD.
    pub e_prime: f64,
    /// The growth rate f = d ln D/d ln a.
    pub rate: f64,
}

/// Gives the growth factors at any moment in one universe.
pub struct GrowthHistory {
    omega_m: f64,
    /// D today, in the normalisation where D = a during the matter era.
    today: f64,
}

impl GrowthHistory {
    pub fn new(omega_m: f64) -> Self {
        let today = State::at(1.0, omega_m).d;
        Self { omega_m, today }
    }

    /// D today, in the normalisation where D = a during the matter era.
    pub fn suppression(&self) -> f64 {
        self.today
    }

    pub fn at_scale_factor(&self, a: f64) -> Growth {
        let state = State::at(a, self.omega_m);
        Growth {
            d: state.d / self.today,
            e: state.e / self.today.powi(2),
            e_prime: state.e_dot / state.d_dot / self.today,
            rate: state.d_dot / state.d,
        }
    }

    /// Finds the moment when the growth factor is `d`, by Newton's method in ln a.
    pub fn at_growth(&self, d: f64) -> Growth {
        const ITERATIONS: usize = 8;

        let wanted = d * self.today;
        let mut a = wanted;
        for _ in 0..ITERATIONS {
            let state = State::at(a, self.omega_m);
            a *= (wanted / state.d).powf(state.d / state.d_dot);
        }
        self.at_scale_factor(a)
    }
}

/// The variables of the two equations, in the normalisation where D = a during the matter era.
#[derive(Clone, Copy)]
struct State {
    d: f64,
    d_dot: f64,
    e: f64,
    e_dot: f64,
}

impl State {
    /// Integrates from the matter era to scale factor `a`.
    fn at(a: f64, omega_m: f64) -> Self {
        const START: f64 = 1e-3;
        const STEPS: usize = 160;

        let e = -3.0 / 7.0 * START * START;
        let matter_era = Self {
            d: START,
            d_dot: START,
            e,
            e_dot: 2.0 * e,
        };
        let derivative = |state: Self, ln_a| state.derivative(ln_a, omega_m);
        Solver::Rk4.integrate(matter_era, START.ln()..a.ln(), STEPS, derivative)
    }

    fn derivative(self, ln_a: f64, omega_m: f64) -> Self {
        let source = 1.5 * omega_m / (omega_m + (1.0 - omega_m) * (3.0 * ln_a).exp());
        let friction = 2.0 - source;
        Self {
            d: self.d_dot,
            d_dot: source * self.d - friction * self.d_dot,
            e: self.e_dot,
            e_dot: source * (self.e - self.d * self.d) - friction * self.e_dot,
        }
    }
}

impl Add for State {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            d: self.d + other.d,
            d_dot: self.d_dot + other.d_dot,
            e: self.e + other.e,
            e_dot: self.e_dot + other.e_dot,
        }
    }
}

impl Mul<f64> for State {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self {
            d: self.d * factor,
            d_dot: self.d_dot * factor,
            e: self.e * factor,
            e_dot: self.e_dot * factor,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OMEGA_M: f64 = 0.3175;

    /// Heath (1977) has D(1) = (5 Ω_m/2) ∫ da/(aH)³, with H in units of H₀.
    #[test]
    fn the_first_order_matches_heaths_integral() {
        let hubble = |a: f64| (OMEGA_M / a.powi(3) + 1.0 - OMEGA_M).sqrt();
        let da = 1e-5;
        let midpoints = (0..100_000).map(|i| (f64::from(i) + 0.5) * da);
        let integral: f64 = midpoints.map(|a| da / (a * hubble(a)).powi(3)).sum();

        let found = GrowthHistory::new(OMEGA_M).suppression();
        assert!((found - 2.5 * OMEGA_M * integral).abs() < 1e-5);
    }

    #[test]
    fn the_second_order_matches_bouchets_fit() {
        let today = GrowthHistory::new(OMEGA_M).at_growth(1.0);
        let fitted = -3.0 / 7.0 * OMEGA_M.powf(-1.0 / 143.0);
        assert!((today.d - 1.0).abs() < 1e-8);
        assert!((today.e / fitted - 1.0).abs() < 1e-3);
    }
}
