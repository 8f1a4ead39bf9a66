//! The flow through a large box. Its state stays whole on the host, and each pass goes to the device tile by tile.

use anyhow::Result;
use burn::tensor::{Device, Tensor, TensorData};
use rayon::prelude::*;

use super::sampler::{Sampler, cubes, follow};
use super::{Space, Tiles};
use crate::compute::to_host;
use crate::nn::{DropoutMasks, LocalMoments, UNet};
use crate::runtime::progress::Progress;
use crate::runtime::random::{Stream, normal_values};

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub stem: Tiles,
    pub flow: Tiles,
}

pub(super) struct TiledFlow<'a> {
    sampler: &'a Sampler,
    network: &'a UNet,
    tiles: Tiles,
    context: Vec<f32>,
    /// The stem's mean, and then its σ.
    moments: Vec<f32>,
}

impl<'a> TiledFlow<'a> {
    /// For our recipe, which has a stem.
    pub fn new(
        sampler: &'a Sampler,
        network: &'a UNet,
        tiling: Tiling,
        context: Vec<f32>,
    ) -> Result<Self> {
        let compute = &sampler.compute;
        let moments = tiling.stem.map([&context], 2, |[context]| {
            let fields = || Space::Voxels.stacked(cubes(context, tiling.stem.side(), compute), 1);
            let LocalMoments { mean, log_sigma } = network
                .local_moments(fields, compute.precision.dtype())
                .expect("the recipe has a stem");
            to_host(Tensor::cat(vec![mean, log_sigma.exp()], 0))
        })?;
        Ok(Self {
            sampler,
            network,
            tiles: tiling.flow,
            context,
            moments,
        })
    }

    /// x₁. The Haar transform is linear, so the solver can step in voxels.
    pub fn draw(&self, stream: Stream, progress: &dyn Progress) -> Result<Vec<f32>> {
        let (Sampler { method, config, .. }, (mean, sigma)) =
            (self.sampler, self.moments.split_at(self.moments.len() / 2));
        let on_host =
            |values| Tensor::<1>::from_data(TensorData::new(values, [mean.len()]), &Device::flex());
        let mut outcome = Ok(());
        let output = |state: Tensor<1>, t: f64| {
            progress.advance(1);
            let pass = std::mem::replace(&mut outcome, Ok(()))
                .and_then(|()| self.pass(&to_host(state.clone())?, t));
            pass.map_err(|error| outcome = Err(error))
                .map_or(state, on_host)
        };
        let noise = |stream| on_host(normal_values(stream, mean.len()));
        let end = follow(method.path(), *config, noise(stream), output, |step| {
            noise(stream.named("kick").at(step as u64))
        });
        let mut end = outcome.and_then(|()| to_host(end))?;
        (&mut end, mean, sigma)
            .into_par_iter()
            .for_each(|(w, mean, sigma)| *w = *w * sigma + mean);
        Ok(end)
    }

    fn pass(&self, state: &[f32], t: f64) -> Result<Vec<f32>> {
        let (
            Sampler {
                method, compute, ..
            },
            side,
        ) = (self.sampler, self.tiles.side());
        let (space, clock) = (
            method.space(),
            Tensor::full([1], method.path().clock(t as f32), &compute.device),
        );
        self.tiles
            .map([state, &self.context], 1, |[state, context]| {
                let condition = self.network.condition(
                    space.stacked(cubes(context, side, compute), 1),
                    compute.precision.dtype(),
                );
                let state = space.encode(cubes(state, side, compute));
                to_host(space.decode(self.network.forward(
                    state,
                    clock.clone(),
                    &condition,
                    &mut DropoutMasks::none(),
                )))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compute::Compute;
    use crate::flow::{MethodConfig, Recipe};
    use crate::kernels::Padding;
    use crate::nn::{Channels, ModelConfig, Network};

    /// With the true reach the tiles give the whole box's pass, and with much less they do not.
    #[test]
    fn a_networks_reach_covers_all_that_it_sees() {
        for (multipliers, wavelets, grid) in [(vec![1], true, 76), (vec![1, 1], false, 102)] {
            let model = ModelConfig {
                width: 8,
                multipliers,
                blocks: 1,
                padding: Padding::Periodic,
                group_norm: false,
                scale_conditioning: true,
                cross_scale_skips: true,
                stem_width: 4,
                stem_blocks: 0,
            };
            let (space, compute) = (
                MethodConfig {
                    recipe: Recipe::Physics,
                    wavelets,
                }
                .space(),
                Compute::cpu(),
            );
            let channels = Channels {
                state: space.channels(),
                context: space.channels(),
                stem: None,
            };
            let network = Network::new(UNet::new(&model, channels, Stream::new(0)));
            let weights = TensorData::new(
                network.busy_weights(Stream::new(1)).unwrap(),
                [network.flat_length()],
            );
            let network = network.with_weights(Tensor::from_data(weights, &compute.device));
            let pass = |values: Vec<f32>, side| {
                let bands = space.encode(cubes(values, side, &compute));
                let (condition, t) = (
                    network.condition(bands.clone(), compute.precision.dtype()),
                    Tensor::zeros([1], &compute.device),
                );
                to_host(space.decode(network.forward(
                    bands,
                    t,
                    &condition,
                    &mut DropoutMasks::none(),
                )))
            };
            let field = normal_values(Stream::new(2), grid * grid * grid);
            let whole = pass(field.clone(), grid).unwrap();
            let error = |reach| {
                let tiles = Tiles::new(grid, reach, 2);
                assert!(tiles.side() < grid);
                let tiled = tiles
                    .map([&field], 1, |[tile]| pass(tile, tiles.side()))
                    .unwrap();
                tiled
                    .iter()
                    .zip(&whole)
                    .fold(0.0, |largest, (a, b)| (a - b).abs().max(largest))
            };
            let errors = [model.reach(wavelets), 2].map(error);
            assert!(errors[0] < 1e-4 && errors[1] > 1e-2, "{errors:?}");
        }
    }
}
