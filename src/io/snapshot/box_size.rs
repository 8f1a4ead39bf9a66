//! Settles a snapshot's box between its header, its positions and what the user says.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};

use super::extent::Extent;
use super::header::{MPC_PER_KPC, usual_unit};
use super::{Origin, Snapshot};
use crate::grid::BoxSize;
use crate::io::fields::BoxRule;
use crate::runtime::choice::Choice;

/// Fewer particles than this can lie anywhere, so their extent says nothing of their unit.
const MIN_PARTICLES_FOR_UNIT: usize = 1000;
/// The h of any simulation lies here. It is 1 where lengths are in Mpc/h all along.
const PLAUSIBLE_H: RangeInclusive<f64> = 0.4..=1.001;

impl Snapshot {
    /// Returns the box's side in Mpc/h, and in the unit of the positions.
    pub(super) fn find_box(&mut self, totals: &[u64], rule: BoxRule) -> Result<(BoxSize, f64)> {
        if let Some(length) = self.header().box_length {
            return Ok((self.size_of_box(length, totals, rule)?, length));
        }
        let Some(size) = rule.expected() else {
            bail!(
                "the header has no box size; pass {}, in Mpc/h",
                Choice::BoxSize
            );
        };
        Ok((size, self.length_from_extent(size)?))
    }

    /// Returns the size of a box whose header gives its `length` in some unit.
    fn size_of_box(&mut self, length: f64, totals: &[u64], rule: BoxRule) -> Result<BoxSize> {
        if let Some(unit) = self.header().unit_without_h {
            return self.size_without_h(length * unit, rule);
        }
        let header = self.header();
        let Some(recorded) = header.box_size(totals, rule.expected())? else {
            return self.size_without_unit(length, rule);
        };

        // The file's lengths may be in kpc or Mpc, without h.
        if let (Some(stated), Some(h)) = (rule.stated, header.h)
            && (stated.mpc_per_h() / recorded.mpc_per_h() / h - 1.0).abs() < 1e-3
        {
            return Ok(stated);
        }
        rule.apply(Some(recorded))
    }

    /// Only the user can give the size of a box that is `mpc` across in a file that lacks h.
    fn size_without_h(&mut self, mpc: f64, rule: BoxRule) -> Result<BoxSize> {
        let choice = Choice::BoxSize;
        let Some(size) = rule.expected() else {
            bail!(
                "its box is {mpc:.3} Mpc across, and it does not record h; pass {choice}, in \
                 Mpc/h, which is {mpc:.3} times h"
            );
        };
        let h = size.mpc_per_h() / mpc;
        ensure!(
            PLAUSIBLE_H.contains(&h),
            "its box is {mpc:.3} Mpc across, so a box size of {size} would mean h = {h:.4}"
        );
        self.remarks.push(format!(
            "it does not record h, and its box of {mpc:.3} Mpc is {size} if h = {h:.4}"
        ));
        Ok(size)
    }

    /// Returns the size of a box of `length`, where nothing in the file shows its unit.
    fn size_without_unit(&mut self, length: f64, rule: BoxRule) -> Result<BoxSize> {
        let fits = |size: &BoxSize| {
            let ratio = length / size.mpc_per_h();
            (ratio - 1.0).abs() < 1e-4 || (ratio * MPC_PER_KPC - 1.0).abs() < 1e-4
        };
        if let Some(size) = rule.stated.or(rule.fallback.filter(fits)) {
            return Ok(size);
        }

        // A unit that is named, yet unclear, is one that the particles' masses contradict.
        let is_disputed = rule.fallback.is_some() || self.header().length_unit.is_some();
        let Some(unit) = usual_unit(length).filter(|_| !is_disputed) else {
            bail!(
                "the header's BoxSize of {length} has no clear unit; pass {}, in Mpc/h",
                Choice::BoxSize
            );
        };
        let size = BoxSize::new(length * unit)?;
        self.remarks.push(format!(
            "its BoxSize of {length} has no unit, and is taken to mean {size}; {} states another",
            Choice::BoxSize
        ));
        Ok(size)
    }

    /// Where the header has no box, only the positions can tell their unit, and whether the user's
    /// `size` is the right one.
    fn length_from_extent(&self, size: BoxSize) -> Result<f64> {
        let extent = self.extent()?;
        let units = match self.header().length_unit {
            Some(unit) => vec![unit],
            None => vec![1.0, MPC_PER_KPC],
        };
        for unit in units {
            let length = size.mpc_per_h() / unit;
            if extent.fills(length, self.particles, self.lattice) {
                return Ok(length);
            }
        }
        bail!(
            "its positions run from {} to {}, which is not a box of {size} in its unit; check {}",
            extent.low,
            extent.high,
            Choice::BoxSize
        )
    }

    /// Refuses positions in another unit than the box's, given the `extent` of all the chunks.
    /// It returns any warning.
    pub fn check_unit(&self, extent: Extent) -> Result<Option<String>> {
        // A table's positions were checked as it was opened.
        if self.particles < MIN_PARTICLES_FOR_UNIT || self.origin == Origin::Table {
            return Ok(None);
        }
        extent.check_unit(self.box_length, self.header())
    }
}
