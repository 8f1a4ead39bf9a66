//! The range of a snapshot's coordinates, which shows whether they belong with its box.

use anyhow::{Result, ensure};

use super::header::Header;

#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub low: f32,
    pub high: f32,
}

impl Extent {
    pub const EMPTY: Self = Self {
        low: f32::MAX,
        high: f32::MIN,
    };

    pub fn of<'a>(coordinates: impl IntoIterator<Item = &'a f32>) -> Self {
        coordinates.into_iter().fold(Self::EMPTY, |extent, &x| {
            extent.join(Self { low: x, high: x })
        })
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
        }
    }

    /// Whether so many `particles`, or a `lattice` of that side, would span this in a box of `length`.
    pub(super) fn fills(self, length: f64, particles: usize, lattice: Option<usize>) -> bool {
        let gap = lattice.map_or(20.0 / particles as f64, |side| 1.0 / side as f64);
        // Particles that were never wrapped overhang both faces.
        let overhang = if self.low < 0.0 { 0.1 } else { 0.02 };
        (0.995 - gap..1.0 + overhang).contains(&self.share(length))
    }

    /// Positions may stray outside a box, or fill only part of it, but not by just the factor between two units.
    /// Returns a warning if they are far from filling it.
    pub(super) fn check_unit(self, length: f64, header: &Header) -> Result<Option<String>> {
        let (Self { low, high }, share) = (self, self.share(length));
        let with_h = header
            .h
            .filter(|&h| h < 0.9)
            .into_iter()
            .flat_map(|h| [h, 1.0 / h, 1e-3 * h, 1e-3 / h]);
        let physical = header
            .redshift
            .map(|redshift| 1.0 / (1.0 + redshift))
            .filter(|&a| a < 0.9);
        let mut factors = with_h
            .chain(physical)
            .chain((length > 2.0).then_some(1.0 / length))
            .chain([1e-3]);
        let is_cornered_or_centred = low.abs().min((low + high).abs()) < 0.04 * high;
        ensure!(
            !(is_cornered_or_centred
                && factors.any(|factor| (0.96..1.01).contains(&(share / factor)))),
            "its positions run from {low} to {high}, so they are in another unit than its BoxSize of {length}"
        );
        Ok((!(0.85..1.15).contains(&share))
            .then(|| format!("warning: positions run from {low} to {high}, in a box of {length}")))
    }

    fn share(self, length: f64) -> f64 {
        f64::from(self.high - self.low) / length
    }
}
