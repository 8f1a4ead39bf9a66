//! The field primitives on a GPU. Each brings its tensors to the host and runs the CPU's code.

use anyhow::Result;
use burn::tensor::{Device, Tensor};

use super::{Members, Program, Push, Scatter, Splines, Weighted, cpu};
use crate::kernels::transfer::moved;

fn down(tensor: &Tensor<4>) -> Tensor<4> {
    moved(tensor.clone(), &Device::flex()).expect("the device works")
}

fn up(tensor: Tensor<4>, device: &Device) -> Tensor<4> {
    moved(tensor, device).expect("the device works")
}

fn on_host(program: &Program) -> Program {
    Program {
        shape: program.shape,
        code: program.code.clone(),
        tensors: program.tensors.iter().map(down).collect(),
        tables: program.tables.clone(),
        numbers: program.numbers.clone(),
        keys: program.keys.clone(),
    }
}

pub(super) fn evaluate(program: &Program, device: &Device) -> Tensor<4> {
    up(cpu::evaluate(&on_host(program)), device)
}

pub(super) fn transform(program: &Program, device: &Device) -> Tensor<4> {
    up(cpu::transform(&on_host(program)), device)
}

pub(super) fn inverse_transform(program: &Program, device: &Device) -> Tensor<4> {
    up(cpu::inverse_transform(&on_host(program)), device)
}

pub(super) fn sums(program: &Program, _: &Device) -> Result<Vec<f64>> {
    cpu::sums(&on_host(program))
}

pub(super) fn shell_sums(program: &Program, edges: &[u32], _: &Device) -> Result<Vec<Vec<f64>>> {
    cpu::shell_sums(&on_host(program), edges)
}

pub(super) fn pooled_products(
    columns: &[Tensor<4>],
    members: &Members,
    _: &Device,
) -> Result<Vec<Vec<f64>>> {
    let _ = &members.uploaded;
    cpu::pooled_products(&Vec::from_iter(columns.iter().map(down)), members)
}

pub(super) fn scatter(sets: &[Weighted], how: Scatter, device: &Device) -> Tensor<4> {
    let sets = sets.iter().map(|set| Weighted {
        positions: down(&set.positions),
        weights: set.weights.as_ref().map(down),
    });
    up(cpu::scatter(&Vec::from_iter(sets), how), device)
}

pub(super) fn spline_coefficients(program: &Program, _: &Device) -> Tensor<4> {
    cpu::spline_coefficients(&on_host(program))
}

pub(super) fn gather(splines: &Splines, positions: &Tensor<4>, device: &Device) -> Vec<Tensor<4>> {
    let values = cpu::gather(splines, &down(positions));
    values
        .into_iter()
        .map(|values| up(values, device))
        .collect()
}

pub(super) fn kick_and_drift(
    force: &Splines,
    positions: Tensor<4>,
    velocities: Tensor<4>,
    push: Push,
    device: &Device,
) -> [Tensor<4>; 2] {
    cpu::kick_and_drift(force, down(&positions), down(&velocities), push)
        .map(|tensor| up(tensor, device))
}
