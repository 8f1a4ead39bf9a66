//! Draws initial conditions by integrating the learned velocity from noise (the paper's Eq. 8).

use anyhow::{Context, Result};
use burn::tensor::{Tensor, TensorData};
use serde::{Deserialize, Serialize};

use super::Normalisation;
use crate::compute::{Compute, to_host};
use crate::field::Field;
use crate::nn::haar::{dwt, idwt};
use crate::nn::{DropoutMasks, UNet};
use crate::ode::Solver;
use crate::progress::Progress;
use crate::random::{Stream, normal_values};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SamplingConfig {
    pub solver: Solver,
    pub steps: usize,
    pub samples: usize,
}

impl SamplingConfig {
    /// Network passes for one observation, which is the unit of [`Sampler::draw`]'s progress.
    pub fn passes(&self) -> usize {
        self.samples * self.steps * self.solver.evaluations()
    }
}

pub struct Sampler {
    pub network: UNet,
    pub normalisation: Normalisation,
    pub compute: Compute,
}

impl Sampler {
    /// Hands each sample to `take` as it is made. Sample i depends on `stream` and i alone.
    pub fn draw(
        &self,
        observation: &Field,
        config: SamplingConfig,
        stream: Stream,
        progress: &dyn Progress,
        mut take: impl FnMut(Field) -> Result<()>,
    ) -> Result<()> {
        let (grid, device) = (observation.grid(), &self.compute.device);
        let cells = grid.pow(3);
        let bands = |values: Vec<f32>| {
            let shape = [values.len() / cells, grid, grid, grid];
            dwt(Tensor::from_data(TensorData::new(values, shape), device))
        };
        let observed = bands(self.normalisation.encode_observation(observation));
        // Enough cells at once to occupy the device; more would only cost memory.
        let batch = (if self.compute.is_gpu { 1 << 23 } else { 1 << 18 } / cells).clamp(1, 256);

        for first in (0..config.samples).step_by(batch) {
            let count = batch.min(config.samples - first);
            let noise: Vec<_> =
                (first..first + count).map(|index| normal_values(stream.at(index as u64), cells)).collect();
            let condition =
                self.network.condition(observed.clone().repeat_dim(0, count), self.compute.precision.dtype());
            let end = config.solver.integrate(bands(noise.concat()), 0.0..1.0, config.steps, |state, t| {
                let velocity = self.network.forward(
                    state,
                    Tensor::full([count], t, device),
                    &condition,
                    &mut DropoutMasks::none(),
                );
                progress.advance(count);
                velocity
            });
            for values in to_host(idwt(end))?.chunks(cells) {
                let sample = Field::new(self.normalisation.decode_target(values), grid, observation.box_size());
                take(sample.context("the model's sample is unusable")?)?;
            }
        }
        Ok(())
    }
}
