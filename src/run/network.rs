//! The network's files: its best weights, and the state that training resumes from.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::tensor::{Tensor, TensorData};
use serde::{Serialize, de::DeserializeOwned};

use super::{EpochMetrics, Run, STATE, WEIGHTS};
use crate::compute::Compute;
use crate::io::tensors::{self, Copier, NamedArray};
use crate::nn::{Network, UNet};

/// The runs of the optimiser's state, in order.
const STATE_PREFIXES: [&str; 4] = ["weights/", "average/", "moment1/", "moment2/"];

impl Run {
    pub(super) fn trained_network(&self, compute: &Compute) -> Result<UNet> {
        let path = self.folder.join(WEIGHTS);
        ensure!(
            path.exists(),
            "{}: there are no weights yet; they appear after the first epoch",
            self.folder.display()
        );
        let network = self.config.network();
        let mut weights = Vec::new();
        tensors::read(&path, |_: &mut EpochMetrics, copy| read_flat(&mut weights, &network, &[""], copy))?;
        Ok(network.with_weights(Tensor::from_data(TensorData::new(weights, [network.flat_length()]), &compute.device)))
    }

    pub fn save_weights(&self, network: &Network, weights: &[f32], metrics: &EpochMetrics) -> Result<()> {
        // Weights with no state are a model that someone shared. A kill now must not leave what looks like one.
        if !self.folder.join(STATE).exists() {
            tensors::write(&self.folder.join(STATE), &[], &None::<()>)?;
        }
        write_flat(&self.folder.join(WEIGHTS), network, &[""], weights, metrics)
    }

    pub fn save_state(&self, network: &Network, state: &[f32], position: &impl Serialize) -> Result<()> {
        write_flat(&self.folder.join(STATE), network, &STATE_PREFIXES, state, position)
    }

    /// None if training is to start from the beginning.
    pub fn load_state<Position: DeserializeOwned>(&self, network: &Network) -> Result<Option<(Vec<f32>, Position)>> {
        if !self.has_network() {
            return Ok(None);
        }
        let mut state = Vec::new();
        let position = tensors::read(&self.folder.join(STATE), |position: &mut Option<Position>, copy| {
            position.iter().try_for_each(|_| read_flat(&mut state, network, &STATE_PREFIXES, copy))
        });
        let position = position.context("cannot resume this run; train into another folder with --out")?;
        Ok(position.map(|position| (state, position)))
    }
}

/// Stores flat vectors, one for each prefix, by parameter name, so files outlive a change of layout.
pub fn named_arrays<'a>(network: &'a Network, prefixes: &[&str], values: &'a [f32]) -> Vec<NamedArray<'a>> {
    let mut arrays = Vec::new();
    for (prefix, flat) in prefixes.iter().zip(values.chunks(network.flat_length())) {
        for slot in network.slots() {
            arrays.push(NamedArray {
                name: format!("{prefix}{}", slot.name),
                shape: &slot.shape,
                values: &flat[slot.range.clone()],
            });
        }
    }
    arrays
}

fn write_flat(path: &Path, network: &Network, prefixes: &[&str], values: &[f32], note: &impl Serialize) -> Result<()> {
    tensors::write(path, &named_arrays(network, prefixes, values), note)
}

fn read_flat(values: &mut Vec<f32>, network: &Network, prefixes: &[&str], copy: Copier) -> Result<()> {
    values.resize(prefixes.len() * network.flat_length(), 0.0);
    for (prefix, flat) in prefixes.iter().zip(values.chunks_mut(network.flat_length())) {
        for slot in network.slots() {
            copy(&format!("{prefix}{}", slot.name), &slot.shape, &mut flat[slot.range.clone()])?;
        }
    }
    Ok(())
}
