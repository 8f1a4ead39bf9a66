//! The box that holds a survey. An object in direction n̂ at distance χ lies at `observer` + χ `rotation` n̂.

use anyhow::Result;
use nalgebra::Rotation3;
use rand::RngExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Footprint;
use crate::grid::BoxSize;
use crate::runtime::random::Stream;
use crate::sky::{Rotation, Vector, random_rotation};

/// Between the survey and each face of a fitted box.
const MARGIN_CELLS: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub grid: usize,
    pub box_size: BoxSize,
    /// In Mpc/h from grid point (0, 0, 0).
    pub observer: [f64; 3],
    /// Its rows are the box's axes, in equatorial ones.
    pub rotation: [[f64; 3]; 3],
}

impl Frame {
    /// Turns the cube to make it small, and centres the survey in it. A given box may be too small for it.
    pub fn fit(
        footprint: &Footprint,
        reach: [f64; 2],
        grid: usize,
        box_size: Option<BoxSize>,
    ) -> Result<Self> {
        let directions = footprint.directions();
        let some: Vec<Vector> = directions
            .iter()
            .step_by(directions.len().div_ceil(4000))
            .copied()
            .collect();
        let side = |rotation: &Rotation| {
            let [low, high] = bounds(&some, reach, rotation, 0.0);
            (high - low).max()
        };
        let stream = Stream::new(0).named("frame");
        let tightest = |trial: u64| {
            let mut best = if trial == 0 {
                Rotation::identity()
            } else {
                random_rotation(stream.at(trial))
            };
            let (mut rng, mut least) = (stream.at(trial).at(0).rng(), side(&best));
            for step in 0..400 {
                let turn =
                    Vector::from_fn(|_, _| rng.random_range(-0.5..0.5)) * 0.985_f64.powi(step);
                let turned = Rotation3::new(turn).into_inner() * best;
                if let smaller = side(&turned)
                    && smaller < least * (1.0 - 1e-4)
                {
                    (best, least) = (turned, smaller);
                }
            }
            (least, best)
        };
        let trials: Vec<_> = (0..24).into_par_iter().map(tightest).collect();
        // Equatorial axes are easier to read, and are kept unless turning pays.
        let (least, turned) = trials
            .into_iter()
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .expect("there are trials");
        let rotation = if least < 0.98 * side(&Rotation::identity()) {
            turned
        } else {
            Rotation::identity()
        };

        let ([low, high], cells) = (
            bounds(&directions, reach, &rotation, footprint.pixel_reach()),
            grid as f64,
        );
        let fitted = || {
            BoxSize::new(((high - low).max() * cells / (cells - 1.0 - 2.0 * MARGIN_CELLS)).ceil())
        };
        let box_size = box_size.map_or_else(fitted, Ok)?;
        let middle = Vector::repeat(box_size.mpc_per_h() * (cells - 1.0) / cells / 2.0);
        Ok(Self {
            grid,
            box_size,
            observer: (middle - (low + high) / 2.0).into(),
            rotation: rotation.transpose().into(),
        })
    }

    pub fn cells(&self) -> usize {
        self.grid.pow(3)
    }

    /// In Mpc/h.
    pub fn cell_size(&self) -> f64 {
        self.box_size.mpc_per_h() / self.grid as f64
    }

    /// From equatorial axes to the box's.
    pub fn matrix(&self) -> Rotation {
        Rotation::from(self.rotation).transpose()
    }

    /// From the observer to a place that is given in cells, in Mpc/h along the box's axes.
    pub fn offset(&self, place: [f64; 3]) -> Vector {
        Vector::from(place) * self.cell_size() - Vector::from(self.observer)
    }

    /// The inverse of [`Self::offset`].
    pub fn place(&self, offset: Vector) -> [f64; 3] {
        ((offset + Vector::from(self.observer)) / self.cell_size()).into()
    }

    pub fn indices(&self, cell: usize) -> [usize; 3] {
        [
            cell / self.grid / self.grid,
            cell / self.grid % self.grid,
            cell % self.grid,
        ]
    }

    /// The unit vector from the observer to a cell, and its distance in Mpc/h.
    pub fn line_of_sight(&self, cell: usize) -> ([f32; 3], f64) {
        let offset = self.offset(self.indices(cell).map(|index| index as f64));
        (
            (offset / offset.norm().max(1e-9)).cast().into(),
            offset.norm(),
        )
    }

    /// Whether cloud-in-cell assignment of this place stays in the box.
    pub fn holds(&self, place: [f64; 3]) -> bool {
        place
            .iter()
            .all(|x| (0.0..=(self.grid - 1) as f64).contains(x))
    }

    pub fn matches(&self, other: &Self) -> bool {
        (self.grid == other.grid && self.box_size.matches(other.box_size))
            && (self.matrix() - other.matrix()).norm() < 1e-4
            && (Vector::from(self.observer) - Vector::from(other.observer)).norm()
                < 0.01 * self.cell_size()
    }
}

/// The least and the greatest offset along each axis, for directions that each stand for `spread` radians round them.
fn bounds(
    directions: &[Vector],
    [near, far]: [f64; 2],
    rotation: &Rotation,
    spread: f64,
) -> [Vector; 2] {
    let widen = |[low, high]: [Vector; 2], direction: &Vector| {
        let turned = rotation * direction;
        [low.inf(&turned), high.sup(&turned)]
    };
    let [low, high] = directions
        .iter()
        .fold([Vector::repeat(1.0), Vector::repeat(-1.0)], widen);
    let (low, high) = (low.add_scalar(-spread), high.add_scalar(spread));
    [
        (low * near).inf(&(low * far)),
        (high * near).sup(&(high * far)),
    ]
}
