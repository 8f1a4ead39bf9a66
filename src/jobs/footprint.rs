//! The memory that training and sampling need, known before they start. `benches/scaling.py` checks the factors.

use anyhow::{Result, ensure};

use crate::compute::{Compute, Precision};
use crate::config::{Config, MAX_PERIODIC_GRID};
use crate::flow::{Recipe, Tiling};
use crate::nn::Size;
use crate::runtime::memory::{Limit, check_cube};

/// Bytes for each cell of the box: to fit the Gaussian posterior, to apply it, and to do without it.
const FIT: f64 = 300.0;
const POSTERIOR: f64 = 220.0;
const PLAIN: f64 = 50.0;
/// To apply it with the least memory, and then for the flow's fields while the network takes tiles.
const LEAN_POSTERIOR: f64 = 78.0;
const TILED_FLOW: f64 = 66.0;
/// For each cell of a tile, beside the U-Net's activations: its fields, their bands and their features.
const TILE: f64 = 80.0;
/// The same for a survey: to hold it, for its Wiener filter and features, and to score it and each of its fields.
const SURVEY: f64 = 24.0;
const WIENER: f64 = 260.0;
const SCORES: [f64; 2] = [90.0, 20.0];
/// For each cell of each sample in a batch: its noise, the solver's stages and the observation's features.
const FLOW: f64 = 32.0;
/// Bytes for each parameter. The host holds the copies that files are read and written through.
const STATE: f64 = 24.0;
const STATE_COPIES: f64 = 30.0;
const WEIGHTS: f64 = 4.0;
const WEIGHT_COPIES: f64 = 8.0;
const MAX_SAMPLED_GRID: usize = 1024;
/// For gradients in flight and the allocator's slack, on the CPU and on a GPU.
const TRAINING_OVERHEAD: [f64; 2] = [1.5, 1.15];

/// Returns the host's bytes to spare.
pub fn check_training(config: &Config, batch: usize, compute: &Compute) -> Result<f64> {
    let is_physics = config.method.recipe == Recipe::Physics;
    let fit = cells(config) * survey_bytes(config).unwrap_or(if is_physics { FIT } else { PLAIN });
    config
        .survey
        .iter()
        .try_for_each(|survey| check_scoring(config.data.grid, survey.components()))?;
    Limit::of_host().check(fit, "preparing this grid's pairs", "lower data.grid")?;
    let has_network = config.train.epochs > 0;
    // Training ends by sampling, which is better refused now.
    let sampling = check_sampling(config, has_network.then_some(1), compute)?;
    if !has_network {
        return Ok(sampling);
    }
    let size = size(config, config.example_shape().0, compute);
    let activations = batch as f64
        * size.training
        * bytes_per_value(compute)
        * TRAINING_OVERHEAD[usize::from(compute.is_gpu)];
    let halve = if compute.precision == Precision::F32 {
        ", or pass --precision bf16"
    } else {
        ""
    };
    let remedy = match batch {
        2.. => {
            format!("set train.micro_batch below {batch}, which keeps the same train.batch{halve}")
        }
        _ => format!("lower train.crop or the model's widths{halve}"),
    };
    let needs = [
        size.parameters * STATE_COPIES,
        activations + size.parameters * STATE,
    ];
    Ok(check(
        needs,
        &format!("training at a batch of {batch}"),
        &remedy,
        compute,
    )?
    .min(sampling))
}

/// `batch` is None without a network. Returns the host's bytes to spare.
pub fn check_sampling(config: &Config, batch: Option<usize>, compute: &Compute) -> Result<f64> {
    check_whole(config, config.data.grid, batch, compute)
}

/// Chooses how to sample a periodic box of this `grid`: whole if that fits, and otherwise in tiles.
pub fn plan_sampling(
    config: &Config,
    grid: usize,
    batch: Option<usize>,
    compute: &Compute,
) -> Result<Option<Tiling>> {
    let is_local =
        config.method.recipe == Recipe::Physics && (batch.is_none() || config.model.is_local());
    if grid > config.data.grid {
        let (trained, divisor) = (config.data.grid, config.side_divisor());
        ensure!(
            is_local,
            "this model was trained on {trained}³ cells and holds for no other box; a larger one needs method.recipe = \
             \"physics\", with model.group_norm = false and model.padding = \"periodic\""
        );
        ensure!(
            grid <= MAX_SAMPLED_GRID,
            "the grid is {grid}³, and at most {MAX_SAMPLED_GRID}³ can be sampled"
        );
        ensure!(
            grid.is_multiple_of(divisor),
            "the grid is {grid}³, but this model needs a multiple of {divisor}"
        );
    }
    match check_whole(config, grid, batch, compute) {
        Ok(_) if grid <= MAX_PERIODIC_GRID => return Ok(None),
        Err(error) if !is_local || batch > Some(1) && grid <= MAX_PERIODIC_GRID => {
            return Err(error);
        }
        _ => {}
    }
    let (tiling, cells) = (config.tiling(grid), grid.pow(3) as f64);
    let (work, remedy) = (
        format!("sampling at {grid}³"),
        "ask for more, or use a smaller box",
    );
    check([cells * LEAN_POSTERIOR, 0.0], &work, remedy, compute)?;
    if batch.is_some() {
        let [flow, stem] =
            [tiling.flow, tiling.stem].map(|tiles| size(config, tiles.side(), compute));
        let tile = flow.pass.max(stem.stem) * bytes_per_value(compute)
            + TILE * tiling.flow.side().pow(3) as f64;
        check(
            [cells * TILED_FLOW + flow.parameters * WEIGHT_COPIES, tile],
            &work,
            remedy,
            compute,
        )?;
    }
    Ok(Some(tiling))
}

fn check_whole(
    config: &Config,
    grid: usize,
    batch: Option<usize>,
    compute: &Compute,
) -> Result<f64> {
    let cells = grid.pow(3) as f64;
    let periodic = if config.method.recipe == Recipe::Physics {
        POSTERIOR
    } else {
        PLAIN
    };
    let mut needs = [cells * survey_bytes(config).unwrap_or(periodic), 0.0];
    if let Some(batch) = batch {
        let size = size(config, grid, compute);
        let flows = if config.pix2pix().is_some() {
            0
        } else {
            config.layout().targets
        };
        let passes =
            batch as f64 * (size.pass * bytes_per_value(compute) + cells * FLOW * flows as f64);
        needs[0] += size.parameters * WEIGHT_COPIES;
        needs[1] = passes.max(size.stem * bytes_per_value(compute)) + size.parameters * WEIGHTS;
    }
    let remedy = match batch {
        Some(2..) => "lower --batch",
        Some(_) if compute.precision == Precision::F32 => {
            "pass --precision bf16, or use a smaller model or grid"
        }
        _ => "use a smaller model or grid",
    };
    check(needs, &format!("sampling at {grid}³"), remedy, compute)
}

pub fn check_scoring(grid: usize, components: usize) -> Result<()> {
    check_cube(
        grid,
        SCORES[0] + SCORES[1] * components as f64,
        "scoring a survey",
        "use a coarser grid, or fewer survey.fields",
    )
}

fn check([host, device]: [f64; 2], work: &str, remedy: &str, compute: &Compute) -> Result<f64> {
    let (limit, host) = (
        Limit::of_host(),
        if compute.is_gpu { host } else { host + device },
    );
    compute
        .memory
        .iter()
        .try_for_each(|gpu| gpu.check(device, work, remedy))?;
    limit.check(host, work, remedy)?;
    Ok(limit.bytes - host)
}

/// For each cell, without the network.
fn survey_bytes(config: &Config) -> Option<f64> {
    config.survey.as_ref().map(|survey| {
        if survey.uses_wiener_filter() {
            WIENER
        } else {
            SURVEY
        }
    })
}

fn size(config: &Config, side: usize, compute: &Compute) -> Size {
    if let Some((_, shape)) = config.pix2pix() {
        let [pass, training] = shape
            .values_per_cell(compute.is_gpu)
            .map(|values| values * cells(config));
        return Size {
            parameters: shape.parameters(),
            training,
            pass,
            stem: 0.0,
        };
    }
    Size::new(
        &config.model,
        side,
        config.method.wavelets,
        config.method.recipe == Recipe::Physics,
    )
}

fn cells(config: &Config) -> f64 {
    config.data.grid.pow(3) as f64
}

fn bytes_per_value(compute: &Compute) -> f64 {
    if compute.precision == Precision::Bf16 {
        2.0
    } else {
        4.0
    }
}
