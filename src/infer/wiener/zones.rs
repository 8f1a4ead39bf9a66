//! Zones of a survey that differ in how densely its galaxies sample the matter.
//!
//! Where they are dense, the fields are known to smaller scales, so their errors have another
//! spectrum. A flux-limited survey has such a zone round the observer, which is a small
//! part of its volume and the part that matters most.

use super::LinearModel;
use crate::grid::Grid;

pub(super) const ZONES: usize = 4;
/// The first zone's middle is at this ratio of signal to shot noise.
const FIRST_MIDDLE: f32 = 0.4;
/// Each further zone's is this many times the last one's.
const RATIO: f32 = 4.0;

/// Gives each zone's share of each cell. The shares add up to 1, and change smoothly.
pub(super) fn zone_shares(model: &LinearModel) -> [Grid; ZONES] {
    let above_first = (model.signal_to_noise() / FIRST_MIDDLE).max(1.0);
    let place = (above_first.ln() / RATIO.ln()).min((ZONES - 1) as f32);
    let place = place.stored();
    std::array::from_fn(|zone| (1.0 - (&place - zone as f32).abs()).max(0.0))
}
