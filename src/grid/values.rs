//! Real values on a lattice's cells or on its modes, with arithmetic that is lazy and fused.
//!
//! An operator only extends a formula. The device runs the whole formula in one pass when its
//! values are needed, and runs it again each time, unless they are [`Values::stored`]. A formula
//! keeps alive every tensor that it reads.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Neg, Sub};

use anyhow::Result;
use burn::tensor::Tensor;

use super::Lattice;
use crate::kernels::fields::{self, Binary, Formula, Table, Unary};
use crate::kernels::transfer::to_host;

/// A real value for each cell of a periodic cube, in C order `[x, y, z]`.
pub type Grid = Values<Cells>;
/// A real value for each Fourier mode with n_z ≥ 0, such as a gain or a mode's power.
pub type Filter = Values<WaveVectors>;

/// The implementation that [`Grid`] and [`Filter`] share.
#[derive(Clone)]
pub struct Values<D> {
    pub(super) formula: Formula,
    pub(super) lattice: Lattice,
    domain: PhantomData<D>,
}

/// The points that [`Values`] are defined on.
pub trait Domain: Clone {
    fn shape(side: usize) -> [usize; 3];
}

#[derive(Clone)]
pub struct Cells;

#[derive(Clone)]
pub struct WaveVectors;

impl Domain for Cells {
    fn shape(side: usize) -> [usize; 3] {
        [side; 3]
    }
}

impl Domain for WaveVectors {
    fn shape(side: usize) -> [usize; 3] {
        fields::modes_shape(side)
    }
}

/// The second argument of an operation: a number, or other values on the same points.
pub trait Operand<D> {
    fn into_formula(self) -> Formula;
}

impl<D> Operand<D> for f32 {
    fn into_formula(self) -> Formula {
        Formula::number(self)
    }
}

impl<D> Operand<D> for Values<D> {
    fn into_formula(self) -> Formula {
        self.formula
    }
}

impl<D> Operand<D> for &Values<D> {
    fn into_formula(self) -> Formula {
        self.formula.clone()
    }
}

impl<D: Domain> Values<D> {
    pub(super) fn new(formula: Formula, lattice: &Lattice) -> Self {
        Self {
            formula,
            lattice: lattice.clone(),
            domain: PhantomData,
        }
    }

    /// Takes a tensor `[x, y, z, 1]` on the lattice's device.
    pub(super) fn reading(tensor: Tensor<4>, lattice: &Lattice) -> Self {
        let [formula] = Formula::read(tensor);
        Self::new(formula, lattice)
    }

    pub fn lattice(&self) -> &Lattice {
        &self.lattice
    }

    /// Computes the values now and keeps them. That costs nothing if they are stored already.
    pub fn stored(&self) -> Self {
        let lanes = std::slice::from_ref(&self.formula);
        let stored = fields::store(D::shape(self.lattice.side()), lanes, self.lattice.device());
        let [formula] = Formula::read_stored(&stored);
        self.with(formula)
    }

    /// Brings the values to the host, without a copy if they are the CPU's and nothing shares them.
    pub fn into_vec(self) -> Result<Vec<f32>> {
        let tensor = self.computed();
        drop(self);
        to_host(tensor)
    }

    pub fn to_vec(&self) -> Result<Vec<f32>> {
        to_host(self.computed())
    }

    /// Sums several terms over all points, in one pass and in f64. It waits for the device.
    pub fn sums<const TERMS: usize>(terms: [&Self; TERMS]) -> Result<[f64; TERMS]> {
        let lattice = &terms[0].lattice;
        let formulas = terms.map(|term| term.formula.clone());
        let sums = fields::sums(D::shape(lattice.side()), &formulas, lattice.device())?;
        Ok(std::array::from_fn(|term| sums[term]))
    }

    pub fn sum(&self) -> Result<f64> {
        let [sum] = Self::sums([self])?;
        Ok(sum)
    }

    pub fn abs(&self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn floor(&self) -> Self {
        self.unary(Unary::Floor)
    }

    pub fn sqrt(&self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub fn ln(&self) -> Self {
        self.unary(Unary::Ln)
    }

    pub fn exp(&self) -> Self {
        self.unary(Unary::Exp)
    }

    pub fn squared(&self) -> Self {
        self * self
    }

    pub fn cubed(&self) -> Self {
        self.squared() * self
    }

    /// Takes the inverse hyperbolic sine, to an absolute error of about 1e-7 near zero.
    pub fn asinh(&self) -> Self {
        let magnitude = (self.abs() + (self.squared() + 1.0).sqrt()).ln();
        self.select(&magnitude, -&magnitude)
    }

    /// Wraps coordinates into a periodic box, so that they lie from 0 to its length.
    pub fn wrapped(&self, length: f32) -> Self {
        // A GPU's division may round up to a whole number, and leave a little less than zero.
        (self - (self / length).floor() * length).max(0.0)
    }

    pub fn min(&self, other: impl Operand<D>) -> Self {
        self.binary(Binary::Min, other)
    }

    pub fn max(&self, other: impl Operand<D>) -> Self {
        self.binary(Binary::Max, other)
    }

    /// Gives 1 where these values exceed the other, and 0 elsewhere.
    pub fn greater_than(&self, other: impl Operand<D>) -> Self {
        self.binary(Binary::Greater, other)
    }

    /// Gives 1 where these values are below the other, and 0 elsewhere.
    pub fn less_than(&self, other: impl Operand<D>) -> Self {
        self.with(other.into_formula()).greater_than(self)
    }

    /// Takes `if_positive` where these values are above zero. The value left out may be NaN.
    pub fn select(&self, if_positive: impl Operand<D>, otherwise: impl Operand<D>) -> Self {
        self.with(
            self.formula
                .clone()
                .select(if_positive.into_formula(), otherwise.into_formula()),
        )
    }

    /// Uses these values as indices, which are rounded down and held within the table.
    pub fn look_up(&self, table: impl Into<Table>) -> Self {
        self.with(Formula::look_up(table.into(), self.formula.clone()))
    }

    /// Runs the formula, and returns a tensor `[x, y, z, 1]`.
    pub(super) fn computed(&self) -> Tensor<4> {
        let lanes = std::slice::from_ref(&self.formula);
        fields::evaluate(D::shape(self.lattice.side()), lanes, self.lattice.device())
    }

    fn unary(&self, operation: Unary) -> Self {
        self.with(self.formula.clone().unary(operation))
    }

    fn binary(&self, operation: Binary, other: impl Operand<D>) -> Self {
        self.with(self.formula.clone().binary(operation, other.into_formula()))
    }

    pub(super) fn with(&self, formula: Formula) -> Self {
        Self::new(formula, &self.lattice)
    }
}

macro_rules! arithmetic {
    ($trait:ident, $method:ident, $operation:expr) => {
        impl<D: Domain, Other: Operand<D>> $trait<Other> for Values<D> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.binary($operation, other)
            }
        }

        impl<D: Domain, Other: Operand<D>> $trait<Other> for &Values<D> {
            type Output = Values<D>;

            fn $method(self, other: Other) -> Values<D> {
                self.binary($operation, other)
            }
        }

        impl<D: Domain> $trait<Values<D>> for f32 {
            type Output = Values<D>;

            fn $method(self, other: Values<D>) -> Values<D> {
                other.with(Formula::number(self)).binary($operation, other)
            }
        }

        impl<D: Domain> $trait<&Values<D>> for f32 {
            type Output = Values<D>;

            fn $method(self, other: &Values<D>) -> Values<D> {
                other.with(Formula::number(self)).binary($operation, other)
            }
        }
    };
}

arithmetic!(Add, add, Binary::Add);
arithmetic!(Sub, sub, Binary::Subtract);
arithmetic!(Mul, mul, Binary::Multiply);
arithmetic!(Div, div, Binary::Divide);

impl<D: Domain> Neg for Values<D> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Negate)
    }
}

impl<D: Domain> Neg for &Values<D> {
    type Output = Values<D>;

    fn neg(self) -> Values<D> {
        self.unary(Unary::Negate)
    }
}
