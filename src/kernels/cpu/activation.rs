//! SiLU, without the library call that would stop a loop from vectorising.

use std::f32::consts::{LN_2, LOG2_E};

use super::simd::Math;

/// u · sigmoid(u).
#[inline(always)]
pub(super) fn silu(math: Math, u: f32) -> f32 {
    u / one_plus_exp_of_minus(math, u)
}

#[inline(always)]
pub(super) fn silu_slope(math: Math, u: f32) -> f32 {
    let s = 1.0 / one_plus_exp_of_minus(math, u);
    math.mul_add(u * s, 1.0 - s, s)
}

/// 1 + e⁻ᵘ, to about 2e-7.
#[inline(always)]
fn one_plus_exp_of_minus(math: Math, u: f32) -> f32 {
    // e⁻ᵘ = 2ⁿ 2ʳ with |r| ≤ ½. Adding 1.5 · 2²³ rounds to n, and leaves n + 127 in the low bits.
    const ROUND: f32 = 12_582_912.0 + 127.0;
    const TERMS: [f32; 7] = {
        let (mut terms, mut n) = ([1.0; 7], 1);
        while n < 7 {
            terms[n] = terms[n - 1] * LN_2 / n as f32;
            n += 1;
        }
        terms
    };
    let exponent = (u * -LOG2_E).clamp(-60.0, 60.0);
    let rounded = exponent + ROUND;
    let r = exponent - (rounded - ROUND);
    // Estrin's scheme: Horner's chain of dependent steps would leave the processor waiting.
    let square = r * r;
    let (low, middle) = (
        math.mul_add(r, TERMS[1], TERMS[0]),
        math.mul_add(r, TERMS[3], TERMS[2]),
    );
    let high = math.mul_add(square, TERMS[6], math.mul_add(r, TERMS[5], TERMS[4]));
    let series = math.mul_add(square, math.mul_add(square, high, middle), low);
    math.mul_add(series, f32::from_bits(rounded.to_bits() << 23), 1.0)
}
