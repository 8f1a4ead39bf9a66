//! The network's passes through cubes of voxels, whole or in tiles.
//!
//! A batch is a stack of cubes `[field × sample, N, N, N]`. The Haar transform is linear, so the
//! solver can step in voxels, and only the network sees bands.

use anyhow::Result;
use burn::tensor::Tensor;

use super::{FlowSettings, Space, Tiles};
use crate::compute::Compute;
use crate::grid::Grid;
use crate::nn::{Condition, DropoutMasks, LocalMoments, UNet};

pub(super) struct NetworkPasses<'a> {
    pub network: &'a UNet,
    pub settings: FlowSettings,
    pub compute: &'a Compute,
}

impl NetworkPasses<'_> {
    /// Runs the stem on the volume that `context` makes, with a field in each channel.
    ///
    /// Returns a cube for each target's mean, and then one for each one's ln σ. Without a stem
    /// there are none.
    pub fn moments(&self, context: impl FnOnce() -> Tensor<5>) -> Vec<Tensor<4>> {
        let dtype = self.compute.precision.dtype();
        match self.network.local_moments(context, dtype) {
            Some(LocalMoments { mean, log_sigma }) => {
                [mean.split(1, 0), log_sigma.split(1, 0)].concat()
            }
            None => Vec::new(),
        }
    }

    /// Runs the stem tile by tile.
    pub fn moments_in_tiles(&self, tiles: Tiles, context: &[Grid]) -> Result<Vec<Grid>> {
        self.in_tiles(tiles, context, |context| {
            self.moments(|| Space::Voxels.stacked(joined(context), 1))
        })
    }

    /// Works out all that the U-Net derives from the context alone.
    pub fn condition(&self, context: Tensor<4>) -> Condition {
        let bands = self.settings.method.space().stacked(context, 1);
        self.network
            .condition(bands, self.compute.precision.dtype())
    }

    /// Makes what the network is told of time `t`, for a batch of this many samples.
    pub fn clock(&self, t: f64, batch: usize) -> Tensor<1> {
        let reading = self.settings.method.path().clock(t as f32);
        Tensor::full([batch], reading, &self.compute.device)
    }

    /// Runs the U-Net on a batch of states.
    pub fn output(&self, state: Tensor<4>, clock: Tensor<1>, condition: &Condition) -> Tensor<4> {
        let space = self.settings.method.space();
        let bands = space.stacked(state, clock.dims()[0]);
        let output = self
            .network
            .forward(bands, clock, condition, &mut DropoutMasks::none());
        // A single field's channels need no sorting out.
        if self.settings.layout.targets == 1 {
            space.decode(output)
        } else {
            space.unstacked(output)
        }
    }

    /// Runs the U-Net on one sample's state, tile by tile.
    pub fn output_in_tiles(
        &self,
        tiles: Tiles,
        state: &[Grid],
        t: f64,
        context: &[Grid],
    ) -> Result<Vec<Grid>> {
        let mut inputs = context.to_vec();
        inputs.extend(state.iter().map(Grid::stored));
        self.in_tiles(tiles, &inputs, |mut inputs| {
            let state = joined(inputs.split_off(context.len()));
            let condition = self.condition(joined(inputs));
            self.output(state, self.clock(t, 1), &condition).split(1, 0)
        })
    }

    /// The `inputs` begin with the context, and so with any mask.
    fn in_tiles(
        &self,
        tiles: Tiles,
        inputs: &[Grid],
        work: impl FnMut(Vec<Tensor<4>>) -> Vec<Tensor<4>>,
    ) -> Result<Vec<Grid>> {
        let FlowSettings {
            layout, padding, ..
        } = self.settings;
        let mask = layout.is_masked.then(|| &inputs[0]);
        tiles.map(inputs, mask, padding, &self.compute.device, work)
    }
}

/// Joins stacks of cubes into one. A single stack is not copied.
pub(super) fn joined(mut stacks: Vec<Tensor<4>>) -> Tensor<4> {
    if stacks.len() == 1 {
        stacks.remove(0)
    } else {
        Tensor::cat(stacks, 0)
    }
}
