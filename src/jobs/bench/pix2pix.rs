//! Times the survey paper's network.

use anyhow::Result;
use burn::tensor::{Tensor, TensorData};

use super::Timings;
use super::measure::{median_seconds, peak_bytes};
use crate::compute::Compute;
use crate::config::Config;
use crate::infer::survey::pix2pix::{Batch, Regression};
use crate::jobs::train::{Learner, Piece, starting_state};
use crate::nn::{DropoutMasks, Pix2PixShape};
use crate::runtime::random::{Stream, normal_values};

pub(super) fn bench(
    config: &Config,
    shape: Pix2PixShape,
    with_training: bool,
    compute: &Compute,
) -> Result<Timings> {
    let (stream, grid, network) = (
        Stream::new(0),
        config.data.grid,
        config.pix2pix_network(shape),
    );
    let mut learner = Learner::new(
        &network,
        &config.train,
        starting_state(&network.busy_weights(stream)?),
        compute,
    );
    let noise = |count: usize, channels: usize| {
        TensorData::new(
            normal_values(stream, count * grid.pow(3) * channels),
            [count, grid, grid, grid, channels],
        )
    };
    let forward_s = {
        let model = network.with_weights(learner.averaged_weights());
        let x = Tensor::<5>::from_data(noise(1, shape.inputs), &compute.device)
            .cast(compute.precision.dtype());
        median_seconds(compute, || {
            Ok(model
                .forward(x.clone(), &mut DropoutMasks::none())
                .reshape([-1]))
        })?
    };
    let train_step_s = with_training.then(|| {
        let examples = |count| {
            let [inputs, targets] =
                [shape.inputs, shape.outputs].map(|channels| noise(count, channels));
            Batch {
                mask: targets.clone(),
                targets,
                inputs,
            }
        };
        let (pieces, mut step) = (Piece::synthetic(&config.train, examples), 0);
        median_seconds(compute, || {
            step += 1;
            learner.step(
                step,
                config.train.learning_rate,
                pieces.clone(),
                |network, batch, masks| Regression::loss(network, batch, masks, compute),
            )
        })
    });
    Ok(Timings {
        device: compute.name.clone(),
        precision: compute.precision.name(),
        parameters: network.parameter_count(),
        forward_s,
        replay_s: None,
        stem_s: None,
        train_step_s: train_step_s.transpose()?,
        batch: config.train.batch,
        peak_bytes: peak_bytes(compute),
        forecast: None,
        convolutions: Vec::new(),
        ceilings: None,
    })
}
