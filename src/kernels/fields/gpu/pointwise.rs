//! Runs a program's instructions at a point. They are unrolled when the kernel is compiled, so a
//! whole formula is one kernel with no interpreter left in it.

use burn::tensor::{Device, Tensor};
use cubecl::prelude::*;

use super::noise::normal;
use super::{split, tables};
use crate::kernels::fields::program::{Code, Instruction, Program};
use crate::kernels::fields::{Binary, Unary};
use crate::kernels::gpu::cube::{Buffer, Gpu, THREADS, launch};

pub(in crate::kernels::fields) fn evaluate(program: &Program, device: &Device) -> Tensor<4> {
    let gpu = Gpu::of(device);
    let [nx, ny, nz] = program.shape;
    let lanes = program.code.outputs.len();
    gpu.tensor(store(program, &gpu), [nx, ny, nz, lanes])
}

/// Writes a program's outputs to a new buffer, as interleaved lanes.
pub(super) fn store(program: &Program, gpu: &Gpu) -> Buffer {
    let points: usize = program.shape.iter().product();
    let lanes = program.code.outputs.len();
    let output = gpu.empty(points * lanes);

    let mut first_lane = 0;
    for part in split::parts(program, lanes, gpu) {
        // SAFETY: the program's sizes were checked against its shape, and the output has each lane.
        unsafe {
            launch!(
                store_lanes,
                gpu,
                points.div_ceil(THREADS),
                inputs(&part, gpu),
                output.arg(),
                first_lane,
                lanes
            );
        }
        first_lane += part.code.outputs.len();
    }
    output
}

/// Gives each point a thread.
#[cube(launch_unchecked, create_dummy_kernel)]
fn store_lanes(
    inputs: &Inputs,
    output: &mut [f32],
    #[comptime] first_lane: usize,
    #[comptime] lanes: usize,
) {
    let points = comptime![inputs.shape.iter().product::<usize>()];
    if ABSOLUTE_POS < points {
        let values = outputs_at(inputs, ABSOLUTE_POS);
        #[unroll]
        for lane in 0..values.len() {
            output[ABSOLUTE_POS * lanes + first_lane + lane] = values[lane];
        }
    }
}

/// A program, as a kernel's argument.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Inputs {
    tensors: Sequence<Box<[f32]>>,
    tables: Sequence<Box<[f32]>>,
    /// The last index of each table.
    table_ends: Sequence<f32>,
    numbers: Sequence<f32>,
    /// Two words for each key.
    keys: Sequence<u32>,
    #[cube(comptime)]
    pub code: Code,
    #[cube(comptime)]
    pub shape: [usize; 3],
}

pub(super) fn inputs(program: &Program, gpu: &Gpu) -> InputsLaunch {
    let tensors = program.tensors.iter();
    let tables = program.tables.iter();
    InputsLaunch::new(
        tensors
            .map(|tensor| Buffer::of(tensor.clone()).arg())
            .collect(),
        tables
            .clone()
            .map(|table| tables::resident(table, gpu).arg())
            .collect(),
        tables.map(|table| (table.len() - 1) as f32).collect(),
        program.numbers.iter().copied().collect(),
        program.keys.as_flattened().iter().copied().collect(),
        program.code.clone(),
        program.shape,
    )
}

/// Computes each of a program's outputs at the point with this flat index.
#[cube]
pub(super) fn outputs_at(inputs: &Inputs, point: usize) -> Sequence<f32> {
    let mut values = Sequence::<f32>::new();
    #[unroll]
    for step in 0..comptime![inputs.code.instructions.len()] {
        let value = execute(inputs, &values, point, step);
        values.push(value);
    }

    let mut outputs = Sequence::<f32>::new();
    #[unroll]
    for output in 0..comptime![inputs.code.outputs.len()] {
        outputs.push(output_among(inputs, &values, output));
    }
    outputs
}

#[cube]
fn output_among(inputs: &Inputs, values: &Sequence<f32>, #[comptime] output: usize) -> f32 {
    values[comptime![inputs.code.outputs[output]]]
}

/// Runs one instruction, given the values of those before it.
#[cube]
fn execute(inputs: &Inputs, values: &Sequence<f32>, point: usize, #[comptime] step: usize) -> f32 {
    let shape = comptime![inputs.shape];
    let instruction = comptime![inputs.code.instructions[step]];
    match instruction {
        Instruction::Number { number } => inputs.numbers[number],
        Instruction::Read {
            tensor,
            lane,
            lanes,
            shift,
        } => inputs.tensors[tensor][shifted(point, shift, shape) * lanes + lane],
        Instruction::AlongAxis { table, axis } => {
            inputs.tables[table][coordinate(point, axis, shape)]
        }
        Instruction::LookUp { table, index } => {
            // The comparison is false for NaN, which so stays within the table too.
            let place = select(values[index] > 0.0, values[index], 0.0);
            inputs.tables[table][usize::cast_from(min(place, inputs.table_ends[table]))]
        }
        Instruction::Normal { key } => normal(
            inputs.keys[comptime![2 * key]],
            inputs.keys[comptime![2 * key + 1]],
            (point / comptime![shape[2]]) as u32,
            (point % comptime![shape[2]]) as u32,
        ),
        Instruction::Unary { operation, value } => unary(operation, values[value]),
        Instruction::Binary {
            operation,
            first,
            second,
        } => binary(operation, values[first], values[second]),
        Instruction::Select {
            condition,
            if_positive,
            otherwise,
        } => select(
            values[condition] > 0.0,
            values[if_positive],
            values[otherwise],
        ),
    }
}

#[cube]
fn unary(#[comptime] operation: Unary, value: f32) -> f32 {
    match operation {
        Unary::Negate => -value,
        Unary::Abs => value.abs(),
        Unary::Floor => value.floor(),
        Unary::Sqrt => value.sqrt(),
        Unary::Ln => value.ln(),
        Unary::Exp => value.exp(),
    }
}

#[cube]
fn binary(#[comptime] operation: Binary, first: f32, second: f32) -> f32 {
    match operation {
        Binary::Add => first + second,
        Binary::Subtract => first - second,
        Binary::Multiply => first * second,
        Binary::Divide => first / second,
        // Unlike the built-in functions, these let a NaN in the first value through.
        Binary::Min => select(second < first, second, first),
        Binary::Max => select(second > first, second, first),
        Binary::Greater => f32::cast_from(first > second),
    }
}

/// Gives a point's index along an axis.
#[cube]
fn coordinate(point: usize, #[comptime] axis: usize, #[comptime] shape: [usize; 3]) -> usize {
    point / comptime![stride(axis, shape)] % comptime![shape[axis]]
}

/// Gives the flat index of the point `shift` further on, round the periodic block.
#[cube]
fn shifted(point: usize, #[comptime] shift: [i32; 3], #[comptime] shape: [usize; 3]) -> usize {
    let along_x = moved(point, 0usize, shift, shape);
    let along_y = moved(along_x, 1usize, shift, shape);
    moved(along_y, 2usize, shift, shape)
}

#[cube]
fn moved(
    point: usize,
    #[comptime] axis: usize,
    #[comptime] shift: [i32; 3],
    #[comptime] shape: [usize; 3],
) -> usize {
    let length = comptime![shape[axis]];
    let steps = comptime![shift[axis].rem_euclid(length as i32) as usize];
    if comptime![steps == 0] {
        point
    } else {
        let stride = comptime![stride(axis, shape)];
        let from = coordinate(point, axis, shape);
        point - from * stride + (from + steps) % length * stride
    }
}

fn stride(axis: usize, shape: [usize; 3]) -> usize {
    shape[axis + 1..].iter().product()
}
