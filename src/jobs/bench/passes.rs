//! Times the network's passes over one whole box, as sampling takes them.

use anyhow::Result;
use burn::module::Module;
use burn::tensor::Tensor;

use super::measure::{median_seconds, noise_grids};
use crate::compute::Compute;
use crate::config::Config;
use crate::flow::Space;
use crate::grid::Grid;
use crate::kernels::Replay;
use crate::kernels::transfer::to_device;
use crate::nn::{DropoutMasks, Network, Pix2PixShape};
use crate::runtime::random::Stream;

/// [`Timings`](super::Timings) says what each of these is.
pub(super) struct PassTimings {
    pub parameters: usize,
    pub forward_s: f64,
    pub replay_s: Option<f64>,
    pub stem_s: Option<f64>,
}

pub(super) fn time_passes(config: &Config, compute: &Compute) -> Result<PassTimings> {
    match config.pix2pix() {
        Some((_, shape)) => time_pix2pix(config, shape, compute),
        None => time_flow(config, compute),
    }
}

fn time_flow(config: &Config, compute: &Compute) -> Result<PassTimings> {
    let network = config.network();
    let model = with_busy_weights(&network, compute)?;
    let dtype = compute.precision.dtype();
    let space = config.method.space();
    let layout = config.layout();

    let noise = |count| Grid::stack(&noise_grids(count, config.data.grid, &compute.device));
    let state = space.stacked(noise(layout.targets), 1);
    let context = noise(layout.context);
    let context_bands = space.stacked(context.clone(), 1);
    let t = Tensor::full([1], 0.5, &compute.device);

    let forward_s = median_seconds(compute, || {
        let condition = model.condition(context_bands.clone(), dtype);
        Ok(model.forward(
            state.clone(),
            t.clone(),
            &condition,
            &mut DropoutMasks::none(),
        ))
    })?;

    let condition = model.condition(context_bands, dtype);
    let mut replay_s = None;
    if compute.is_gpu {
        let pass = |state, t| model.forward(state, t, &condition, &mut DropoutMasks::none());
        let mut replay = Replay::new(&pass, usize::MAX);
        let seconds = median_seconds(compute, || Ok(replay.run(state.clone(), t.clone())))?;
        replay_s = replay.is_graph().then_some(seconds);
    }

    let mut stem_s = None;
    if config.has_stem() {
        stem_s = Some(median_seconds(compute, || {
            let moments = model.local_moments(|| Space::Voxels.stacked(context.clone(), 1), dtype);
            Ok(moments.expect("there is a stem").mean)
        })?);
    }
    Ok(PassTimings {
        parameters: network.parameter_count(),
        forward_s,
        replay_s,
        stem_s,
    })
}

fn time_pix2pix(config: &Config, shape: Pix2PixShape, compute: &Compute) -> Result<PassTimings> {
    let network = config.pix2pix_network(shape);
    let model = with_busy_weights(&network, compute)?;
    let inputs = noise_grids(shape.inputs, config.data.grid, &compute.device);
    let inputs = Grid::interleave(&inputs).cast(compute.precision.dtype());
    let pass = || Ok(model.forward(inputs.clone(), &mut DropoutMasks::none()));
    Ok(PassTimings {
        parameters: network.parameter_count(),
        forward_s: median_seconds(compute, pass)?,
        replay_s: None,
        stem_s: None,
    })
}

fn with_busy_weights<M: Module>(network: &Network<M>, compute: &Compute) -> Result<M> {
    let weights = network.busy_weights(Stream::new(0))?;
    Ok(network.with_weights(to_device(weights, [network.flat_length()], &compute.device)))
}
