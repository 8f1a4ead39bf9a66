//! The paths from noise x₀ to a target x₁, and the space in which the network sees them.

use burn::tensor::Tensor;

use crate::nn::haar::{Lowest, dwt, idwt};

/// The diffusion baseline's range of noise, in units of the target's σ.
pub(super) const SIGMA_MIN: f64 = 0.01;
pub(super) const SIGMA_MAX: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The paper's: xₜ = t x₁ + (1 − t) x₀, and the network gives dxₜ/dt.
    Straight,
    /// u = x₁ sin θ + x₀ cos θ with t = sin θ, and the network gives (du/dt)/t.
    ///
    /// If x₁ is white noise, that is zero. If its covariance is 1 + ε, it is εu to first order at all
    /// times, so the network has little to learn about t and one midpoint step is nearly exact.
    Angle,
    /// Variance exploding: x = x₁ + σ x₀, with ln σ falling evenly in t. The network sees the same u,
    /// with tan θ = 1/σ, and gives du/dθ. The loss is score matching's, the error in x₀.
    Diffusion,
}

/// At one time, the state is `state`·(x₁, x₀), and `gain` times the network should give `target`·(x₁, x₀).
pub(super) struct Mixture {
    pub state: [f32; 2],
    pub gain: f32,
    pub target: [f32; 2],
}

impl Path {
    pub(super) fn at(self, t: f32) -> Mixture {
        match self {
            Self::Straight => Mixture {
                state: [t, 1.0 - t],
                gain: 1.0,
                target: [1.0, -1.0],
            },
            Self::Angle => {
                let cos = (1.0 - t * t).sqrt();
                Mixture {
                    state: [t, cos],
                    gain: t * cos,
                    target: [cos, -t],
                }
            }
            Self::Diffusion => {
                let (cos, sin) = (noise_level(t.into()).atan() as f32).sin_cos();
                Mixture {
                    state: [sin, cos],
                    gain: sin,
                    target: [sin * cos, -sin * sin],
                }
            }
        }
    }

    /// What the network is told of the time. Its embedding's frequencies are about 16, and a slow
    /// clock lets it learn the angle path's smooth dependence from few examples.
    pub(super) fn clock(self, t: f32) -> f32 {
        if self == Self::Angle { t / 64.0 } else { t }
    }
}

/// The diffusion's σ.
pub(super) fn noise_level(t: f64) -> f64 {
    SIGMA_MAX * (SIGMA_MIN / SIGMA_MAX).powf(t)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Voxels,
    Haar(Lowest),
}

impl Space {
    /// Channels for each field.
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

    /// Cubes `[field × count, N, N, N]` as the channels of `count` volumes.
    pub fn stacked(self, cubes: Tensor<4>, count: usize) -> Tensor<5> {
        let (fields, bands) = (cubes.dims()[0] / count, self.encode(cubes));
        let volumes = (0..fields)
            .map(|field| bands.clone().narrow(0, field * count, count))
            .collect();
        joined(volumes)
    }

    /// The inverse.
    pub fn unstacked(self, volumes: Tensor<5>) -> Tensor<4> {
        let [count, x, y, z, channels] = volumes.dims();
        let by_field = volumes
            .reshape([
                count * x * y * z,
                channels / self.channels(),
                self.channels(),
            ])
            .swap_dims(0, 1);
        self.decode(by_field.reshape([
            channels / self.channels() * count,
            x,
            y,
            z,
            self.channels(),
        ]))
    }
}

/// By halves, so that each value is copied only a few times.
fn joined(mut volumes: Vec<Tensor<5>>) -> Tensor<5> {
    if volumes.len() == 1 {
        return volumes.remove(0);
    }
    let later = volumes.split_off(volumes.len() / 2);
    crate::kernels::concat(joined(volumes), joined(later))
}
