//! Runs a program on a few rows at a time.
//!
//! Each instruction is one vectorised loop over a block that fits the first-level cache, so the
//! values between instructions never reach memory, and choosing the instruction costs little.

use super::functions::{exp, ln, normal};
use super::lane::{Lane, Rows};
use super::shared;
use crate::kernels::fields::program::{Instruction, Program};
use crate::kernels::fields::{Binary, Unary};
use crate::kernels::transfer::HostArray;
use crate::kernels::{Isa, Math};

/// The most points in a block, unless one row is longer.
const BLOCK: usize = 1024;
/// Arithmetic runs on to a multiple of this length, which spares each loop a scalar tail.
const STRIDE: usize = 64;

pub(super) struct Interpreter<'a> {
    program: &'a Program,
    inputs: Vec<HostArray>,
    /// The register that holds each instruction's value.
    register_of: Vec<usize>,
    register_count: usize,
    rows_in_block: usize,
}

/// One thread's blocks of values.
pub(super) struct Registers(Vec<Register>);

/// A block of values that starts on a cache line, so that no vector straddles two.
#[derive(Default)]
struct Register {
    memory: Vec<f32>,
    start: usize,
}

impl Register {
    fn new(length: usize) -> Self {
        const CACHE_LINE: usize = 64;
        let memory = vec![0.0; length + CACHE_LINE / size_of::<f32>()];
        let start = memory.as_ptr().align_offset(CACHE_LINE);
        Self { memory, start }
    }

    #[inline(always)]
    fn values(&self) -> &[f32] {
        &self.memory[self.start..]
    }

    #[inline(always)]
    fn values_mut(&mut self) -> &mut [f32] {
        &mut self.memory[self.start..]
    }
}

/// The formulas' values on one block of rows.
pub(super) struct Block<'a> {
    pub rows: Rows,
    /// The rows that came before these, among those asked for.
    pub rows_before: usize,
    interpreter: &'a Interpreter<'a>,
    registers: &'a Registers,
}

impl Block<'_> {
    /// Gives one formula's values, with the rows end to end.
    #[inline(always)]
    pub fn output(&self, formula: usize) -> &[f32] {
        let program = self.interpreter.program;
        let register = self.interpreter.register_of[program.code.outputs[formula]];
        &self.registers.0[register].values()[..self.rows.count * program.shape[2]]
    }
}

impl<'a> Interpreter<'a> {
    pub fn new(program: &'a Program) -> Self {
        let register_of = allocate_registers(program);
        Self {
            program,
            inputs: program.tensors.iter().map(shared).collect(),
            register_count: register_of.iter().max().map_or(0, |last| last + 1),
            register_of,
            rows_in_block: (BLOCK / program.shape[2]).max(1),
        }
    }

    /// Makes a thread's registers, with the numbers already in theirs.
    pub fn registers(&self) -> Registers {
        let length = (self.rows_in_block * self.program.shape[2]).next_multiple_of(STRIDE);
        let mut registers = Vec::from_iter((0..self.register_count).map(|_| Register::new(length)));
        for (instruction, &register) in self.program.code.instructions.iter().zip(&self.register_of)
        {
            if let Instruction::Number { number } = *instruction {
                registers[register]
                    .values_mut()
                    .fill(self.program.numbers[number]);
            }
        }
        Registers(registers)
    }

    /// Computes these rows, and shows each block of them to `take`.
    pub fn run(&self, rows: Rows, registers: &mut Registers, mut take: impl FnMut(Block)) {
        for rows_before in (0..rows.count).step_by(self.rows_in_block) {
            let block = Rows {
                first: rows.first + rows_before * rows.step,
                step: rows.step,
                count: self.rows_in_block.min(rows.count - rows_before),
            };
            self.run_block(block, registers);
            take(Block {
                rows: block,
                rows_before,
                interpreter: self,
                registers,
            });
        }
    }

    /// Computes these rows into `output`, end to end and with the formulas interleaved.
    pub fn write(&self, rows: Rows, registers: &mut Registers, output: &mut [f32]) {
        let lanes = self.program.code.outputs.len();
        let row_length = self.program.shape[2] * lanes;
        self.run(rows, registers, |block| {
            let output =
                &mut output[block.rows_before * row_length..][..block.rows.count * row_length];
            Isa::best().run(
                #[inline(always)]
                |_| match lanes {
                    1 => output.copy_from_slice(block.output(0)),
                    2 => interleave::<2>(&block, output),
                    3 => interleave::<3>(&block, output),
                    4 => interleave::<4>(&block, output),
                    _ => {
                        for lane in 0..lanes {
                            for (point, value) in output.chunks_mut(lanes).zip(block.output(lane)) {
                                point[lane] = *value;
                            }
                        }
                    }
                },
            );
        });
    }

    fn run_block(&self, rows: Rows, registers: &mut Registers) {
        Isa::best().run(
            #[inline(always)]
            |math| {
                for (instruction, &register) in
                    self.program.code.instructions.iter().zip(&self.register_of)
                {
                    let mut output = std::mem::take(&mut registers.0[register]);
                    self.execute(math, *instruction, rows, registers, output.values_mut());
                    registers.0[register] = output;
                }
            },
        );
    }

    #[inline(always)]
    fn execute(
        &self,
        math: Math,
        instruction: Instruction,
        rows: Rows,
        registers: &Registers,
        output: &mut [f32],
    ) {
        let [_, ny, nz] = self.program.shape;
        let length = (rows.count * nz).next_multiple_of(STRIDE);
        let output = &mut output[..length];
        let operand = |index: usize| &registers.0[self.register_of[index]].values()[..length];

        match instruction {
            Instruction::Number { .. } => {}
            Instruction::Read {
                tensor,
                lane,
                lanes,
                shift,
            } => {
                let source = Lane {
                    values: self.inputs[tensor].values(),
                    lane,
                    lanes,
                };
                source.read(self.program.shape, shift, rows, output);
            }
            Instruction::AlongAxis { table, axis } => {
                let table = &self.program.tables[table];
                for (row, output) in rows.numbers().zip(output.chunks_exact_mut(nz)) {
                    match axis {
                        0 => output.fill(table[row / ny]),
                        1 => output.fill(table[row % ny]),
                        _ => output.copy_from_slice(table),
                    }
                }
            }
            Instruction::LookUp { table, index } => {
                look_up(&self.program.tables[table], operand(index), output);
            }
            Instruction::Normal { key } => {
                let key = self.program.keys[key];
                for (row, output) in rows.numbers().zip(output.chunks_exact_mut(nz)) {
                    for (z, value) in output.iter_mut().enumerate() {
                        *value = normal(math, key, [row as u32, z as u32]);
                    }
                }
            }
            Instruction::Unary { operation, value } => {
                unary(math, operation, operand(value), output)
            }
            Instruction::Binary {
                operation,
                first,
                second,
            } => {
                binary(operation, operand(first), operand(second), output);
            }
            Instruction::Select {
                condition,
                if_positive,
                otherwise,
            } => {
                let choices = operand(if_positive).iter().zip(operand(otherwise));
                for ((value, &condition), (&yes, &no)) in
                    output.iter_mut().zip(operand(condition)).zip(choices)
                {
                    *value = if condition > 0.0 { yes } else { no };
                }
            }
        }
    }
}

/// Gives each instruction a register, and reuses one as soon as its value is no longer needed.
fn allocate_registers(program: &Program) -> Vec<usize> {
    const KEPT: usize = usize::MAX;
    let instructions = &program.code.instructions;

    let mut last_use = vec![KEPT; instructions.len()];
    for (index, instruction) in instructions.iter().enumerate() {
        for operand in instruction.operands() {
            if !matches!(instructions[operand], Instruction::Number { .. }) {
                last_use[operand] = index;
            }
        }
    }
    for &output in &program.code.outputs {
        last_use[output] = KEPT;
    }

    let mut register_of = Vec::with_capacity(instructions.len());
    let mut free = Vec::new();
    let mut count = 0;
    for (index, instruction) in instructions.iter().enumerate() {
        // A number is written only once, so no other instruction may ever use its register.
        let is_number = matches!(instruction, Instruction::Number { .. });
        let reused = if is_number { None } else { free.pop() };
        register_of.push(reused.unwrap_or(count));
        if reused.is_none() {
            count += 1;
        }
        for operand in instruction.operands() {
            if last_use[operand] == index && !free.contains(&register_of[operand]) {
                free.push(register_of[operand]);
            }
        }
    }
    register_of
}

#[inline(always)]
fn interleave<const LANES: usize>(block: &Block, output: &mut [f32]) {
    let points = output.as_chunks_mut::<LANES>().0;
    let lanes: [&[f32]; LANES] = std::array::from_fn(|lane| block.output(lane));
    for lane in lanes {
        assert_eq!(lane.len(), points.len());
    }
    for (index, point) in points.iter_mut().enumerate() {
        for lane in 0..LANES {
            point[lane] = lanes[lane][index];
        }
    }
}

#[inline(always)]
fn look_up(table: &[f32], indices: &[f32], output: &mut [f32]) {
    // Adding 2²³ to a whole number leaves it in the low bits, in a loop that vectorises.
    const SHIFT: f32 = (1 << 23) as f32;
    let last = (table.len() - 1) as f32;
    for (value, &index) in output.iter_mut().zip(indices) {
        // A NaN fails the first comparison, and so reads the first entry.
        let index = if index > 0.0 { index } else { 0.0 };
        let index = if index < last { index } else { last };
        *value = index.floor() + SHIFT;
    }
    for value in output {
        *value = table[(value.to_bits() - SHIFT.to_bits()) as usize];
    }
}

#[inline(always)]
fn unary(math: Math, operation: Unary, input: &[f32], output: &mut [f32]) {
    macro_rules! each {
        (|$x:ident| $value:expr) => {
            for (value, &$x) in output.iter_mut().zip(input) {
                *value = $value;
            }
        };
    }
    match operation {
        Unary::Negate => each!(|x| -x),
        Unary::Abs => each!(|x| x.abs()),
        Unary::Floor => each!(|x| x.floor()),
        Unary::Sqrt => each!(|x| x.sqrt()),
        Unary::Ln => each!(|x| ln(math, x)),
        Unary::Exp => each!(|x| exp(math, x)),
    }
}

#[inline(always)]
fn binary(operation: Binary, first: &[f32], second: &[f32], output: &mut [f32]) {
    macro_rules! each {
        (|$a:ident, $b:ident| $value:expr) => {
            for ((value, &$a), &$b) in output.iter_mut().zip(first).zip(second) {
                *value = $value;
            }
        };
    }
    match operation {
        Binary::Add => each!(|a, b| a + b),
        Binary::Subtract => each!(|a, b| a - b),
        Binary::Multiply => each!(|a, b| a * b),
        Binary::Divide => each!(|a, b| a / b),
        // A NaN in the first value passes through these two, so that a limit does not hide it.
        Binary::Min => each!(|a, b| if b < a { b } else { a }),
        Binary::Max => each!(|a, b| if b > a { b } else { a }),
        Binary::Greater => each!(|a, b| if a > b { 1.0 } else { 0.0 }),
    }
}
