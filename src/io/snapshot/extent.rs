//! The range of a snapshot's coordinates, which shows whether they belong with its box.

use std::ops::Range;

use anyhow::{Result, bail};

use super::header::{Header, MPC_PER_KPC};

/// Positions that span this share of a box need no warning.
const USUAL_SHARES: Range<f64> = 0.85..1.15;
/// A box's faces lie, together, within this many mean spacings of the outermost random points.
pub(super) const SPACINGS_TO_FACES: f64 = 20.0;

/// The least and the greatest coordinate, on any axis.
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
        let mut extent = Self::EMPTY;
        for &x in coordinates {
            extent = extent.join(Self { low: x, high: x });
        }
        extent
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
        }
    }

    /// Tells whether so many `particles`, or a `lattice` of that side, would span this extent in a
    /// box of `length`.
    pub(super) fn fills(self, length: f64, particles: usize, lattice: Option<usize>) -> bool {
        // This share of the box may lie between the outermost particles and its faces.
        let gap = match lattice {
            Some(side) => 1.0 / side as f64,
            None => SPACINGS_TO_FACES / particles as f64,
        };
        // Particles that were never wrapped overhang both faces.
        let overhang = if self.low < 0.0 { 0.1 } else { 0.02 };
        (0.995 - gap..1.0 + overhang).contains(&self.share_of(length))
    }

    /// Positions may stray outside a box, or fill only part of it, but not by just the factor
    /// between two units. This refuses those, and returns a warning for others that fit badly.
    pub(super) fn check_unit(self, length: f64, header: &Header) -> Result<Option<String>> {
        let Self { low, high } = self;
        let share = self.share_of(length);

        let is_cornered_or_centred = f32::min(low.abs(), (low + high).abs()) < 0.04 * high;
        let explains_share = |factor: &f64| (0.96..1.01).contains(&(share / factor));
        if is_cornered_or_centred && unit_factors(length, header).iter().any(explains_share) {
            bail!(
                "its positions run from {low} to {high}, so they are in another unit than its \
                 BoxSize of {length}"
            );
        }

        if USUAL_SHARES.contains(&share) {
            return Ok(None);
        }
        let warning = format!("warning: positions run from {low} to {high}, in a box of {length}");
        Ok(Some(warning))
    }

    pub(super) fn share_of(self, length: f64) -> f64 {
        f64::from(self.high - self.low) / length
    }
}

/// Lists the factors by which positions are off when their unit is not that of the box's `length`.
/// Factors near 1 are left out, since they cannot be told from chance.
fn unit_factors(length: f64, header: &Header) -> Vec<f64> {
    let mut factors = vec![MPC_PER_KPC];
    // One of the two may lack h.
    if let Some(h) = header.h.filter(|&h| h < 0.9) {
        factors.extend([h, 1.0 / h, MPC_PER_KPC * h, MPC_PER_KPC / h]);
    }
    // The positions may be physical, and not comoving.
    let scale_factor = header.redshift.map(|redshift| 1.0 / (1.0 + redshift));
    if let Some(a) = scale_factor.filter(|&a| a < 0.9) {
        factors.push(a);
    }
    // The positions may be fractions of the box.
    if length > 2.0 {
        factors.push(1.0 / length);
    }
    factors
}
