//! What a training loop needs to know of a network and its data, and that for a flow.

use std::ops::Range;

use anyhow::Result;
use burn::tensor::Tensor;
use rand::RngExt;

use crate::compute::{Compute, to_host};
use crate::config::TrainConfig;
use crate::flow::{Batch, Objective, Slots};
use crate::nn::{DropoutMasks, UNet};
use crate::runtime::interrupt;
use crate::runtime::prefetch::prefetch;
use crate::runtime::random::Stream;
use crate::runtime::ranks;

pub(super) trait Course: Sync {
    type Model;
    type Batch: Send;

    /// These `slots` of the batch of these training examples.
    fn batch(&self, indices: &[usize], slots: Range<usize>, stream: Stream) -> Result<Self::Batch>;
    fn loss(
        &self,
        network: &Self::Model,
        batch: Self::Batch,
        masks: &mut DropoutMasks,
    ) -> Tensor<1>;
    /// The loss, and f_sc where there is one. It may be cut short by a signal.
    fn validate(&self, network: &Self::Model) -> Result<(f64, Option<f64>)>;

    /// Of the saved weights, for a model that draws samples.
    fn calibrate(&self) -> Option<Result<Calibration>> {
        None
    }
}

/// Into runs of this `length`, and what is left.
pub(super) fn cut(slots: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    slots
        .clone()
        .step_by(length)
        .map(move |start| start..slots.end.min(start + length))
}

pub struct Calibration {
    pub vrmse: Option<f64>,
    pub spread_skill: Option<f64>,
    /// Those and more, in words.
    pub summary: String,
}

/// A flow's two sets of examples.
pub(super) trait Examples: Sync {
    fn batch(
        &self,
        is_training: bool,
        indices: &[usize],
        slots: Slots,
        stream: Stream,
    ) -> Result<Batch>;
    fn calibrate(&self) -> Result<Calibration>;
}

pub(super) struct FlowCourse<'a, E> {
    pub examples: E,
    /// The examples to validate on, and how many draws to spread over them.
    pub validation: [usize; 2],
    pub objective: Objective,
    pub config: &'a TrainConfig,
    pub compute: &'a Compute,
}

impl<E: Examples> Course for FlowCourse<'_, E> {
    type Model = UNet;
    type Batch = Batch;

    fn batch(&self, indices: &[usize], slots: Range<usize>, stream: Stream) -> Result<Batch> {
        // Each time is uniform, and together they cover [0, 1) evenly, which steadies the gradient.
        let offset: f32 = stream.rng().random();
        let slots = Slots::new(slots, |slot| {
            (offset + slot as f32 / indices.len() as f32).fract()
        });
        Ok(self
            .examples
            .batch(true, indices, slots, stream)?
            .staged(self.compute))
    }

    fn loss(&self, network: &UNet, batch: Batch, masks: &mut DropoutMasks) -> Tensor<1> {
        self.objective.loss(network, batch, masks)
    }

    /// With the same noise and evenly spread times at every epoch.
    fn validate(&self, network: &UNet) -> Result<(f64, Option<f64>)> {
        let ([examples, count], stream) = (
            self.validation,
            Stream::new(self.config.seed).named("validation"),
        );
        let draws: Vec<usize> = (0..count).collect();
        let piece = self.config.piece(ranks::count());
        let pieces = draws
            .chunks(self.config.batch)
            .flat_map(|batch| cut(0..batch.len(), piece).map(move |own| (batch, own)));
        let batches = pieces
            .skip(ranks::rank())
            .step_by(ranks::count())
            .map(|(batch, slots)| {
                let indices: Vec<usize> = batch.iter().map(|draw| draw % examples).collect();
                let slots = Slots::new(slots, |slot| (batch[slot] as f32 + 0.5) / count as f32);
                self.examples
                    .batch(false, &indices, slots, stream.at(batch[0] as u64))
            });
        let weighted = |batch: Batch| {
            let share = batch.times.len() as f64 / count as f64;
            self.objective
                .loss(network, batch, &mut DropoutMasks::none())
                * share
        };
        let losses: Vec<_> = prefetch(batches, |batches| {
            batches
                .take_while(|_| !interrupt::is_pending())
                .map(|batch| batch.map(weighted))
                .collect::<Result<_>>()
        })?;
        let losses = if losses.is_empty() {
            Vec::new()
        } else {
            to_host(Tensor::cat(losses, 0))?
        };
        let own: f64 = losses.into_iter().map(f64::from).sum();
        Ok((
            ranks::gather(ranks::count(), |_| Ok(own))?.iter().sum(),
            None,
        ))
    }

    fn calibrate(&self) -> Option<Result<Calibration>> {
        Some(self.examples.calibrate())
    }
}
