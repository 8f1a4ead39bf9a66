//! The Fourier modes of a real grid, and the operators that are simple on them.

use std::f32::consts::TAU;
use std::ops::{Add, Div, Mul, Neg, Sub};

use burn::tensor::Tensor;
use rustfft::num_complex::Complex32;

use super::values::{Operand, WaveVectors};
use super::{Filter, Grid, Lattice};
use crate::kernels::fields::{self, Formula, modes_shape};
use crate::kernels::transfer::to_device;

/// The complex modes with n_z ≥ 0. Like a [`Grid`], they are a lazy formula until they are stored.
#[derive(Clone)]
pub struct Modes {
    pub re: Filter,
    pub im: Filter,
}

impl Modes {
    /// Takes each mode's real and imaginary part in turn, in C order.
    pub fn upload(parts: Vec<f32>, lattice: &Lattice) -> Self {
        let [nx, ny, nz] = modes_shape(lattice.side());
        Self::reading(to_device(parts, [nx, ny, nz, 2], lattice.device()), lattice)
    }

    /// Takes a tensor `[x, y, z, 2]` on the lattice's device.
    pub fn reading(tensor: Tensor<4>, lattice: &Lattice) -> Self {
        let [re, im] = Formula::read(tensor).map(|part| Filter::new(part, lattice));
        Self { re, im }
    }

    pub fn zeros(lattice: &Lattice) -> Self {
        Self {
            re: lattice.constant_filter(0.0),
            im: lattice.constant_filter(0.0),
        }
    }

    pub fn lattice(&self) -> &Lattice {
        self.re.lattice()
    }

    /// Takes the inverse transform, which divides by N³.
    pub fn grid(&self) -> Grid {
        let lattice = self.lattice();
        let tensor = fields::inverse_transform(lattice.side(), &self.parts(), lattice.device());
        Grid::reading(tensor, lattice)
    }

    /// Computes the modes now and keeps them. That costs nothing if they are stored already.
    pub fn stored(&self) -> Self {
        let lattice = self.lattice();
        let stored = fields::store(modes_shape(lattice.side()), &self.parts(), lattice.device());
        let [re, im] = Formula::read_stored(&stored).map(|part| Filter::new(part, lattice));
        Self { re, im }
    }

    /// Returns the real and imaginary parts as the lanes of a tensor `[x, y, z, 2]`.
    pub fn tensor(&self) -> Tensor<4> {
        let lattice = self.lattice();
        fields::evaluate(modes_shape(lattice.side()), &self.parts(), lattice.device())
    }

    /// Gives |F|² for each mode.
    pub fn power(&self) -> Filter {
        self.cross(self)
    }

    /// Gives Re(a b*) for each mode.
    pub fn cross(&self, other: &Self) -> Filter {
        &self.re * &other.re + &self.im * &other.im
    }

    pub fn times_i(&self) -> Self {
        Self {
            re: -&self.im,
            im: self.re.clone(),
        }
    }

    /// Takes the complex product, mode by mode.
    pub fn times(&self, other: &Self) -> Self {
        Self {
            re: &self.re * &other.re - &self.im * &other.im,
            im: &self.re * &other.im + &self.im * &other.re,
        }
    }

    /// Gives the field whose values at the grid points are this one's `offset` cells further along
    /// every axis. A wave at the Nyquist frequency has no direction, and is only scaled.
    pub fn shifted(&self, offset: f32) -> Self {
        if offset == 0.0 {
            return self.clone();
        }
        let lattice = self.lattice();
        let side = lattice.side() as i32;
        let phase = |n: i32| {
            let phase = Complex32::cis(TAU * offset * n as f32 / side as f32);
            if 2 * n == side {
                phase.re.into()
            } else {
                phase
            }
        };
        let mut shifted = self.clone();
        for axis in 0..3 {
            shifted = shifted.times(&Self {
                re: lattice.along_frequency(axis, |n| phase(n).re),
                im: lattice.along_frequency(axis, |n| phase(n).im),
            });
        }
        shifted
    }

    /// Gives ∂ₐδ, per cell.
    pub fn derivative(&self, axis: usize) -> Self {
        self.times_i() * self.lattice().wavenumber(axis)
    }

    /// Gives one component of ψ = −∇∇⁻²δ, in cells.
    pub fn displacement(&self, axis: usize) -> Self {
        let lattice = self.lattice();
        self.times_i() * (-lattice.wavenumber(axis) * lattice.inverse_laplacian())
    }

    /// Gives one component of the tidal tensor, ∂ᵢ∂ⱼ∇⁻²δ.
    pub fn tidal(&self, i: usize, j: usize) -> Self {
        let lattice = self.lattice();
        self * (-lattice.wavenumber(i) * lattice.wavenumber(j) * lattice.inverse_laplacian())
    }

    /// Gives the stored grid ψ·∇`field`, where ψ is this field's displacement.
    pub fn advection(&self, field: &Self) -> Grid {
        let mut sum = self.lattice().constant(0.0);
        for axis in 0..3 {
            let term = self.displacement(axis).grid() * field.derivative(axis).grid();
            // Storing each partial sum frees that axis's two grids.
            sum = (sum + term).stored();
        }
        sum
    }

    fn parts(&self) -> [Formula; 2] {
        [self.re.formula.clone(), self.im.formula.clone()]
    }
}

/// Implements an operator between two sets of modes, owned or borrowed.
macro_rules! between_modes {
    ($trait:ident, $method:ident) => {
        impl<Other: std::borrow::Borrow<Modes>> $trait<Other> for &Modes {
            type Output = Modes;

            fn $method(self, other: Other) -> Modes {
                let other = other.borrow();
                Modes {
                    re: (&self.re).$method(&other.re),
                    im: (&self.im).$method(&other.im),
                }
            }
        }

        impl<Other: std::borrow::Borrow<Modes>> $trait<Other> for Modes {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                (&self).$method(other)
            }
        }
    };
}

/// Implements an operator between modes and a filter or a number.
macro_rules! with_gain {
    ($trait:ident, $method:ident) => {
        impl<Gain: Operand<WaveVectors>> $trait<Gain> for &Modes {
            type Output = Modes;

            fn $method(self, gain: Gain) -> Modes {
                let gain = self.re.with(gain.into_formula());
                Modes {
                    re: (&self.re).$method(&gain),
                    im: (&self.im).$method(&gain),
                }
            }
        }

        impl<Gain: Operand<WaveVectors>> $trait<Gain> for Modes {
            type Output = Self;

            fn $method(self, gain: Gain) -> Self {
                (&self).$method(gain)
            }
        }
    };
}

between_modes!(Add, add);
between_modes!(Sub, sub);
with_gain!(Mul, mul);
with_gain!(Div, div);

impl Neg for Modes {
    type Output = Self;

    fn neg(self) -> Self {
        Self {
            re: -self.re,
            im: -self.im,
        }
    }
}
