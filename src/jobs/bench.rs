//! Times a config's network on white noise.

use std::time::{Duration, Instant};

use anyhow::Result;
use burn::tensor::Tensor;
use serde::Serialize;

use super::train::Learner;
use crate::compute::{Compute, to_host};
use crate::config::Config;
use crate::flow::{Batch, Space};
use crate::nn::DropoutMasks;
use crate::prefetch::prefetch;
use crate::random::Stream;

#[derive(Serialize)]
pub struct Timings {
    pub device: String,
    pub precision: &'static str,
    pub parameters: usize,
    /// One network pass at batch 1.
    pub forward_s: f64,
    /// The stem, which runs once for an observation.
    pub stem_s: Option<f64>,
    /// Upload, transforms, both losses, gradients, clipping, AdamW and the moving average.
    pub train_step_s: Option<f64>,
    pub batch: usize,
    /// The GPU's pool, or the process's resident memory, where the system reports it.
    pub peak_bytes: Option<u64>,
}

pub fn bench(config: &Config, with_training: bool, compute: &Compute) -> Result<Timings> {
    let (stream, grid) = (Stream::new(0), config.data.grid);
    let (network, space, context_fields) = (config.network(), config.method.space(), config.method.context_fields());
    let mut learner = Learner::new(&network, config, Learner::starting_state(&network.busy_weights(stream)?), compute);

    let (forward_s, stem_s) = {
        let (model, dtype) = (network.with_weights(learner.averaged_weights()), compute.precision.dtype());
        let fields = Tensor::from_data(Batch::synthetic(grid, context_fields, 1, stream).fields, &compute.device);
        let context = fields.clone().narrow(0, 2, context_fields);
        let (state, observed) = (space.encode(fields.narrow(0, 0, 1)), space.stacked(context.clone(), 1));
        let t = Tensor::full([1], 0.5, &compute.device);
        let forward_s = median_seconds(compute, || {
            let condition = model.condition(observed.clone(), dtype);
            model.forward(state.clone(), t.clone(), &condition, &mut DropoutMasks::none()).reshape([-1])
        })?;
        let stem =
            || Some(model.local_moments(|| Space::Voxels.stacked(context.clone(), 1), dtype)?.mean.reshape([-1]));
        (forward_s, stem().map(|_| median_seconds(compute, || stem().expect("there is a stem"))).transpose()?)
    };

    let train_step_s = with_training.then(|| {
        let batch = Batch::synthetic(config.example_shape().0, context_fields, config.train.batch, stream);
        let batches = std::iter::repeat_with(|| batch.clone().staged(compute)).enumerate();
        prefetch(batches, |mut batches| {
            median_seconds(compute, || {
                let (index, batch) = batches.next().expect("the batches never end");
                learner.step(index, batch, config.train.learning_rate)
            })
        })
    });
    Ok(Timings {
        device: compute.name.clone(),
        precision: compute.precision.name(),
        parameters: network.parameter_count(),
        forward_s,
        stem_s,
        train_step_s: train_step_s.transpose()?,
        batch: config.train.batch,
        peak_bytes: peak_bytes(compute),
    })
}

/// The median over at least three rounds, after a warm-up. A GPU round queues several calls, as real
/// work does, and then waits for the last.
fn median_seconds(compute: &Compute, mut work: impl FnMut() -> Tensor<1>) -> Result<f64> {
    let calls = if compute.is_gpu { 8 } else { 1 };
    let mut round = || {
        let start = Instant::now();
        let last = std::iter::repeat_with(&mut work).take(calls).last().expect("there is a call");
        to_host(last.narrow(0, 0, 1)).map(|_| start.elapsed().as_secs_f64() / calls as f64)
    };
    round()?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < Duration::from_secs(1) {
        times.push(round()?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn peak_bytes(compute: &Compute) -> Option<u64> {
    if compute.is_gpu {
        return compute.device.memory_pool_usage().map(|usage| usage.bytes_reserved);
    }
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(1024 * kilobytes.parse::<u64>().ok()?)
}
