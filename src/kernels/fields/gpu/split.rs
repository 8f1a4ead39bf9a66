//! Splits a program that is too large for one kernel. WebGPU may allow a kernel as few as eight
//! buffers, and a program needs one for each tensor and each table.

use std::collections::{BTreeSet, HashMap};

use super::pointwise::store;
use crate::kernels::fields::program::{Code, Instruction, Program, push};
use crate::kernels::gpu::cube::Gpu;

/// A kernel has up to two buffers beside its program's.
const OTHER_BUFFERS: usize = 2;
/// CUDA passes buffers and numbers in 4 kB of parameters, of which this leaves the numbers half.
const MAX_BUFFERS: usize = 128;

/// Gives programs that each fit in a kernel, and whose outputs, end to end, are this one's.
pub(super) fn parts(program: &Program, max_outputs: usize, gpu: &Gpu) -> Vec<Program> {
    let max_buffers = (gpu.max_buffers() - OTHER_BUFFERS).min(MAX_BUFFERS);
    let mut parts = Vec::new();
    for outputs in program.code.outputs.chunks(max_outputs) {
        add_parts(extract(program, outputs), max_buffers, gpu, &mut parts);
    }
    parts
}

fn add_parts(mut program: Program, max_buffers: usize, gpu: &Gpu, parts: &mut Vec<Program>) {
    while program.tensors.len() + program.tables.len() > max_buffers {
        let outputs = &program.code.outputs;
        if outputs.len() > 1 {
            for half in outputs.chunks(outputs.len().div_ceil(2)) {
                add_parts(extract(&program, half), max_buffers, gpu, parts);
            }
            return;
        }
        program = with_one_step_stored(program, max_buffers, gpu);
    }
    parts.push(program);
}

/// Stores the value of the instruction that needs the most buffers while it still fits in a kernel,
/// and reads that value in its place.
fn with_one_step_stored(mut program: Program, max_buffers: usize, gpu: &Gpu) -> Program {
    let needs = buffers_needed(&program.code);
    let step = (0..needs.len())
        .filter(|&step| needs[step].len() <= max_buffers)
        .max_by_key(|&step| needs[step].len())
        .expect("a single read fits");

    let [nx, ny, nz] = program.shape;
    let stored = store(&extract(&program, &[step]), gpu);
    program.code.instructions[step] = Instruction::Read {
        tensor: program.tensors.len(),
        lane: 0,
        lanes: 1,
        shift: [0; 3],
    };
    program.tensors.push(gpu.tensor(stored, [nx, ny, nz, 1]));
    extract(&program, &program.code.outputs)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Tensor(usize),
    Table(usize),
}

/// Lists the buffers that each instruction's value depends on.
fn buffers_needed(code: &Code) -> Vec<BTreeSet<Binding>> {
    let mut needs: Vec<BTreeSet<Binding>> = Vec::new();
    for &instruction in &code.instructions {
        let mut own = match instruction {
            Instruction::Read { tensor, .. } => BTreeSet::from([Binding::Tensor(tensor)]),
            Instruction::AlongAxis { table, .. } | Instruction::LookUp { table, .. } => {
                BTreeSet::from([Binding::Table(table)])
            }
            _ => BTreeSet::new(),
        };
        for operand in instruction.operands() {
            own.extend(&needs[operand]);
        }
        needs.push(own);
    }
    needs
}

/// Makes the program that computes just these instructions, with only the data that they need.
fn extract(whole: &Program, outputs: &[usize]) -> Program {
    let mut extraction = Extraction {
        whole,
        part: Program {
            shape: whole.shape,
            code: Code::default(),
            tensors: Vec::new(),
            tables: Vec::new(),
            numbers: Vec::new(),
            keys: Vec::new(),
        },
        steps: vec![None; whole.code.instructions.len()],
        tensors: HashMap::new(),
    };
    for &output in outputs {
        let output = extraction.copy(output);
        extraction.part.code.outputs.push(output);
    }
    extraction.part
}

struct Extraction<'a> {
    whole: &'a Program,
    part: Program,
    /// Where each instruction that has been copied lies in the part.
    steps: Vec<Option<usize>>,
    /// The same for the tensors.
    tensors: HashMap<usize, usize>,
}

impl Extraction<'_> {
    /// Copies an instruction and all that it depends on, and returns its new index.
    fn copy(&mut self, step: usize) -> usize {
        if let Some(copied) = self.steps[step] {
            return copied;
        }

        let whole = self.whole;
        let mut instruction = whole.code.instructions[step];
        match &mut instruction {
            Instruction::Number { number } => {
                *number = push(&mut self.part.numbers, whole.numbers[*number]);
            }
            Instruction::Read { tensor, .. } => {
                let bind = || push(&mut self.part.tensors, whole.tensors[*tensor].clone());
                *tensor = *self.tensors.entry(*tensor).or_insert_with(bind);
            }
            Instruction::AlongAxis { table, .. } => {
                *table = push(&mut self.part.tables, whole.tables[*table].clone());
            }
            Instruction::LookUp { table, index } => {
                *index = self.copy(*index);
                *table = push(&mut self.part.tables, whole.tables[*table].clone());
            }
            Instruction::Normal { key } => *key = push(&mut self.part.keys, whole.keys[*key]),
            Instruction::Unary { value, .. } => *value = self.copy(*value),
            Instruction::Binary { first, second, .. } => {
                *first = self.copy(*first);
                *second = self.copy(*second);
            }
            Instruction::Select {
                condition,
                if_positive,
                otherwise,
            } => {
                *condition = self.copy(*condition);
                *if_positive = self.copy(*if_positive);
                *otherwise = self.copy(*otherwise);
            }
        }

        let copied = push(&mut self.part.code.instructions, instruction);
        self.steps[step] = Some(copied);
        copied
    }
}
