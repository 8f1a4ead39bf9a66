//! The memory that training and sampling need, known before they start.
//!
//! `benches/scaling.py` checks the factors.

use anyhow::{Result, ensure};
use burn::tensor::Device;

use crate::compute::{Compute, Precision};
use crate::config::{Config, MAX_PERIODIC_GRID};
use crate::flow::{Recipe, Tiling};
use crate::infer::stages::Corrector;
use crate::infer::wiener::HeldMocks;
use crate::kernels::transfer::is_host;
use crate::nn::Size;
use crate::runtime::choice::Choice;
use crate::runtime::memory::{Limit, MemoryUse, check_cube};

/// Bytes for each cell of a box, to fit the Gaussian posterior.
const FIT: f64 = 300.0;
/// Bytes for each cell, to apply the Gaussian posterior.
const POSTERIOR: f64 = 220.0;
/// Bytes for each cell, to apply the Gaussian posterior with the least memory.
const LEAN_POSTERIOR: f64 = 78.0;
/// Bytes for each cell, that the posterior holds while a corrector runs.
const BESIDE_CORRECTOR: f64 = 32.0;
/// Bytes for each cell, for a recipe that has no Gaussian posterior.
const PLAIN: f64 = 50.0;
/// Bytes for each cell, for the flow's fields while the network takes tiles.
const TILED_FLOW: f64 = 66.0;
/// Bytes for each cell of a tile beside the U-Net's activations: its fields, bands and features.
const TILE: f64 = 80.0;
/// Bytes for each cell of each target field in a batch: its noise, the solver's stages and the
/// observation's features.
const FLOW: f64 = 32.0;
/// Bytes for each cell of each target field, on a GPU's host: what is being read and written.
const IN_TRANSIT: f64 = 50.0;

/// Bytes for each cell, in the largest array that the physics makes.
const LARGEST_ARRAY: f64 = 16.0;

/// Bytes for each cell of a survey, to hold it.
const SURVEY: f64 = 24.0;
/// Bytes for each cell of a survey, for its Wiener filter and features.
const WIENER: f64 = 260.0;
/// The same, if stages follow the filter.
const WIENER_AND_STAGES: f64 = 420.0;
/// Bytes for each cell of a survey, for the fields that are in use at once while the rest are on
/// disk.
const SWAPPING_SURVEY: f64 = 64.0;
/// Bytes for each cell of a survey, that are on that disk at once.
const SWAPPED_SURVEY: f64 = 240.0;
/// A swap keeps the arrays to this share of the memory. The rest is for all that it cannot count.
const SWAP_SHARE: f64 = 0.85;
/// The program itself takes about this many bytes more.
const PROGRAM_BYTES: f64 = 40e6;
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
/// Bytes for each parameter, in sampling.
const WEIGHTS: f64 = 4.0;
/// Bytes for each parameter, in the host's copies that weights are read through.
const WEIGHT_COPIES: f64 = 8.0;

/// Training's activations take this much more on the CPU, for gradients in flight and the
/// allocator's slack.
const CPU_TRAINING_OVERHEAD: f64 = 1.5;
const GPU_TRAINING_OVERHEAD: f64 = 1.15;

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

/// The bytes that a [`Swap`](crate::kernels::fields::Swap) is to keep in each place.
#[derive(Clone, Copy, Debug)]
pub struct SwapPlan {
    pub in_memory: f64,
    pub on_disk: f64,
}

impl SwapPlan {
    fn new(grid: usize, swapped_bytes_per_cell: f64) -> Self {
        Self {
            in_memory: (SWAP_SHARE * Limit::of_host().bytes - PROGRAM_BYTES).max(0.0),
            on_disk: cells(grid) * swapped_bytes_per_cell,
        }
    }
}

/// What is asked of a [`SamplingPlan`].
#[derive(Clone, Copy, Debug)]
pub(super) struct SamplingRequest {
    pub grid: usize,
    pub samples: usize,
    /// The user's batch, in place of what suits the device.
    pub batch: Option<usize>,
    pub has_network: bool,
    pub may_swap: bool,
}

/// Bytes that some work needs at once.
#[derive(Clone, Copy, Default)]
struct Needs {
    host: f64,
    /// These must be on the network's device.
    network: f64,
    /// Of those, these are in one array, which a GPU cannot split.
    largest_in_network: f64,
    /// A box's fields go on that device too if it has the room, and otherwise on the host.
    fields: f64,
    largest_field: f64,
    /// The host needs these if the fields are not its own.
    in_transit: f64,
}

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

/// Chooses how to sample a box: whole and in batches if that fits, then whole and one sample at a
/// time, and otherwise in tiles.
pub(super) fn plan_sampling(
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
fn check_whole(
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

impl Needs {
    fn of_fit(config: &Config) -> Self {
        let grid = config.data.grid;
        let mut needs =
            Self::of_fields(config, grid, FIT).with_correctors(config, grid, MemoryUse::Ample);
        if config.survey.is_some() && !config.is_pix2pix() && config.train.epochs > 0 {
            let [stages, spread] = [HeldMocks::FOR_STAGES, HeldMocks::FOR_SPREAD]
                .map(|held| held.waiting_bytes(grid.pow(3)));
            needs.fields += stages.max(spread);
        }
        needs
    }

    /// Counts a box's fields, of which a periodic box's physics takes `with_physics` for each cell.
    fn of_fields(config: &Config, grid: usize, with_physics: f64) -> Self {
        let bytes_per_cell = match &config.survey {
            Some(survey) if survey.has_stages() && config.train.epochs > 0 => WIENER_AND_STAGES,
            Some(survey) if survey.uses_wiener_filter() => WIENER,
            Some(_) => SURVEY,
            None if config.method.recipe == Recipe::Physics => with_physics,
            None => PLAIN,
        };
        let in_transit = IN_TRANSIT * config.layout().targets as f64;
        Self {
            fields: cells(grid) * bytes_per_cell,
            largest_field: cells(grid) * LARGEST_ARRAY,
            in_transit: cells(grid) * in_transit.min(bytes_per_cell),
            ..Self::default()
        }
    }

    /// Adds the network, as it works on one tile.
    fn with_tiles(self, config: &Config, tiling: Tiling, compute: &Compute) -> Self {
        let flow = network_size(config, tiling.flow.side(), compute);
        let stem = network_size(config, tiling.stem.side(), compute);
        let activations = flow.pass.max(stem.stem) * bytes_per_value(compute);
        let tile_cells = cells(tiling.flow.side()) * config.layout().targets as f64;
        Self {
            host: flow.parameters * WEIGHT_COPIES,
            network: activations + TILE * tile_cells,
            largest_in_network: flow.largest_in_pass.max(stem.largest_in_stem())
                * bytes_per_value(compute),
            ..self
        }
    }

    /// A corrector runs where the fields are, after its stage has let go of all but its features.
    fn with_correctors(mut self, config: &Config, grid: usize, memory_use: MemoryUse) -> Self {
        const VALUE: f64 = size_of::<f32>() as f64;

        for shape in config.corrector_shapes() {
            let planes = Corrector::planes_at_once(shape, grid, memory_use);
            let in_network = (planes * grid * grid) as f64 * VALUE;
            let features = cells(grid) * (BESIDE_CORRECTOR + shape.inputs as f64 * VALUE);
            // A layer's input and its output are alive together.
            let activations = 2.0 * shape.width as f64 * in_network;
            let widest = shape.width.max(shape.inputs) as f64;
            self.fields = self.fields.max(features + activations);
            self.largest_field = self.largest_field.max(widest * in_network);
        }
        self
    }

    fn field_device(self, compute: &Compute) -> Device {
        compute.physics_device(self.fields + self.network, self.largest_field)
    }

    fn check(self, work: &str, remedy: &str, compute: &Compute) -> Result<()> {
        self.check_with_fields_on(&self.field_device(compute), work, remedy, compute)
    }

    fn check_with_fields_on(
        self,
        field_device: &Device,
        work: &str,
        remedy: &str,
        compute: &Compute,
    ) -> Result<()> {
        // Fields go on a GPU only if they fit there beside the network.
        if let Some(gpu) = compute.memory {
            gpu.check(self.network, work, remedy)?;
        }
        if let Some(buffer) = compute.largest_buffer {
            let array = format!("the largest array in {work}");
            buffer.check(self.largest_in_network, &array, remedy)?;
        }
        Limit::of_host().check(self.on_host(field_device, compute), work, remedy)
    }

    fn spare_on_host(self, compute: &Compute) -> f64 {
        Limit::of_host().bytes - self.on_host(&self.field_device(compute), compute)
    }

    fn on_host(self, field_device: &Device, compute: &Compute) -> f64 {
        let network = if compute.is_gpu { 0.0 } else { self.network };
        let fields = if is_host(field_device) {
            self.fields
        } else {
            self.in_transit
        };
        self.host + network + fields
    }
}

fn network_size(config: &Config, side: usize, compute: &Compute) -> Size {
    if let Some((_, shape)) = config.pix2pix() {
        let [pass, training] = shape.values_per_cell(compute.is_gpu);
        let cells = cells(config.data.grid);
        return Size {
            parameters: shape.parameters(),
            training: training * cells,
            pass: pass * cells,
            stem: 0.0,
            largest_in_pass: shape.largest_windows() * cells,
            largest_in_training: shape.largest_windows() * cells,
        };
    }
    Size::new(
        &config.model,
        side,
        config.method.wavelets,
        config.has_stem(),
    )
}

fn cells(grid: usize) -> f64 {
    grid.pow(3) as f64
}

fn bytes_per_value(compute: &Compute) -> f64 {
    match compute.precision {
        Precision::Bf16 => 2.0,
        Precision::F32 => 4.0,
    }
}
