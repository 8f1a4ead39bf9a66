//! Mass-assignment schemes: B-splines centred on grid points at i·L/N, as in Pylians.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use crate::kernels::fft::{WaveVector, separable};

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

    /// The paper's choice: CIC for a starting snapshot, PCS for an evolved one.
    pub fn for_redshift(redshift: f64) -> Self {
        if is_start(redshift) {
            Self::Cic
        } else {
            Self::Pcs
        }
    }

    pub fn name(self) -> &'static str {
        ["ngp", "cic", "tsc", "pcs"][self as usize - 1]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|scheme| scheme.name().eq_ignore_ascii_case(name))
    }

    /// The window W(n) = Πₐ sinc(π nₐ/N)ᵖ by which assignment multiplies a mode.
    pub fn window(self, grid: usize) -> impl Fn(WaveVector) -> f32 + Sync {
        separable(grid, move |n| self.window_along_axis(n, grid))
    }

    /// One factor of the window, which also holds beyond the Nyquist frequency.
    pub fn window_along_axis(self, n: usize, grid: usize) -> f32 {
        let x = PI * n as f64 / grid as f64;
        if n == 0 {
            1.0
        } else {
            (x.sin() / x).powi(self as i32) as f32
        }
    }
}

/// Whether a snapshot at this redshift counts as initial conditions: z ≥ 10, give or take rounding.
pub fn is_start(redshift: f64) -> bool {
    redshift > 9.99
}
