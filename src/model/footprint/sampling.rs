//! Chooses a way to sample that fits the memory.

use anyhow::{Result, ensure};
use burn::tensor::Device;

use super::needs::{Needs, WEIGHT_COPIES, bytes_per_value, cells, network_size};
use super::swap::{SWAP_SHARE, SwapPlan};
use crate::compute::{Compute, Precision};
use crate::config::{Config, MAX_PERIODIC_GRID};
use crate::flow::{Recipe, Tiling};
use crate::runtime::choice::Choice;
use crate::runtime::memory::MemoryUse;

/// Bytes for each cell, to apply the Gaussian posterior.
const POSTERIOR: f64 = 220.0;
/// Bytes for each cell, to apply the Gaussian posterior with the least memory.
const LEAN_POSTERIOR: f64 = 78.0;
/// Bytes for each cell, for the flow's fields while the network takes tiles.
const TILED_FLOW: f64 = 66.0;
/// Bytes for each cell of each target field in a batch: its noise, the solver's stages and the
/// observation's features.
const FLOW: f64 = 32.0;
/// Bytes for each parameter, in sampling.
const WEIGHTS: f64 = 4.0;
/// Bytes for each cell of a survey, for the fields that are in use at once while the rest are on
/// disk.
const SWAPPING_SURVEY: f64 = 64.0;
/// Bytes for each cell of a survey, that are on that disk at once.
const SWAPPED_SURVEY: f64 = 240.0;
const MAX_SAMPLED_GRID: usize = 1024;
const MAX_BATCH: usize = 256;

/// How a model samples a box of one size.
#[derive(Clone, Debug)]
pub struct SamplingPlan {
    /// How many samples go through the network together.
    pub batch: usize,
    /// With this, sampling spares memory and not time.
    pub tiling: Option<Tiling>,
    /// Where the box's fields live. This is the host if a GPU has room only for the network.
    pub field_device: Device,
    /// With this, the fields that are idle must be moved to disk.
    pub swap: Option<SwapPlan>,
}

/// What is asked of a [`SamplingPlan`].
#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct SamplingRequest {
    pub grid: usize,
    pub samples: usize,
    /// The user's batch, in place of what suits the device.
    pub batch: Option<usize>,
    pub has_network: bool,
    pub may_swap: bool,
}

/// Chooses how to sample a box: whole and in batches if that fits, then whole and one sample at a
/// time, then in tiles, and last of all with a survey's idle fields on disk.
pub(in crate::model) fn plan_sampling(
    config: &Config,
    request: SamplingRequest,
    compute: &Compute,
) -> Result<SamplingPlan> {
    let SamplingRequest {
        grid, has_network, ..
    } = request;
    if config.survey.is_some() {
        check_divisible(config, grid)?;
    } else if grid > config.data.grid {
        check_larger_box(config, request)?;
    }
    if config.survey.is_none() && grid > MAX_PERIODIC_GRID {
        return plan_tiles(config, request, compute);
    }

    let plan_whole = |batch: usize| {
        let batch = batch.min(request.samples).max(1);
        let needs = check_whole(config, grid, has_network.then_some(batch), compute)?;
        let field_device = if config.is_pix2pix() {
            compute.device.clone()
        } else {
            needs.field_device(compute)
        };
        anyhow::Ok(SamplingPlan {
            batch,
            tiling: None,
            field_device,
            swap: None,
        })
    };
    let whole = match request.batch {
        Some(batch) => plan_whole(batch),
        None => plan_whole(suited_batch(config, grid, compute)).or_else(|_| plan_whole(1)),
    };

    let insists_on_batch = has_network && request.batch.unwrap_or(1).min(request.samples) > 1;
    if whole.is_ok() || insists_on_batch {
        return whole;
    }
    let mut plan = whole;
    if can_spare_memory(config, has_network) {
        plan = plan_tiles(config, request, compute);
    }
    let can_swap = config.survey.is_some() && !config.is_pix2pix();
    if plan.is_err() && request.may_swap && can_swap && !(has_network && config.model.group_norm) {
        plan = plan_swap(config, request, compute);
    }
    plan
}

/// Counts the samples that are enough to occupy the device.
pub fn suited_batch(config: &Config, grid: usize, compute: &Compute) -> usize {
    let cells = grid.pow(3) * config.layout().targets;
    (compute.batch_cells / cells).clamp(1, MAX_BATCH)
}

fn check_larger_box(config: &Config, request: SamplingRequest) -> Result<()> {
    let grid = request.grid;
    let trained = config.data.grid;
    let is_local = !request.has_network || config.model.is_local();
    ensure!(
        config.method.recipe == Recipe::Physics && is_local,
        "this model was trained on {trained}³ cells and holds for no other box; a larger one \
         needs method.recipe = \"physics\", with model.group_norm = false and \
         model.padding = \"periodic\""
    );
    ensure!(
        grid <= MAX_SAMPLED_GRID,
        "the grid is {grid}³, and at most {MAX_SAMPLED_GRID}³ can be sampled"
    );
    check_divisible(config, grid)
}

fn check_divisible(config: &Config, grid: usize) -> Result<()> {
    let divisor = config.side_divisor();
    ensure!(
        grid.is_multiple_of(divisor),
        "the grid is {grid}³, but this model needs a multiple of {divisor}"
    );
    Ok(())
}

/// Whether the model has a leaner way to sample that gives the same result.
fn can_spare_memory(config: &Config, has_network: bool) -> bool {
    if config.method.recipe != Recipe::Physics || config.is_pix2pix() {
        return false;
    }
    if has_network {
        // Group norm ties each cell to the whole box.
        !config.model.group_norm
    } else {
        // A survey's Wiener filter has only the one way.
        config.survey.is_none()
    }
}

fn plan_tiles(
    config: &Config,
    request: SamplingRequest,
    compute: &Compute,
) -> Result<SamplingPlan> {
    let grid = request.grid;
    let tiling = config.tiling(grid);
    let work = format!("sampling at {grid}³");
    let remedy = "ask for more, or use a smaller box";

    // The two stages come one after the other, and their fields lie on one device.
    let posterior = Needs::of_fields(config, grid, LEAN_POSTERIOR);
    let mut stages = vec![posterior.with_correctors(config, grid, MemoryUse::Lean)];
    if request.has_network {
        let fields = Needs::of_fields(config, grid, TILED_FLOW);
        stages.push(fields.with_tiles(config, tiling, compute));
    }

    let fits_device = |stage: &Needs| stage.field_device(compute) == compute.device;
    let field_device = if stages.iter().all(fits_device) {
        compute.device.clone()
    } else {
        Device::flex()
    };
    for stage in stages {
        stage.check_with_fields_on(&field_device, &work, remedy, compute)?;
    }
    Ok(SamplingPlan {
        batch: 1,
        tiling: Some(tiling),
        field_device,
        swap: None,
    })
}

/// Plans for a survey whose fields are on the host, and mostly on its disk.
fn plan_swap(config: &Config, request: SamplingRequest, compute: &Compute) -> Result<SamplingPlan> {
    let grid = request.grid;
    let tiling = config.tiling(grid);
    let mut needs = Needs {
        fields: cells(grid) * SWAPPING_SURVEY / SWAP_SHARE,
        ..Needs::default()
    };
    if request.has_network {
        needs = needs.with_tiles(config, tiling, compute);
    }
    let field_device = Device::flex();
    let work = format!("sampling at {grid}³, even with the idle fields on disk,");
    let remedy = "ask for more, or use larger cells";
    needs.check_with_fields_on(&field_device, &work, remedy, compute)?;

    Ok(SamplingPlan {
        batch: 1,
        tiling: request.has_network.then_some(tiling),
        field_device,
        swap: Some(SwapPlan::new(grid, SWAPPED_SURVEY)),
    })
}

/// Returns what it takes to sample a box whole, if that fits. `batch` is `None` without a network.
pub(super) fn check_whole(
    config: &Config,
    grid: usize,
    batch: Option<usize>,
    compute: &Compute,
) -> Result<Needs> {
    let mut needs =
        Needs::of_fields(config, grid, POSTERIOR).with_correctors(config, grid, MemoryUse::Ample);
    if let Some(batch) = batch {
        let size = network_size(config, grid, compute);
        let mut sample = size.pass * bytes_per_value(compute);
        if config.is_pix2pix() {
            // The baseline's fields are always made where its network is.
            needs.network += std::mem::take(&mut needs.fields);
        } else {
            sample += cells(grid) * FLOW * config.layout().targets as f64;
        }
        let stem = size.stem * bytes_per_value(compute);
        needs.host += size.parameters * WEIGHT_COPIES;
        needs.network += (batch as f64 * sample).max(stem) + size.parameters * WEIGHTS;
        let largest_volume = (batch as f64 * size.largest_in_pass).max(size.largest_in_stem());
        let context = cells(grid) * (config.layout().context * size_of::<f32>()) as f64;
        needs.largest_in_network = context.max(largest_volume * bytes_per_value(compute));
    }

    let smaller = "use a smaller model or grid";
    let remedy = match batch {
        Some(2..) => format!("lower {}", Choice::Batch),
        Some(_) if compute.precision == Precision::F32 => {
            format!("pass {} bf16, or {smaller}", Choice::Precision)
        }
        _ => smaller.to_owned(),
    };
    needs.check(&format!("sampling at {grid}³"), &remedy, compute)?;
    Ok(needs)
}
