//! SiLU, without the library call that would stop a loop from vectorising.

use std::f32::consts::{LN_2, LOG2_E};

use super::simd::Math;

/// The coefficients that give an activation's argument, u = scale · x + shift.
#[derive(Clone, Copy)]
pub(super) struct ScaleShift<T> {
    pub scale: T,
    pub shift: T,
}

impl<T> ScaleShift<T> {
    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> ScaleShift<U> {
        ScaleShift {
            scale: convert(&self.scale),
            shift: convert(&self.shift),
        }
    }
}

/// Computes u · sigmoid(u).
#[inline(always)]
pub(super) fn silu(math: Math, u: f32) -> f32 {
    u / one_plus_exp_of_minus(math, u)
}

/// Computes the derivative of [`silu`].
#[inline(always)]
pub(super) fn silu_slope(math: Math, u: f32) -> f32 {
    let sigmoid = 1.0 / one_plus_exp_of_minus(math, u);
    math.mul_add(u * sigmoid, 1.0 - sigmoid, sigmoid)
}

/// The first terms of the Taylor series of 2ʳ, which are (ln 2)ⁿ/n!.
const TERMS: [f32; 7] = {
    let mut terms = [1.0; 7];
    let mut n = 1;
    while n < terms.len() {
        terms[n] = terms[n - 1] * LN_2 / n as f32;
        n += 1;
    }
    terms
};

/// Computes 1 + e⁻ᵘ, to about 2e-7.
#[inline(always)]
fn one_plus_exp_of_minus(math: Math, u: f32) -> f32 {
    const MAX_EXPONENT: f32 = 60.0;
    const MANTISSA_BITS: u32 = 23;
    // e⁻ᵘ = 2ⁿ 2ʳ with |r| ≤ ½. Adding 1.5 · 2²³ rounds to n, and leaves n + 127 in the low bits.
    const ROUND: f32 = 12_582_912.0 + 127.0;

    let exponent = (u * -LOG2_E).clamp(-MAX_EXPONENT, MAX_EXPONENT);
    let rounded = exponent + ROUND;
    let r = exponent - (rounded - ROUND);
    let two_to_n = f32::from_bits(rounded.to_bits() << MANTISSA_BITS);

    // This is Estrin's scheme. Horner's chain of dependent steps would leave the processor waiting.
    let square = r * r;
    let low = math.mul_add(r, TERMS[1], TERMS[0]);
    let middle = math.mul_add(r, TERMS[3], TERMS[2]);
    let high = math.mul_add(square, TERMS[6], math.mul_add(r, TERMS[5], TERMS[4]));
    let two_to_r = math.mul_add(square, math.mul_add(square, high, middle), low);

    math.mul_add(two_to_r, two_to_n, 1.0)
}
