//! The matter beyond a survey's box.
//!
//! Velocities are worked out as if the box were periodic. That puts copies of the box where unknown
//! matter lies, and gives the box the mean density. The difference is smooth, so it is mended on a
//! coarse grid: the box's own matter is set in a larger box, whose other cells are drawn from the
//! linear spectrum, or for the mean left empty.

use std::sync::Arc;

use anyhow::Result;

use super::geometry::Geometry;
use crate::cosmology::{Cosmology, LinearSpectrum};
use crate::grid::{BoxSize, Grid, Lattice, Mesh, Scheme, Vectors, mean_of, resampled};
use crate::runtime::random::{Stream, normal_values};

/// The coarse grid has this many points along the survey's box.
const COARSE: usize = 16;
/// The larger box is this many times as wide.
const WIDTH: usize = 4;
const LARGE: usize = COARSE * WIDTH;

/// The statistics of the matter round one survey, at its middle depth.
#[derive(Clone)]
pub(super) struct Outside {
    /// The σ of each of the larger box's modes over white noise's, by |n|².
    amplitudes: Arc<[f32]>,
    /// The σ along an axis by which still longer waves move the larger box, in coarse cells.
    drift: f32,
}

/// What the matter outside changes in a survey's box.
pub(super) struct Pull {
    /// The box's mean overdensity.
    pub mean_density: f32,
    /// What is to be added to the velocity of the periodic box, in km/s.
    pub velocity: [Grid; 3],
}

impl Outside {
    pub fn new(cosmology: Cosmology, geometry: &Geometry) -> Result<Self> {
        let spectrum = LinearSpectrum::nearest_built_in(cosmology)?;
        let growth = geometry.growth_halfway();
        let cell = geometry.lattice.box_size().mpc_per_h() / COARSE as f64;
        let side = cell * LARGE as f64;

        let amplitude = |norm_squared: usize| {
            if norm_squared == 0 {
                return 0.0;
            }
            let k = std::f64::consts::TAU / side * (norm_squared as f64).sqrt();
            (growth * (spectrum.power(k) / cell.powi(3)).sqrt()) as f32
        };
        Ok(Self {
            amplitudes: (0..=3 * (LARGE / 2).pow(2)).map(amplitude).collect(),
            drift: (growth * spectrum.displacement_beyond(side) / cell) as f32,
        })
    }

    /// Works out the pull on a box that holds this δ/D as its `density`. With a `stream`, the
    /// matter outside is drawn; without one, it is its mean.
    pub fn pull(
        &self,
        geometry: &Geometry,
        density: &Grid,
        stream: Option<Stream>,
    ) -> Result<Pull> {
        let lattice = density.lattice();
        let inside = resampled(
            density.to_vec()?,
            (lattice.side(), Scheme::Cic),
            (COARSE, Scheme::Cic),
        );

        // Displacements are in cells, so the sizes of these two boxes play no part.
        let large = Lattice::on_host(LARGE, BoxSize::QUIJOTE);
        let mut matter = vec![0.0; large.cells()];
        let mut drift = vec![0.0; 3];
        if let Some(stream) = stream {
            let amplitudes = large.radial(|norm_squared| self.amplitudes[norm_squared]);
            let modes = large.white_noise(stream.named("matter")).modes() * amplitudes;
            matter = modes.grid().into_vec()?;
            drift = normal_values(stream.named("drift"), 3);
        }

        let in_box: Vec<usize> = points(COARSE).map(|point| index(point, LARGE)).collect();
        let drawn_inside: Vec<f32> = in_box.iter().map(|&cell| matter[cell]).collect();
        let mean_density = mean_of(&drawn_inside, |delta| delta) as f32;
        for (&cell, delta) in in_box.iter().zip(&inside) {
            matter[cell] = delta + mean_density;
        }
        // The periodic velocity has the pull of the box's copies in it already.
        for (missing, point) in matter.iter_mut().zip(points(LARGE)) {
            *missing -= inside[index(point, COARSE)];
        }

        // A gradient of one potential has no vorticity, as interpolated velocities would.
        let potential = potential_in_box(matter, lattice);
        let coarse_cell = (lattice.box_size().mpc_per_h() / COARSE as f64) as f32;
        let cells_per_coarse = lattice.side() as f32 / COARSE as f32;
        let along = |axis: usize| {
            let displacement = self.drift * drift[axis] - potential.slope(axis) * coarse_cell;
            geometry.velocity_of(&(displacement * cells_per_coarse))
        };
        Ok(Pull {
            mean_density,
            velocity: [0, 1, 2].map(along),
        })
    }
}

/// Lists the points of a cube, in C order.
fn points(side: usize) -> impl Iterator<Item = [usize; 3]> {
    (0..side.pow(3)).map(move |cell| [cell / side / side, cell / side % side, cell % side])
}

/// Finds a point's cell in a periodic cube.
fn index(point: [usize; 3], side: usize) -> usize {
    let [x, y, z] = point.map(|coordinate| coordinate % side);
    (x * side + y) * side + z
}

/// Gives ∇⁻² of the larger box's `matter` at the points of the survey's `lattice`, with lengths in
/// coarse cells.
fn potential_in_box(matter: Vec<f32>, lattice: &Lattice) -> Grid {
    let large = lattice.with_side(LARGE);
    let potential = large.upload(matter).modes() * large.inverse_laplacian();
    let place = |cell: usize| (cell * COARSE) as f32 / lattice.side() as f32;
    let points = Vectors::new([0, 1, 2].map(|axis| lattice.along_axis(axis, place)));
    Mesh::through([potential]).read_at(&points).remove(0)
}
