//! σ₈² = ∫ d ln k k³ P W²(kR) / 2π², where W is the window of a sphere of radius R = 8 Mpc/h.

use std::f64::consts::PI;
use std::ops::Range;

const RADIUS: f64 = 8.0;

/// The integral's nodes, in even steps of ln k.
pub(super) struct Sigma8Integral(Vec<Node>);

struct Node {
    /// This is in h/Mpc.
    k: f64,
    weight: f64,
}

impl Sigma8Integral {
    pub fn fine() -> Self {
        Self::over(1e-4..30.0, 0.005)
    }

    /// This is good to 0.4% for the built-in spectrum, and a posterior needs it for thousands.
    pub fn quick() -> Self {
        Self::over(0.005..3.5, 0.1)
    }

    fn over(range: Range<f64>, log_step: f64) -> Self {
        let node = |k: f64| {
            let x = k * RADIUS;
            let window = 3.0 * (x.sin() - x * x.cos()) / x.powi(3);
            let weight = k.powi(3) * window.powi(2) * log_step / (2.0 * PI * PI);
            Node { k, weight }
        };
        let wavenumbers = (0..).map(|i| range.start * (log_step * f64::from(i)).exp());
        Self(
            wavenumbers
                .take_while(|&k| k < range.end)
                .map(node)
                .collect(),
        )
    }

    /// Gives σ₈² for a spectrum in (Mpc/h)³.
    pub fn of(&self, power: impl Fn(f64) -> f64) -> f64 {
        self.0.iter().map(|node| node.weight * power(node.k)).sum()
    }
}
