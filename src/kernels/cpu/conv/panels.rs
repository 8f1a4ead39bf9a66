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
        let point_stride = (channels.div_ceil(LINE) * rows) | 1;
        let mut lines = Vec::<MaybeUninit<Line>>::with_capacity(points * point_stride);
        let view = View {
            start: lines.as_mut_ptr().cast(),
            point_stride,
            chunk_stride: rows,
        };
        Self {
            _lines: lines,
            view,
        }
    }
}

/// A thread's room for a convolution: the factor that threads do not share, and the sums.
pub(super) struct Scratch {
    pub factor: Panels,
    pub sums: Panels,
}

/// A thread's room for a weight gradient: one block of each factor, and the sums.
pub(super) struct GradientScratch {
    pub x: Panels,
    pub gradient: Panels,
    pub sums: Panels,
}

/// A place in a stack, with the strides in lines.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub start: *mut Line,
    pub point_stride: usize,
    chunk_stride: usize,
}

// SAFETY: only unsafe code can follow the pointer.
unsafe impl Send for View {}
unsafe impl Sync for View {}

impl View {
    /// Moves on by some chunks and rows.
    #[inline(always)]
    pub fn at(self, chunk: usize, row: usize) -> Self {
        Self {
            start: self.start.wrapping_add(chunk * self.chunk_stride + row),
            ..self
        }
    }

    #[inline(always)]
    fn at_point(self, point: usize) -> Self {
        Self {
            start: self.start.wrapping_add(point * self.point_stride),
            ..self
        }
    }

    /// Points to a row's vector of this `index`, which counts on through the chunks.
    #[inline(always)]
    fn vector<V: Vector>(self, row: usize, index: usize) -> *mut V {
        let line = self.at(index / V::PER_LINE, row).start;
        line.cast::<V>().wrapping_add(index % V::PER_LINE)
    }
}

/// The product `sums` = `left` · `right` at each point. The sums have `rows` × `channels`.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub left: View,
    pub right: View,
    pub sums: View,
    pub points: usize,
    pub rows: usize,
    /// The number of terms in each sum.
    pub depth: usize,
    pub channels: usize,
    /// Whether `left` is transposed first.
    pub transposed: bool,
    /// Whether to add to the sums that are there.
    pub continues: bool,
}

impl Product {
    /// Computes the sums.
    ///
    /// # Safety
    /// The factors must have been written, and no other thread may use the sums.
    pub unsafe fn run(self, isa: Isa) {
        unsafe { with_vector!(isa, multiply(self)) }
    }
}

/// Chooses how many rows and vectors of sums to hold in registers at once.
#[inline(always)]
unsafe fn multiply<V: Vector>(product: Product) {
    unsafe {
        match (V::PER_LINE, product.transposed) {
            // These take 16 of AVX-512's 32 registers.
            (1, false) => sweep::<V, 8, 2, false>(product),
            (1, true) => sweep::<V, 8, 2, true>(product),
            // These take 12 of AVX2's 16.
            (2, false) => sweep::<V, 6, 2, false>(product),
            (2, true) => sweep::<V, 6, 2, true>(product),
            // These take 24 of NEON's 32.
            (_, false) => sweep::<V, 6, 4, false>(product),
            (_, true) => sweep::<V, 6, 4, true>(product),
        }
    }
}

/// Goes through the points, and through each one's channels in columns of `WIDTH` vectors.
#[inline(always)]
unsafe fn sweep<V: Vector, const ROWS: usize, const WIDTH: usize, const TRANSPOSED: bool>(
    product: Product,
) {
    let chunks = product.channels.div_ceil(LINE);
    let chunks_at_once = WIDTH / V::PER_LINE;
    for point in 0..product.points {
        for chunk in (0..chunks).step_by(chunks_at_once) {
            let part = Product {
                left: product.left.at_point(point),
                right: product.right.at_point(point).at(chunk, 0),
                sums: product.sums.at_point(point).at(chunk, 0),
                ..product
            };
            let is_odd_one_out = chunks_at_once == 2 && chunk + 1 == chunks;
            if is_odd_one_out {
                unsafe { column::<V, ROWS, 1, TRANSPOSED>(part) }
            } else {
                unsafe { column::<V, ROWS, WIDTH, TRANSPOSED>(part) }
            }
        }
    }
}

/// Goes down one column in the tallest blocks that fit.
#[inline(always)]
unsafe fn column<V: Vector, const ROWS: usize, const WIDTH: usize, const TRANSPOSED: bool>(
    product: Product,
) {
    let mut row = 0;
    while row < product.rows {
        let mut available = product.rows - row;
        if TRANSPOSED {
            // The rows are then channels, and those held together must share a line.
            available = available.min(LINE - row % LINE);
        }

        // Two rows that were left over would have to go one at a time.
        let takes_full_block = available >= ROWS && available != ROWS + 2;
        row += if takes_full_block {
            unsafe { block::<V, ROWS, WIDTH, TRANSPOSED>(product, row) }
        } else if available >= 4 {
            unsafe { block::<V, 4, WIDTH, TRANSPOSED>(product, row) }
        } else {
            unsafe { block::<V, 1, WIDTH, TRANSPOSED>(product, row) }
        };
    }
}

/// Holds `ROWS` × `WIDTH` vectors of sums in registers through the whole depth. Returns `ROWS`.
///
/// A plain product goes on from the old sums, so cutting its depth into parts changes no bit. A
/// transposed one has a long sum over voxels, and rounds less by adding each part's own total.
#[inline(always)]
unsafe fn block<V: Vector, const ROWS: usize, const WIDTH: usize, const TRANSPOSED: bool>(
    product: Product,
    first_row: usize,
) -> usize {
    let Product {
        left,
        right,
        depth,
        continues,
        ..
    } = product;
    let sums = product.sums.at(0, first_row);
    unsafe {
        let mut held = [[V::splat(0.0); WIDTH]; ROWS];
        for row in 0..ROWS {
            for index in 0..WIDTH {
                let line_start = index - index % V::PER_LINE;
                prefetch(sums.at_point(1).vector::<V>(row, line_start));
                if continues && !TRANSPOSED {
                    held[row][index] = *sums.vector(row, index);
                }
            }
        }

        if TRANSPOSED {
            let first_line = left.at(first_row / LINE, 0).start;
            let values = first_line.cast::<f32>().add(first_row % LINE);
            for k in 0..depth {
                add_outer_product(&mut held, values.add(k * LINE), 1, right.at(0, k));
            }
        } else {
            for chunk in 0..depth.div_ceil(LINE) {
                let values = left.at(chunk, first_row).start.cast::<f32>();
                let right = right.at(0, chunk * LINE);
                for k in 0..LINE.min(depth - chunk * LINE) {
                    add_outer_product(&mut held, values.add(k), LINE, right.at(0, k));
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

/// Adds one term to each sum: a column of `values`, which lie `stride` apart, times a row of
/// `right`.
#[inline(always)]
unsafe fn add_outer_product<V: Vector, const ROWS: usize, const WIDTH: usize>(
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
