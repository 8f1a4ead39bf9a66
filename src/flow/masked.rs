//! The flow of several fields inside a mask, from noise that the caller draws.

use anyhow::Result;
use burn::tensor::Tensor;

use super::sampler::{cubes, follow};
use super::{Path, SamplingConfig, Space};
use crate::compute::{Compute, to_host};
use crate::nn::{Condition, DropoutMasks, LocalMoments, UNet};

/// The network, with all that it derives from one observation.
pub struct MaskedFlow<'a> {
    network: &'a UNet,
    space: Space,
    compute: &'a Compute,
    condition: Condition,
    /// These three have a cube for each target field.
    mask: Tensor<4>,
    mean: Tensor<4>,
    sigma: Tensor<4>,
}

impl<'a> MaskedFlow<'a> {
    /// `context` has the fields end to end, the mask first. The network has a stem.
    pub fn new(
        network: &'a UNet,
        space: Space,
        context: Vec<f32>,
        grid: usize,
        compute: &'a Compute,
    ) -> Self {
        let (context, dtype) = (cubes(context, grid, compute), compute.precision.dtype());
        let moments = network.local_moments(|| Space::Voxels.stacked(context.clone(), 1), dtype);
        let LocalMoments { mean, log_sigma } = moments.expect("there is a stem");
        let mask = context
            .clone()
            .narrow(0, 0, 1)
            .repeat_dim(0, mean.dims()[0])
            * 1.0;
        let condition = network.condition(space.stacked(context, 1), dtype);
        Self {
            network,
            space,
            compute,
            condition,
            mean: mean * mask.clone(),
            sigma: log_sigma.exp(),
            mask,
        }
    }

    /// The stem's, which is zero outside the mask.
    pub fn mean(&self) -> Result<Vec<f32>> {
        to_host(self.mean.clone())
    }

    /// From x₀ to x₁. Outside the mask, x₀ stays as it is.
    pub fn carry(&self, noise: Vec<f32>, config: SamplingConfig) -> Result<Vec<f32>> {
        let (
            Self {
                network,
                space,
                compute,
                condition,
                ..
            },
            path,
        ) = (self, Path::Angle);
        let noise = cubes(noise, self.mask.dims()[1], compute);
        let inside = noise.clone() * self.mask.clone();
        let output = |state, t: f64| {
            let clock = Tensor::full([1], path.clock(t as f32), &compute.device);
            let bands = network.forward(
                space.stacked(state, 1),
                clock,
                condition,
                &mut DropoutMasks::none(),
            );
            space.unstacked(bands) * self.mask.clone()
        };
        let end = follow(path, config, inside.clone(), output, |_| {
            unreachable!("only diffusion has kicks")
        });
        to_host(end * self.sigma.clone() + self.mean.clone() + (noise - inside))
    }
}
