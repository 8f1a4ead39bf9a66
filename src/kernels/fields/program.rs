//! Formulas as a list of instructions, which the CPU interprets and a GPU compiles.

use std::collections::HashMap;
use std::sync::Arc;

use burn::tensor::Tensor;

use super::Stored;
use super::formula::{Binary, Formula, Node, Table, Unary};

/// The work that some formulas ask for, with its data set apart.
pub(super) struct Program {
    /// Points along x, y and z.
    pub shape: [usize; 3],
    pub code: Code,
    /// These are `[x, y, z, lane]`, and each appears once.
    pub tensors: Vec<Tensor<4>>,
    pub tables: Vec<Table>,
    pub numbers: Vec<f32>,
    pub keys: Vec<[u32; 2]>,
}

/// The part of a program that decides its kernel. It holds no data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Code {
    /// An instruction's operands are the indices of earlier instructions.
    pub instructions: Vec<Instruction>,
    /// The instruction that gives each formula's value.
    pub outputs: Vec<usize>,
}

/// One step of a program. [`Formula`]'s constructors say what each does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Instruction {
    Number {
        number: usize,
    },
    Read {
        tensor: usize,
        lane: usize,
        lanes: usize,
        shift: [i32; 3],
    },
    AlongAxis {
        table: usize,
        axis: usize,
    },
    LookUp {
        table: usize,
        index: usize,
    },
    Normal {
        key: usize,
    },
    Unary {
        operation: Unary,
        value: usize,
    },
    Binary {
        operation: Binary,
        first: usize,
        second: usize,
    },
    Select {
        condition: usize,
        if_positive: usize,
        otherwise: usize,
    },
}

impl Program {
    /// Checks every size against `shape`, so that the kernels can trust them.
    pub fn new(shape: [usize; 3], formulas: &[Formula]) -> Self {
        let mut builder = Builder {
            program: Self {
                shape,
                code: Code::default(),
                tensors: Vec::new(),
                tables: Vec::new(),
                numbers: Vec::new(),
                keys: Vec::new(),
            },
            visited: HashMap::new(),
            tensors: HashMap::new(),
        };
        for formula in formulas {
            let output = builder.visit(formula);
            builder.program.code.outputs.push(output);
        }
        builder.program
    }
}

impl Instruction {
    /// Lists the instructions whose values this one uses.
    pub fn operands(self) -> Vec<usize> {
        match self {
            Self::Number { .. }
            | Self::Read { .. }
            | Self::AlongAxis { .. }
            | Self::Normal { .. } => Vec::new(),
            Self::LookUp { index, .. } => vec![index],
            Self::Unary { value, .. } => vec![value],
            Self::Binary { first, second, .. } => vec![first, second],
            Self::Select {
                condition,
                if_positive,
                otherwise,
            } => vec![condition, if_positive, otherwise],
        }
    }
}

struct Builder {
    program: Program,
    /// The instruction for each node that has been seen.
    visited: HashMap<*const Node, usize>,
    /// Each tensor's place in the program, by its identity.
    tensors: HashMap<usize, usize>,
}

impl Builder {
    /// Adds the instructions that a formula needs, and returns the last one's index.
    fn visit(&mut self, formula: &Formula) -> usize {
        let identity = Arc::as_ptr(&formula.0);
        if let Some(&index) = self.visited.get(&identity) {
            return index;
        }
        let instruction = self.instruction(&formula.0);
        let index = push(&mut self.program.code.instructions, instruction);
        self.visited.insert(identity, index);
        index
    }

    fn instruction(&mut self, node: &Node) -> Instruction {
        match node {
            Node::Number(value) => Instruction::Number {
                number: push(&mut self.program.numbers, *value),
            },
            Node::Read {
                tensor,
                lane,
                shift,
            } => Instruction::Read {
                tensor: self.bind(tensor),
                lane: *lane,
                lanes: tensor.dims()[3],
                shift: *shift,
            },
            Node::AlongAxis { table, axis } => {
                assert_eq!(table.len(), self.program.shape[*axis]);
                Instruction::AlongAxis {
                    table: push(&mut self.program.tables, table.clone()),
                    axis: *axis,
                }
            }
            Node::LookUp { table, index } => Instruction::LookUp {
                index: self.visit(index),
                table: push(&mut self.program.tables, table.clone()),
            },
            Node::Normal { key } => Instruction::Normal {
                key: push(&mut self.program.keys, *key),
            },
            Node::Unary(operation, value) => Instruction::Unary {
                operation: *operation,
                value: self.visit(value),
            },
            Node::Binary(operation, first, second) => Instruction::Binary {
                operation: *operation,
                first: self.visit(first),
                second: self.visit(second),
            },
            Node::Select {
                condition,
                if_positive,
                otherwise,
            } => Instruction::Select {
                condition: self.visit(condition),
                if_positive: self.visit(if_positive),
                otherwise: self.visit(otherwise),
            },
        }
    }

    fn bind(&mut self, tensor: &Stored) -> usize {
        assert_eq!(tensor.dims()[..3], self.program.shape);
        let tensors = &mut self.program.tensors;
        *self
            .tensors
            .entry(tensor.identity())
            .or_insert_with(|| push(tensors, tensor.tensor()))
    }
}

/// Appends an item and returns its index.
pub(super) fn push<T>(items: &mut Vec<T>, item: T) -> usize {
    items.push(item);
    items.len() - 1
}
