//! Times a config's network on white noise.

mod convolutions;
mod forecast;
mod measure;
mod pix2pix;

use anyhow::Result;
use burn::tensor::Tensor;
pub use convolutions::{ConvTimings, time_convolutions};
pub use forecast::{Forecast, Rehearsal};
use measure::{median_seconds, peak_bytes};
use serde::Serialize;

use super::footprint::{check_sampling, check_training};
use super::train::{Learner, Piece, starting_state};
use crate::compute::Compute;
use crate::config::Config;
use crate::flow::{Batch, Space};
use crate::kernels::{Ceilings, Replay};
use crate::nn::DropoutMasks;
use crate::runtime::prefetch::prefetch;
use crate::runtime::random::Stream;

#[derive(Serialize)]
pub struct Timings {
    pub device: String,
    pub precision: &'static str,
    pub parameters: usize,
    /// One network pass at batch 1.
    pub forward_s: f64,
    /// The same replayed as a graph, where a GPU can, without the work that depends only on the observation.
    pub replay_s: Option<f64>,
    /// The stem, which runs once for an observation.
    pub stem_s: Option<f64>,
    /// Upload, transforms, both losses, gradients, clipping, AdamW and the moving average.
    pub train_step_s: Option<f64>,
    pub batch: usize,
    /// The GPU's pool, or the process's resident memory, where the system reports it.
    pub peak_bytes: Option<u64>,
    pub forecast: Option<Forecast>,
    pub convolutions: Vec<ConvTimings>,
    pub ceilings: Option<Ceilings>,
}

pub fn bench(config: &Config, with_training: bool, compute: &Compute) -> Result<Timings> {
    check_sampling(config, Some(1), compute)?;
    with_training
        .then(|| check_training(config, config.train.piece(1), compute))
        .transpose()?;
    if let Some((_, shape)) = config.pix2pix() {
        return pix2pix::bench(config, shape, with_training, compute);
    }
    let (stream, grid, objective) = (Stream::new(0), config.data.grid, config.objective(compute));
    let (network, space, layout) = (config.network(), config.method.space(), config.layout());
    let mut learner = Learner::new(
        &network,
        &config.train,
        starting_state(&network.busy_weights(stream)?),
        compute,
    );

    let (forward_s, replay_s, stem_s) = {
        let (model, dtype) = (
            network.with_weights(learner.averaged_weights()),
            compute.precision.dtype(),
        );
        let fields = Tensor::from_data(
            Batch::synthetic(grid, layout, 1, stream).fields,
            &compute.device,
        );
        let context = fields.clone().narrow(0, 2 * layout.targets, layout.context);
        let (state, observed) = (
            space.stacked(fields.narrow(0, 0, layout.targets), 1),
            space.stacked(context.clone(), 1),
        );
        let t = Tensor::full([1], 0.5, &compute.device);
        let forward_s = median_seconds(compute, || {
            let condition = model.condition(observed.clone(), dtype);
            Ok(model
                .forward(
                    state.clone(),
                    t.clone(),
                    &condition,
                    &mut DropoutMasks::none(),
                )
                .reshape([-1]))
        })?;
        let condition = model.condition(observed, dtype);
        let pass = |state, t| model.forward(state, t, &condition, &mut DropoutMasks::none());
        let mut replay = Replay::new(&pass, usize::MAX);
        let mut replayed = || Ok(replay.run(state.clone(), t.clone()).reshape([-1]));
        let replay_s = compute
            .is_gpu
            .then(|| median_seconds(compute, &mut replayed))
            .transpose()?;
        let stem = || {
            Some(
                model
                    .local_moments(|| Space::Voxels.stacked(context.clone(), 1), dtype)?
                    .mean
                    .reshape([-1]),
            )
        };
        let stem_s = stem()
            .map(|_| median_seconds(compute, || Ok(stem().expect("there is a stem"))))
            .transpose()?;
        (forward_s, replay_s.filter(|_| replay.is_graph()), stem_s)
    };

    let train_step_s = with_training.then(|| {
        let pieces = Piece::synthetic(&config.train, |count| {
            Batch::synthetic(config.example_shape().0, layout, count, stream)
        });
        let staged = |piece: Piece<Batch>| Piece {
            examples: piece.examples.staged(compute),
            ..piece
        };
        let batches = std::iter::repeat_with(|| Vec::from_iter(pieces.iter().cloned().map(staged)))
            .enumerate();
        prefetch(batches, |mut batches| {
            median_seconds(compute, || {
                let (index, pieces) = batches.next().expect("the batches never end");
                learner.step(
                    index,
                    config.train.learning_rate,
                    pieces,
                    |network, batch, masks| objective.loss(network, batch, masks),
                )
            })
        })
    });
    Ok(Timings {
        device: compute.name.clone(),
        precision: compute.precision.name(),
        parameters: network.parameter_count(),
        forward_s,
        replay_s,
        stem_s,
        train_step_s: train_step_s.transpose()?,
        batch: config.train.batch,
        peak_bytes: peak_bytes(compute),
        forecast: None,
        convolutions: Vec::new(),
        ceilings: None,
    })
}
