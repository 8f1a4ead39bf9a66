//! Host-only entry points, until their callers take a device.

use anyhow::Result;
use burn::tensor::Device;

use super::{Resolution, Simulation};
use crate::cosmology::{Cosmology, SpectrumTable};
use crate::grid::{Effects, Field};
use crate::runtime::random::Stream;

pub fn simulate(
    cosmology: Cosmology,
    table: Option<&SpectrumTable>,
    resolution: Resolution,
    effects: Effects,
    phases: Stream,
) -> Result<[Field; 2]> {
    let pair =
        Simulation::new(cosmology, table, resolution, phases, &Device::flex())?.pair(effects)?;
    Ok([pair.start, pair.today])
}
