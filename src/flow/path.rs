//! The paths from noise x₀ to a target x₁, and the space in which the network sees them.

use burn::tensor::Tensor;

use crate::kernels::transfer::is_host;
use crate::nn::haar::{Lowest, dwt, idwt};

/// The diffusion baseline's range of noise, in units of the target's σ.
pub(super) const SIGMA_MIN: f64 = 0.01;
pub(super) const SIGMA_MAX: f64 = 100.0;

/// The time embedding's frequencies are about 16, and a clock this many times slower lets the
/// network learn the angle path's smooth dependence on time from few examples.
const ANGLE_SLOWDOWN: f32 = 64.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The paper's path: xₜ = t x₁ + (1 − t) x₀, and the network gives dxₜ/dt.
    Straight,
    /// u = x₁ sin θ + x₀ cos θ with t = sin θ, and the network gives (du/dt)/t.
    ///
    /// If x₁ is white noise, that is zero. If its covariance is 1 + ε, it is εu to first order at
    /// all times, so the network has little to learn about t and one midpoint step is nearly exact.
    Angle,
    /// Variance exploding: x = x₁ + σ x₀, with ln σ falling evenly in t. The network sees the same
    /// u, with tan θ = 1/σ, and gives du/dθ. The loss is score matching's, the error in x₀.
    Diffusion,
}

/// One time on a path. Given the `state`, `gain` times the network's output should be the `target`.
pub(super) struct Point {
    pub state: Mixture,
    pub gain: f32,
    pub target: Mixture,
}

/// The weights in a sum of the path's two ends.
#[derive(Clone, Copy)]
pub(super) struct Mixture {
    pub x1: f32,
    pub x0: f32,
}

impl Path {
    pub(super) fn at(self, t: f32) -> Point {
        let mix = |x1, x0| Mixture { x1, x0 };
        match self {
            Self::Straight => Point {
                state: mix(t, 1.0 - t),
                gain: 1.0,
                target: mix(1.0, -1.0),
            },
            Self::Angle => {
                let cos = (1.0 - t * t).sqrt();
                Point {
                    state: mix(t, cos),
                    gain: t * cos,
                    target: mix(cos, -t),
                }
            }
            Self::Diffusion => {
                let (cos, sin) = (noise_level(t.into()).atan() as f32).sin_cos();
                Point {
                    state: mix(sin, cos),
                    gain: sin,
                    target: mix(sin * cos, -sin * sin),
                }
            }
        }
    }

    /// Returns whether the gain is ever other than 1.
    pub(super) fn has_gain(self) -> bool {
        self != Self::Straight
    }

    /// Returns what the network is told of the time.
    pub(super) fn clock(self, t: f32) -> f32 {
        if self == Self::Angle {
            t / ANGLE_SLOWDOWN
        } else {
            t
        }
    }
}

/// Returns the diffusion's σ at a time.
pub(super) fn noise_level(t: f64) -> f64 {
    SIGMA_MAX * (SIGMA_MIN / SIGMA_MAX).powf(t)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Voxels,
    Haar(Lowest),
}

impl Space {
    /// Returns the number of channels that each field becomes.
    pub fn channels(self) -> usize {
        if self == Self::Voxels { 1 } else { 8 }
    }

    pub fn encode(self, cubes: Tensor<4>) -> Tensor<5> {
        match self {
            Self::Voxels => cubes.unsqueeze_dim(4),
            Self::Haar(lowest) => dwt(cubes, lowest),
        }
    }

    pub fn decode(self, bands: Tensor<5>) -> Tensor<4> {
        match self {
            Self::Voxels => bands.squeeze_dim(4),
            Self::Haar(lowest) => idwt(bands, lowest),
        }
    }

    /// Encodes cubes `[field × count, N, N, N]` as the channels of `count` volumes.
    pub fn stacked(self, cubes: Tensor<4>, count: usize) -> Tensor<5> {
        let fields = cubes.dims()[0] / count;
        let bands = self.encode(cubes);
        if is_host(&bands.device()) || fields == 1 {
            let of_field = |field: usize| bands.clone().narrow(0, field * count, count);
            return joined((0..fields).map(of_field).collect());
        }

        // A GPU transposes in one launch. The copy is made flat, where no row can be padded.
        let [_, x, y, z, channels] = bands.dims();
        bands
            .reshape([fields, count * x * y * z, channels])
            .swap_dims(0, 1)
            .reshape([-1])
            .reshape([count, x, y, z, fields * channels])
    }

    /// Undoes [`Self::stacked`].
    pub fn unstacked(self, volumes: Tensor<5>) -> Tensor<4> {
        let [count, x, y, z, channels] = volumes.dims();
        let fields = channels / self.channels();
        let bands = volumes
            .reshape([count * x * y * z, fields, self.channels()])
            .swap_dims(0, 1)
            .reshape([fields * count, x, y, z, self.channels()]);
        self.decode(bands)
    }
}

/// Joins volumes along their channels by halves, so that each value is copied only a few times.
fn joined(mut volumes: Vec<Tensor<5>>) -> Tensor<5> {
    if volumes.len() == 1 {
        return volumes.remove(0);
    }
    let later = volumes.split_off(volumes.len() / 2);
    crate::kernels::concat(joined(volumes), joined(later))
}
