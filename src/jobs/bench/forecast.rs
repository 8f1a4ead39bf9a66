//! What a config's whole commands will cost, scaled up from short runs on one simulated pair.

use std::time::Instant;

use anyhow::Result;
use burn::tensor::{Tensor, TensorData};
use serde::Serialize;

use super::Timings;
use super::measure::{peak_bytes, reset_peak};
use crate::compute::Compute;
use crate::config::Config;
use crate::cosmology::Cosmology;
use crate::field::BoxSize;
use crate::flow::{Encoding, Normalisation, Recipe, Sampler, SamplingConfig, Standardiser};
use crate::jobs::train::Plan;
use crate::mesh::{Effects, Scheme};
use crate::ode::Solver;
use crate::posterior::{Knowledge, Observation, Physics, PhysicsConfig, Setting};
use crate::progress::Silent;
use crate::random::Stream;
use crate::sim::{Resolution, Suite, simulate};

/// Estimates, which leave out reading and writing files. Bytes are the GPU's if there is one.
#[derive(Serialize)]
pub struct Forecast {
    pub pairs: usize,
    pub steps: usize,
    pub train_s: f64,
    pub train_bytes: Option<u64>,
    pub first_sample_s: f64,
    pub further_sample_s: f64,
    pub sample_bytes: Option<u64>,
}

/// For a data set of `pairs`, whose training would follow `plan`.
pub fn forecast(config: &Config, timings: &Timings, pairs: usize, plan: Plan, compute: &Compute) -> Result<Forecast> {
    let (grid, is_physics) = (config.data.grid, config.method.recipe == Recipe::Physics);
    reset_peak(compute);
    let resolution = Resolution::new(grid, Some(grid), 1, BoxSize::QUIJOTE)?;
    let [start, today] = simulate(Cosmology::FIDUCIAL, None, resolution, Effects::default(), Stream::new(0))?;
    let observation = || Observation { field: today.clone(), cosmology: None };

    let clock = Instant::now();
    let encoding = if is_physics {
        let physics = PhysicsConfig { cosmology: Knowledge::Unknown, ..config.physics };
        let setting =
            Setting { redshift: 0.0, scheme: Scheme::Pcs, effects: Effects::default(), target_scheme: Scheme::Cic };
        let read = |_| Ok((observation(), start.clone()));
        Encoding::Whitened(Physics::fit(physics, setting, &["the trial pair".into()], read, &Silent)?.into())
    } else {
        let unit = Standardiser { mean: 0.0, sigma: 1.0 };
        Encoding::Standardised(Normalisation { observation: unit, target: unit })
    };
    let (fit_s, fit_bytes, clock) = (clock.elapsed().as_secs_f64(), peak_bytes(compute), Instant::now());
    let example_bytes = size_of_val(&encoding.example(&observation(), &start)?[..]) as f64;
    let example_s = clock.elapsed().as_secs_f64();

    reset_peak(compute);
    let [setup_s, one_step_s] = time_sampling(config, encoding, &observation(), compute)?;
    let more_passes = (config.sample.steps * config.sample.solver.evaluations()).saturating_sub(1);
    let further_sample_s = one_step_s + more_passes as f64 * timings.forward_s.min(one_step_s);

    let fitted = Physics::fitted_pairs(grid, config.data.suite != Suite::Fiducial, plan.training_pairs);
    // The trial's fit ended with one example's work, which a real one does for every pair.
    let gaussian_s = fitted as f64 * (fit_s - example_s).max(0.0) + plan.training_pairs as f64 * example_s;
    let examples = if plan.steps > 0 { (plan.training_pairs + plan.validation_pairs) as f64 } else { 0.0 };
    let pass_s =
        (timings.forward_s + timings.stem_s.unwrap_or(0.0)) * (config.example_shape().0 as f64 / grid as f64).powi(3);
    let validation_s = (plan.steps.div_ceil(plan.steps_per_epoch) * plan.validation_draws()) as f64 * pass_s;
    let network_s = examples * example_s + plan.steps as f64 * timings.train_step_s.unwrap_or(0.0) + validation_s;
    let kept_bytes = if compute.is_gpu { 0.0 } else { (examples * example_bytes).min(1e9 * config.data.memory_gb) };
    let sample_bytes = peak_bytes(compute);
    Ok(Forecast {
        pairs,
        steps: plan.steps,
        train_s: network_s + if is_physics { gaussian_s } else { 0.0 },
        train_bytes: timings.peak_bytes.max(fit_bytes).max(sample_bytes).map(|bytes| bytes + kept_bytes as u64),
        first_sample_s: setup_s + further_sample_s,
        further_sample_s,
        sample_bytes,
    })
}

/// The work for an observation, and then for each sample by at most one step.
fn time_sampling(
    config: &Config,
    encoding: Encoding,
    observation: &Observation,
    compute: &Compute,
) -> Result<[f64; 2]> {
    const BATCHES: usize = 3;
    let (network, steps) = (config.network(), config.sample.steps.min(1));
    let weights = TensorData::new(network.starting_weights()?, [network.flat_length()]);
    let network = (steps > 0).then(|| network.with_weights(Tensor::from_data(weights, &compute.device)));
    let batch = Sampler::batch(config.data.grid, compute);
    let sampling = SamplingConfig { solver: Solver::Euler, steps, samples: BATCHES * batch };
    let sampler = Sampler { method: config.method, encoding, network, config: sampling, compute: compute.clone() };
    let (clock, mut times) = (Instant::now(), Vec::new());
    sampler.draw(observation, Stream::new(0), &Silent, |_| {
        times.push(clock.elapsed().as_secs_f64());
        Ok(())
    })?;
    let batch_s = times[2 * batch - 1] - times[batch - 1];
    Ok([(times[BATCHES * batch - 1] - BATCHES as f64 * batch_s).max(0.0), batch_s / batch as f64])
}
