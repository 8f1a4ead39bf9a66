//! Mass-assignment schemes: B-splines centred on grid points at i·L/N, as in Pylians.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use crate::fft::{WaveVector, separable};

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
        if is_start(redshift) { Self::Cic } else { Self::Pcs }
    }

    pub fn name(self) -> &'static str {
        ["ngp", "cic", "tsc", "pcs"][self as usize - 1]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scheme| scheme.name().eq_ignore_ascii_case(name))
    }

    /// The window W(n) = Πₐ sinc(π nₐ/N)ᵖ by which assignment multiplies a mode.
    pub fn window(self, grid: usize) -> impl Fn(WaveVector) -> f32 + Sync {
        separable(grid, move |n| self.window_along_axis(n, grid))
    }

    /// One factor of the window, which also holds beyond the Nyquist frequency.
    pub fn window_along_axis(self, n: usize, grid: usize) -> f32 {
        let x = PI * n as f64 / grid as f64;
        if n == 0 { 1.0 } else { (x.sin() / x).powi(self as i32) as f32 }
    }
}

/// Whether a snapshot at this redshift counts as initial conditions: z ≥ 10, give or take rounding.
pub fn is_start(redshift: f64) -> bool {
    redshift > 9.99
}

/// Grid points before index 0 that a stencil's first point can be.
const MARGIN: usize = 2;

/// The stencils of a spline of `ORDER` points along a periodic axis.
pub(super) struct Spline<const ORDER: usize> {
    wrapped: Vec<[usize; ORDER]>,
    cells_per_unit: f64,
}

impl<const ORDER: usize> Spline<ORDER> {
    /// For positions from 0 to `box_length`, both included.
    pub fn new(grid: usize, box_length: f64) -> Self {
        let points = |first: usize| std::array::from_fn(|i| (first + i + MARGIN * (grid - 1)) % grid);
        Self { wrapped: (0..grid + 2 * MARGIN).map(points).collect(), cells_per_unit: grid as f64 / box_length }
    }

    /// The grid points of every stencil, in the order of [`Self::locate`]'s index.
    pub fn stencils(&self) -> &[[usize; ORDER]] {
        &self.wrapped
    }

    /// Which stencil covers a position, and how far the position lies through that stencil's range.
    #[inline(always)]
    pub fn locate(&self, position: f32) -> (usize, f32) {
        // The margin keeps this positive, so that truncation is the floor without a library call.
        let shifted = f64::from(position) * self.cells_per_unit + (MARGIN as f64 + 1.0 - ORDER as f64 / 2.0);
        let index = shifted as i32;
        (index as usize, (shifted - f64::from(index)) as f32)
    }

    /// The grid points near a position, and their weights.
    #[inline(always)]
    pub fn at(&self, position: f32) -> ([usize; ORDER], [f32; ORDER]) {
        let (index, f) = self.locate(position);
        let g = 1.0 - f;
        let cubic = |s: f32| 2.0 / 3.0 + s * s * (0.5 * s - 1.0);
        let weights = match ORDER {
            1 => [1.0, 0.0, 0.0, 0.0],
            2 => [g, f, 0.0, 0.0],
            3 => [0.5 * g * g, 0.5 + f * g, 0.5 * f * f, 0.0],
            _ => [g * g * g * (1.0 / 6.0), cubic(f), cubic(g), f * f * f * (1.0 / 6.0)],
        };
        (self.wrapped[index], std::array::from_fn(|i| weights[i]))
    }
}
