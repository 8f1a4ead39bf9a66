//! Mass-assignment schemes: B-splines centred on grid points at i·L/N, as in Pylians.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

/// A scheme's number is its order p, which is how many points it touches along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Ngp = 1,
    Cic = 2,
    Tsc = 3,
    Pcs = 4,
}

impl Scheme {
    pub const ALL: [Self; 4] = [Self::Ngp, Self::Cic, Self::Tsc, Self::Pcs];

    /// Gives the paper's choice: CIC for a starting snapshot, PCS for an evolved one.
    pub fn for_redshift(redshift: f64) -> Self {
        if is_start(redshift) {
            Self::Cic
        } else {
            Self::Pcs
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ngp => "ngp",
            Self::Cic => "cic",
            Self::Tsc => "tsc",
            Self::Pcs => "pcs",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|scheme| scheme.name().eq_ignore_ascii_case(name))
    }

    /// Gives one axis's factor, sinc(πn/N)ᵖ, of the window by which assignment multiplies a mode.
    /// It also holds beyond the Nyquist frequency.
    pub fn window_along_axis(self, n: usize, grid: usize) -> f32 {
        let x = PI * n as f64 / grid as f64;
        if n == 0 {
            1.0
        } else {
            (x.sin() / x).powi(self as i32) as f32
        }
    }
}

/// Tells whether a snapshot at this redshift counts as initial conditions: z ≥ 10, give or take
/// rounding.
pub fn is_start(redshift: f64) -> bool {
    redshift > 9.99
}
