//! The training objective: the paper's Eq. 11 along any [`Path`], plus the stem's regression.

use burn::tensor::{FloatDType, Tensor};

use super::batch::{Batch, Coefficient, Layout};
use super::{MethodConfig, Path, Space};
use crate::compute::Compute;
use crate::kernels::transfer::to_device;
use crate::kernels::{SpectrumShells, mean_square, shell_power};
use crate::nn::{DropoutMasks, LocalMoments, UNet};

/// σ is far easier to learn than the mean, and would otherwise take over their shared layers.
const LIKELIHOOD_WEIGHT: f32 = 0.1;
/// The flow's loss falls by this much for each unit of the stem's ln σ².
const LOSS_PER_LOG_VARIANCE: f32 = 2.0 / 3.0;
/// This keeps the logarithm of an empty shell's power finite.
const POWER_FLOOR: f32 = 1e-8;

pub struct Objective {
    method: MethodConfig,
    layout: Layout,
    side: usize,
    /// The cells at each face of an example that the loss leaves out.
    margin: usize,
    spectrum_weight: f32,
    /// The modes in each shell, `[1, shell]`, on the device.
    mode_counts: Tensor<2>,
    /// The factor for each target's error in the stem's regression, as `[target, 1]`.
    emphasis: Option<Tensor<2>>,
    dtype: FloatDType,
}

/// What the stem makes of a batch.
struct StemFit {
    loss: Tensor<1>,
    /// w = (x₁ − m)/σ, which the flow takes as its x₁.
    standardised: Tensor<4>,
}

impl Objective {
    /// Builds the objective for examples of `side`³ cells.
    pub fn new(
        method: MethodConfig,
        layout: Layout,
        side: usize,
        margin: usize,
        spectrum_weight: f64,
        compute: &Compute,
    ) -> Self {
        let shells = SpectrumShells::new(side);
        Self {
            method,
            layout,
            side,
            margin,
            spectrum_weight: spectrum_weight as f32,
            mode_counts: to_device(shells.mode_counts(), [1, shells.count()], &compute.device),
            emphasis: None,
            dtype: compute.precision.dtype(),
        }
    }

    /// Gives the square error of each target's mean one of these `weights`.
    pub fn weighing_means(self, weights: &[f32]) -> Self {
        let factors = weights.iter().map(|weight| weight.sqrt()).collect();
        let device = self.mode_counts.device();
        Self {
            emphasis: Some(to_device(factors, [weights.len(), 1], &device)),
            ..self
        }
    }

    pub fn path(&self) -> Path {
        self.method.path()
    }

    pub fn side(&self) -> usize {
        self.side
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn loss(&self, network: &UNet, batch: Batch, masks: &mut DropoutMasks) -> Tensor<1> {
        self.loss_and_velocity(network, batch, masks).0
    }

    /// Returns the loss, and the bands of the velocity that the network predicts.
    pub fn loss_and_velocity(
        &self,
        network: &UNet,
        batch: Batch,
        masks: &mut DropoutMasks,
    ) -> (Tensor<1>, Tensor<5>) {
        let count = batch.count();
        let space = self.method.space();
        let target_cubes = self.layout.targets * count;
        let x1 = batch.fields.clone().narrow(0, 0, target_cubes);
        let context = batch
            .fields
            .clone()
            .narrow(0, target_cubes, self.layout.context * count);
        let mask = self
            .layout
            .is_masked
            .then(|| context.clone().narrow(0, 0, count));

        let voxels = || Space::Voxels.stacked(context.clone(), count);
        let stem = network
            .local_moments(voxels, self.dtype)
            .map(|moments| self.fit_stem(moments, x1.clone(), mask.as_ref()));
        let x1 = stem.as_ref().map_or(x1, |stem| stem.standardised.clone());

        let mixture = |of_x1: Coefficient, of_x0: Coefficient| {
            let weight = |which| batch.coefficient(which).reshape([count, 1, 1, 1]);
            times(x1.clone(), &weight(of_x1)) + times(batch.noise.clone(), &weight(of_x0))
        };
        let state = mixture(Coefficient::X1InState, Coefficient::X0InState);
        let target = mixture(Coefficient::X1InTarget, Coefficient::X0InTarget);

        let condition = network.condition(space.stacked(context, count), self.dtype);
        let clock = batch.coefficient(Coefficient::Clock);
        let mut velocity = network.forward(space.stacked(state, count), clock, &condition, masks);
        if self.path().has_gain() {
            velocity = velocity
                * batch
                    .coefficient(Coefficient::Gain)
                    .reshape([count, 1, 1, 1, 1]);
        }

        let mut loss = self.flow_loss(velocity.clone(), target, mask.as_ref());
        if let Some(stem) = stem {
            loss = loss + stem.loss;
        }
        (loss, velocity)
    }

    fn flow_loss(
        &self,
        velocity: Tensor<5>,
        target: Tensor<4>,
        mask: Option<&Tensor<4>>,
    ) -> Tensor<1> {
        let space = self.method.space();
        let error = match mask {
            Some(mask) => {
                let error = space.unstacked(velocity.clone()) - target.clone();
                times(error, mask).unsqueeze_dim(4)
            }
            None => velocity.clone() - space.encode(target.clone()),
        };
        let loss = mean_square(self.interior(error));
        if self.spectrum_weight == 0.0 {
            return loss;
        }
        let mismatch = self.log_power(space.decode(velocity)) - self.log_power(target);
        loss + mismatch.square().mean() * self.spectrum_weight
    }

    /// ⟨(x₁ − m)²⟩ fits the stem's mean m, and the Gaussian likelihood ⟨w² + 2 ln σ⟩ fits its σ.
    /// Neither may lower its loss through the other, nor the flow through either.
    fn fit_stem(&self, moments: LocalMoments, x1: Tensor<4>, mask: Option<&Tensor<4>>) -> StemFit {
        let masked = |cubes| match mask {
            Some(mask) => times(cubes, mask),
            None => cubes,
        };
        let interior = |cubes: &Tensor<4>| self.interior(cubes.clone().unsqueeze_dim(4));
        let error = x1 - masked(moments.mean);
        let log_sigma = masked(moments.log_sigma);
        let standardised = error.clone().detach() * (-log_sigma.clone()).exp();

        let log_variance = interior(&log_sigma).mean() * 2.0;
        let likelihood = mean_square(interior(&standardised)) + log_variance.clone();
        // Adding back what a larger σ takes off the flow's loss, with no gradient, stops validation
        // from preferring an epoch whose σ is too large.
        let change_of_units = log_variance.detach() * LOSS_PER_LOG_VARIANCE;
        let error = match &self.emphasis {
            Some(factors) => {
                let shape = error.dims();
                let by_target = error.reshape([self.layout.targets as i32, -1]);
                (by_target * factors.clone()).reshape(shape)
            }
            None => error,
        };
        StemFit {
            loss: mean_square(interior(&error)) + likelihood * LIKELIHOOD_WEIGHT + change_of_units,
            standardised: standardised.detach(),
        }
    }

    /// Leaves out the margin, where the network sees padding in place of the real neighbours.
    fn interior(&self, volumes: Tensor<5>) -> Tensor<5> {
        let [count, side, .., channels] = volumes.dims();
        let margin = self.margin * side / self.side;
        if margin == 0 {
            return volumes;
        }
        let kept = margin..side - margin;
        volumes.slice([0..count, kept.clone(), kept.clone(), kept, 0..channels])
    }

    /// Returns the logarithm of each shell's power, where unit white noise has P = 1 (Eqs. 9, 10).
    fn log_power(&self, cubes: Tensor<4>) -> Tensor<2> {
        (shell_power(cubes) / self.mode_counts.clone() + POWER_FLOOR).log()
    }
}

/// Multiplies every field of cubes `[field × example, N, N, N]` by the same `factors`, which hold a
/// cube or a single number for each example.
fn times(cubes: Tensor<4>, factors: &Tensor<4>) -> Tensor<4> {
    let shape = cubes.dims();
    let count = factors.dims()[0];
    let by_field = cubes.reshape([shape[0] / count, count, shape[1].pow(3)]);
    (by_field * factors.clone().reshape([1, count as i32, -1])).reshape(shape)
}
