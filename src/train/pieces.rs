//! The order of the examples, and how a batch is shared out between ranks and passes.

use std::ops::Range;

use anyhow::Result;
use burn::tensor::Device;
use rand::seq::SliceRandom;

use super::{ExampleSet, Plan, Task, TrainConfig};
use crate::grid::Excerpt;
use crate::kernels::transfer::moved;
use crate::runtime::random::Stream;
use crate::runtime::ranks;

/// Those examples of a batch that go through the network together, before they are cut.
pub struct Piece {
    /// Their places in the batch. An example's random draws go by its place.
    pub slots: Range<usize>,
    /// The size of the whole batch, over all ranks.
    pub batch: usize,
    /// The whole batch's stream.
    pub stream: Stream,
    pub excerpts: Vec<Excerpt>,
}

impl Piece {
    /// Finds these `slots` of the batch that has the examples at `indices`. This does only the
    /// host's work, so it can run ahead on another thread.
    pub(super) fn fetch(
        task: &impl Task,
        split: ExampleSet,
        indices: &[usize],
        slots: Range<usize>,
        stream: Stream,
    ) -> Result<Self> {
        let excerpt = |slot: usize| {
            let crop = task.crop(split, slot, stream);
            task.examples().excerpt(split, indices[slot], crop)
        };
        Ok(Self {
            excerpts: slots.clone().map(excerpt).collect::<Result<_>>()?,
            slots,
            batch: indices.len(),
            stream,
        })
    }

    /// Uploads any excerpt whose example does not live on the device.
    pub(super) fn moved_to(mut self, device: &Device) -> Result<Self> {
        let upload = |Excerpt { cubes, crop }| {
            let cubes = moved(cubes, device)?;
            Ok(Excerpt { cubes, crop })
        };
        self.excerpts = self
            .excerpts
            .into_iter()
            .map(upload)
            .collect::<Result<_>>()?;
        Ok(self)
    }
}

/// Yields this rank's pieces for each step, from `first_step` to the plan's last. A batch depends
/// only on the seed and its step.
pub fn training_pieces(
    task: &impl Task,
    config: &TrainConfig,
    plan: Plan,
    first_step: usize,
) -> impl Iterator<Item = Result<Vec<Piece>>> + Send {
    let seed = Stream::new(config.seed);
    // These are read now, since the ranks may be working apart when a batch is fetched.
    let rank = ranks::rank();
    let rank_count = ranks::count();
    let mut order = Vec::new();

    (first_step..plan.steps).map(move |step| {
        let step_in_epoch = step % plan.steps_per_epoch;
        if step == first_step || step_in_epoch == 0 {
            let epoch = step / plan.steps_per_epoch;
            order = shuffled_examples(plan, seed.named("order").at(epoch as u64));
        }
        let indices = order.chunks(config.batch).nth(step_in_epoch);
        let indices = indices.expect("an epoch has this many batches");

        let own_slots = indices.len() * rank / rank_count..indices.len() * (rank + 1) / rank_count;
        let stream = seed.named("step").at(step as u64);
        runs_of(config.piece(rank_count), own_slots)
            .map(|slots| Piece::fetch(task, ExampleSet::Training, indices, slots, stream))
            .collect()
    })
}

fn shuffled_examples(plan: Plan, stream: Stream) -> Vec<usize> {
    let pairs = (0..plan.training_pairs).cycle();
    let mut order: Vec<usize> = pairs.take(plan.examples_per_epoch).collect();
    order.shuffle(&mut stream.rng());
    order
}

/// Splits a range into runs of this `length`, and a shorter one for what is left.
pub(super) fn runs_of(length: usize, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(length)
        .map(move |start| start..end.min(start + length))
}
