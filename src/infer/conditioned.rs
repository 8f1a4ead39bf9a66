//! What the flow needs of an observation, whatever its kind.

use anyhow::Result;

use crate::cosmology::{Cosmology, CosmologyPosterior};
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

    /// Gives the cosmology of the sample that has this `stream`, if each sample draws its own.
    fn cosmology(&self, _stream: Stream) -> Result<Option<Cosmology>> {
        Ok(None)
    }

    /// Gives what the field alone says of its cosmology, if the model can tell.
    fn cosmology_posterior(&self) -> Option<&CosmologyPosterior> {
        None
    }
}
