//! One optimisation step, and the state that it carries on the device.

use std::ops::Range;
use std::sync::mpsc::channel;

use anyhow::Result;
use burn::module::Module;
use burn::tensor::{Tensor, TensorData};

use super::course::cut;
use crate::compute::{Compute, on_workers, to_host};
use crate::config::TrainConfig;
use crate::kernels::{AdamWStep, adamw};
use crate::nn::{DropoutMasks, Network};
use crate::runtime::random::Stream;
use crate::runtime::ranks;

/// Values in one message between ranks: 16 MB, which is long enough to hide a network's latency.
const BUCKET: usize = 1 << 22;

pub struct Learner<'a, M> {
    network: &'a Network<M>,
    config: &'a TrainConfig,
    /// The weights, their moving average and Adam's two moments, end to end.
    pub state: Tensor<1>,
}

/// Examples that go through the network together.
#[derive(Clone)]
pub struct Piece<B> {
    pub examples: B,
    /// Their places in the step's batch, and its size over all ranks.
    pub slots: Range<usize>,
    pub batch: usize,
}

impl<B> Piece<B> {
    /// Those of one rank's whole batch, for timings. `make` gives as many examples as it is asked for.
    pub fn synthetic(config: &TrainConfig, make: impl Fn(usize) -> B) -> Vec<Self> {
        let piece = |slots: Range<usize>| Self {
            examples: make(slots.len()),
            slots,
            batch: config.batch,
        };
        cut(0..config.batch, config.piece(1)).map(piece).collect()
    }
}

pub fn starting_state(weights: &[f32]) -> Vec<f32> {
    let mut state = weights.repeat(2);
    state.resize(4 * weights.len(), 0.0);
    state
}

impl<'a, M: Module + Sync> Learner<'a, M> {
    pub fn new(
        network: &'a Network<M>,
        config: &'a TrainConfig,
        state: Vec<f32>,
        compute: &Compute,
    ) -> Self {
        let state = Tensor::from_data(
            TensorData::new(state, [4 * network.flat_length()]),
            &compute.device,
        );
        Self {
            network,
            config,
            state,
        }
    }

    /// Takes step `index`, counted from 0, and returns this rank's share of the loss. That stays on the device, so
    /// with one rank nothing here waits for it.
    pub fn step<B: Send>(
        &mut self,
        index: usize,
        learning_rate: f64,
        pieces: Vec<Piece<B>>,
        loss: impl Fn(&M, B, &mut DropoutMasks) -> Tensor<1> + Send,
    ) -> Result<Tensor<1>> {
        on_workers(&self.state.device(), move || {
            let (loss, gradient) = self.accumulate(index, pieces, loss);
            let gradient = if ranks::count() > 1 {
                summed_over_ranks(gradient)?
            } else {
                gradient
            };
            let step = AdamWStep {
                number: index as u64 + 1,
                learning_rate: learning_rate as f32,
                weight_decay: self.config.weight_decay as f32,
                max_norm: self.config.max_norm as f32,
                // A short run's average would otherwise be mostly the untrained start.
                ema_decay: self
                    .config
                    .ema
                    .min((1.0 + index as f64) / (10.0 + index as f64))
                    as f32,
            };
            self.state.inplace(|state| adamw(state, gradient, step));
            Ok(loss)
        })
    }

    /// A loss is a mean over examples, so each piece counts by its share of the batch.
    fn accumulate<B>(
        &self,
        index: usize,
        pieces: Vec<Piece<B>>,
        loss: impl Fn(&M, B, &mut DropoutMasks) -> Tensor<1>,
    ) -> (Tensor<1>, Tensor<1>) {
        let (length, stream) = (
            self.network.flat_length(),
            Stream::new(self.config.seed).named("dropout"),
        );
        let of_piece = |Piece {
                            examples,
                            slots,
                            batch,
                        }| {
            let mut masks = DropoutMasks::new(self.config.dropout, stream.at(index as u64))
                .starting_at(slots.start);
            let (weights, share) = (
                self.state.clone().narrow(0, 0, length),
                slots.len() as f32 / batch as f32,
            );
            self.network.loss_and_gradient(weights, |network| {
                loss(network, examples, &mut masks) * share
            })
        };
        let sums = pieces
            .into_iter()
            .map(of_piece)
            .reduce(|sums, own| (sums.0 + own.0, sums.1 + own.1));
        // An epoch's last batch may be too short to reach every rank.
        sums.unwrap_or_else(|| {
            (
                Tensor::zeros([1], &self.state.device()),
                Tensor::zeros([length], &self.state.device()),
            )
        })
    }

    pub fn averaged_weights(&self) -> Tensor<1> {
        let length = self.network.flat_length();
        self.state.clone().narrow(0, length, length)
    }
}

/// Through the host's memory. While MPI sums one bucket, the next comes from the device and the last goes back.
fn summed_over_ranks(gradient: Tensor<1>) -> Result<Tensor<1>> {
    let ([length], device) = (gradient.dims(), gradient.device());
    let download = |start: usize| {
        to_host(
            gradient
                .clone()
                .narrow(0, start, BUCKET.min(length - start)),
        )
    };
    let upload = |values: Vec<f32>| {
        let shape = [values.len()];
        Tensor::<1>::from_data(TensorData::new(values, shape), &device)
    };
    if length <= BUCKET {
        return Ok(upload(ranks::sum(download(0)?)));
    }
    std::thread::scope(|scope| {
        let ((send_own, own), (send_sum, sums)) = (channel(), channel());
        scope.spawn(move || {
            own.into_iter()
                .any(|bucket| send_sum.send(ranks::sum(bucket)).is_err())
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
