//! Logarithms, exponentials and noise, without the library calls that stop a loop from vectorising.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

use crate::kernels::Math;
use crate::kernels::fields::noise::{KEY_PARITY, ROTATIONS, ROUND_GROUPS, SINE_SERIES};

/// Takes the natural logarithm, to about two units in the last place.
#[inline(always)]
pub(super) fn ln(math: Math, x: f32) -> f32 {
    // With x = 2ⁿ m and s = (m − 1)/(m + 1), ln m = 2 (s + s³/3 + …). Here √½ ≤ m < √2.
    const SERIES: [f32; 5] = [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0];
    let bits = x.max(f32::MIN_POSITIVE).to_bits() as i32;
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa = f32::from_bits(bits.wrapping_sub(exponent << 23) as u32);
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let value = math.mul_add(exponent as f32, LN_2, s * polynomial(math, SERIES, s * s));

    let at_ends = if x == 0.0 { f32::NEG_INFINITY } else { x };
    let outside = if x < 0.0 { f32::NAN } else { at_ends };
    if x > 0.0 && x < f32::INFINITY {
        value
    } else {
        outside
    }
}

/// Takes the exponential, to about two units in the last place. It never falls below 1e-38.
#[inline(always)]
pub(super) fn exp(math: Math, x: f32) -> f32 {
    // eˣ = 2ⁿ eʳ. Adding this rounds to n, and leaves n + 127 in the low bits.
    const ROUND: f32 = 12_582_912.0 + 127.0;
    // ln 2 in two parts, of which the first has so few bits that n times it is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    const LARGEST: f32 = 88.0;
    const SERIES: [f32; 8] = [
        1.0,
        1.0,
        1.0 / 2.0,
        1.0 / 6.0,
        1.0 / 24.0,
        1.0 / 120.0,
        1.0 / 720.0,
        1.0 / 5040.0,
    ];

    let held = x.clamp(-87.0, LARGEST);
    let rounded = held * LOG2_E + ROUND;
    let n = rounded - ROUND;
    let r = math.mul_add(n, -LN_2_LOW, math.mul_add(n, -LN_2_HIGH, held));
    let value = polynomial(math, SERIES, r) * f32::from_bits(rounded.to_bits() << 23);
    if x > LARGEST { f32::INFINITY } else { value }
}

/// Draws one value by the recipe in `noise.rs`.
#[inline(always)]
pub(super) fn normal(math: Math, key: [u32; 2], counter: [u32; 2]) -> f32 {
    let [first, second] = threefry(key, counter);
    let u = ((first >> 1) as i32 as f32 + 0.5) / (1_u32 << 31) as f32;
    let w = ((second >> 8) as i32 as f32 + 0.5) / (1_u32 << 24) as f32;
    let radius = (-2.0 * ln(math, u)).max(0.0).sqrt();
    let angle = PI * (w - 0.5);
    radius * angle * polynomial(math, SINE_SERIES, angle * angle)
}

#[inline(always)]
fn threefry(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
    let schedule = [key[0], key[1], KEY_PARITY ^ key[0] ^ key[1]];
    let mut first = counter[0].wrapping_add(schedule[0]);
    let mut second = counter[1].wrapping_add(schedule[1]);
    for group in 0..ROUND_GROUPS {
        for round in 0..4 {
            first = first.wrapping_add(second);
            second = second.rotate_left(ROTATIONS[(4 * group + round) % 8]) ^ first;
        }
        first = first.wrapping_add(schedule[(group + 1) % 3]);
        second = second
            .wrapping_add(schedule[(group + 2) % 3])
            .wrapping_add(group as u32 + 1);
    }
    [first, second]
}

/// Sums `terms[i]` xⁱ by Horner's rule.
#[inline(always)]
fn polynomial<const TERMS: usize>(math: Math, terms: [f32; TERMS], x: f32) -> f32 {
    let mut sum = terms[TERMS - 1];
    for index in (0..TERMS - 1).rev() {
        sum = math.mul_add(sum, x, terms[index]);
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Isa;

    #[test]
    fn threefry_gives_its_authors_known_answers() {
        assert_eq!(threefry([0; 2], [0; 2]), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(
            threefry([u32::MAX; 2], [u32::MAX; 2]),
            [0x1cb9_96fc, 0xbb00_2be7]
        );
    }

    #[test]
    fn logarithms_and_exponentials_match_the_standard_library() {
        for isa in Isa::available() {
            isa.run(|math| {
                for step in -8000..8000 {
                    let x = step as f32 * 0.0103;
                    let exact = f64::from(x).exp();
                    assert!(
                        (f64::from(exp(math, x)) / exact - 1.0).abs() < 3e-7,
                        "exp {x}"
                    );

                    let y = exact as f32;
                    let exact = f64::from(y).ln();
                    assert!(
                        (f64::from(ln(math, y)) - exact).abs() <= 3e-7 * exact.abs(),
                        "ln {y}"
                    );
                }
                assert_eq!(ln(math, 0.0), f32::NEG_INFINITY);
                assert_eq!(exp(math, 100.0), f32::INFINITY);
                assert!(ln(math, -1.0).is_nan() && ln(math, f32::NAN).is_nan());
                assert!(exp(math, f32::NAN).is_nan());
            });
        }
    }
}
