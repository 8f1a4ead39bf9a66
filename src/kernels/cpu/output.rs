//! An output buffer that threads fill in place, with no pass to zero it first.

use std::ops::Range;

use rayon::prelude::*;

pub(super) struct Output {
    values: Vec<f32>,
    start: *mut f32,
    length: usize,
}

// SAFETY: `write` obliges its callers to keep to ranges of their own.
unsafe impl Sync for Output {}

impl Output {
    pub fn new(length: usize) -> Self {
        let mut values = Vec::with_capacity(length);
        Self { start: values.as_mut_ptr(), values, length }
    }

    /// # Safety
    /// No other thread may write this range.
    #[inline(always)]
    pub unsafe fn write(&self, offset: usize, values: &[f32]) {
        assert!(offset + values.len() <= self.length);
        unsafe { self.start.add(offset).copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }

    /// # Safety
    /// Every element must have been written.
    pub unsafe fn finish(mut self) -> Vec<f32> {
        unsafe { self.values.set_len(self.length) };
        self.values
    }
}

/// Builds a vector in parallel pieces. `fill` gets a piece's range and must overwrite the slice.
pub(super) fn collect_pieces(length: usize, piece: usize, fill: impl Fn(Range<usize>, &mut [f32]) + Sync) -> Vec<f32> {
    let output = Output::new(length);
    (0..length.div_ceil(piece)).into_par_iter().with_min_len((1 << 14) / piece).for_each_init(
        || vec![0.0; piece],
        |values, index| {
            let range = index * piece..length.min((index + 1) * piece);
            let values = &mut values[..range.len()];
            fill(range.clone(), values);
            // SAFETY: the pieces are disjoint.
            unsafe { output.write(range.start, values) };
        },
    );
    // SAFETY: the pieces cover the vector.
    unsafe { output.finish() }
}
