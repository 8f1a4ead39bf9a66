//! Draws initial conditions by integrating the learned velocity from noise (the paper's Eq. 8).

use anyhow::{Context, Result};
use burn::tensor::{Tensor, TensorData};
use serde::{Deserialize, Serialize};

use super::path::{SIGMA_MAX, SIGMA_MIN, noise_level};
use super::{Encoding, MethodConfig, Path, Space};
use crate::compute::{Compute, to_host};
use crate::field::Field;
use crate::nn::{DropoutMasks, LocalMoments, UNet};
use crate::ode::Solver;
use crate::posterior::Observation;
use crate::progress::Progress;
use crate::random::{Stream, normal_values};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SamplingConfig {
    pub solver: Solver,
    /// Zero gives the Gaussian posterior alone.
    pub steps: usize,
    pub samples: usize,
}

impl SamplingConfig {
    /// One observation's units of [`Sampler::draw`]'s progress: network passes, or else samples.
    pub fn passes(&self) -> usize {
        self.samples * (self.steps * self.solver.evaluations()).max(1)
    }

    pub fn describe(&self) -> String {
        match self.steps {
            0 => "the Gaussian posterior alone".into(),
            steps => format!("{steps} {} steps", self.solver.name()),
        }
    }
}

pub struct Sampler {
    pub method: MethodConfig,
    pub encoding: Encoding,
    /// None if there are no steps.
    pub network: Option<UNet>,
    pub config: SamplingConfig,
    pub compute: Compute,
}

impl Sampler {
    /// Hands each sample to `take` as it is made. Sample i depends on `stream` and i alone.
    ///
    /// Returns the growth back to the start, if the model had to infer it.
    pub fn draw(
        &self,
        observation: &Observation,
        stream: Stream,
        progress: &dyn Progress,
        mut take: impl FnMut(Field) -> Result<()>,
    ) -> Result<Option<f64>> {
        let (grid, device, space) = (observation.field.grid(), &self.compute.device, self.method.space());
        let cells = grid.pow(3);
        let cubes = |values: Vec<f32>| {
            let shape = [values.len() / cells, grid, grid, grid];
            Tensor::from_data(TensorData::new(values, shape), device)
        };
        let (decoder, context) = self.encoding.condition(observation)?;
        let dtype = self.compute.precision.dtype();
        let network = self.network.as_ref().map(|network| {
            let context: Tensor<4> = cubes(context);
            let moments = network.local_moments(|| Space::Voxels.stacked(context.clone(), 1), dtype);
            (network, space.stacked(context, 1), moments)
        });
        // Enough cells at once to occupy the device; more would only cost memory.
        let batch = (if self.compute.is_gpu { 1 << 23 } else { 1 << 18 } / cells).clamp(1, 256);

        for first in (0..self.config.samples).step_by(batch) {
            let streams: Vec<_> = (first..self.config.samples).take(batch).map(|i| stream.at(i as u64)).collect();
            let count = streams.len();
            let noise = |purpose: &dyn Fn(Stream) -> Stream| -> Vec<f32> {
                streams.iter().map(|stream| normal_values(purpose(*stream), cells)).collect::<Vec<_>>().concat()
            };
            let mut values = noise(&|stream| stream);
            if let Some((network, context, moments)) = &network {
                let condition = network.condition(context.clone().repeat_dim(0, count), dtype);
                let output = |state, t: f64| {
                    let clock = Tensor::full([count], self.method.path().clock(t as f32), device);
                    progress.advance(count);
                    network.forward(state, clock, &condition, &mut DropoutMasks::none())
                };
                let kick = |step: usize| space.encode(cubes(noise(&|stream| stream.named("kick").at(step as u64))));
                let end = follow(self.method.path(), self.config, space.encode(cubes(values)), output, kick);
                values = to_host(match (space.decode(end), moments) {
                    (w, Some(LocalMoments { mean, log_sigma })) => w * log_sigma.clone().exp() + mean.clone(),
                    (x1, None) => x1,
                })?;
            } else {
                progress.advance(count);
            }
            for (values, stream) in values.chunks(cells).zip(streams) {
                let sample = Field::new(decoder.decode(values, stream), grid, observation.field.box_size());
                take(sample.context("the model's sample is unusable")?)?;
            }
        }
        Ok(decoder.inferred_growth())
    }
}

/// From noise to x₁, given the network's `output` at a state and a time, and fresh noise for each step.
fn follow<const D: usize>(
    path: Path,
    SamplingConfig { solver, steps, .. }: SamplingConfig,
    noise: Tensor<D>,
    output: impl Fn(Tensor<D>, f64) -> Tensor<D>,
    kick: impl Fn(usize) -> Tensor<D>,
) -> Tensor<D> {
    let log_range = (SIGMA_MAX / SIGMA_MIN).ln();
    match (path, solver) {
        (Path::Straight, _) => solver.integrate(noise, 0.0..1.0, steps, output),
        (Path::Angle, _) => solver.integrate(noise, 0.0..1.0, steps, |u, t| output(u, t) * t),
        // Euler–Maruyama, as published: x ← x + g² score Δt + g √Δt z, with g² = 2σ² ln(σ_max/σ_min).
        (Path::Diffusion, Solver::Euler) => (0..steps).fold(noise * SIGMA_MAX, |x, step| {
            let t = step as f64 / steps as f64;
            let (sigma, relative_variance) = (noise_level(t), 2.0 * log_range / steps as f64);
            let (cos, sin) = sigma.atan().sin_cos();
            let u = x.clone() * sin;
            let predicted_noise = u.clone() * cos - output(u, t) * sin;
            x + (kick(step) * relative_variance.sqrt() - predicted_noise * relative_variance) * sigma
        }),
        // The same score's probability flow, in even steps of θ.
        (Path::Diffusion, _) => {
            let angles = SIGMA_MAX.recip().atan()..SIGMA_MIN.recip().atan();
            solver.integrate(noise, angles, steps, |u, angle| output(u, (SIGMA_MAX * angle.tan()).ln() / log_range))
        }
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::field::mean_and_variance;
    use crate::flow::path::Mixture;

    /// For x₁ ~ N(m, s²) the best network is known: the conditional mean of the loss's target.
    #[test]
    fn every_path_carries_noise_to_a_known_gaussian() {
        for (path, solver, steps, s, tolerance) in [
            (Path::Angle, Solver::Lagged, 1, 1.0, 0.01),
            (Path::Angle, Solver::Lagged, 2, 0.8, 0.02),
            (Path::Angle, Solver::Lagged, 10, 1.3, 0.01),
            (Path::Straight, Solver::Heun, 10, 0.2, 0.04),
            (Path::Diffusion, Solver::Heun, 10, 0.2, 0.05),
            (Path::Diffusion, Solver::Euler, 1000, 0.2, 0.02),
        ] {
            let m = 0.5_f32;
            let white = |seed: usize| {
                let values = normal_values(Stream::new(seed as u64), 40_000);
                Tensor::<1>::from_data(TensorData::new(values, [40_000]), &Device::flex())
            };
            let best = |state: Tensor<1>, t: f64| {
                let Mixture { state: [a, b], gain, target: [c, d] } = path.at(t as f32);
                let slope = (c * a * s * s + d * b) / (a * a * s * s + b * b);
                ((state - a * m) * slope + c * m) / gain
            };
            let end = follow(path, SamplingConfig { solver, steps, samples: 1 }, white(5000), best, white);
            let (mean, variance) = mean_and_variance(&to_host(end).unwrap());
            let errors = [(mean - f64::from(m)) / f64::from(s), variance.sqrt() / f64::from(s) - 1.0];
            assert!(errors.iter().all(|error| error.abs() < tolerance + 0.01), "{path:?}, {steps} steps: {errors:?}");
        }
    }
}
