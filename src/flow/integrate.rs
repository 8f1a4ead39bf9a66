//! Carries noise x₀ to x₁ along a path (the paper's Eq. 8), given the network's output.

use std::ops::{Add, Mul, Sub};

use anyhow::Result;

use super::path::{SIGMA_MAX, SIGMA_MIN, noise_level};
use super::{Path, SamplingConfig};
use crate::ode::Solver;

/// What a flow carries.
pub(super) trait State:
    Clone + Add<Output = Self> + Sub<Output = Self> + Mul<f64, Output = Self>
{
}

impl<X: Clone + Add<Output = X> + Sub<Output = X> + Mul<f64, Output = X>> State for X {}

/// Integrates from `noise` to x₁.
///
/// `output` is the network's at a state and a time. `kick` gives fresh white noise for a step,
/// which only the stochastic diffusion sampler asks for.
pub(super) fn integrate<X: State>(
    path: Path,
    config: SamplingConfig,
    noise: X,
    mut output: impl FnMut(X, f64) -> Result<X>,
    kick: impl Fn(usize) -> X,
) -> Result<X> {
    // The solver cannot fail, so an error waits here while it runs out its steps idly.
    let mut failure = None;
    let infallible = |state: X, t| {
        if failure.is_some() {
            return state;
        }
        output(state.clone(), t).unwrap_or_else(|error| {
            failure = Some(error);
            state
        })
    };
    let end = follow_path(path, config, noise, infallible, kick);
    failure.map_or(Ok(end), Err)
}

fn follow_path<X: State>(
    path: Path,
    config: SamplingConfig,
    noise: X,
    mut output: impl FnMut(X, f64) -> X,
    kick: impl Fn(usize) -> X,
) -> X {
    let SamplingConfig { solver, steps, .. } = config;
    match (path, solver) {
        (Path::Straight, _) => solver.integrate(noise, 0.0..1.0, steps, output),
        (Path::Angle, _) => solver.integrate(noise, 0.0..1.0, steps, |u, t| output(u, t) * t),
        (Path::Diffusion, Solver::Euler) => euler_maruyama(noise, steps, output, kick),
        // The same score's probability flow, in even steps of θ.
        (Path::Diffusion, _) => {
            let angles = SIGMA_MAX.recip().atan()..SIGMA_MIN.recip().atan();
            solver.integrate(noise, angles, steps, |u, angle| {
                let t = (SIGMA_MAX * angle.tan()).ln() / log_noise_range();
                output(u, t)
            })
        }
    }
}

/// The published diffusion sampler: x ← x + g² score Δt + g √Δt z, with g² = 2σ² ln(σ_max/σ_min).
fn euler_maruyama<X: State>(
    noise: X,
    steps: usize,
    mut output: impl FnMut(X, f64) -> X,
    kick: impl Fn(usize) -> X,
) -> X {
    // This is g² Δt / σ².
    let relative_variance = 2.0 * log_noise_range() / steps as f64;

    let mut x = noise * SIGMA_MAX;
    for step in 0..steps {
        let t = step as f64 / steps as f64;
        let sigma = noise_level(t);
        let (cos, sin) = sigma.atan().sin_cos();

        let u = x.clone() * sin;
        let predicted_noise = u.clone() * cos - output(u, t) * sin;
        let change = kick(step) * relative_variance.sqrt() - predicted_noise * relative_variance;
        x = x + change * sigma;
    }
    x
}

fn log_noise_range() -> f64 {
    (SIGMA_MAX / SIGMA_MIN).ln()
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Tensor};

    use super::*;
    use crate::flow::path::Point;
    use crate::grid::mean_and_variance;
    use crate::kernels::transfer::{to_device, to_host};
    use crate::runtime::random::{Stream, normal_values};

    const DRAWS: usize = 40_000;
    const MEAN: f32 = 0.5;
    /// Twice the chance scatter of the mean of that many draws, in units of their σ.
    const CHANCE: f64 = 0.01;

    fn white_noise(seed: usize) -> Tensor<1> {
        let values = normal_values(Stream::new(seed as u64), DRAWS);
        to_device(values, [DRAWS], &Device::flex())
    }

    /// For x₁ ~ N(MEAN, σ²) the best network is known: the conditional mean of the loss's target.
    fn best_output(path: Path, sigma: f32, state: Tensor<1>, t: f64) -> Tensor<1> {
        let Point {
            state: mixed,
            gain,
            target,
        } = path.at(t as f32);
        let variance = sigma * sigma;
        let covariance = target.x1 * mixed.x1 * variance + target.x0 * mixed.x0;
        let slope = covariance / (mixed.x1.powi(2) * variance + mixed.x0.powi(2));
        ((state - mixed.x1 * MEAN) * slope + target.x1 * MEAN) / gain
    }

    #[test]
    fn every_path_carries_noise_to_a_known_gaussian() {
        for (path, solver, steps, sigma, tolerance) in [
            (Path::Angle, Solver::Lagged, 1, 1.0, 0.01),
            (Path::Angle, Solver::Lagged, 2, 0.8, 0.02),
            (Path::Angle, Solver::Lagged, 10, 1.3, 0.01),
            (Path::Straight, Solver::Heun, 10, 0.2, 0.04),
            (Path::Diffusion, Solver::Heun, 10, 0.2, 0.05),
            (Path::Diffusion, Solver::Euler, 1000, 0.2, 0.02),
        ] {
            let config = SamplingConfig {
                solver,
                steps,
                samples: 1,
            };
            let output = |state, t| best_output(path, sigma, state, t);
            let end = follow_path(path, config, white_noise(5000), output, white_noise);

            let (mean, variance) = mean_and_variance(&to_host(end).unwrap());
            let mean_error = (mean - f64::from(MEAN)) / f64::from(sigma);
            let sigma_error = variance.sqrt() / f64::from(sigma) - 1.0;
            assert!(
                mean_error.abs().max(sigma_error.abs()) < tolerance + CHANCE,
                "{path:?}, {steps} steps: {mean_error} in the mean, and {sigma_error} in σ"
            );
        }
    }
}
