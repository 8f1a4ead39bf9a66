//! How a periodic box lies round the observer.

use rand::RngExt;

use crate::grid::{BoxSize, tabulate};
use crate::observe::survey::Frame;
use crate::runtime::random::Stream;
use crate::sky::{Rotation, Vector, random_rotation};

/// How far peculiar velocities can move a galaxy into the survey, in Mpc/h: some 4000 km/s.
pub(super) const FARTHEST_SHIFT: f64 = 40.0;

/// Space filled with copies of a periodic box.
///
/// A position x in the box lies at `rotation` x + each of `origins` from the observer, along the
/// axes of the survey's box. Lengths are in Mpc/h.
pub(super) struct Placement {
    rotation: Rotation,
    /// The origins of the copies that come near the survey's box.
    origins: Vec<Vector>,
    /// The side of the periodic box.
    side: f64,
    /// The offset of the middle of the survey's box from the observer.
    middle: Vector,
    /// How far from `middle` anything matters, along an axis.
    reach: f64,
}

impl Placement {
    /// Turns and shifts the box at random.
    pub fn new(frame: &Frame, box_size: BoxSize, stream: Stream) -> Self {
        let rotation = random_rotation(stream);
        let mut rng = stream.at(0).rng();
        let shift = Vector::from_fn(|_, _| rng.random::<f64>());
        Self::with(frame, box_size, rotation, shift)
    }

    /// Lays a periodic box of the survey's size on the survey's own, point for point.
    pub fn aligned(frame: &Frame) -> Self {
        let shift = Vector::repeat(middle_place(frame) / frame.grid as f64);
        Self::with(frame, frame.box_size, Rotation::identity(), shift)
    }

    /// The middle of the survey's box lies at `shift` in the periodic one, in units of its side.
    fn with(frame: &Frame, box_size: BoxSize, rotation: Rotation, shift: Vector) -> Self {
        let side = box_size.mpc_per_h();
        let middle = frame.offset([middle_place(frame); 3]);
        let reach = (frame.box_size.mpc_per_h() + frame.cell_size()) / 2.0 + FARTHEST_SHIFT;

        let half_extent = rotation.abs().column_sum() * side / 2.0;
        let is_near_survey = |origin: &Vector| {
            let centre = origin + rotation * Vector::repeat(side / 2.0) - middle;
            (centre.abs() - half_extent).max() < reach
        };
        let copies_each_way = (3f64.sqrt() * reach / side).ceil() as i32 + 1;
        let origins = integer_points(copies_each_way)
            .into_iter()
            .map(|copy| middle + rotation * (copy - shift) * side)
            .filter(is_near_survey)
            .collect();

        Self {
            rotation,
            origins,
            side,
            middle,
            reach,
        }
    }

    /// Turns a vector from the periodic box's axes to those of the survey's box.
    pub fn turn(&self, vector: [f32; 3]) -> Vector {
        self.rotation * Vector::from(vector.map(f64::from))
    }

    /// Visits the offset from the observer of each copy of `position` in or near the survey's box.
    pub fn for_each_copy(&self, position: [f32; 3], mut visit: impl FnMut(Vector)) {
        let turned = self.turn(position);
        let from_middle = turned - self.middle;
        for origin in &self.origins {
            // `&` avoids three branches that cannot be predicted.
            let is_near = ((from_middle.x + origin.x).abs() < self.reach)
                & ((from_middle.y + origin.y).abs() < self.reach)
                & ((from_middle.z + origin.z).abs() < self.reach);
            if is_near {
                visit(turned + origin);
            }
        }
    }

    /// Finds where each of the survey's grid points lies in the periodic box.
    pub fn sources_of_cells(&self, frame: &Frame) -> Vec<[f32; 3]> {
        tabulate(frame.grid, |cell| {
            let from_origin = frame.offset_of_cell(cell) - self.origins[0];
            let position = self.rotation.tr_mul(&from_origin);
            position.map(|x| x.rem_euclid(self.side) as f32).into()
        })
    }
}

/// Gives the middle of a survey's grid points, in cells along each axis.
fn middle_place(frame: &Frame) -> f64 {
    (frame.grid - 1) as f64 / 2.0
}

/// Lists the points whose coordinates are whole numbers from −`limit` to `limit`.
fn integer_points(limit: i32) -> Vec<Vector> {
    let mut points = Vec::new();
    for x in -limit..=limit {
        for y in -limit..=limit {
            for z in -limit..=limit {
                points.push(Vector::new(x.into(), y.into(), z.into()));
            }
        }
    }
    points
}
