//! Winograd's F(4, 3) along each axis: 4³ outputs for 6³ multiplies, an eighth of the direct count.
//!
//! Along one axis, with inputs d and taps g, the outputs are y = Aᵀ[(G g) ⊙ (Bᵀ d)]. Gradients run the
//! same way backwards: ∂g = Gᵀ[(A ∂y) ⊙ (Bᵀ d)].
//!
//! The polynomials are evaluated at 0, ±a, ±b and ∞. Our a and b are exact in binary, and in three
//! dimensions magnify rounding errors 10 times, where the usual 1 and 2 would magnify them 35 times.

#![allow(
    clippy::needless_range_loop,
    reason = "register arrays read best with indices"
)]

use std::mem::MaybeUninit;

use crate::kernels::cpu::simd::{Isa, Line, Vector, with_vector};

const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;
/// 1/Π(p − q) over the other finite points q, for p = 0, ±a and ±b.
const NORMS: [f32; 3] = [
    1.0 / (A2 * B2),
    0.5 / (A2 * (A2 - B2)),
    0.5 / (B2 * (B2 - A2)),
];

#[derive(Clone, Copy)]
pub(super) enum Transform {
    /// Bᵀ, from 6 to 6.
    Inputs,
    /// G, from 3 to 6.
    Taps,
    /// Aᵀ, from 6 to 4.
    Outputs,
    /// A, from 4 to 6.
    OutputGradients,
    /// Gᵀ, from 6 to 3.
    TapGradients,
}

/// A cube of lines, with its strides along x, y and z.
#[derive(Clone, Copy)]
pub(super) struct Cube(pub *mut Line, pub [usize; 3]);

impl Cube {
    pub fn strided(start: *mut Line, side: usize, stride: usize) -> Self {
        Self(start, [side * side * stride, side * stride, stride])
    }
}

impl Transform {
    /// # Safety
    /// The cubes must have this transform's sides, and `from` must have been written.
    pub unsafe fn apply(self, isa: Isa, from: Cube, to: Cube) {
        unsafe { with_vector!(isa, choose(self, from, to)) }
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
        }
    }
}

#[inline(always)]
unsafe fn along_each_axis<V: Vector, const FROM: usize, const TO: usize>(
    Cube(from, [from_x, from_y, from_z]): Cube,
    Cube(to, [to_x, to_y, to_z]): Cube,
) {
    let mut scratch = MaybeUninit::<[Line; 216]>::uninit();
    let scratch = scratch.as_mut_ptr().cast::<Line>();
    unsafe {
        for x in 0..FROM {
            for y in 0..FROM {
                along::<V, FROM, TO>(
                    from.add(x * from_x + y * from_y),
                    from_z,
                    scratch.add(x * 36 + y * 6),
                    1,
                );
            }
        }
        for x in 0..FROM {
            for z in 0..TO {
                along::<V, FROM, TO>(scratch.add(x * 36 + z), 6, scratch.add(x * 36 + z), 6);
            }
        }
        for y in 0..TO {
            for z in 0..TO {
                along::<V, FROM, TO>(
                    scratch.add(y * 6 + z),
                    36,
                    to.add(y * to_y + z * to_z),
                    to_x,
                );
            }
        }
    }
}

#[inline(always)]
unsafe fn along<V: Vector, const FROM: usize, const TO: usize>(
    from: *const Line,
    from_stride: usize,
    to: *mut Line,
    to_stride: usize,
) {
    for part in 0..V::PER_LINE {
        unsafe {
            let mut values = [V::splat(0.0); 6];
            for index in 0..FROM {
                values[index] = *from.add(index * from_stride).cast::<V>().add(part);
            }
            let values = formula::<V, FROM, TO>(values);
            for index in 0..TO {
                *to.add(index * to_stride).cast::<V>().add(part) = values[index];
            }
        }
    }
}

/// The lengths name the matrix. Entries past them are ignored.
#[inline(always)]
unsafe fn formula<V: Vector, const FROM: usize, const TO: usize>(
    [v0, v1, v2, v3, v4, v5]: [V; 6],
) -> [V; 6] {
    unsafe {
        match (FROM, TO) {
            (6, 6) => {
                let first = plus(plus(v4, -(A2 + B2), v2), A2 * B2, v0);
                let last = plus(plus(v5, -(A2 + B2), v3), A2 * B2, v1);
                at_points(
                    first,
                    [plus(v4, -B2, v2), plus(v3, -B2, v1)],
                    [plus(v4, -A2, v2), plus(v3, -A2, v1)],
                    last,
                )
            }
            (3, 6) => {
                let at_a = [times(NORMS[1], plus(v0, A2, v2)), times(NORMS[1], v1)];
                let at_b = [times(NORMS[2], plus(v0, B2, v2)), times(NORMS[2], v1)];
                at_points(times(NORMS[0], v0), at_a, at_b, v2)
            }
            (4, 6) => at_points(
                v0,
                [plus(v0, A2, v2), plus(v1, A2, v3)],
                [plus(v0, B2, v2), plus(v1, B2, v3)],
                v3,
            ),
            (6, 4) => {
                let (even_a, odd_a, even_b, odd_b) =
                    (v1.add(v2), v1.sub(v2), v3.add(v4), v3.sub(v4));
                let (y1, y2) = (
                    plus(times(A, odd_a), B, odd_b),
                    plus(times(A2, even_a), B2, even_b),
                );
                [
                    v0.add(even_a).add(even_b),
                    y1,
                    y2,
                    plus(plus(v5, A * A2, odd_a), B * B2, odd_b),
                    v0,
                    v0,
                ]
            }
            _ => {
                let (even_a, even_b) = (times(NORMS[1], v1.add(v2)), times(NORMS[2], v3.add(v4)));
                let g1 = plus(times(A * NORMS[1], v1.sub(v2)), B * NORMS[2], v3.sub(v4));
                [
                    plus(even_a.add(even_b), NORMS[0], v0),
                    g1,
                    plus(plus(v5, A2, even_a), B2, even_b),
                    v0,
                    v0,
                    v0,
                ]
            }
        }
    }
}

/// The six values, where that at ±p is even ± p · odd.
#[inline(always)]
unsafe fn at_points<V: Vector>(
    zero: V,
    [even_a, odd_a]: [V; 2],
    [even_b, odd_b]: [V; 2],
    infinity: V,
) -> [V; 6] {
    unsafe {
        let (at_a, at_b) = (plus(even_a, A, odd_a), plus(even_b, B, odd_b));
        [
            zero,
            at_a,
            plus(even_a, -A, odd_a),
            at_b,
            plus(even_b, -B, odd_b),
            infinity,
        ]
    }
}

#[inline(always)]
unsafe fn plus<V: Vector>(sum: V, factor: f32, term: V) -> V {
    unsafe { term.mul_add(V::splat(factor), sum) }
}

#[inline(always)]
unsafe fn times<V: Vector>(factor: f32, term: V) -> V {
    unsafe { term.mul(V::splat(factor)) }
}
