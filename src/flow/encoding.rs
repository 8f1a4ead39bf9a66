//! The encoding on host arrays, until its callers take grids.

use anyhow::Result;
use burn::tensor::Device;

use crate::grid::{Field, Grid};
use crate::infer::Conditioned;
pub use crate::infer::Encoding;
use crate::infer::periodic::Observation;
use crate::runtime::memory::Economy;
use crate::runtime::random::Stream;

pub(super) struct Decoder(Box<dyn Conditioned>);

fn joined(grids: Vec<Grid>) -> Result<Vec<f32>> {
    Ok(grids
        .into_iter()
        .map(Grid::into_vec)
        .collect::<Result<Vec<_>>>()?
        .concat())
}

pub fn log_density(delta: f32) -> f32 {
    ((1.0 + delta).max(0.0) + 1e-5).log10()
}

impl Encoding {
    pub fn host_example(&self, observation: &Observation, target: &Field) -> Result<Vec<f32>> {
        joined(self.example(observation, target, None, &Device::flex())?)
    }

    pub(super) fn host_condition(
        &self,
        observation: &Observation,
        economy: Economy,
    ) -> Result<(Decoder, Vec<f32>)> {
        let (posterior, context) = self.condition(observation, &Device::flex(), economy)?;
        Ok((Decoder(posterior), joined(context)?))
    }
}

impl Decoder {
    pub fn inferred_growth(&self) -> Option<f64> {
        self.0.inferred_growth()
    }

    pub fn decode(&self, values: &[f32], stream: Stream) -> Vec<f32> {
        let residual = self.0.lattice().upload(values.to_vec());
        self.0
            .colour(vec![residual], stream)
            .and_then(joined)
            .expect("it is on the host")
    }
}
