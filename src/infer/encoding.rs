//! Between a periodic box's physical fields and what the network sees.

use std::sync::Arc;

use anyhow::Result;
use burn::tensor::Device;

use super::Conditioned;
use super::normalisation::{Normalisation, Standardised, log_density};
use super::stages::{Estimate, Observation, Physics};
use crate::grid::{Field, Grid, Lattice};
use crate::runtime::memory::MemoryUse;

#[derive(Clone)]
pub enum Encoding {
    /// The published recipe, in which the network sees the fields themselves.
    Standardised(Normalisation),
    /// Our recipe, in which it sees what a Gaussian posterior leaves.
    Whitened(Arc<Physics>),
}

impl Encoding {
    /// Uploads an observation, and returns its posterior with the network's context.
    pub fn condition(
        &self,
        observation: &Observation,
        device: &Device,
        memory_use: MemoryUse,
    ) -> Result<(Box<dyn Conditioned>, Vec<Grid>)> {
        self.condition_from(observation, None, device, memory_use)
    }

    /// Refuses an observation that [`Self::condition`] would, without doing any of that work.
    pub fn check(&self, observation: &Observation) -> Result<()> {
        match self {
            Self::Standardised(_) => Ok(()),
            Self::Whitened(physics) => physics.given_cosmology(observation.cosmology).map(drop),
        }
    }

    /// Gives x₁ and then the context. `kept` is the pair's estimate, if the fit kept it.
    pub fn example(
        &self,
        observation: &Observation,
        target: &Field,
        kept: Option<Estimate>,
        device: &Device,
    ) -> Result<Vec<Grid>> {
        let (posterior, context) =
            self.condition_from(observation, kept, device, MemoryUse::Ample)?;
        let mut fields = posterior.whiten(&[posterior.lattice().grid(target)])?;
        fields.extend(context);
        Ok(fields)
    }

    /// Tells whether making an example again would cost far more than reading it back.
    pub fn is_costly(&self) -> bool {
        matches!(self, Self::Whitened(_))
    }

    fn condition_from(
        &self,
        observation: &Observation,
        kept: Option<Estimate>,
        device: &Device,
        memory_use: MemoryUse,
    ) -> Result<(Box<dyn Conditioned>, Vec<Grid>)> {
        match self {
            Self::Standardised(normalisation) => {
                let lattice = Lattice::of(&observation.field, device);
                let logarithm = log_density(&lattice.grid(&observation.field));
                let context = normalisation.observation.apply(&logarithm).stored();
                let posterior = Standardised {
                    target: normalisation.target,
                    lattice,
                };
                Ok((Box::new(posterior), vec![context]))
            }
            Self::Whitened(physics) => {
                let (gaussian, context) =
                    physics.condition(observation, kept, device, memory_use)?;
                Ok((Box::new(gaussian), context))
            }
        }
    }
}
