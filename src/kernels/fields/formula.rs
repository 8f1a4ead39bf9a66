//! Pointwise arithmetic as data, so that a device can run a whole expression in one pass.

use std::sync::Arc;

use burn::tensor::Tensor;

use super::Stored;

/// A value for each point `[x, y, z]` of a block, which has not been computed yet.
///
/// Clones share their work: a formula that appears twice in an expression is computed once.
#[derive(Clone)]
pub struct Formula(pub(super) Arc<Node>);

/// A small array that a formula reads. A GPU keeps its own copy of those that it has seen.
pub type Table = Arc<[f32]>;

pub(super) enum Node {
    Number(f32),
    Read {
        /// Reads of one tensor's lanes and neighbours share this, and so one binding.
        tensor: Stored,
        lane: usize,
        shift: [i32; 3],
    },
    AlongAxis {
        table: Table,
        axis: usize,
    },
    LookUp {
        table: Table,
        index: Formula,
    },
    Normal {
        key: [u32; 2],
    },
    Unary(Unary, Formula),
    Binary(Binary, Formula, Formula),
    Select {
        condition: Formula,
        if_positive: Formula,
        otherwise: Formula,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Negate,
    Abs,
    Floor,
    Sqrt,
    Ln,
    Exp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
    /// Gives 1 where the first value exceeds the second, and 0 elsewhere.
    Greater,
}

impl Formula {
    pub fn number(value: f32) -> Self {
        Self::of(Node::Number(value))
    }

    /// Reads each lane of an f32 tensor `[x, y, z, lane]`.
    pub fn read<const LANES: usize>(tensor: Tensor<4>) -> [Self; LANES] {
        Self::read_stored(&Stored::new(tensor))
    }

    /// Does the same for a tensor that other formulas may read too.
    pub fn read_stored<const LANES: usize>(tensor: &Stored) -> [Self; LANES] {
        assert_eq!(tensor.dims()[3], LANES);
        std::array::from_fn(|lane| {
            Self::of(Node::Read {
                tensor: tensor.clone(),
                lane,
                shift: [0; 3],
            })
        })
    }

    /// Gives `table[i]`, where i is the point's index along `axis`.
    pub fn along_axis(table: Table, axis: usize) -> Self {
        assert!(axis < 3);
        Self::of(Node::AlongAxis { table, axis })
    }

    /// Gives `table[index]`, with the index rounded down and held within the table.
    pub fn look_up(table: Table, index: Self) -> Self {
        // An index must fit the fraction of an f32.
        assert!((1..=1 << 23).contains(&table.len()));
        Self::of(Node::LookUp { table, index })
    }

    /// Draws from N(0, 1), by the key and the point alone. `noise.rs` has the recipe.
    pub fn normal(key: [u32; 2]) -> Self {
        Self::of(Node::Normal { key })
    }

    pub fn unary(self, operation: Unary) -> Self {
        Self::of(Node::Unary(operation, self))
    }

    pub fn binary(self, operation: Binary, second: Self) -> Self {
        Self::of(Node::Binary(operation, self, second))
    }

    /// Chooses between two values by the sign of this one. The other may be infinite or NaN.
    pub fn select(self, if_positive: Self, otherwise: Self) -> Self {
        Self::of(Node::Select {
            condition: self,
            if_positive,
            otherwise,
        })
    }

    /// Gives this formula's value at the point `offset` further on, round a periodic block.
    ///
    /// # Panics
    /// If the formula has noise in it, which must be stored first.
    pub fn neighbour(&self, offset: [i32; 3]) -> Self {
        match &*self.0 {
            Node::Number(_) => self.clone(),
            Node::Read {
                tensor,
                lane,
                shift,
            } => Self::of(Node::Read {
                tensor: tensor.clone(),
                lane: *lane,
                shift: [0, 1, 2].map(|axis| shift[axis] + offset[axis]),
            }),
            Node::AlongAxis { table, axis } => {
                let mut rotated = table.to_vec();
                rotated.rotate_left(offset[*axis].rem_euclid(table.len() as i32) as usize);
                Self::along_axis(rotated.into(), *axis)
            }
            Node::LookUp { table, index } => Self::look_up(table.clone(), index.neighbour(offset)),
            Node::Normal { .. } => panic!("noise must be stored before its neighbours are read"),
            Node::Unary(operation, value) => value.neighbour(offset).unary(*operation),
            Node::Binary(operation, first, second) => first
                .neighbour(offset)
                .binary(*operation, second.neighbour(offset)),
            Node::Select {
                condition,
                if_positive,
                otherwise,
            } => condition
                .neighbour(offset)
                .select(if_positive.neighbour(offset), otherwise.neighbour(offset)),
        }
    }

    /// Finds the tensor whose lanes these formulas merely read, in order, if there is one.
    pub fn stored_lanes(lanes: &[Self]) -> Option<Stored> {
        let mut source: Option<&Stored> = None;
        for (index, formula) in lanes.iter().enumerate() {
            let Node::Read {
                tensor,
                lane,
                shift: [0, 0, 0],
            } = &*formula.0
            else {
                return None;
            };
            if *lane != index || tensor.dims()[3] != lanes.len() {
                return None;
            }
            if source.is_some_and(|source| source.identity() != tensor.identity()) {
                return None;
            }
            source = Some(tensor);
        }
        source.cloned()
    }

    fn of(node: Node) -> Self {
        Self(Arc::new(node))
    }
}
