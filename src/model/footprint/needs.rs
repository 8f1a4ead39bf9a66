//! The bytes that some work needs at once, on the host and on a GPU.

use anyhow::Result;
use burn::tensor::Device;

use crate::compute::{Compute, Precision};
use crate::config::Config;
use crate::flow::{Recipe, Tiling};
use crate::infer::stages::Corrector;
use crate::infer::wiener::HeldMocks;
use crate::kernels::transfer::is_host;
use crate::nn::Size;
use crate::runtime::memory::{Limit, MemoryUse};

/// Bytes for each cell of a box, to fit the Gaussian posterior.
pub(super) const FIT: f64 = 300.0;
/// Bytes for each cell, that the posterior holds while a corrector runs.
const BESIDE_CORRECTOR: f64 = 32.0;
/// Bytes for each cell, for a recipe that has no Gaussian posterior.
const PLAIN: f64 = 50.0;
/// Bytes for each cell of a tile beside the U-Net's activations: its fields, bands and features.
const TILE: f64 = 80.0;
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
/// Bytes for each parameter, in the host's copies that weights are read through.
pub(super) const WEIGHT_COPIES: f64 = 8.0;

/// Bytes that some work needs at once.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub host: f64,
    /// These must be on the network's device.
    pub network: f64,
    /// Of those, these are in one array, which a GPU cannot split.
    pub largest_in_network: f64,
    /// A box's fields go on that device too if it has the room, and otherwise on the host.
    pub fields: f64,
    pub largest_field: f64,
    /// The host needs these if the fields are not its own.
    pub in_transit: f64,
}

impl Needs {
    pub fn of_fit(config: &Config) -> Self {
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
    pub fn of_fields(config: &Config, grid: usize, with_physics: f64) -> Self {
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
    pub fn with_tiles(self, config: &Config, tiling: Tiling, compute: &Compute) -> Self {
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
    pub fn with_correctors(mut self, config: &Config, grid: usize, memory_use: MemoryUse) -> Self {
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

    pub fn field_device(self, compute: &Compute) -> Device {
        compute.physics_device(self.fields + self.network, self.largest_field)
    }

    pub fn check(self, work: &str, remedy: &str, compute: &Compute) -> Result<()> {
        self.check_with_fields_on(&self.field_device(compute), work, remedy, compute)
    }

    pub fn check_with_fields_on(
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

    pub fn spare_on_host(self, compute: &Compute) -> f64 {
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

pub(super) fn network_size(config: &Config, side: usize, compute: &Compute) -> Size {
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

pub(super) fn cells(grid: usize) -> f64 {
    grid.pow(3) as f64
}

pub(super) fn bytes_per_value(compute: &Compute) -> f64 {
    match compute.precision {
        Precision::Bf16 => 2.0,
        Precision::F32 => 4.0,
    }
}
