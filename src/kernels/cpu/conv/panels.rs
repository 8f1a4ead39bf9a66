//! Stacks of small matrices, and their products.
//!
//! A stack has a matrix for each point of a basis. Its columns are channels, cut into chunks of one
//! cache line: `[point][chunk][row][16]`. So every stride in a product's inner loop is a constant.

#![allow(
    clippy::needless_range_loop,
    reason = "register arrays read best with indices"
)]

use std::mem::MaybeUninit;

use crate::kernels::cpu::simd::{Isa, LINE, Line, Vector, prefetch, with_vector};

/// Owns a stack's memory, which starts unwritten.
pub(super) struct Panels {
    _lines: Vec<MaybeUninit<Line>>,
    pub view: View,
}

impl Panels {
    pub fn new(points: usize, rows: usize, channels: usize) -> Self {
        // An odd stride spreads a transform's points over the cache's sets.
        let point = (channels.div_ceil(LINE) * rows) | 1;
        let mut lines = Vec::<MaybeUninit<Line>>::with_capacity(points * point);
        Self {
            view: View {
                start: lines.as_mut_ptr().cast(),
                point,
                chunk: rows,
            },
            _lines: lines,
        }
    }
}

/// A place in a stack, with the strides in lines.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub start: *mut Line,
    pub point: usize,
    pub chunk: usize,
}

// SAFETY: only unsafe code can follow the pointer.
unsafe impl Send for View {}
unsafe impl Sync for View {}

impl View {
    #[inline(always)]
    pub fn at(self, chunk: usize, row: usize) -> Self {
        Self {
            start: self.start.wrapping_add(chunk * self.chunk + row),
            ..self
        }
    }

    #[inline(always)]
    fn at_point(self, point: usize) -> Self {
        Self {
            start: self.start.wrapping_add(point * self.point),
            ..self
        }
    }

    #[inline(always)]
    fn vector<V: Vector>(self, row: usize, index: usize) -> *mut V {
        self.at(index / V::PER_LINE, row)
            .start
            .cast::<V>()
            .wrapping_add(index % V::PER_LINE)
    }
}

/// `sums` = `left` · `right` at each point, or with `left` transposed. The sums have `rows` × `channels`.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub left: View,
    pub right: View,
    pub sums: View,
    pub points: usize,
    pub rows: usize,
    pub depth: usize,
    pub channels: usize,
    pub transposed: bool,
    /// Whether to add to the sums that are there.
    pub continues: bool,
}

impl Product {
    /// # Safety
    /// The factors must have been written, and no other thread may use the sums.
    pub unsafe fn run(self, isa: Isa) {
        unsafe { with_vector!(isa, multiply(self)) }
    }
}

/// The sums held at once take 12 of AVX2's 16 registers, 16 of AVX-512's 32, and 24 of NEON's 32.
#[inline(always)]
unsafe fn multiply<V: Vector>(product: Product) {
    unsafe {
        match (V::PER_LINE, product.transposed) {
            (1, false) => sweep::<V, 8, 2, false>(product),
            (1, true) => sweep::<V, 8, 2, true>(product),
            (2, false) => sweep::<V, 6, 2, false>(product),
            (2, true) => sweep::<V, 6, 2, true>(product),
            (_, false) => sweep::<V, 6, 4, false>(product),
            (_, true) => sweep::<V, 6, 4, true>(product),
        }
    }
}

#[inline(always)]
unsafe fn sweep<V: Vector, const ROWS: usize, const WIDTH: usize, const TRANSPOSED: bool>(
    product: Product,
) {
    let Product {
        left,
        right,
        sums,
        points,
        channels,
        ..
    } = product;
    let (chunks, at_once) = (channels.div_ceil(LINE), WIDTH / V::PER_LINE);
    for point in 0..points {
        for chunk in (0..chunks).step_by(at_once) {
            let (right, sums) = (
                right.at_point(point).at(chunk, 0),
                sums.at_point(point).at(chunk, 0),
            );
            let part = Product {
                left: left.at_point(point),
                right,
                sums,
                ..product
            };
            match at_once == 2 && chunk + 1 == chunks {
                true => unsafe { column::<V, ROWS, 1, TRANSPOSED>(part) },
                false => unsafe { column::<V, ROWS, WIDTH, TRANSPOSED>(part) },
            }
        }
    }
}

#[inline(always)]
unsafe fn column<V: Vector, const ROWS: usize, const WIDTH: usize, const TRANSPOSED: bool>(
    product: Product,
) {
    let mut row = 0;
    while row < product.rows {
        // Transposed, the rows are channels, and those held together must share a line.
        let left = if TRANSPOSED {
            (product.rows - row).min(LINE - row % LINE)
        } else {
            product.rows - row
        };
        row += unsafe {
            match left {
                _ if left >= ROWS && left != ROWS + 2 => {
                    block::<V, ROWS, WIDTH, TRANSPOSED>(product, row)
                }
                4.. => block::<V, 4, WIDTH, TRANSPOSED>(product, row),
                _ => block::<V, 1, WIDTH, TRANSPOSED>(product, row),
            }
        };
    }
}

/// Holds `ROWS` × `WIDTH` vectors of sums in registers through the whole depth. Returns `ROWS`.
///
/// A plain product goes on from the old sums, so cutting its depth into parts changes no bit. A
/// transposed one has a long sum over voxels, and rounds less by adding each part's own total.
#[inline(always)]
unsafe fn block<V: Vector, const ROWS: usize, const WIDTH: usize, const TRANSPOSED: bool>(
    Product {
        left,
        right,
        sums,
        depth,
        continues,
        ..
    }: Product,
    first_row: usize,
) -> usize {
    unsafe {
        let (mut held, sums) = ([[V::splat(0.0); WIDTH]; ROWS], sums.at(0, first_row));
        for row in 0..ROWS {
            for index in 0..WIDTH {
                prefetch(
                    sums.at_point(1)
                        .vector::<V>(row, index - index % V::PER_LINE),
                );
                if continues && !TRANSPOSED {
                    held[row][index] = *sums.vector(row, index);
                }
            }
        }
        if TRANSPOSED {
            let values = left
                .at(first_row / LINE, 0)
                .start
                .cast::<f32>()
                .add(first_row % LINE);
            for k in 0..depth {
                step(&mut held, values.add(k * LINE), 1, right.at(0, k));
            }
        } else {
            for chunk in 0..depth.div_ceil(LINE) {
                let (values, right) = (
                    left.at(chunk, first_row).start.cast::<f32>(),
                    right.at(0, chunk * LINE),
                );
                for k in 0..LINE.min(depth - chunk * LINE) {
                    step(&mut held, values.add(k), LINE, right.at(0, k));
                }
            }
        }
        for row in 0..ROWS {
            for index in 0..WIDTH {
                let sum = sums.vector::<V>(row, index);
                *sum = if continues && TRANSPOSED {
                    held[row][index].add(*sum)
                } else {
                    held[row][index]
                };
            }
        }
    }
    ROWS
}

#[inline(always)]
unsafe fn step<V: Vector, const ROWS: usize, const WIDTH: usize>(
    held: &mut [[V; WIDTH]; ROWS],
    values: *const f32,
    stride: usize,
    right: View,
) {
    unsafe {
        let mut factors = [V::splat(0.0); WIDTH];
        for index in 0..WIDTH {
            factors[index] = *right.vector(0, index);
        }
        for row in 0..ROWS {
            let value = V::splat(*values.add(row * stride));
            for index in 0..WIDTH {
                held[row][index] = value.mul_add(factors[index], held[row][index]);
            }
        }
    }
}
