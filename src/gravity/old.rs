//! Host-only entry points, until their callers take a device.

use anyhow::Result;
use burn::tensor::Device;

use super::{PhaseSpace, Resolution, Simulation};
use crate::cosmology::{Cosmology, SpectrumTable};
use crate::grid::{Effects, Field, Lattice, Vectors};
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

pub fn evolve_particles(
    cosmology: Cosmology,
    resolution: Resolution,
    [start, end]: [f64; 2],
    (places, smoothing): (Vec<[f32; 3]>, f64),
    phases: Stream,
) -> Result<(PhaseSpace, Vec<f32>)> {
    let simulation = Simulation::new(cosmology, None, resolution, phases, &Device::flex())?;
    let linear = simulation.linear_density();
    let lattice = Lattice::on_host(
        (places.len() as f64).cbrt().round() as usize,
        resolution.box_size,
    );
    let initial = simulation
        .linear_density_at(&linear, start, smoothing, Vectors::upload(places, &lattice))
        .into_vec()?;
    Ok((simulation.phase_space(linear, end)?, initial))
}
