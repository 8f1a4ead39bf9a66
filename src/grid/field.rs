//! A density field in the host's memory, with its box.

use std::f64::consts::TAU;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::kernels::transfer::HostArray;
use crate::runtime::random::Stream;

/// The largest side of a grid that any command takes.
pub const MAX_GRID: usize = 2048;

/// The side of a periodic box, in comoving Mpc/h.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct BoxSize(f64);

impl BoxSize {
    pub const QUIJOTE: Self = Self(1000.0);
    pub const MAX: f64 = 20_000.0;

    pub fn new(mpc_per_h: f64) -> Result<Self> {
        ensure!(
            (0.1..=Self::MAX).contains(&mpc_per_h),
            "a box size must be from 0.1 to 20000 Mpc/h, not {mpc_per_h}; \
             if that is in kpc/h, divide it by 1000"
        );
        Ok(Self(mpc_per_h))
    }

    /// Judges a length that has no unit. Hardly any box is 10 Gpc/h across, so such a length is
    /// taken for kpc/h unless it is the `expected` one.
    pub fn must_be_in_kpc(length: f64, expected: Option<Self>) -> bool {
        length >= 10_000.0 && !expected.is_some_and(|expected| expected.matches(Self(length)))
    }

    pub fn mpc_per_h(self) -> f64 {
        self.0
    }

    /// Gives k_F = 2π/L, in h/Mpc.
    pub fn k_fundamental(self) -> f64 {
        TAU / self.0
    }

    /// Returns the shortest way `from` one place in the periodic box `to` another, in Mpc/h.
    pub fn offset(self, from: [f32; 3], to: [f32; 3]) -> [f32; 3] {
        [0, 1, 2].map(|axis| {
            let direct = f64::from(to[axis]) - f64::from(from[axis]);
            (direct - self.0 * (direct / self.0).round()) as f32
        })
    }

    /// Returns the image of a `position` in Mpc/h that lies in the box.
    pub fn wrapped(self, position: [f64; 3]) -> [f32; 3] {
        position.map(|x| x.rem_euclid(self.0) as f32)
    }

    /// Tells whether this box on `grid` cells has cells of the size that `other` has on
    /// `other_grid`.
    pub fn has_cells_of(self, grid: usize, other: Self, other_grid: usize) -> bool {
        Self(self.0 / grid as f64).matches(Self(other.0 / other_grid as f64))
    }

    pub fn matches(self, other: Self) -> bool {
        (self.0 / other.0 - 1.0).abs() < 1e-4
    }
}

impl TryFrom<f64> for BoxSize {
    type Error = anyhow::Error;

    fn try_from(mpc_per_h: f64) -> Result<Self> {
        Self::new(mpc_per_h)
    }
}

impl From<BoxSize> for f64 {
    fn from(size: BoxSize) -> f64 {
        size.0
    }
}

impl std::fmt::Display for BoxSize {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A product of cells and their size has rounding errors in its last digits.
        write!(f, "{} Mpc/h", (self.0 * 1e9).round() / 1e9)
    }
}

/// Finite values on a periodic cube, in C order `[x, y, z]`. Grid point i sits at i·L/N.
///
/// Clones share their values, as does a `Grid` of them on the CPU.
#[derive(Clone, Debug)]
pub struct Field {
    values: HostArray,
    grid: usize,
    box_size: BoxSize,
}

impl Field {
    pub fn new(values: Vec<f32>, grid: usize, box_size: BoxSize) -> Result<Self> {
        Self::sharing(HostArray::new(values), grid, box_size)
    }

    pub(super) fn sharing(array: HostArray, grid: usize, box_size: BoxSize) -> Result<Self> {
        let values = array.values();
        assert_eq!(values.len(), grid.pow(3));
        // The fold vectorises, so the slower search runs only to name a cell.
        let is_finite = values
            .iter()
            .fold(true, |all, value| all & value.is_finite());
        if !is_finite && let Some(index) = values.iter().position(|value| !value.is_finite()) {
            let cell = [index / grid / grid, index / grid % grid, index % grid];
            bail!(
                "the field has a non-finite value ({}) at cell {cell:?}",
                values[index]
            );
        }
        Ok(Self {
            values: array,
            grid,
            box_size,
        })
    }

    pub fn values(&self) -> &[f32] {
        self.values.values()
    }

    pub fn into_values(self) -> Vec<f32> {
        self.values.into_values()
    }

    pub(super) fn array(&self) -> &HostArray {
        &self.values
    }

    /// Gives a number that tells fields apart by their values. Stored files hold these numbers.
    pub fn checksum(&self) -> u32 {
        crc32fast::hash(bytemuck::cast_slice(self.values()))
    }

    pub fn grid(&self) -> usize {
        self.grid
    }

    pub fn box_size(&self) -> BoxSize {
        self.box_size
    }
}

/// Gives a number that tells pairs of fields apart. Stored runs hold these numbers.
pub fn pair_checksum(observation: &Field, target: &Field) -> u32 {
    let mut hash = Stream::new(0);
    for (first, second) in observation.values().iter().zip(target.values()) {
        hash = hash.at(u64::from(first.to_bits()) << 32 | u64::from(second.to_bits()));
    }
    hash.key()
}

/// Gives the mean and the population variance.
pub fn mean_and_variance(values: &[f32]) -> (f64, f64) {
    let mean = mean_of(values, |value| value);
    let variance = mean_of(values, |value| (value - mean).powi(2));
    (mean, variance)
}

/// Averages a function of the values, in an order that does not depend on the thread count.
pub fn mean_of(values: &[f32], term: impl Fn(f64) -> f64 + Sync) -> f64 {
    let sums: Vec<f64> = values
        .par_chunks(1 << 16)
        .map(|piece| piece.iter().map(|&value| term(value.into())).sum())
        .collect();
    sums.iter().sum::<f64>() / values.len() as f64
}
