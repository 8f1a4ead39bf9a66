//! The training objective: the paper's Eq. 11.

use burn::tensor::{FloatDType, Tensor, TensorData};
use rayon::prelude::*;

use crate::compute::Compute;
use crate::kernels::{SpectrumShells, mean_square, shell_power};
use crate::nn::haar::{dwt, idwt};
use crate::nn::{DropoutMasks, UNet};
use crate::random::{Stream, fill_normal};

/// Examples on the host: `[noise, target, observation]`, each `[batch, N, N, N]`, and their times.
#[derive(Clone)]
pub struct Batch {
    pub fields: TensorData,
    pub times: Vec<f32>,
}

impl Batch {
    /// `fill(index, target, observation)` supplies an example's standardised fields.
    pub fn assemble<E: Send>(
        grid: usize,
        times: Vec<f32>,
        noise: Stream,
        fill: impl Fn(usize, &mut [f32], &mut [f32]) -> Result<(), E> + Sync,
    ) -> Result<Self, E> {
        let (count, cells) = (times.len(), grid.pow(3));
        let mut values: Vec<f32> = rayon::iter::repeat_n(0.0, 3 * count * cells).collect();
        let (noises, pairs) = values.split_at_mut(count * cells);
        let (targets, observations) = pairs.split_at_mut(count * cells);
        let examples =
            (noises.par_chunks_mut(cells), targets.par_chunks_mut(cells), observations.par_chunks_mut(cells));
        examples.into_par_iter().enumerate().try_for_each(|(index, (x0, x1, y))| {
            fill_normal(noise.at(index as u64), x0);
            fill(index, x1, y)
        })?;
        Ok(Self { fields: TensorData::new(values, [3 * count, grid, grid, grid]), times })
    }

    /// Moves the fields to memory that a GPU can read without the host's help.
    pub fn staged(mut self, compute: &Compute) -> Self {
        compute.device.staging(std::iter::once(&mut self.fields));
        self
    }

    /// White noise in place of data, for timings and checks.
    pub fn synthetic(grid: usize, count: usize, stream: Stream) -> Self {
        let times = (0..count).map(|index| (index as f32 + 0.4) / count as f32).collect();
        let fill = |index: usize, x1: &mut [f32], y: &mut [f32]| {
            fill_normal(stream.named("target").at(index as u64), x1);
            fill_normal(stream.named("observation").at(index as u64), y);
            Ok::<(), std::convert::Infallible>(())
        };
        let Ok(batch) = Self::assemble(grid, times, stream, fill);
        batch
    }
}

pub struct Objective {
    spectrum_weight: f32,
    /// Modes in each shell, `[1, shell]`, on the device.
    mode_counts: Tensor<2>,
    dtype: FloatDType,
}

impl Objective {
    pub fn new(grid: usize, spectrum_weight: f64, compute: &Compute) -> Self {
        let shells = SpectrumShells::new(grid);
        let mode_counts =
            Tensor::from_data(TensorData::new(shells.mode_counts(), [1, shells.count()]), &compute.device);
        Self { spectrum_weight: spectrum_weight as f32, mode_counts, dtype: compute.precision.dtype() }
    }

    pub fn loss(&self, network: &UNet, batch: Batch, masks: &mut DropoutMasks) -> Tensor<1> {
        self.loss_and_velocity(network, batch, masks).0
    }

    /// The loss, and the predicted velocity's bands.
    pub fn loss_and_velocity(&self, network: &UNet, batch: Batch, masks: &mut DropoutMasks) -> (Tensor<1>, Tensor<5>) {
        let (count, device) = (batch.times.len(), self.mode_counts.device());
        let t = Tensor::<1>::from_data(TensorData::new(batch.times, [count]), &device);
        let fields = Tensor::<4>::from_data(batch.fields, &device);
        let bands = dwt(fields.clone());
        let [w0, w1, observed] = [0, 1, 2].map(|part| bands.clone().narrow(0, part * count, count));
        let target = w1 - w0.clone();
        let state = w0 + target.clone() * t.clone().reshape([count, 1, 1, 1, 1]);

        let velocity = network.forward(state, t, &network.condition(observed, self.dtype), masks);
        let mut loss = mean_square(velocity.clone() - target);
        if self.spectrum_weight > 0.0 {
            let [x0, x1] = [0, 1].map(|part| fields.clone().narrow(0, part * count, count));
            let mismatch = self.log_power(idwt(velocity.clone())) - self.log_power(x1 - x0);
            loss = loss + mismatch.square().mean() * self.spectrum_weight;
        }
        (loss, velocity)
    }

    /// ln(P + 10⁻⁸) by shell, where unit white noise has P = 1 (Eqs. 9 and 10).
    fn log_power(&self, cubes: Tensor<4>) -> Tensor<2> {
        (shell_power(cubes) / self.mode_counts.clone() + 1e-8).log()
    }
}
