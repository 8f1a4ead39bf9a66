//! What a config's whole commands will cost, scaled up from short runs on one simulated pair.

use std::time::Instant;

use anyhow::Result;
use burn::tensor::{Tensor, TensorData};
use serde::Serialize;

use super::Timings;
use super::measure::peak_bytes;
use crate::compute::Compute;
use crate::config::Config;
use crate::cosmology::{Cosmology, Suite};
use crate::flow::{Encoding, Normalisation, Recipe, Sampler, SamplingConfig, Standardiser};
use crate::gravity::{Resolution, simulate};
use crate::grid::{BoxSize, Effects, Scheme};
use crate::infer::periodic::{Knowledge, Observation, Physics, PhysicsConfig, Setting, Stages};
use crate::jobs::footprint::check_training;
use crate::jobs::train::Plan;
use crate::ode::Solver;
use crate::runtime::progress::Silent;
use crate::runtime::random::Stream;

/// Estimates, which leave out files and training's calibration checks. Bytes are the GPU's if there is one.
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

/// Fitting and sampling in small. It must come before the training step, whose memory would hide its own.
pub struct Rehearsal {
    fit_s: f64,
    example_s: f64,
    example_bytes: usize,
    observation_s: f64,
    one_step_sample_s: f64,
    bytes: Option<u64>,
}

impl Rehearsal {
    pub fn run(config: &Config, compute: &Compute) -> Result<Self> {
        check_training(config, config.train.piece(1), compute)?;
        let resolution = Resolution::new(
            config.data.grid,
            Some(config.data.grid),
            1,
            BoxSize::QUIJOTE,
        )?;
        let effects = Effects::default();
        let [start, today] = simulate(
            Cosmology::FIDUCIAL,
            None,
            resolution,
            effects,
            Stream::new(0),
        )?;
        let observation = || Observation {
            field: today.clone(),
            cosmology: None,
        };

        let clock = Instant::now();
        let encoding = if config.method.recipe == Recipe::Physics {
            let physics = PhysicsConfig {
                cosmology: Knowledge::Unknown,
                ..config.physics
            };
            let setting = Setting {
                redshift: 0.0,
                scheme: Scheme::Pcs,
                effects,
                target_scheme: Scheme::Cic,
            };
            let read = |_| Ok((observation(), start.clone()));
            Encoding::Whitened(
                Physics::fit(
                    physics,
                    setting,
                    &["the trial pair".into()],
                    read,
                    Stages::default(),
                    &Silent,
                )?
                .into(),
            )
        } else {
            let unit = Standardiser {
                mean: 0.0,
                sigma: 1.0,
            };
            Encoding::Standardised(Normalisation {
                observation: unit,
                target: unit,
            })
        };
        let (fit_s, clock) = (clock.elapsed().as_secs_f64(), Instant::now());
        let example_bytes = size_of_val(&encoding.host_example(&observation(), &start)?[..]);
        let example_s = clock.elapsed().as_secs_f64();
        let [observation_s, one_step_sample_s] =
            time_sampling(config, encoding, &observation(), compute)?;
        Ok(Self {
            fit_s,
            example_s,
            example_bytes,
            observation_s,
            one_step_sample_s,
            bytes: peak_bytes(compute),
        })
    }

    /// For a data set of `pairs`, whose training would follow `plan`.
    pub fn forecast(
        &self,
        config: &Config,
        timings: &Timings,
        pairs: usize,
        plan: Plan,
        is_gpu: bool,
    ) -> Forecast {
        let Config { data, sample, .. } = config;
        let more_passes =
            (sampling_steps(config) * sample.solver.evaluations()).saturating_sub(1) as f64;
        let further_sample_s =
            self.one_step_sample_s + more_passes * timings.forward_s.min(self.one_step_sample_s);

        // A fit ends with one example's work for every training pair, and the network makes them again.
        let fitted = Physics::fitted_pairs(
            data.grid,
            data.suite != Suite::Fiducial,
            plan.training_pairs,
        );
        let filters_s = fitted as f64 * (self.fit_s - self.example_s).max(0.0);
        let examples = if plan.steps > 0 {
            plan.training_pairs + plan.validation_pairs
        } else {
            0
        };
        let examples_s = (plan.training_pairs + examples) as f64 * self.example_s;
        let crop_share = (config.example_shape().0 as f64 / data.grid as f64).powi(3);
        let draws = plan.steps.div_ceil(plan.steps_per_epoch) * plan.validation_draws();
        let validation_s =
            draws as f64 * crop_share * (timings.forward_s + timings.stem_s.unwrap_or(0.0));
        let kept_bytes = if is_gpu {
            0.0
        } else {
            (examples as f64 * self.example_bytes as f64).min(1e9 * data.memory_gb)
        };
        Forecast {
            pairs,
            steps: plan.steps,
            train_s: filters_s
                + examples_s
                + validation_s
                + plan.steps as f64 * timings.train_step_s.unwrap_or(0.0),
            train_bytes: if plan.steps > 0 {
                timings.peak_bytes
            } else {
                self.bytes
            }
            .map(|bytes| bytes + kept_bytes as u64),
            first_sample_s: self.observation_s + further_sample_s,
            further_sample_s,
            sample_bytes: self.bytes,
        }
    }
}

/// A run that trains no network takes no steps.
fn sampling_steps(config: &Config) -> usize {
    if config.train.epochs == 0 {
        0
    } else {
        config.sample.steps
    }
}

/// The work for an observation, and then for each sample by at most one step.
fn time_sampling(
    config: &Config,
    encoding: Encoding,
    observation: &Observation,
    compute: &Compute,
) -> Result<[f64; 2]> {
    const BATCHES: usize = 3;
    let (network, steps) = (config.network(), sampling_steps(config).min(1));
    let weights = TensorData::new(network.starting_weights()?, [network.flat_length()]);
    let network =
        (steps > 0).then(|| network.with_weights(Tensor::from_data(weights, &compute.device)));
    let batch = Sampler::batch(config.data.grid, compute);
    let sampling = SamplingConfig {
        solver: Solver::Euler,
        steps,
        samples: BATCHES * batch,
    };
    let sampler = Sampler {
        method: config.method,
        encoding,
        network,
        config: sampling,
        tiling: None,
        compute: compute.clone(),
    };
    let (clock, mut times) = (Instant::now(), Vec::new());
    sampler.draw(
        observation,
        Stream::new(0),
        &Vec::from_iter(0..sampling.samples),
        &Silent,
        |_, _| {
            times.push(clock.elapsed().as_secs_f64());
            Ok(())
        },
    )?;
    let batch_s = times[2 * batch - 1] - times[batch - 1];
    Ok([
        (times[BATCHES * batch - 1] - BATCHES as f64 * batch_s).max(0.0),
        batch_s / batch as f64,
    ])
}
