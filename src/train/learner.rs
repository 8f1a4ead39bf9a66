//! One optimisation step, and the state that it carries on the device.

use std::sync::mpsc::channel;

use anyhow::Result;
use burn::tensor::{Device, Tensor};

use super::{Backprop, Piece, Task, TrainConfig};
use crate::compute::on_workers;
use crate::kernels::transfer::{to_device, to_host};
use crate::kernels::{AdamWStep, adamw};
use crate::runtime::ranks;

/// The runs in the optimiser's state: the weights, their moving average and Adam's two moments.
const STATE_RUNS: usize = 4;
/// The values in one message between ranks: 16 MB, which is enough to hide a network's latency.
const BUCKET: usize = 1 << 22;

/// Returns the optimiser's state before its first step.
pub fn starting_state(weights: &[f32]) -> Vec<f32> {
    let mut state = weights.repeat(2);
    state.resize(STATE_RUNS * weights.len(), 0.0);
    state
}

pub struct Learner<'a> {
    config: &'a TrainConfig,
    state: Tensor<1>,
}

impl<'a> Learner<'a> {
    pub fn new(config: &'a TrainConfig, state: Vec<f32>, device: &Device) -> Self {
        let shape = [state.len()];
        Self {
            config,
            state: to_device(state, shape, device),
        }
    }

    /// Takes step `index`, counted from 0, and returns this rank's share of the loss. That stays on
    /// the device, so with one rank nothing here waits for it.
    pub fn step(
        &mut self,
        backprop: &mut Backprop<impl Task>,
        index: usize,
        learning_rate: f64,
        pieces: Vec<Piece>,
    ) -> Result<Tensor<1>> {
        let (loss, mut gradient) = backprop.run(self.weights(), index, pieces)?;
        if ranks::count() > 1 {
            gradient = summed_over_ranks(gradient)?;
        }

        // A short run's average would otherwise be mostly the untrained start.
        let max_ema_decay = (1.0 + index as f64) / (10.0 + index as f64);
        let step = AdamWStep {
            number: index as u64 + 1,
            learning_rate: learning_rate as f32,
            weight_decay: self.config.weight_decay as f32,
            max_norm: self.config.max_norm as f32,
            ema_decay: self.config.ema.min(max_ema_decay) as f32,
        };
        on_workers(&gradient.device(), || {
            self.state.inplace(|state| adamw(state, gradient, step));
        });
        Ok(loss)
    }

    pub fn download_state(&self) -> Result<Vec<f32>> {
        to_host(self.state.clone())
    }

    fn weights(&self) -> Tensor<1> {
        self.state.clone().narrow(0, 0, self.run_length())
    }

    pub fn averaged_weights(&self) -> Tensor<1> {
        let length = self.run_length();
        self.state.clone().narrow(0, length, length)
    }

    fn run_length(&self) -> usize {
        self.state.dims()[0] / STATE_RUNS
    }
}

/// Sums through the host's memory. While MPI sums one bucket, the next comes from the device and
/// the last goes back.
fn summed_over_ranks(gradient: Tensor<1>) -> Result<Tensor<1>> {
    let [length] = gradient.dims();
    let device = gradient.device();
    let download = |start: usize| {
        let bucket = gradient
            .clone()
            .narrow(0, start, BUCKET.min(length - start));
        to_host(bucket)
    };
    let upload = |values: Vec<f32>| {
        let shape = [values.len()];
        to_device(values, shape, &device)
    };
    if length <= BUCKET {
        return Ok(upload(ranks::sum(download(0)?)));
    }

    std::thread::scope(|scope| {
        let (send_own, own_buckets) = channel();
        let (send_sum, sums) = channel();
        scope.spawn(move || {
            for bucket in own_buckets {
                if send_sum.send(ranks::sum(bucket)).is_err() {
                    break;
                }
            }
        });

        let mut buckets = Vec::new();
        for start in (0..length).step_by(BUCKET) {
            send_own.send(download(start)?)?;
            buckets.extend(sums.try_iter().map(upload));
        }
        drop(send_own);
        buckets.extend(sums.into_iter().map(upload));
        Ok(Tensor::cat(buckets, 0))
    })
}
