//! What the flow needs of an observation, whatever its kind.

use anyhow::Result;

use crate::grid::{Grid, Lattice, Noise};
use crate::runtime::random::Stream;

/// One observation's map between physical fields and the nearly white residuals that the flow
/// draws.
///
/// Every list has a grid for each component of the target. The flow carries x₀ to x₁.
pub trait Conditioned: Send + Sync {
    fn lattice(&self) -> &Lattice;

    /// Draws x₀. Coloured as it is, it gives a sample of the Gaussian posterior.
    fn noise(&self, noise: &dyn Noise, stream: Stream) -> Result<Vec<Grid>>;

    /// Gives the x₁ of the true fields.
    fn whiten(&self, truth: &[Grid]) -> Result<Vec<Grid>>;

    /// Gives the physical fields of an x₁. `stream` is the sample's own, as for [`Self::noise`].
    fn colour(&self, residuals: Vec<Grid>, stream: Stream) -> Result<Vec<Grid>>;

    /// Gives the median growth back to the start, if the model had to work out the cosmology.
    fn inferred_growth(&self) -> Option<f64> {
        None
    }
}
