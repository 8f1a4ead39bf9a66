//! The training objective: the paper's Eq. 11 along any [`Path`](super::Path), plus the stem's regression.

use burn::tensor::{FloatDType, Tensor, TensorData};
use rayon::prelude::*;

use super::path::Mixture;
use super::{MethodConfig, Space};
use crate::compute::Compute;
use crate::kernels::{SpectrumShells, mean_square, shell_power};
use crate::nn::{DropoutMasks, LocalMoments, UNet};
use crate::runtime::random::{Stream, fill_normal};

/// σ is far easier to learn than the mean, and would otherwise take over the layers that they share.
const LIKELIHOOD_WEIGHT: f32 = 0.1;

/// How many fields an example has.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub targets: usize,
    pub context: usize,
    /// Whether the first of the context is a mask, outside which nothing is learned.
    pub is_masked: bool,
}

impl Layout {
    pub fn of_one_field(context: usize) -> Self {
        Self {
            targets: 1,
            context,
            is_masked: false,
        }
    }
}

/// Examples on the host: each field of noise, target and context, all `[batch, N, N, N]`, and their times.
#[derive(Clone)]
pub struct Batch {
    pub fields: TensorData,
    pub times: Vec<f32>,
}

/// Consecutive places in a batch, and their times. An example's random draws go by its place.
pub struct Slots {
    first: usize,
    times: Vec<f32>,
}

impl Slots {
    pub fn new(places: std::ops::Range<usize>, time: impl Fn(usize) -> f32) -> Self {
        Self {
            first: places.start,
            times: places.map(time).collect(),
        }
    }
}

impl Batch {
    /// `fill(slot, fields)` supplies an example's.
    pub fn assemble<E: Send>(
        side: usize,
        layout: Layout,
        Slots { first, times }: Slots,
        fill: impl Fn(usize, &mut [&mut [f32]]) -> Result<(), E> + Sync,
    ) -> Result<Self, E> {
        let (count, cells, fields) = (
            times.len(),
            side.pow(3),
            2 * layout.targets + layout.context,
        );
        let mut values: Vec<f32> = rayon::iter::repeat_n(0.0, fields * count * cells).collect();
        let mut examples: Vec<Vec<&mut [f32]>> = (0..count).map(|_| Vec::new()).collect();
        values
            .chunks_mut(cells)
            .enumerate()
            .for_each(|(index, field)| examples[index % count].push(field));
        examples
            .into_par_iter()
            .enumerate()
            .try_for_each(|(index, mut fields)| fill(first + index, &mut fields))?;
        Ok(Self {
            fields: TensorData::new(values, [fields * count, side, side, side]),
            times,
        })
    }

    /// Moves the fields to memory that a GPU can read without the host's help.
    pub fn staged(mut self, compute: &Compute) -> Self {
        compute.device.staging(std::iter::once(&mut self.fields));
        self
    }

    /// White noise in place of data, for timings and checks.
    pub fn synthetic(side: usize, layout: Layout, count: usize, stream: Stream) -> Self {
        let slots = Slots::new(0..count, |index| (index as f32 + 0.4) / count as f32);
        let fill = |index: usize, fields: &mut [&mut [f32]]| {
            fill_normal(stream.at(index as u64), fields[0]);
            for (number, field) in fields[1..].iter_mut().enumerate() {
                fill_normal(
                    stream.named("fields").at(index as u64).at(number as u64),
                    field,
                );
            }
            Ok::<(), std::convert::Infallible>(())
        };
        let Ok(batch) = Self::assemble(side, layout, slots, fill);
        batch
    }
}

pub struct Objective {
    method: MethodConfig,
    layout: Layout,
    side: usize,
    /// Cells at each face of an example that the loss leaves out.
    margin: usize,
    spectrum_weight: f32,
    /// Modes in each shell, `[1, shell]`, on the device.
    mode_counts: Tensor<2>,
    dtype: FloatDType,
}

impl Objective {
    /// For examples of `side`³ cells.
    pub fn new(
        method: MethodConfig,
        layout: Layout,
        side: usize,
        margin: usize,
        spectrum_weight: f64,
        compute: &Compute,
    ) -> Self {
        let shells = SpectrumShells::new(side);
        let mode_counts = Tensor::from_data(
            TensorData::new(shells.mode_counts(), [1, shells.count()]),
            &compute.device,
        );
        Self {
            method,
            layout,
            side,
            margin,
            spectrum_weight: spectrum_weight as f32,
            mode_counts,
            dtype: compute.precision.dtype(),
        }
    }

    pub fn loss(&self, network: &UNet, batch: Batch, masks: &mut DropoutMasks) -> Tensor<1> {
        self.loss_and_velocity(network, batch, masks).0
    }

    /// The loss, and the predicted velocity's bands.
    pub fn loss_and_velocity(
        &self,
        network: &UNet,
        batch: Batch,
        masks: &mut DropoutMasks,
    ) -> (Tensor<1>, Tensor<5>) {
        let (count, device) = (batch.times.len(), self.mode_counts.device());
        let (path, space) = (self.method.path(), self.method.space());
        let row = |&t: &f32| {
            let Mixture {
                state,
                gain,
                target,
            } = path.at(t);
            [
                path.clock(t),
                gain,
                state[0],
                state[1],
                target[0],
                target[1],
            ]
        };
        let rows: Vec<_> = batch.times.iter().map(row).collect();
        let columns = (0..6)
            .flat_map(|column| rows.iter().map(move |row| row[column]))
            .collect::<Vec<_>>();
        let columns =
            Tensor::<4>::from_data(TensorData::new(columns, [6 * count, 1, 1, 1]), &device);
        let column = |index: usize| columns.clone().narrow(0, index * count, count);
        let Layout {
            targets,
            context,
            is_masked,
        } = self.layout;
        let for_each_target = |cubes: Tensor<4>| {
            if targets == 1 {
                cubes
            } else {
                cubes.repeat_dim(0, targets)
            }
        };

        let fields = Tensor::<4>::from_data(batch.fields, &device);
        let [x0, mut x1] = [0, 1].map(|part| {
            fields
                .clone()
                .narrow(0, part * targets * count, targets * count)
        });
        let context = fields.narrow(0, 2 * targets * count, context * count);
        let mask = is_masked.then(|| for_each_target(context.clone().narrow(0, 0, count)));
        let masked = |cubes: Tensor<4>| mask.iter().fold(cubes, |cubes, mask| cubes * mask.clone());
        let mut stem_loss = None;
        if let Some(moments) =
            network.local_moments(|| Space::Voxels.stacked(context.clone(), count), self.dtype)
        {
            let moments = LocalMoments {
                mean: masked(moments.mean),
                log_sigma: masked(moments.log_sigma),
            };
            let (loss, standardised) = self.regress(moments, x1);
            (stem_loss, x1) = (Some(loss), standardised);
        }
        let [state, target] = [2, 4].map(|first| {
            x1.clone() * for_each_target(column(first))
                + x0.clone() * for_each_target(column(first + 1))
        });

        let condition = network.condition(space.stacked(context, count), self.dtype);
        let mut velocity = network.forward(
            space.stacked(state, count),
            column(0).reshape([count]),
            &condition,
            masks,
        );
        if rows.iter().any(|row| row[1] != 1.0) {
            velocity = velocity * column(1).unsqueeze_dim(4);
        }
        let error = match is_masked {
            true => masked(space.unstacked(velocity.clone()) - target.clone()).unsqueeze_dim(4),
            false => velocity.clone() - space.encode(target.clone()),
        };
        let mut loss = mean_square(self.interior(error));
        if self.spectrum_weight > 0.0 {
            let mismatch = self.log_power(space.decode(velocity.clone())) - self.log_power(target);
            loss = loss + mismatch.square().mean() * self.spectrum_weight;
        }
        (stem_loss.into_iter().fold(loss, Tensor::add), velocity)
    }

    /// The stem's loss, and w = (x₁ − m)/σ for the flow: ⟨(x₁ − m)²⟩ fits m, and the Gaussian
    /// likelihood ⟨w² + 2 ln σ⟩ fits σ. Neither may lower its loss through the other, nor the flow through either.
    fn regress(
        &self,
        LocalMoments { mean, log_sigma }: LocalMoments,
        x1: Tensor<4>,
    ) -> (Tensor<1>, Tensor<4>) {
        let interior = |cubes: &Tensor<4>| self.interior(cubes.clone().unsqueeze_dim(4));
        let error = x1 - mean;
        let standardised = error.clone().detach() * (-log_sigma.clone()).exp();
        let log_variance = interior(&log_sigma).mean() * 2.0;
        let likelihood = mean_square(interior(&standardised)) + log_variance.clone();
        // The flow's loss falls by ⅔ for each unit of ln σ². Adding that back, with no gradient, stops
        // validation from preferring an epoch whose σ is too large.
        let change_of_units = log_variance.detach() * (2.0 / 3.0);
        (
            mean_square(interior(&error)) + likelihood * LIKELIHOOD_WEIGHT + change_of_units,
            standardised.detach(),
        )
    }

    /// Near a crop's faces the network sees padding where the real neighbours should be.
    fn interior(&self, volumes: Tensor<5>) -> Tensor<5> {
        let [count, side, .., channels] = volumes.dims();
        let margin = self.margin * side / self.side;
        let kept = margin..side - margin;
        if margin == 0 {
            volumes
        } else {
            volumes.slice([0..count, kept.clone(), kept.clone(), kept, 0..channels])
        }
    }

    /// ln(P + 10⁻⁸) by shell, where unit white noise has P = 1 (Eqs. 9 and 10).
    fn log_power(&self, cubes: Tensor<4>) -> Tensor<2> {
        (shell_power(cubes) / self.mode_counts.clone() + 1e-8).log()
    }
}
