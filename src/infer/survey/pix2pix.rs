//! The DarkAI paper's method: a regression from the galaxies to rescaled fields, by mean squared error.

use anyhow::Result;
use burn::tensor::{FloatDType, Tensor, TensorData};
use rayon::prelude::*;

use super::example::interleaved;
use super::{Channels, Cut, Inputs, Linear, SurveyConfig, features};
use crate::compute::{Compute, to_host};
use crate::grid::{boxcar, tabulate};
use crate::kernels::mean_square;
use crate::nn::{DropoutMasks, Pix2Pix, Pix2PixShape};
use crate::observe::survey::{Matter, Observed, Quantity};

/// The paper's a and b (Eqs. 7 and 8), the second in km/s.
const DENSITY_OFFSET: f32 = 0.02;
const VELOCITY_SCALE: f32 = 3000.0;
/// About the size of a correction to the Wiener filter, after those rescalings.
const CORRECTION_SCALE: f32 = 0.02;
/// Brings the rescaled fields to order 1, where they are among other inputs.
const INPUT_GAIN: f32 = 8.0;
/// How many of the filter's features the network is given.
const FEATURES: usize = 3;

fn rescaled(quantity: Quantity, value: f32) -> f32 {
    if quantity == Quantity::Density {
        (1.0 + value.max(-1.0) + DENSITY_OFFSET).log10()
    } else {
        value / VELOCITY_SCALE
    }
}

fn physical(quantity: Quantity, value: f32) -> f32 {
    if quantity == Quantity::Density {
        (10f32.powf(value) - 1.0 - DENSITY_OFFSET).max(-1.0)
    } else {
        value * VELOCITY_SCALE
    }
}

/// An example has the mask, the targets and the inputs. With the Wiener filter, its fields lead the inputs.
pub struct Regression<'a>(pub &'a SurveyConfig);

#[derive(Clone)]
pub struct Batch {
    /// All `[batch, N, N, N, channel]`. The mask is repeated for each target.
    pub mask: TensorData,
    pub targets: TensorData,
    pub inputs: TensorData,
}

impl Regression<'_> {
    fn corrects(&self) -> bool {
        self.0.inputs == Inputs::Wiener
    }

    /// For each channel of the output.
    fn quantities(&self) -> Vec<Quantity> {
        self.0
            .quantities()
            .into_iter()
            .flat_map(|quantity| vec![quantity; quantity.components()])
            .collect()
    }

    fn target_channels(&self) -> Channels {
        Channels(
            self.0
                .quantities()
                .into_iter()
                .map(Quantity::components)
                .collect(),
        )
    }

    fn input_channels(&self) -> Channels {
        Channels(match self.0.inputs {
            Inputs::Galaxies => vec![1],
            Inputs::Geometry => [&[1], &features::GEOMETRY[..]].concat(),
            Inputs::Wiener => [
                &self.target_channels().0[..],
                &[1],
                &features::GEOMETRY,
                &features::FILTERED[..FEATURES],
            ]
            .concat(),
        })
    }

    pub fn shape(&self, grid: usize, width: usize) -> Pix2PixShape {
        let (inputs, outputs) = (self.input_channels().count(), self.0.components());
        Pix2PixShape {
            inputs,
            outputs,
            width,
            levels: self.0.levels(grid),
            starts_silent: self.corrects(),
        }
    }

    fn encode(&self, observed: &Observed, matter: Matter, gain: f32) -> Vec<Vec<f32>> {
        let grid = observed.survey.frame.grid;
        let encode = |(cube, quantity): (&[f32], Quantity)| {
            tabulate(grid, |cell| {
                observed.mask[cell] * gain * rescaled(quantity, cube[cell])
            })
        };
        matter
            .smoothed(grid, self.0.smoothing)
            .cubes()
            .zip(self.quantities())
            .map(encode)
            .collect()
    }

    /// `wiener` has that filter's δ, if the config asks for it.
    fn inputs(&self, observed: &Observed, wiener: Option<(&Linear, &[f32])>) -> Vec<Vec<f32>> {
        let filtered = wiener.map(|(linear, delta)| {
            self.encode(
                observed,
                linear.matter(delta.to_vec(), &self.0.quantities()),
                INPUT_GAIN,
            )
        });
        let (mut cubes, mut galaxies) = (filtered.unwrap_or_default(), observed.delta());
        boxcar(&mut galaxies, observed.survey.frame.grid, self.0.smoothing);
        let gain = if self.0.inputs == Inputs::Galaxies {
            1.0
        } else {
            INPUT_GAIN / 2.0
        };
        (&mut galaxies, &observed.mask)
            .into_par_iter()
            .for_each(|(delta, mask)| *delta = mask * gain * rescaled(Quantity::Density, *delta));
        cubes.push(galaxies);
        cubes.extend(
            (self.0.inputs >= Inputs::Geometry)
                .then(|| features::geometry(observed))
                .into_iter()
                .flatten(),
        );
        cubes.extend(wiener.into_iter().flat_map(|(linear, delta)| {
            features::filtered(linear, delta).into_iter().take(FEATURES)
        }));
        cubes
    }

    pub fn example(
        &self,
        observed: &Observed,
        wiener: Option<(&Linear, &[f32])>,
        truth: Matter,
    ) -> Vec<f32> {
        let (mut targets, inputs) = (
            self.encode(observed, truth, 1.0),
            self.inputs(observed, wiener),
        );
        for (target, filtered) in targets.iter_mut().zip(&inputs).filter(|_| self.corrects()) {
            (target, filtered)
                .into_par_iter()
                .for_each(|(target, filtered)| {
                    *target = (*target - filtered / INPUT_GAIN) / CORRECTION_SCALE
                });
        }
        interleaved(&Vec::from_iter(
            [&observed.mask].into_iter().chain(&targets).chain(&inputs),
        ))
    }

    pub fn batch(&self, examples: &[(impl AsRef<[f32]>, Cut)]) -> Batch {
        let (targets, side) = (self.0.components(), examples[0].1.side);
        let part = |first: usize, channels: Channels| {
            let parts = examples
                .iter()
                .map(|(example, cut)| cut.apply(example.as_ref(), first, &channels));
            parts
                .reduce(|first, second| [first, second].concat())
                .expect("there is an example")
        };
        let volumes = |values: Vec<f32>| {
            let channels = values.len() / examples.len() / side.pow(3);
            TensorData::new(values, [examples.len(), side, side, side, channels])
        };
        Batch {
            mask: volumes(interleaved(&vec![&part(0, Channels(vec![1])); targets])),
            targets: volumes(part(1, self.target_channels())),
            inputs: volumes(part(1 + targets, self.input_channels())),
        }
    }

    /// The paper's Eq. 6, with the cells outside the mask left out of the sum.
    pub fn loss(
        network: &Pix2Pix,
        batch: Batch,
        masks: &mut DropoutMasks,
        compute: &Compute,
    ) -> Tensor<1> {
        let [mask, targets] =
            [batch.mask, batch.targets].map(|data| Tensor::<5>::from_data(data, &compute.device));
        mean_square((Self::output(network, batch.inputs, masks, compute) - targets) * mask)
    }

    fn output(
        network: &Pix2Pix,
        inputs: TensorData,
        masks: &mut DropoutMasks,
        compute: &Compute,
    ) -> Tensor<5> {
        network
            .forward(
                Tensor::<5>::from_data(inputs, &compute.device).cast(compute.precision.dtype()),
                masks,
            )
            .cast(FloatDType::F32)
    }

    /// From an output, and the first input channel of the same number.
    fn decode(&self, quantity: Quantity, output: f32, input: impl FnOnce() -> f32) -> f32 {
        physical(
            quantity,
            if self.corrects() {
                input() / INPUT_GAIN + CORRECTION_SCALE * output
            } else {
                output
            },
        )
    }

    /// Smoothed, and zero outside the mask.
    pub fn estimate(
        &self,
        network: &Pix2Pix,
        observed: &Observed,
        wiener: Option<(&Linear, &[f32])>,
        compute: &Compute,
    ) -> Result<Matter> {
        let (grid, mut inputs, quantities) = (
            observed.survey.frame.grid,
            self.inputs(observed, wiener),
            self.quantities(),
        );
        let data = TensorData::new(interleaved(&inputs), [1, grid, grid, grid, inputs.len()]);
        inputs.truncate(if self.corrects() { quantities.len() } else { 0 });
        let output = to_host(Self::output(
            network,
            data,
            &mut DropoutMasks::none(),
            compute,
        ))?;
        let cube = |(channel, &quantity): (usize, &Quantity)| {
            let value = |cell: usize| {
                self.decode(quantity, output[cell * quantities.len() + channel], || {
                    inputs[channel][cell]
                })
            };
            tabulate(grid, |cell| {
                if observed.mask[cell] > 0.0 {
                    value(cell)
                } else {
                    0.0
                }
            })
        };
        Ok(Matter::from_cubes(
            &self.0.quantities(),
            quantities.iter().enumerate().map(cube),
        ))
    }

    /// Returns the loss on an example, and hands `compare` the truth and the estimate of the first quantity in each
    /// cell of the mask.
    pub fn validate(
        &self,
        network: &Pix2Pix,
        example: &[f32],
        grid: usize,
        compute: &Compute,
        mut compare: impl FnMut(f32, f32),
    ) -> Result<f64> {
        let (quantities, inputs) = (self.quantities(), self.input_channels());
        let values =
            Cut::new(grid, grid, [0; 3], None).apply(example, 1 + quantities.len(), &inputs);
        let output = to_host(Self::output(
            network,
            TensorData::new(values, [1, grid, grid, grid, inputs.count()]),
            &mut DropoutMasks::none(),
            compute,
        ))?;
        let (cells, mut sum) = (
            example
                .chunks(example.len() / grid.pow(3))
                .zip(output.chunks(quantities.len())),
            0.0,
        );
        for (cell, output) in cells.filter(|(cell, _)| cell[0] > 0.0) {
            let (targets, inputs) = cell[1..].split_at(quantities.len());
            sum += output
                .iter()
                .zip(targets)
                .map(|(output, target)| f64::from(output - target).powi(2))
                .sum::<f64>();
            for channel in 0..quantities[0].components() {
                let [truth, estimate] = [targets, output]
                    .map(|values| self.decode(quantities[0], values[channel], || inputs[channel]));
                compare(truth, estimate);
            }
        }
        Ok(sum / output.len() as f64)
    }
}
