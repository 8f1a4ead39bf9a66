//! Kaiser's term, which velocities add to the galaxies' overdensity in redshift space.
//!
//! It is K δ = ∇·(f r̂ ∂ᵣφ) with ∇²φ = δ. The gradient is taken by differences onto the cells'
//! corners and the divergence by differences back, which makes the map from φ to K δ symmetric.

use std::f32::consts::PI;

use super::sight::Offsets;
use crate::grid::{Filter, Grid, Modes};

/// The operator K of one survey.
#[derive(Clone)]
pub(super) struct Kaiser {
    /// The vector r from the observer to the corner beyond each grid point.
    corner: [Grid; 3],
    /// This is f/r² at those corners, over 4 for each of the two differences between faces.
    strength: Grid,
}

impl Kaiser {
    pub fn new(corners: Offsets, growth_rate: &Grid) -> Self {
        Self {
            strength: (growth_rate / corners.distance.squared() / 16.0).stored(),
            corner: corners.vector,
        }
    }

    /// Gives K δ.
    pub fn apply(&self, density: &Modes) -> Grid {
        self.stretch((density * self.inverse_laplacian()).grid())
    }

    /// Gives ∇·(f r̂ ∂ᵣφ). The transpose of K is this, followed by [`Self::inverse_laplacian`].
    pub fn stretch(&self, potential: Grid) -> Grid {
        // The flux is r times this scalar, so only one grid need be stored.
        let flux = self.flux_over_distance(potential);

        let [x, y, z] = Faces::round(&flux, -1).map(|faces| {
            let mut back = [0; 3];
            back[faces.axis] = -1;
            let corner = &self.corner[faces.axis];
            corner * faces.high - corner.neighbour(back) * faces.low
        });
        x + y + z
    }

    /// Gives f (r·∇φ)/r² at the corners, stored.
    fn flux_over_distance(&self, potential: Grid) -> Grid {
        let [x, y, z] = Faces::round(&potential.stored(), 0)
            .map(|faces| &self.corner[faces.axis] * (faces.high - faces.low));
        ((x + y + z) * &self.strength).stored()
    }

    /// Gives ∇⁻² as the differences of [`Self::stretch`] have it, with the mean left out.
    pub fn inverse_laplacian(&self) -> Filter {
        let lattice = self.strength.lattice();
        let side = lattice.side() as f32;
        let sine_squared = |n: i32| (PI * n as f32 / side).sin().powi(2);
        let [sin_x, sin_y, sin_z] =
            [0, 1, 2].map(|axis| lattice.along_frequency(axis, sine_squared));
        let [cos_x, cos_y, cos_z] = [&sin_x, &sin_y, &sin_z].map(|sine| 1.0 - sine);

        let between_corners =
            &sin_x * &cos_y * &cos_z + &cos_x * &sin_y * &cos_z + &cos_x * &cos_y * &sin_z;
        let between_points = sin_x + sin_y + sin_z;
        // The first vanishes on the Nyquist edges, where it must not be divided by.
        let laplacian = 4.0 * between_corners.max(0.25 * &between_points);
        between_points.select(-1.0 / laplacian, 0.0)
    }
}

/// The sums over two opposite faces of a block of 2³ cells.
struct Faces {
    axis: usize,
    low: Grid,
    high: Grid,
}

impl Faces {
    /// Gives each axis's faces, for the block that starts `first` cells on along every axis.
    fn round(values: &Grid, first: i32) -> [Self; 3] {
        let cell = |x: i32, y: i32, z: i32| values.neighbour([first + x, first + y, first + z]);
        // Each name has the cell's steps along x, y and z.
        let [c000, c001, c010, c011] = [cell(0, 0, 0), cell(0, 0, 1), cell(0, 1, 0), cell(0, 1, 1)];
        let [c100, c101, c110, c111] = [cell(1, 0, 0), cell(1, 0, 1), cell(1, 1, 0), cell(1, 1, 1)];

        // The faces across x and across y share the four edges along z.
        let edge_00 = &c000 + &c001;
        let edge_01 = &c010 + &c011;
        let edge_10 = &c100 + &c101;
        let edge_11 = &c110 + &c111;
        [
            Self {
                axis: 0,
                low: &edge_00 + &edge_01,
                high: &edge_10 + &edge_11,
            },
            Self {
                axis: 1,
                low: edge_00 + edge_10,
                high: edge_01 + edge_11,
            },
            Self {
                axis: 2,
                low: c000 + c010 + c100 + c110,
                high: c001 + c011 + c101 + c111,
            },
        ]
    }
}
