//! Winograd's F(4, 3) along each axis: 4³ outputs for 6³ multiplies, an eighth of the direct count.
//!
//! Along one axis, with inputs d and taps g, the outputs are y = Aᵀ[(G g) ⊙ (Bᵀ d)]. Gradients run
//! the same way backwards: ∂g = Gᵀ[(A ∂y) ⊙ (Bᵀ d)].
//!
//! The polynomials are evaluated at six points: 0, a, −a, b, −b and ∞. Our a and b are exact in
//! binary, and in three dimensions magnify rounding errors 10 times, where the usual 1 and 2 would
//! magnify them 35 times.
//!
//! A strided convolution uses F(3, 2) in the same way, for a pair of taps, at 0, 1, −1 and ∞.

#![allow(
    clippy::needless_range_loop,
    reason = "register arrays read best with indices"
)]

use std::mem::MaybeUninit;

use crate::kernels::cpu::simd::{Isa, Line, Vector, with_vector};

/// The number of points along each axis.
pub(super) const SIDE: usize = 6;

const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;

// These are 1/Π(p − q) over the other finite points q, for p = 0, ±a and ±b.
const NORM_ZERO: f32 = 1.0 / (A2 * B2);
const NORM_A: f32 = 0.5 / (A2 * (A2 - B2));
const NORM_B: f32 = 0.5 / (B2 * (B2 - A2));

/// A matrix that is applied along each of a cube's three axes.
#[derive(Clone, Copy)]
pub(super) enum Transform {
    /// Bᵀ, from 6 inputs to 6 points.
    Inputs,
    /// G, from 3 taps to 6 points.
    Taps,
    /// Aᵀ, from 6 points to 4 outputs.
    Outputs,
    /// A, from 4 outputs to 6 points.
    OutputGradients,
    /// Gᵀ, from 6 points to 3 taps.
    TapGradients,
    /// F(3, 2)'s Bᵀ, from 4 inputs to 4 points.
    PairInputs,
    /// Its G, from 2 taps to 4 points.
    PairTaps,
    /// Its Aᵀ, from 4 points to 3 outputs.
    PairOutputs,
    /// Its A, from 3 outputs to 4 points.
    PairOutputGradients,
    /// Its Gᵀ, from 4 points to 2 taps.
    PairGradients,
}

impl Transform {
    /// Transforms every lane of a cube of lines.
    ///
    /// # Safety
    /// The cubes must have this transform's sides, and `from` must have been written.
    pub unsafe fn apply(self, isa: Isa, from: Cube, to: Cube) {
        unsafe { with_vector!(isa, choose(self, from, to)) }
    }
}

/// A cube of lines in memory.
#[derive(Clone, Copy)]
pub(super) struct Cube {
    pub start: *mut Line,
    /// The strides along x, y and z, in lines.
    pub strides: [usize; 3],
}

impl Cube {
    /// Describes a cube in C order whose neighbours along z lie `stride` lines apart.
    pub fn strided(start: *mut Line, side: usize, stride: usize) -> Self {
        Self {
            start,
            strides: [side * side * stride, side * stride, stride],
        }
    }
}

#[inline(always)]
unsafe fn choose<V: Vector>(transform: Transform, from: Cube, to: Cube) {
    unsafe {
        match transform {
            Transform::Inputs => along_each_axis::<V, 6, 6>(from, to),
            Transform::Taps => along_each_axis::<V, 3, 6>(from, to),
            Transform::Outputs => along_each_axis::<V, 6, 4>(from, to),
            Transform::OutputGradients => along_each_axis::<V, 4, 6>(from, to),
            Transform::TapGradients => along_each_axis::<V, 6, 3>(from, to),
            Transform::PairInputs => along_each_axis::<V, 4, 4>(from, to),
            Transform::PairTaps => along_each_axis::<V, 2, 4>(from, to),
            Transform::PairOutputs => along_each_axis::<V, 4, 3>(from, to),
            Transform::PairOutputGradients => along_each_axis::<V, 3, 4>(from, to),
            Transform::PairGradients => along_each_axis::<V, 4, 2>(from, to),
        }
    }
}

/// Transforms along z into a scratch cube, along y within that, and along x out of it.
#[inline(always)]
unsafe fn along_each_axis<V: Vector, const FROM: usize, const TO: usize>(from: Cube, to: Cube) {
    const PLANE: usize = SIDE * SIDE;

    let [from_x, from_y, from_z] = from.strides;
    let [to_x, to_y, to_z] = to.strides;
    let mut scratch = MaybeUninit::<[Line; SIDE * PLANE]>::uninit();
    let scratch = scratch.as_mut_ptr().cast::<Line>();
    unsafe {
        for x in 0..FROM {
            for y in 0..FROM {
                let source = from.start.add(x * from_x + y * from_y);
                along::<V, FROM, TO>(source, from_z, scratch.add(x * PLANE + y * SIDE), 1);
            }
        }
        for x in 0..FROM {
            for z in 0..TO {
                let in_place = scratch.add(x * PLANE + z);
                along::<V, FROM, TO>(in_place, SIDE, in_place, SIDE);
            }
        }
        for y in 0..TO {
            for z in 0..TO {
                let destination = to.start.add(y * to_y + z * to_z);
                along::<V, FROM, TO>(scratch.add(y * SIDE + z), PLANE, destination, to_x);
            }
        }
    }
}

/// Transforms one row of `FROM` lines to `TO` lines. The two lengths name the matrix.
#[inline(always)]
unsafe fn along<V: Vector, const FROM: usize, const TO: usize>(
    from: *const Line,
    from_stride: usize,
    to: *mut Line,
    to_stride: usize,
) {
    for part in 0..V::PER_LINE {
        unsafe {
            let mut values = [V::splat(0.0); SIDE];
            for index in 0..FROM {
                values[index] = *from.add(index * from_stride).cast::<V>().add(part);
            }
            let values = match (FROM, TO) {
                (6, 6) => inputs_to_points(values),
                (3, 6) => taps_to_points(values),
                (4, 6) => outputs_to_points(values),
                (6, 4) => points_to_outputs(values),
                (6, 3) => points_to_taps(values),
                (4, 4) => pair_inputs_to_points(values),
                (2, 4) => pair_to_points(values),
                (4, 3) => pair_points_to_outputs(values),
                (3, 4) => pair_outputs_to_points(values),
                _ => points_to_pair(values),
            };
            for index in 0..TO {
                *to.add(index * to_stride).cast::<V>().add(part) = values[index];
            }
        }
    }
}

// Each matrix below takes and returns six values. Those past its own lengths are ignored.

/// Applies Bᵀ.
#[inline(always)]
unsafe fn inputs_to_points<V: Vector>([d0, d1, d2, d3, d4, d5]: [V; SIDE]) -> [V; SIDE] {
    unsafe {
        let zero = plus(plus(d4, -(A2 + B2), d2), A2 * B2, d0);
        let infinity = plus(plus(d5, -(A2 + B2), d3), A2 * B2, d1);
        let a = Parts {
            even: plus(d4, -B2, d2),
            odd: plus(d3, -B2, d1),
        };
        let b = Parts {
            even: plus(d4, -A2, d2),
            odd: plus(d3, -A2, d1),
        };
        at_points(zero, a, b, infinity)
    }
}

/// Applies G.
#[inline(always)]
unsafe fn taps_to_points<V: Vector>([g0, g1, g2, ..]: [V; SIDE]) -> [V; SIDE] {
    unsafe {
        let a = Parts {
            even: times(NORM_A, plus(g0, A2, g2)),
            odd: times(NORM_A, g1),
        };
        let b = Parts {
            even: times(NORM_B, plus(g0, B2, g2)),
            odd: times(NORM_B, g1),
        };
        at_points(times(NORM_ZERO, g0), a, b, g2)
    }
}

/// Applies A.
#[inline(always)]
unsafe fn outputs_to_points<V: Vector>([y0, y1, y2, y3, ..]: [V; SIDE]) -> [V; SIDE] {
    unsafe {
        let a = Parts {
            even: plus(y0, A2, y2),
            odd: plus(y1, A2, y3),
        };
        let b = Parts {
            even: plus(y0, B2, y2),
            odd: plus(y1, B2, y3),
        };
        at_points(y0, a, b, y3)
    }
}

/// Applies Aᵀ.
#[inline(always)]
unsafe fn points_to_outputs<V: Vector>(points: [V; SIDE]) -> [V; SIDE] {
    let [zero, plus_a, minus_a, plus_b, minus_b, infinity] = points;
    unsafe {
        let a = Parts {
            even: plus_a.add(minus_a),
            odd: plus_a.sub(minus_a),
        };
        let b = Parts {
            even: plus_b.add(minus_b),
            odd: plus_b.sub(minus_b),
        };

        let y0 = zero.add(a.even).add(b.even);
        let y1 = plus(times(A, a.odd), B, b.odd);
        let y2 = plus(times(A2, a.even), B2, b.even);
        let y3 = plus(plus(infinity, A * A2, a.odd), B * B2, b.odd);
        [y0, y1, y2, y3, zero, zero]
    }
}

/// Applies Gᵀ.
#[inline(always)]
unsafe fn points_to_taps<V: Vector>(points: [V; SIDE]) -> [V; SIDE] {
    let [zero, plus_a, minus_a, plus_b, minus_b, infinity] = points;
    unsafe {
        let even_a = times(NORM_A, plus_a.add(minus_a));
        let even_b = times(NORM_B, plus_b.add(minus_b));

        let g0 = plus(even_a.add(even_b), NORM_ZERO, zero);
        let g1 = plus(
            times(A * NORM_A, plus_a.sub(minus_a)),
            B * NORM_B,
            plus_b.sub(minus_b),
        );
        let g2 = plus(plus(infinity, A2, even_a), B2, even_b);
        [g0, g1, g2, zero, zero, zero]
    }
}

/// The parts of a pair of values at ±p that are even and odd in p.
struct Parts<V> {
    even: V,
    odd: V,
}

/// Lists the values at the six points, where that at ±p is even ± p · odd.
#[inline(always)]
unsafe fn at_points<V: Vector>(zero: V, a: Parts<V>, b: Parts<V>, infinity: V) -> [V; SIDE] {
    unsafe {
        let plus_a = plus(a.even, A, a.odd);
        let plus_b = plus(b.even, B, b.odd);
        let minus_a = plus(a.even, -A, a.odd);
        let minus_b = plus(b.even, -B, b.odd);
        [zero, plus_a, minus_a, plus_b, minus_b, infinity]
    }
}

/// Computes sum + factor · term.
#[inline(always)]
unsafe fn plus<V: Vector>(sum: V, factor: f32, term: V) -> V {
    unsafe { term.mul_add(V::splat(factor), sum) }
}

#[inline(always)]
unsafe fn times<V: Vector>(factor: f32, term: V) -> V {
    unsafe { term.mul(V::splat(factor)) }
}

/// Applies F(3, 2)'s Bᵀ.
#[inline(always)]
unsafe fn pair_inputs_to_points<V: Vector>([d0, d1, d2, d3, ..]: [V; SIDE]) -> [V; SIDE] {
    unsafe { [d0.sub(d2), d1.add(d2), d2.sub(d1), d3.sub(d1), d0, d0] }
}

/// Applies its G.
#[inline(always)]
unsafe fn pair_to_points<V: Vector>([g0, g1, ..]: [V; SIDE]) -> [V; SIDE] {
    unsafe {
        let half = V::splat(0.5);
        [g0, g0.add(g1).mul(half), g0.sub(g1).mul(half), g1, g0, g0]
    }
}

/// Applies its Gᵀ.
#[inline(always)]
unsafe fn points_to_pair<V: Vector>([m0, m1, m2, m3, ..]: [V; SIDE]) -> [V; SIDE] {
    unsafe {
        let half = V::splat(0.5);
        let first = m1.add(m2).mul_add(half, m0);
        let second = m1.sub(m2).mul_add(half, m3);
        [first, second, m0, m0, m0, m0]
    }
}

/// Applies its A.
#[inline(always)]
unsafe fn pair_outputs_to_points<V: Vector>([y0, y1, y2, ..]: [V; SIDE]) -> [V; SIDE] {
    unsafe {
        let even = y0.add(y2);
        [y0, even.add(y1), even.sub(y1), y2, y0, y0]
    }
}

/// Applies its Aᵀ.
#[inline(always)]
unsafe fn pair_points_to_outputs<V: Vector>([m0, m1, m2, m3, ..]: [V; SIDE]) -> [V; SIDE] {
    unsafe {
        let even = m1.add(m2);
        [m0.add(even), m1.sub(m2), even.add(m3), m0, m0, m0]
    }
}
