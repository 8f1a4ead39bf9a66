//! Checks that a table's points fill their box, which also tells the unit of their positions.

use std::f64::consts::TAU;

use anyhow::Result;
use rayon::prelude::*;

use crate::grid::BoxSize;
use crate::grid::host_modes::Complex32;
use crate::io::columns::Scalar;
use crate::io::snapshot::chunks::{CHUNK_PARTICLES, runs_of_rows};
use crate::io::snapshot::extent::{Extent, SPACINGS_TO_FACES};
use crate::io::snapshot::header::MPC_PER_KPC;
use crate::io::snapshot::whole_cube_root;

/// Points may stray this share of the box past a face, or stop this short of it.
const SLACK: f64 = 0.005;
/// Points that were moved, and never wrapped, lie within this share of the box of its faces.
const MAX_OVERHANG: f64 = 0.25;
/// Clustering leaves a gap along one axis at most this many times that of the best-filled one.
const CLUSTERED_GAP: f64 = 3.0;
/// Points count as lying on a lattice if its own mode has this share of a perfect one's amplitude.
const LATTICE_COHERENCE: f32 = 0.2;
/// This many points are looked at to tell a lattice.
const LATTICE_SAMPLE: usize = CHUNK_PARTICLES / 16;

/// Finds each quantity's least and greatest value, in one pass over the table. NaN is passed over.
pub(super) fn extents_of(quantities: &[Scalar]) -> Result<Vec<Extent>> {
    let empty = || vec![Extent::EMPTY; quantities.len()];
    let runs: Vec<_> = runs_of_rows(quantities[0].rows()).collect();
    let of_runs = runs.into_par_iter().map(|rows| {
        let mut extents = empty();
        let values = Scalar::read_together(quantities, rows)?;
        for row in values.chunks_exact(quantities.len()) {
            for (extent, &x) in extents.iter_mut().zip(row) {
                *extent = extent.join(Extent { low: x, high: x });
            }
        }
        Ok(extents)
    });
    of_runs.try_reduce(empty, |some, others| {
        let pairs = std::iter::zip(some, others);
        Ok(pairs.map(|(extent, other)| extent.join(other)).collect())
    })
}

/// A table's x, y and z, and how far each runs.
pub(super) struct Bounds<'a> {
    pub axes: &'a [Scalar],
    pub extents: &'a [Extent],
}

/// How points lie in their box.
pub(super) struct Placement {
    /// The unit of the positions, in Mpc/h.
    pub unit: f64,
    /// Whether the coordinates run from −L/2 to L/2.
    pub is_centred: bool,
    /// The side of the lattice near which the points lie, if they do.
    pub lattice: Option<usize>,
}

impl Bounds<'_> {
    /// Finds how the points fill a box of this `size`, if they do. Unless their unit is `stated`,
    /// it is Mpc/h, kpc/h or the box's side.
    pub fn place_in(&self, size: BoxSize, stated: Option<f64>) -> Result<Option<Placement>> {
        let units = match stated {
            Some(unit) => vec![unit],
            None => vec![1.0, MPC_PER_KPC, size.mpc_per_h()],
        };

        let mut best: Option<Placement> = None;
        for unit in units {
            let length = size.mpc_per_h() / unit;
            let is_centred = !self.is_cornered(length);
            if is_centred && !self.is_centred(length) {
                continue;
            }
            let lattice = self.lattice(length)?;
            // A handful of points can fit in several units, and fill the box best in the largest.
            let fills_better = |best: &Placement| unit > best.unit && self.widest_span() > 0.0;
            if self.fills(length, lattice) && best.as_ref().is_none_or(fills_better) {
                best = Some(Placement {
                    unit,
                    is_centred,
                    lattice,
                });
            }
        }
        Ok(best)
    }

    fn is_cornered(&self, length: f64) -> bool {
        let mut overhangs = self.overhangs(0.0, length);
        overhangs.all(|overhang| overhang.is_inside() || overhang.is_unwrapped())
    }

    /// Too small a centred box is overhung evenly, as if by points that were never wrapped. So only
    /// one axis, the line of sight, may be.
    fn is_centred(&self, length: f64) -> bool {
        let overhangs = self.overhangs(-length / 2.0, length);
        let outside: Vec<Overhang> = overhangs.filter(|overhang| !overhang.is_inside()).collect();
        outside.len() <= 1 && outside.iter().all(Overhang::is_unwrapped)
    }

    fn overhangs(&self, corner: f64, length: f64) -> impl Iterator<Item = Overhang> {
        self.extents.iter().map(move |extent| Overhang {
            below: (corner - f64::from(extent.low)) / length,
            above: (f64::from(extent.high) - corner) / length - 1.0,
        })
    }

    fn widest_span(&self) -> f64 {
        let spans = self.extents.iter().map(|extent| extent.share_of(1.0));
        spans.fold(0.0, f64::max)
    }

    fn fills(&self, length: f64, lattice: Option<usize>) -> bool {
        let points = self.axes[0].rows() as f64;
        let spacing = lattice.map_or(0.0, |side| 1.0 / side as f64);
        let gap = SLACK + spacing.max(SPACINGS_TO_FACES / points);

        let nearly_fills = |extent: &Extent| extent.share_of(length) > 1.0 - CLUSTERED_GAP * gap;
        self.widest_span() / length > 1.0 - gap && self.extents.iter().all(nearly_fills)
    }

    /// Returns the side of a lattice in a box of `length`, if there is a point near each of its
    /// own.
    fn lattice(&self, length: f64) -> Result<Option<usize>> {
        let points = self.axes[0].rows();
        let Some(side) = whole_cube_root(points as u64) else {
            return Ok(None);
        };
        let sample = points.min(LATTICE_SAMPLE);
        for axis in self.axes {
            let phase = |&x: &f32| TAU * (f64::from(x) * side as f64 / length).fract();
            let coordinates = axis.read(0..sample)?;
            let waves = coordinates.iter().map(|x| Complex32::cis(phase(x) as f32));
            if waves.sum::<Complex32>().norm() < LATTICE_COHERENCE * sample as f32 {
                return Ok(None);
            }
        }
        Ok(Some(side))
    }

    /// Says how far each of the quantities runs.
    pub fn describe(&self) -> String {
        let ranges = std::iter::zip(self.axes, self.extents).map(|(axis, extent)| {
            format!(
                "{} runs from {:?} to {:?}",
                axis.name, extent.low, extent.high
            )
        });
        ranges.collect::<Vec<_>>().join(", ")
    }
}

/// How far points lie outside a box's two faces along an axis, as shares of its side.
struct Overhang {
    below: f64,
    above: f64,
}

impl Overhang {
    fn is_inside(&self) -> bool {
        self.below < SLACK && self.above < SLACK
    }

    /// Points that move cross both faces, by much the same. Too small a box is passed at one only.
    fn is_unwrapped(&self) -> bool {
        let lesser = self.below.min(self.above);
        let greater = self.below.max(self.above);
        // No wrong size puts points below the corner.
        let is_even = self.above < self.below || greater < 4.0 * lesser;
        greater < MAX_OVERHANG && lesser > -SLACK && is_even
    }
}
