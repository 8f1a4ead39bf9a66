//! One training example through a config's network, to compare devices or another implementation.

use std::path::Path;

use anyhow::{Result, ensure};
use burn::tensor::{Tensor, TensorData};

use crate::compute::Compute;
use crate::config::Config;
use crate::flow::SyntheticBatch;
use crate::io::tensors::{self, NamedArray};
use crate::kernels::transfer::to_host;
use crate::kernels::{AdamWStep, adamw};
use crate::nn::{DropoutMasks, Network};
use crate::run::{Checkpoints, named_arrays};
use crate::runtime::random::Stream;

/// Random weights or a run's, and two random examples.
pub struct Trial<'a> {
    config: &'a Config,
    network: Network,
    weights: Vec<f32>,
    batch: SyntheticBatch,
}

pub struct Outcome {
    loss: f32,
    velocity: Vec<f32>,
    gradient: Vec<f32>,
    /// The optimiser's state after one step along a fixed gradient.
    state: Vec<f32>,
}

impl<'a> Trial<'a> {
    pub fn new(config: &'a Config, trained: Option<&Path>) -> Result<Self> {
        ensure!(
            config.survey.is_none(),
            "`check` takes a config for periodic boxes, not a survey's"
        );
        crate::model::footprint::check_training(config, 2, &Compute::cpu())?;
        let stream = Stream::new(config.train.seed);
        let network = config.network();
        Ok(Self {
            config,
            weights: trained.map_or_else(
                || network.busy_weights(stream),
                |folder| Checkpoints(folder).weights(&network),
            )?,
            network,
            batch: SyntheticBatch::new(config.example_shape().0, config.layout(), 2, stream),
        })
    }

    pub fn run(&self, compute: &Compute) -> Result<Outcome> {
        let upload = |values: Vec<f32>| {
            Tensor::<1>::from_data(
                TensorData::new(values.clone(), [values.len()]),
                &compute.device,
            )
        };
        let objective = self.config.objective(compute);
        let mut masks = DropoutMasks::new(self.config.train.dropout, Stream::new(0));
        let mut velocity = None;
        let (loss, gradient) =
            self.network
                .loss_and_gradient(upload(self.weights.clone()), |network| {
                    let (loss, predicted) = objective.loss_and_velocity(
                        network,
                        self.batch.upload(objective.path(), &compute.device),
                        &mut masks,
                    );
                    velocity = Some(predicted.inner());
                    loss
                });
        let step = AdamWStep {
            number: 3,
            learning_rate: 0.1,
            weight_decay: 0.1,
            max_norm: 1.0,
            ema_decay: 0.5,
        };
        let squares: Vec<f32> = self.weights.iter().map(|weight| weight * weight).collect();
        let state = adamw(
            upload([self.weights.repeat(3), squares].concat()),
            upload(self.weights.clone()),
            step,
        );
        let velocity = to_host(velocity.expect("the loss ran"))?;
        Ok(Outcome {
            loss: to_host(loss)?[0],
            velocity,
            gradient: to_host(gradient)?,
            state: to_host(state)?,
        })
    }

    /// ‖found − reference‖/‖reference‖ for each part of an outcome.
    pub fn differences(&self, found: &Outcome, reference: &Outcome) -> Vec<(String, f64)> {
        let of_slot = |slot: &crate::nn::Slot| {
            (
                format!("worst gradient ({})", slot.name),
                relative_error(
                    &found.gradient[slot.range.clone()],
                    &reference.gradient[slot.range.clone()],
                ),
            )
        };
        let mut differences = vec![
            (
                "loss".to_owned(),
                relative_error(&[found.loss], &[reference.loss]),
            ),
            (
                "output".to_owned(),
                relative_error(&found.velocity, &reference.velocity),
            ),
            (
                "optimiser".to_owned(),
                relative_error(&found.state, &reference.state),
            ),
            (
                "gradient".to_owned(),
                relative_error(&found.gradient, &reference.gradient),
            ),
        ];
        differences.extend(
            self.network
                .slots()
                .iter()
                .map(of_slot)
                .max_by(|a, b| a.1.total_cmp(&b.1)),
        );
        differences
    }

    /// Everything that `benches/parity.py` needs to repeat the trial in PyTorch.
    pub fn dump(&self, outcome: &Outcome, path: &Path) -> Result<()> {
        let (side, count, method) = (
            self.config.example_shape().0,
            self.batch.times.len(),
            self.config.method,
        );
        let (fields, blocks) = (
            [2 + self.config.layout().context, count, side, side, side],
            side >> u8::from(method.wavelets),
        );
        let bands = [count, blocks, blocks, blocks, method.space().channels()];
        let (times, loss) = ([count], [outcome.loss]);
        let mut arrays = named_arrays(&self.network, &["weights/"], &self.weights);
        arrays.extend(named_arrays(
            &self.network,
            &["gradient/"],
            &outcome.gradient,
        ));
        let others: [(_, &[usize], &[f32]); 4] = [
            ("fields", &fields, &self.batch.fields),
            ("times", &times, &self.batch.times),
            ("velocity", &bands, &outcome.velocity),
            ("loss", &[1], &loss),
        ];
        arrays.extend(others.map(|(name, shape, values)| NamedArray {
            name: name.into(),
            shape,
            values,
        }));
        tensors::write(path, &arrays, self.config)
    }
}

fn relative_error(found: &[f32], reference: &[f32]) -> f64 {
    let error: f64 = found
        .iter()
        .zip(reference)
        .map(|(a, b)| f64::from(a - b).powi(2))
        .sum();
    (error / reference.iter().map(|&b| f64::from(b).powi(2)).sum::<f64>())
        .sqrt()
        .abs()
}
