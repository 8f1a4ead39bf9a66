//! The memory that training and sampling need, known before they start.
//!
//! `benches/scaling.py` checks the factors.

mod needs;
mod sampling;
mod swap;

use anyhow::Result;
use burn::tensor::Device;
use needs::{FIT, Needs, bytes_per_value, cells, network_size};
use sampling::check_whole;
pub use sampling::{SamplingPlan, suited_batch};
pub(super) use sampling::{SamplingRequest, plan_sampling};
use swap::SWAP_SHARE;
pub use swap::SwapPlan;

use crate::compute::{Compute, Precision};
use crate::config::Config;
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;

/// Bytes for each cell of a survey, to score it.
const SCORING: f64 = 90.0;
/// Bytes for each cell of a survey, that scoring it has in use at once.
const SWAPPING_SCORES: f64 = 100.0;
/// Further bytes for each cell, to score each component of its fields.
const SCORING_A_COMPONENT: f64 = 20.0;

/// Bytes for each parameter, in training.
const STATE: f64 = 24.0;
/// Of those, these are in one array: the weights, their average and Adam's two moments.
const FLAT_STATE: f64 = 16.0;
/// Bytes for each parameter, in the host's copies that checkpoints are written through.
const STATE_COPIES: f64 = 30.0;

/// Training's activations take this much more on the CPU, for gradients in flight and the
/// allocator's slack.
const CPU_TRAINING_OVERHEAD: f64 = 1.5;
const GPU_TRAINING_OVERHEAD: f64 = 1.15;

/// Refuses training that cannot fit. Returns the host's bytes to spare.
pub fn check_training(config: &Config, batch: usize, compute: &Compute) -> Result<f64> {
    let grid = config.data.grid;
    if let Some(survey) = &config.survey {
        check_scoring(grid, survey.components())?;
    }
    Needs::of_fit(config).check("preparing this grid's pairs", "lower data.grid", compute)?;

    // Training ends by sampling, which is better refused now.
    let has_network = config.train.epochs > 0;
    let spare_in_sampling = check_sampling(config, has_network.then_some(1), compute)?;
    if !has_network {
        return Ok(spare_in_sampling);
    }

    let mut size = network_size(config, config.example_shape().0, compute);
    for shape in config.corrector_shapes() {
        size.allow_for_corrector(shape, config.corrector_example_shape().0);
    }
    let overhead = if compute.is_gpu {
        GPU_TRAINING_OVERHEAD
    } else {
        CPU_TRAINING_OVERHEAD
    };
    let activations = batch as f64 * size.training * bytes_per_value(compute) * overhead;
    let largest_activation = batch as f64 * size.largest_in_training * bytes_per_value(compute);
    let needs = Needs {
        host: size.parameters * STATE_COPIES,
        network: activations + size.parameters * STATE,
        largest_in_network: largest_activation.max(size.parameters * FLAT_STATE),
        ..Needs::default()
    };

    let mut remedy = if batch > 1 {
        format!("set train.micro_batch below {batch}, which keeps the same train.batch")
    } else {
        "lower train.crop and corrector.crop, or the networks' widths".to_owned()
    };
    if compute.precision == Precision::F32 {
        remedy += &format!(", or pass {} bf16", Choice::Precision);
    }
    needs.check(&format!("training at a batch of {batch}"), &remedy, compute)?;
    Ok(needs.spare_on_host(compute).min(spare_in_sampling))
}

/// Chooses where the fit runs, and where costly examples are made.
pub fn fitting_device(config: &Config, compute: &Compute) -> Device {
    let mut needs = Needs::of_fit(config);
    needs.fields = needs.fields.max(cells(config.data.grid) * FIT);
    needs.field_device(compute)
}

/// Refuses to sample the model's own box whole, if that cannot fit. Returns the host's bytes to
/// spare. `batch` is `None` without a network.
pub fn check_sampling(config: &Config, batch: Option<usize>, compute: &Compute) -> Result<f64> {
    let needs = check_whole(config, config.data.grid, batch, compute)?;
    Ok(needs.spare_on_host(compute))
}

/// Refuses to score a survey's fields, if that cannot fit.
pub fn check_scoring(grid: usize, components: usize) -> Result<()> {
    check_cube(
        grid,
        SCORING + SCORING_A_COMPONENT * components as f64,
        "scoring a survey",
        "use a coarser grid, or fewer survey.fields",
    )
}

/// Plans a swap for scoring a survey's file, if that cannot fit without one.
pub fn plan_scoring(grid: usize, components: usize) -> Result<Option<SwapPlan>> {
    if check_scoring(grid, components).is_ok() {
        return Ok(None);
    }
    let work = "scoring a survey, even with the idle fields on disk,";
    check_cube(grid, SWAPPING_SCORES / SWAP_SHARE, work, "ask for more")?;
    Ok(Some(SwapPlan::new(grid, SCORING)))
}
