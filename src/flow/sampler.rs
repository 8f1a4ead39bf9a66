//! Draws initial conditions by integrating the learned velocity from noise (the paper's Eq. 8).

use anyhow::{Context, Result};
use burn::tensor::{Tensor, TensorData};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::path::{SIGMA_MAX, SIGMA_MIN, noise_level};
use super::tiled::TiledFlow;
use super::{Encoding, MethodConfig, Path, Space, Tiling};
use crate::compute::{Compute, to_host};
use crate::grid::Field;
use crate::infer::periodic::Observation;
use crate::kernels::{Replay, keep_freed_memory};
use crate::nn::{Condition, DropoutMasks, LocalMoments, UNet};
use crate::ode::Solver;
use crate::runtime::memory::Economy;
use crate::runtime::progress::Progress;
use crate::runtime::random::{Stream, fill_normal, normal_values};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SamplingConfig {
    pub solver: Solver,
    /// Zero gives the Gaussian posterior alone.
    pub steps: usize,
    pub samples: usize,
}

impl SamplingConfig {
    /// These samples' units of [`Sampler::draw`]'s progress: network passes, or else samples.
    pub fn passes(&self, samples: usize) -> usize {
        samples * (self.steps * self.solver.evaluations()).max(1)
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
    /// With this, the sampler spares memory and not time.
    pub tiling: Option<Tiling>,
    pub compute: Compute,
}

impl Sampler {
    /// Hands `take` each of these `numbers` and its sample, as that is made. Sample i depends on `stream` and i alone.
    ///
    /// Returns the growth back to the start, if the model had to infer it.
    pub fn draw(
        &self,
        observation: &Observation,
        stream: Stream,
        numbers: &[usize],
        progress: &dyn Progress,
        mut take: impl FnMut(usize, Field) -> Result<()>,
    ) -> Result<Option<f64>> {
        let (grid, economy) = (
            observation.field.grid(),
            self.tiling.map_or(Economy::Time, |_| Economy::Memory),
        );
        // Arrays of many sizes would leave gaps. Tiles, later, come and go too fast to be given fresh pages.
        self.tiling.inspect(|_| keep_freed_memory(false));
        let (decoder, context) = self.encoding.host_condition(observation, economy)?;
        self.tiling.inspect(|_| keep_freed_memory(true));
        let (streams, mut numbers) = (
            Vec::from_iter(numbers.iter().map(|&i| stream.at(i as u64))),
            numbers.iter(),
        );
        let mut finish = |values: Vec<f32>, streams: &[Stream]| {
            values
                .chunks(grid.pow(3))
                .zip(streams)
                .zip(&mut numbers)
                .try_for_each(|((values, stream), number)| {
                    let sample = Field::new(
                        decoder.decode(values, *stream),
                        grid,
                        observation.field.box_size(),
                    );
                    take(*number, sample.context("the model's sample is unusable")?)
                })
        };

        match (
            self.network.as_ref().filter(|_| !streams.is_empty()),
            self.tiling,
        ) {
            (None, _) => streams.iter().try_for_each(|&stream| {
                progress.advance(1);
                finish(normal_values(stream, grid.pow(3)), &[stream])
            }),
            (Some(network), Some(tiling)) => {
                let flow = TiledFlow::new(self, network, tiling, context)?;
                streams
                    .iter()
                    .try_for_each(|&stream| finish(flow.draw(stream, progress)?, &[stream]))
            }
            (Some(network), None) => {
                let (flow, batch) = (
                    Flow::new(self, network, grid, context),
                    Self::batch(grid, &self.compute),
                );
                let (whole, rest) = streams.split_at(streams.len() / batch * batch);
                let mut groups = [whole, rest]
                    .into_iter()
                    .filter(|streams| !streams.is_empty());
                groups.try_for_each(|streams| {
                    flow.draw(streams, batch.min(streams.len()), progress, &mut finish)
                })
            }
        }?;
        Ok(decoder.inferred_growth())
    }

    /// Samples that are drawn together.
    pub fn batch(grid: usize, compute: &Compute) -> usize {
        (compute.batch_cells / grid.pow(3)).clamp(1, 256)
    }
}

/// The network, with all that it derives from one observation.
struct Flow<'a> {
    sampler: &'a Sampler,
    network: &'a UNet,
    grid: usize,
    condition: Condition,
    /// The stem's mean and σ.
    moments: Option<[Tensor<4>; 2]>,
}

impl<'a> Flow<'a> {
    fn new(sampler: &'a Sampler, network: &'a UNet, grid: usize, context: Vec<f32>) -> Self {
        let (context, dtype) = (
            cubes(context, grid, &sampler.compute),
            sampler.compute.precision.dtype(),
        );
        let moments = network.local_moments(|| Space::Voxels.stacked(context.clone(), 1), dtype);
        let moments = moments.map(|LocalMoments { mean, log_sigma }| [mean, log_sigma.exp()]);
        let condition = network.condition(sampler.method.space().stacked(context, 1), dtype);
        Self {
            sampler,
            network,
            grid,
            condition,
            moments,
        }
    }

    /// Hands `finish` x₁ for each `batch` of the streams, of which there is a whole number.
    fn draw(
        &self,
        streams: &[Stream],
        batch: usize,
        progress: &dyn Progress,
        finish: &mut impl FnMut(Vec<f32>, &[Stream]) -> Result<()>,
    ) -> Result<()> {
        let Sampler {
            method,
            config,
            compute,
            ..
        } = self.sampler;
        let (path, space, condition) = (
            method.path(),
            method.space(),
            self.condition.repeated(batch),
        );
        let pass = |state, clock| {
            self.network
                .forward(state, clock, &condition, &mut DropoutMasks::none())
        };
        let mut pass = Replay::new(
            &pass,
            streams.len() / batch * config.steps * config.solver.evaluations(),
        );
        let mut start = |streams: &[Stream]| {
            let noise = |purpose: &(dyn Fn(Stream) -> Stream + Sync)| {
                let mut values = vec![0.0; batch * self.grid.pow(3)];
                let samples = values.par_chunks_mut(self.grid.pow(3)).zip(streams);
                samples.for_each(|(values, stream)| fill_normal(purpose(*stream), values));
                space.encode(cubes(values, self.grid, compute))
            };
            let output = |state, t: f64| {
                progress.advance(batch);
                pass.run(
                    state,
                    Tensor::full([batch], path.clock(t as f32), &compute.device),
                )
            };
            let kick = |step: usize| noise(&|stream| stream.named("kick").at(step as u64));
            let end = space.decode(follow(path, *config, noise(&|stream| stream), output, kick));
            self.moments
                .iter()
                .fold(end, |w, [mean, sigma]| w * sigma.clone() + mean.clone())
        };
        // A GPU works on one batch while the host finishes the one before.
        let mut waiting = None;
        for streams in streams.chunks(batch) {
            let end = start(streams);
            waiting
                .take()
                .into_iter()
                .try_for_each(|(values, streams)| finish(values, streams))?;
            waiting = Some((to_host(end)?, streams));
            waiting
                .take_if(|_| !compute.is_gpu)
                .into_iter()
                .try_for_each(|(values, streams)| finish(values, streams))?;
        }
        waiting
            .into_iter()
            .try_for_each(|(values, streams)| finish(values, streams))
    }
}

pub(super) fn cubes(values: Vec<f32>, grid: usize, compute: &Compute) -> Tensor<4> {
    let shape = [values.len() / grid.pow(3), grid, grid, grid];
    Tensor::from_data(TensorData::new(values, shape), &compute.device)
}

/// From noise to x₁, given the network's `output` at a state and a time, and fresh noise for each step.
pub(super) fn follow<const D: usize>(
    path: Path,
    SamplingConfig { solver, steps, .. }: SamplingConfig,
    noise: Tensor<D>,
    mut output: impl FnMut(Tensor<D>, f64) -> Tensor<D>,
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
            x + (kick(step) * relative_variance.sqrt() - predicted_noise * relative_variance)
                * sigma
        }),
        // The same score's probability flow, in even steps of θ.
        (Path::Diffusion, _) => {
            let angles = SIGMA_MAX.recip().atan()..SIGMA_MIN.recip().atan();
            solver.integrate(noise, angles, steps, |u, angle| {
                output(u, (SIGMA_MAX * angle.tan()).ln() / log_range)
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::flow::path::Mixture;
    use crate::grid::mean_and_variance;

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
                let crate::flow::path::Point {
                    state: Mixture { x1: a, x0: b },
                    gain,
                    target: Mixture { x1: c, x0: d },
                } = path.at(t as f32);
                let slope = (c * a * s * s + d * b) / (a * a * s * s + b * b);
                ((state - a * m) * slope + c * m) / gain
            };
            let end = follow(
                path,
                SamplingConfig {
                    solver,
                    steps,
                    samples: 1,
                },
                white(5000),
                best,
                white,
            );
            let (mean, variance) = mean_and_variance(&to_host(end).unwrap());
            let errors = [
                (mean - f64::from(m)) / f64::from(s),
                variance.sqrt() / f64::from(s) - 1.0,
            ];
            assert!(
                errors.iter().all(|error| error.abs() < tolerance + 0.01),
                "{path:?}, {steps} steps: {errors:?}"
            );
        }
    }
}
