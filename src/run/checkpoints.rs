//! The network's files: its best weights, the state that training resumes from, and its history.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::module::Module;
use burn::tensor::{Tensor, TensorData};
use serde::{Serialize, de::DeserializeOwned};

use super::{DIVERGED, EpochMetrics, METRICS, STATE, WEIGHTS};
use crate::compute::Compute;
use crate::io::tensors::{self, Copier, NamedArray};
use crate::io::{atomic, in_file};
use crate::nn::Network;

/// The runs of the optimiser's state, in order.
const STATE_PREFIXES: [&str; 4] = ["weights/", "average/", "moment1/", "moment2/"];

/// Those in a run's folder.
#[derive(Clone, Copy)]
pub struct Checkpoints<'a>(pub &'a Path);

impl Checkpoints<'_> {
    /// Whether the network's training has begun.
    pub fn has_network(&self) -> bool {
        [STATE, WEIGHTS]
            .iter()
            .any(|name| self.0.join(name).exists())
    }

    pub fn weights(&self, network: &Network<impl Module>) -> Result<Vec<f32>> {
        let (path, mut weights) = (self.0.join(WEIGHTS), Vec::new());
        ensure!(
            path.exists(),
            "{}: there are no weights yet; they appear after the first epoch",
            self.0.display()
        );
        tensors::read(&path, |_: &mut EpochMetrics, copy| {
            read_flat(&mut weights, network, &[""], copy)
        })?;
        Ok(weights)
    }

    pub fn trained<M: Module>(&self, network: &Network<M>, compute: &Compute) -> Result<M> {
        let weights = TensorData::new(self.weights(network)?, [network.flat_length()]);
        Ok(network.with_weights(Tensor::from_data(weights, &compute.device)))
    }

    pub fn save_history(&self, history: &[EpochMetrics]) -> Result<()> {
        let lines: Result<String> = history
            .iter()
            .map(|epoch| Ok(serde_json::to_string(epoch)? + "\n"))
            .collect();
        atomic::write(&self.0.join(METRICS), lines?)
    }

    /// Empty for a run that was shared without its metrics.
    pub fn history(&self) -> Result<Vec<EpochMetrics>> {
        let path = self.0.join(METRICS);
        if !path.exists() {
            return Ok(Vec::new());
        }
        in_file(&path, || {
            fs::read_to_string(&path)?
                .lines()
                .map(|line| Ok(serde_json::from_str(line)?))
                .collect()
        })
    }

    pub fn record_divergence(&self, cause: &str) -> Result<()> {
        atomic::write(&self.0.join(DIVERGED), cause)
    }

    pub fn has_diverged(&self) -> bool {
        self.0.join(DIVERGED).exists()
    }

    pub fn save_weights(
        &self,
        network: &Network<impl Module>,
        weights: &[f32],
        metrics: &EpochMetrics,
    ) -> Result<()> {
        // Weights with no state are a model that someone shared. A kill now must not leave what looks like one.
        if !self.0.join(STATE).exists() {
            tensors::write(&self.0.join(STATE), &[], &None::<()>)?;
        }
        write_flat(&self.0.join(WEIGHTS), network, &[""], weights, metrics)
    }

    pub fn save_state(
        &self,
        network: &Network<impl Module>,
        state: &[f32],
        position: &impl Serialize,
    ) -> Result<()> {
        write_flat(
            &self.0.join(STATE),
            network,
            &STATE_PREFIXES,
            state,
            position,
        )
    }

    /// None if training is to start from the beginning.
    pub fn load_state<Position: DeserializeOwned>(
        &self,
        network: &Network<impl Module>,
    ) -> Result<Option<(Vec<f32>, Position)>> {
        if !self.has_network() {
            return Ok(None);
        }
        let mut state = Vec::new();
        let position = tensors::read(
            &self.0.join(STATE),
            |position: &mut Option<Position>, copy| {
                position
                    .iter()
                    .try_for_each(|_| read_flat(&mut state, network, &STATE_PREFIXES, copy))
            },
        );
        let position =
            position.context("cannot resume this run; train into another folder with --out")?;
        Ok(position.map(|position| (state, position)))
    }
}

/// Stores flat vectors, one for each prefix, by parameter name, so files outlive a change of layout.
pub fn named_arrays<'a>(
    network: &'a Network<impl Module>,
    prefixes: &[&str],
    values: &'a [f32],
) -> Vec<NamedArray<'a>> {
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

fn write_flat(
    path: &Path,
    network: &Network<impl Module>,
    prefixes: &[&str],
    values: &[f32],
    note: &impl Serialize,
) -> Result<()> {
    tensors::write(path, &named_arrays(network, prefixes, values), note)
}

fn read_flat(
    values: &mut Vec<f32>,
    network: &Network<impl Module>,
    prefixes: &[&str],
    copy: Copier,
) -> Result<()> {
    values.resize(prefixes.len() * network.flat_length(), 0.0);
    for (prefix, flat) in prefixes
        .iter()
        .zip(values.chunks_mut(network.flat_length()))
    {
        for slot in network.slots() {
            copy(
                &format!("{prefix}{}", slot.name),
                &slot.shape,
                &mut flat[slot.range.clone()],
            )?;
        }
    }
    Ok(())
}
