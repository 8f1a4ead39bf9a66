//! An output buffer that threads fill in place, with no pass to zero it first.

use std::ops::Range;

use rayon::prelude::*;

use super::volume::{Storage, narrow};

/// A task of [`collect_pieces`] fills about this many values at least, to repay its start.
const MIN_VALUES_PER_TASK: usize = 1 << 13;

/// A buffer that is being written, from f32 values, by several threads at once.
pub(super) struct Output {
    /// Owns the memory. Its length stays zero until [`Self::finish`].
    buffer: Buffer,
    start: *mut u8,
    length: usize,
}

// SAFETY: `write` obliges its callers to keep to ranges of their own.
unsafe impl Sync for Output {}

impl Output {
    pub fn new(length: usize, storage: Storage) -> Self {
        let mut buffer = match storage {
            Storage::F32 => Buffer::F32(Vec::with_capacity(length)),
            Storage::Bf16 => Buffer::Bf16(Vec::with_capacity(length)),
        };
        let start = match &mut buffer {
            Buffer::F32(values) => values.as_mut_ptr().cast(),
            Buffer::Bf16(values) => values.as_mut_ptr().cast(),
        };
        Self {
            buffer,
            start,
            length,
        }
    }

    /// Stores `values` from `offset` on.
    ///
    /// # Safety
    /// No other thread may write this range.
    #[inline(always)]
    pub unsafe fn write(&self, offset: usize, values: &[f32]) {
        assert!(offset + values.len() <= self.length);
        match self.buffer {
            Buffer::F32(_) => unsafe {
                let to = self.start.cast::<f32>().add(offset);
                to.copy_from_nonoverlapping(values.as_ptr(), values.len());
            },
            Buffer::Bf16(_) => unsafe {
                let to = self.start.cast::<u16>().add(offset);
                write_narrowed(to, values);
            },
        }
    }

    /// Returns a value's address, for prefetching. `index` may lie anywhere.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *const u8 {
        let value_bytes = match self.buffer {
            Buffer::F32(_) => size_of::<f32>(),
            Buffer::Bf16(_) => size_of::<u16>(),
        };
        self.start.wrapping_add(index.wrapping_mul(value_bytes))
    }

    /// Hands over the finished values.
    ///
    /// # Safety
    /// Every element must have been written.
    pub unsafe fn finish(mut self) -> Buffer {
        match &mut self.buffer {
            Buffer::F32(values) => unsafe { values.set_len(self.length) },
            Buffer::Bf16(values) => unsafe { values.set_len(self.length) },
        }
        self.buffer
    }
}

#[inline(always)]
unsafe fn write_narrowed(to: *mut u16, values: &[f32]) {
    for (index, &value) in values.iter().enumerate() {
        unsafe { to.add(index).write(narrow(value)) }
    }
}

/// Builds a buffer in parallel pieces. `fill` gets a piece's range and must overwrite the slice.
pub(super) fn collect_pieces(
    length: usize,
    piece: usize,
    storage: Storage,
    fill: impl Fn(Range<usize>, &mut [f32]) + Sync,
) -> Buffer {
    let output = Output::new(length, storage);
    (0..length.div_ceil(piece))
        .into_par_iter()
        .with_min_len(MIN_VALUES_PER_TASK / piece)
        .for_each_init(
            || vec![0.0; piece],
            |values, index| {
                let range = index * piece..length.min((index + 1) * piece);
                let values = &mut values[..range.len()];
                fill(range.clone(), values);
                // SAFETY: the pieces are disjoint.
                unsafe { output.write(range.start, values) };
            },
        );
    // SAFETY: the pieces cover the buffer.
    unsafe { output.finish() }
}

/// A kernel's result, as it is stored.
pub(super) enum Buffer {
    F32(Vec<f32>),
    Bf16(Vec<u16>),
}

impl From<Vec<f32>> for Buffer {
    fn from(values: Vec<f32>) -> Self {
        Self::F32(values)
    }
}

impl Buffer {
    pub fn into_f32(self) -> Vec<f32> {
        let Self::F32(values) = self else {
            panic!("this buffer was made in f32")
        };
        values
    }
}
