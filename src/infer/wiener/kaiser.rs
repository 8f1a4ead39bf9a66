//! Kaiser's term, which velocities add to the galaxies' overdensity in redshift space.
//!
//! It is K δ = ∇·(n f r̂ ∂ᵣφ)/n with ∇²φ = δ. Here n is the selection if that acts on real
//! distances, since galaxies that move outwards then bring their higher density with them;
//! otherwise it is 1. The gradient is taken by differences onto the cells' corners and the
//! divergence by differences back, which makes the map from φ to n K δ symmetric.

use std::f32::consts::PI;
use std::sync::Arc;

use super::sight::Offsets;
use crate::grid::{Filter, Grid, Modes};
use crate::observe::survey::Selection;

/// ln n changes by no more than this across a cell, which is as much as differences can follow.
const STEEPEST_FALL: f64 = 0.7;
/// Nor does it stray further than this from its value at the survey's middle depth.
const WIDEST_RANGE: f64 = 15.0;

/// The operator K of one survey.
#[derive(Clone)]
pub(super) struct Kaiser {
    /// The vector r from the observer to the corner beyond each grid point.
    corner: [Grid; 3],
    /// This is n f/r² at those corners, over 4 for each of the two differences between faces.
    strength: Grid,
    /// This is the same without n. It takes no memory.
    plain_strength: Grid,
    /// This is 1/n at the grid points.
    sparseness: Grid,
}

impl Kaiser {
    pub fn new(
        points: &Offsets,
        corners: Offsets,
        growth_rate: &Grid,
        selection: Option<&GentleSelection>,
    ) -> Self {
        let lattice = growth_rate.lattice();
        let plain_strength = growth_rate / corners.distance.squared() / 16.0;
        let mut strength = plain_strength.clone();
        let mut sparseness = lattice.constant(1.0);
        if let Some(selection) = selection {
            strength = strength * selection.at(&corners);
            sparseness = (1.0 / selection.at(points)).stored();
        }
        Self {
            strength: strength.stored(),
            plain_strength,
            sparseness,
            corner: corners.vector,
        }
    }

    /// Gives the operator for n = 1, whose eigenvalues lie from 0 to f.
    pub fn without_selection(&self) -> Self {
        Self {
            strength: self.plain_strength.stored(),
            sparseness: self.strength.lattice().constant(1.0),
            ..self.clone()
        }
    }

    /// Gives K δ.
    pub fn apply(&self, density: &Modes) -> Grid {
        self.stretch((density * self.inverse_laplacian()).grid())
    }

    /// Gives K δ from the potential φ.
    pub fn stretch(&self, potential: Grid) -> Grid {
        self.divergence_of_flux(potential) * &self.sparseness
    }

    /// Applies the transpose of [`Self::stretch`]. With [`Self::inverse_laplacian`] after it, that
    /// is the transpose of K.
    pub fn stretch_transposed(&self, field: Grid) -> Grid {
        self.divergence_of_flux(field * &self.sparseness)
    }

    /// Gives ∇·(n f r̂ ∂ᵣφ).
    fn divergence_of_flux(&self, potential: Grid) -> Grid {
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

    /// Gives n f (r·∇φ)/r² at the corners, stored.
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

/// The selection n over its value at the middle depth, with any cliff in it made a slope.
#[derive(Clone)]
pub(super) struct GentleSelection {
    reach: [f64; 2],
    by_shell: Arc<[f32]>,
}

impl GentleSelection {
    /// There is none unless the selection acts on real distances.
    pub fn new(selection: &Selection, cell_size: f64) -> Option<Self> {
        selection.source.selects_by_real_distance().then(|| Self {
            reach: selection.reach,
            by_shell: gentle_density(selection, cell_size).into(),
        })
    }

    pub fn at(&self, offsets: &Offsets) -> Grid {
        let shell = offsets.shell(self.reach, self.by_shell.len());
        shell.look_up(self.by_shell.clone())
    }
}

fn gentle_density(selection: &Selection, cell_size: f64) -> Vec<f32> {
    let densities = selection.values();
    let [near, far] = selection.reach;
    let largest_step = STEEPEST_FALL * (far - near) / densities.len() as f64 / cell_size;

    let mut logs = vec![0.0];
    for pair in densities.windows(2) {
        let ratio = pair[1].max(f32::MIN_POSITIVE) / pair[0].max(f32::MIN_POSITIVE);
        let step = f64::from(ratio).ln().clamp(-largest_step, largest_step);
        logs.push(logs[logs.len() - 1] + step);
    }
    let middle = logs[logs.len() / 2];
    let relative = |log: &f64| (log - middle).clamp(-WIDEST_RANGE, WIDEST_RANGE).exp() as f32;
    logs.iter().map(relative).collect()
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
