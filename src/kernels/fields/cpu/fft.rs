//! The 3D real Fourier transform of a periodic cube of any side, from RustFFT's transforms of
//! lines.
//!
//! A program computes the input while its plane is in cache, so the input is never stored.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use rayon::prelude::*;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};

use super::interpreter::Interpreter;
use super::lane::Rows;
use super::{LEAST_WORK, fill_in_chunks, prefetch_range};

/// Columns that are transformed together. Transposed, they stay in the first-level cache.
const STRIP: usize = 8;

/// Returns the modes' real and imaginary parts, interleaved.
pub(super) fn forward(side: usize, cells: &Interpreter) -> Vec<f32> {
    let plans = Plans::of(side);
    let half = side / 2 + 1;
    let plane_length = 2 * side * half;

    let scratch = || (cells.registers(), Scratch::new(&plans));
    let mut modes = fill_in_chunks(
        side * plane_length,
        plane_length,
        scratch,
        |(registers, scratch), x, plane| {
            let mut rows: Vec<_> = complex(plane).chunks_mut(half).collect();
            cells.run(Rows::of_plane(x, side), registers, |block| {
                for (line, row) in block
                    .output(0)
                    .chunks(side)
                    .zip(&mut rows[block.rows_before..])
                {
                    scratch.line.copy_from_slice(line);
                    plans
                        .real_forward
                        .process_with_scratch(&mut scratch.line, row, &mut scratch.for_plans)
                        .expect("the buffers have the plan's lengths");
                }
            });
            transform_columns(&*plans.forward, &mut rows, scratch);
        },
    );

    rows_across(&mut modes, side)
        .par_iter_mut()
        .with_min_len(LEAST_WORK.div_ceil(plane_length))
        .for_each_init(
            || Scratch::new(&plans),
            |scratch, rows| transform_columns(&*plans.forward, rows, scratch),
        );
    modes
}

/// Takes a program with the modes' real and imaginary parts, and divides the result by N³.
pub(super) fn inverse(side: usize, modes: &Interpreter) -> Vec<f32> {
    let plans = Plans::of(side);
    let half = side / 2 + 1;
    let sheet_length = 2 * side * half;

    // A sheet has the rows of one y, and is transformed along x as soon as it is made.
    let scratch = || (modes.registers(), Scratch::new(&plans));
    let mut sheets = fill_in_chunks(
        side * sheet_length,
        sheet_length,
        scratch,
        |(registers, scratch), y, sheet| {
            let rows = Rows {
                first: y,
                step: side,
                count: side,
            };
            modes.write(rows, registers, sheet);
            let mut rows: Vec<_> = complex(sheet).chunks_mut(half).collect();
            transform_columns(&*plans.inverse, &mut rows, scratch);
        },
    );

    let planes: Vec<_> = rows_across(&mut sheets, side)
        .into_iter()
        .map(Mutex::new)
        .collect();
    let scale = 1.0 / side.pow(3) as f32;
    fill_in_chunks(
        side.pow(3),
        side * side,
        || Scratch::new(&plans),
        |scratch, x, cells| {
            let mut rows = planes[x].lock().expect("each plane has one thread");
            transform_columns(&*plans.inverse, &mut rows, scratch);
            for (row, line) in rows.iter_mut().zip(cells.chunks_mut(side)) {
                // A real line has no imaginary part here, and realfft refuses even a rounding
                // error.
                row[0].im = 0.0;
                if side.is_multiple_of(2) {
                    row[half - 1].im = 0.0;
                }
                plans
                    .real_inverse
                    .process_with_scratch(row, line, &mut scratch.for_plans)
                    .expect("the buffers have the plan's lengths");
                for value in line {
                    *value *= scale;
                }
            }
        },
    )
}

struct Plans {
    real_forward: Arc<dyn RealToComplex<f32>>,
    real_inverse: Arc<dyn ComplexToReal<f32>>,
    forward: Arc<dyn Fft<f32>>,
    inverse: Arc<dyn Fft<f32>>,
}

impl Plans {
    fn of(side: usize) -> Arc<Self> {
        static PLANS: LazyLock<Mutex<HashMap<usize, Arc<Plans>>>> = LazyLock::new(Mutex::default);
        let mut plans = PLANS.lock().expect("planning does not panic");
        plans
            .entry(side)
            .or_insert_with(|| Arc::new(Self::new(side)))
            .clone()
    }

    fn new(side: usize) -> Self {
        let mut real = RealFftPlanner::new();
        let mut complex = FftPlanner::new();
        Self {
            real_forward: real.plan_fft_forward(side),
            real_inverse: real.plan_fft_inverse(side),
            forward: complex.plan_fft_forward(side),
            inverse: complex.plan_fft_inverse(side),
        }
    }
}

/// One thread's working space.
struct Scratch {
    line: Vec<f32>,
    strip: Vec<Complex32>,
    for_plans: Vec<Complex32>,
}

impl Scratch {
    fn new(plans: &Plans) -> Self {
        let side = plans.forward.len();
        let longest = plans
            .real_forward
            .get_scratch_len()
            .max(plans.real_inverse.get_scratch_len())
            .max(plans.forward.get_inplace_scratch_len())
            .max(plans.inverse.get_inplace_scratch_len());
        Self {
            line: vec![0.0; side],
            strip: vec![Complex32::ZERO; STRIP * side],
            for_plans: vec![Complex32::ZERO; longest],
        }
    }
}

fn complex(parts: &mut [f32]) -> &mut [Complex32] {
    // SAFETY: a Complex32 is two f32 in C's layout, with the alignment of one.
    unsafe { std::slice::from_raw_parts_mut(parts.as_mut_ptr().cast(), parts.len() / 2) }
}

/// Regroups a cube of modes, so that entry i holds row i of every plane.
fn rows_across(modes: &mut [f32], side: usize) -> Vec<Vec<&mut [Complex32]>> {
    let mut across: Vec<Vec<_>> = (0..side).map(|_| Vec::with_capacity(side)).collect();
    for (index, row) in complex(modes).chunks_mut(side / 2 + 1).enumerate() {
        across[index % side].push(row);
    }
    across
}

fn transform_columns(fft: &dyn Fft<f32>, rows: &mut [&mut [Complex32]], scratch: &mut Scratch) {
    let width = rows[0].len();
    // Rows move two at a time, which halves the strip's loads and stores.
    let in_strips = if rows.len().is_multiple_of(2) {
        width / STRIP * STRIP
    } else {
        0
    };
    for start in (0..in_strips).step_by(STRIP) {
        transform_strip::<2, STRIP>(fft, rows, start, scratch);
    }
    for start in in_strips..width {
        transform_strip::<1, 1>(fft, rows, start, scratch);
    }
}

/// Transposes the columns from `start` into the scratch, transforms them there and puts them back.
fn transform_strip<const ROWS: usize, const COLUMNS: usize>(
    fft: &dyn Fft<f32>,
    rows: &mut [&mut [Complex32]],
    start: usize,
    scratch: &mut Scratch,
) {
    let strip = scratch.strip[..COLUMNS * rows.len()]
        .as_chunks_mut::<ROWS>()
        .0;
    let groups = rows.as_chunks_mut::<ROWS>().0;
    let length = groups.len();

    for (index, group) in groups.iter().enumerate() {
        // The rows may lie a plane apart, where the processor does not foresee the next strips.
        for row in group {
            prefetch_range(row, start + 2 * STRIP, 1);
        }
        let block = group.each_ref().map(|row| {
            *row[start..]
                .first_chunk::<COLUMNS>()
                .expect("the strip fits")
        });
        for column in 0..COLUMNS {
            strip[column * length + index] = std::array::from_fn(|row| block[row][column]);
        }
    }

    fft.process_with_scratch(strip.as_flattened_mut(), &mut scratch.for_plans);

    for (index, group) in groups.iter_mut().enumerate() {
        let block: [_; COLUMNS] = std::array::from_fn(|column| strip[column * length + index]);
        for (place, row) in group.iter_mut().enumerate() {
            let values: [_; COLUMNS] = std::array::from_fn(|column| block[column][place]);
            *row[start..].first_chunk_mut().expect("the strip fits") = values;
        }
    }
}
