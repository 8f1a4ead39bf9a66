//! The range of a snapshot's coordinates, which shows whether they belong with its box.

use anyhow::{Result, bail};

use super::header::Header;

#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub(super) low: f32,
    pub(super) high: f32,
}

impl Extent {
    pub const EMPTY: Self = Self { low: f32::MAX, high: f32::MIN };

    pub(super) fn of<'a>(coordinates: impl IntoIterator<Item = &'a f32>) -> Self {
        coordinates.into_iter().fold(Self::EMPTY, |extent, &x| extent.join(Self { low: x, high: x }))
    }

    pub fn join(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// Whether so many `particles`, or a `lattice` of that side, would span this in a box of `length`.
    pub(super) fn fills(self, length: f64, particles: usize, lattice: Option<usize>) -> bool {
        let gap = lattice.map_or(20.0 / particles as f64, |side| 1.0 / side as f64);
        (0.995 - gap..1.02).contains(&(f64::from(self.high - self.low) / length))
    }

    /// Positions may stray outside a box, or fill only part of it, but not by just the factor between two units.
    pub(super) fn check_unit(self, length: f64, header: &Header) -> Result<()> {
        let Self { low, high } = self;
        let with_h = header.h.filter(|&h| h < 0.9).into_iter().flat_map(|h| [h, 1.0 / h]);
        let factors = with_h.flat_map(|h| [h, 1e-3 * h]).chain([1e-3]);
        let is_scaled = |factor: f64| (0.96..1.01).contains(&(f64::from(high) / (length * factor)));
        if low.abs() < 0.04 * high && factors.into_iter().any(is_scaled) {
            bail!("its positions run from {low} to {high}, so they are in another unit than its BoxSize of {length}");
        }
        Ok(())
    }
}
