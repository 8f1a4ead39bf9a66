//! One training step through a config's network, to compare devices or another implementation.

use std::path::Path;

use anyhow::{Result, ensure};
use burn::tensor::{Device, Tensor};

use super::{Difference, relative_error};
use crate::compute::{Compute, Precision};
use crate::config::Config;
use crate::flow::SyntheticBatch;
use crate::io::tensors::{self, NamedArray};
use crate::kernels::transfer::{to_device, to_host};
use crate::kernels::{AdamWStep, adamw};
use crate::model::footprint::check_training;
use crate::nn::{DropoutMasks, Network};
use crate::run::{Checkpoints, named_arrays};
use crate::runtime::random::Stream;

const EXAMPLES: usize = 2;
/// Its rates are so large that each term of the update shows.
const OPTIMISER_STEP: AdamWStep = AdamWStep {
    number: 3,
    learning_rate: 0.1,
    weight_decay: 0.1,
    max_norm: 1.0,
    ema_decay: 0.5,
};

/// A network with random weights or a run's, and a batch of random examples.
pub struct NetworkTrial<'a> {
    config: &'a Config,
    network: Network,
    weights: Vec<f32>,
    batch: SyntheticBatch,
}

/// What one device made of a trial.
struct Outcome {
    loss: f32,
    velocity: Vec<f32>,
    gradient: Vec<f32>,
    /// The optimiser's state after one step along a fixed gradient.
    state: Vec<f32>,
}

impl<'a> NetworkTrial<'a> {
    /// Takes the weights of the run in the folder `trained`, if there is one.
    pub fn new(config: &'a Config, trained: Option<&Path>) -> Result<Self> {
        ensure!(
            config.survey.is_none(),
            "the network's check takes a config for periodic boxes, not a survey's"
        );
        check_training(config, EXAMPLES, &Compute::cpu())?;

        let stream = Stream::new(config.train.seed);
        let network = config.network();
        let weights = match trained {
            Some(folder) => Checkpoints(folder).weights(&network)?,
            None => network.busy_weights(stream)?,
        };
        let (side, _) = config.example_shape();
        Ok(Self {
            config,
            network,
            weights,
            batch: SyntheticBatch::new(side, config.layout(), EXAMPLES, stream),
        })
    }

    /// Runs the trial on the GPU and on the CPU.
    pub(super) fn compare(&self, gpu: &Compute) -> Result<Vec<Difference>> {
        let found = self.run(gpu)?;
        let reference = self.run(&Compute::cpu())?;

        // Rounding in TF32 and bf16 is 2⁻¹¹ and 2⁻⁸ an operand, and it adds up through the layers.
        let limit = match gpu.precision {
            Precision::F32 => 0.005,
            Precision::Bf16 => 0.05,
        };
        let difference = |name: &str, found: &[f32], reference: &[f32]| Difference {
            name: name.into(),
            error: relative_error(found, reference),
            limit,
        };
        let mut differences = vec![
            difference("loss", &[found.loss], &[reference.loss]),
            difference("output", &found.velocity, &reference.velocity),
            difference("optimiser", &found.state, &reference.state),
            difference("gradient", &found.gradient, &reference.gradient),
        ];

        let of_each_parameter = self.network.slots().iter().map(|slot| {
            difference(
                &format!("worst gradient ({})", slot.name),
                &found.gradient[slot.range.clone()],
                &reference.gradient[slot.range.clone()],
            )
        });
        differences.extend(of_each_parameter.max_by(|a, b| a.error.total_cmp(&b.error)));
        Ok(differences)
    }

    /// Runs the trial, and writes all that `benches/parity.py` needs to repeat it in PyTorch.
    pub fn dump(&self, compute: &Compute, path: &Path) -> Result<()> {
        let outcome = self.run(compute)?;

        let method = self.config.method;
        let (side, _) = self.config.example_shape();
        // The noise and the target come before the context.
        let fields_shape = [2 + self.config.layout().context, EXAMPLES, side, side, side];
        let band_side = if method.wavelets { side / 2 } else { side };
        let velocity_shape = [
            EXAMPLES,
            band_side,
            band_side,
            band_side,
            method.space().channels(),
        ];
        let loss = [outcome.loss];

        let array = |name: &str, shape, values| NamedArray {
            name: name.into(),
            shape,
            values,
        };
        let mut arrays = named_arrays(&self.network, &["weights/"], &self.weights);
        arrays.extend(named_arrays(
            &self.network,
            &["gradient/"],
            &outcome.gradient,
        ));
        arrays.push(array("fields", &fields_shape, &self.batch.fields));
        arrays.push(array("times", &[EXAMPLES], &self.batch.times));
        arrays.push(array("velocity", &velocity_shape, &outcome.velocity));
        arrays.push(array("loss", &[1], &loss));
        tensors::write(path, &arrays, self.config)
    }

    fn run(&self, compute: &Compute) -> Result<Outcome> {
        let device = &compute.device;
        let objective = self.config.objective(compute);
        let mut masks = DropoutMasks::new(self.config.train.dropout, Stream::new(0));

        let mut velocity = None;
        let weights = upload(self.weights.clone(), device);
        let (loss, gradient) = self.network.loss_and_gradient(weights, |network| {
            let batch = self.batch.upload(objective.path(), device);
            let (loss, predicted) = objective.loss_and_velocity(network, batch, &mut masks);
            velocity = Some(predicted.inner());
            loss
        });

        Ok(Outcome {
            loss: to_host(loss)?[0],
            velocity: to_host(velocity.expect("the loss ran"))?,
            gradient: to_host(gradient)?,
            state: to_host(self.optimiser_state(device))?,
        })
    }

    /// Takes one step in which the weights also stand in for the gradient, the average and the
    /// first moment, and their squares for the second moment.
    fn optimiser_state(&self, device: &Device) -> Tensor<1> {
        let mut state = self.weights.repeat(3);
        state.extend(self.weights.iter().map(|weight| weight * weight));
        let gradient = upload(self.weights.clone(), device);
        adamw(upload(state, device), gradient, OPTIMISER_STEP)
    }
}

fn upload(values: Vec<f32>, device: &Device) -> Tensor<1> {
    let length = values.len();
    to_device(values, [length], device)
}
