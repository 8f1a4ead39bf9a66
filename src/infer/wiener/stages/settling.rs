//! Makes a sample's initial conditions lead to its density.
//!
//! The flow draws both, and they agree to first order. So the initial conditions are evolved, and
//! what they miss of the sample's density is carried back by one more fitted step. That is a
//! constrained realisation (Hoffman and Ribak 1991), whose constraint is the sample's own density.

use anyhow::Result;

use super::forward::Evolved;
use super::log_density;
use crate::grid::{Grid, Mesh, Modes};
use crate::infer::lagrangian::divergence_at;
use crate::infer::wiener::LinearModel;

pub(super) const FEATURE_COUNT: usize = 4;
/// Densities are compared after smoothing by a Gaussian of this σ in Mpc/h. Below that, the quick
/// forward model and a sample's peaks are both too rough.
const RADIUS: f64 = 3.0;
/// The mismatch in the logarithm grows only slowly beyond this, as a sample may have peaks that no
/// real universe does.
const SOFT_LIMIT: f32 = 0.5;

/// A linear field beside the density that it should lead to.
pub struct Settling {
    /// The δ that the linear field does lead to.
    pub evolved: Grid,
    /// The step is a filtered sum of these, which are at the places where the matter started.
    pub features: Vec<Grid>,
}

impl Settling {
    /// The `linear` field is a draw round the stages' `mean`.
    pub fn new(model: &LinearModel, linear: &Modes, mean: &Grid, density: &Grid) -> Result<Self> {
        let particles = Evolved::new(&model.geometry, linear);
        let evolved = particles.density();

        let gaussian = model.lattice().gaussian(RADIUS);
        let smooth_log = |delta: &Grid| log_density(&(delta.modes() * &gaussian).grid());
        let mismatch = smooth_log(density) - smooth_log(&evolved);
        let limited = SOFT_LIMIT * (mismatch / SOFT_LIMIT).asinh();
        let mismatch = (limited * Self::weight(model)).modes();

        let flow = [0, 1, 2].map(|axis| mismatch.displacement(axis));
        let mut features = vec![divergence_at(particles.positions(), flow).grid()];
        features.extend(Mesh::through([mismatch]).read(particles.positions()));
        // The quick forward model blurs all that the galaxies show. With these the fit can tell
        // that from a real mismatch.
        features.push(mean * Self::weight(model));
        features.push(model.without_radial_modes(&(mean.squared() * Self::weight(model)))?);
        Ok(Self { evolved, features })
    }

    /// Gives how far each cell's density is followed. Where galaxies are few, a sample's density is
    /// nearly Gaussian, as no real one is.
    pub fn weight(model: &LinearModel) -> Grid {
        model.mask() * model.signal_share()
    }
}
