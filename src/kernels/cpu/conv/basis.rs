//! The form in which a convolution is a stack of matrix products.

use std::ops::Range;

use super::ends::{Sink, Source};
use super::panels::View;
use crate::kernels::cpu::simd::{Isa, Line};

/// A volume cut into blocks, each with a matrix for each point. Its rows are places, and its columns channels.
///
/// # Safety
/// A view or pointer that a method fills must have room, for this thread alone. One that it reads must
/// have been written.
pub(super) trait Basis: Sync {
    const TAPS: usize;
    const POINTS: usize;
    const MAX_ROWS: usize;

    fn blocks(&self) -> usize;
    fn rows(&self, block: usize) -> usize;

    unsafe fn read_inputs(
        &self,
        isa: Isa,
        block: usize,
        x: &Source,
        channels: Range<usize>,
        to: View,
    );
    unsafe fn write_outputs(
        &self,
        isa: Isa,
        block: usize,
        sink: &Sink,
        channels: Range<usize>,
        sums: View,
    );
    /// The adjoint of [`Self::write_outputs`].
    unsafe fn read_gradients(
        &self,
        isa: Isa,
        block: usize,
        gradient: &Source,
        channels: Range<usize>,
        to: View,
    );

    /// From a line for each tap to a line for each point.
    unsafe fn spread_taps(isa: Isa, taps: *mut Line, to: View);
    /// Its adjoint.
    unsafe fn gather_taps(isa: Isa, from: View, taps: *mut Line);
}

/// For a 1³ kernel: one point, and a row for each voxel. No block spans two samples.
pub(super) struct Pointwise {
    samples: usize,
    voxels_per_sample: usize,
}

impl Pointwise {
    pub fn new([samples, x, y, z, _]: [usize; 5]) -> Self {
        Self {
            samples,
            voxels_per_sample: x * y * z,
        }
    }

    fn blocks_per_sample(&self) -> usize {
        self.voxels_per_sample.div_ceil(Self::MAX_ROWS)
    }

    fn place(&self, block: usize) -> (usize, Range<usize>) {
        let (sample, first) = (
            block / self.blocks_per_sample(),
            block % self.blocks_per_sample() * Self::MAX_ROWS,
        );
        let start = sample * self.voxels_per_sample;
        (
            sample,
            start + first..start + self.voxels_per_sample.min(first + Self::MAX_ROWS),
        )
    }
}

impl Basis for Pointwise {
    const TAPS: usize = 1;
    const POINTS: usize = 1;
    const MAX_ROWS: usize = 72;

    fn blocks(&self) -> usize {
        self.samples * self.blocks_per_sample()
    }

    fn rows(&self, block: usize) -> usize {
        self.place(block).1.len()
    }

    unsafe fn read_inputs(
        &self,
        isa: Isa,
        block: usize,
        x: &Source,
        channels: Range<usize>,
        to: View,
    ) {
        assert!(
            !x.upsampled,
            "a 1³ convolution is cheaper before upsampling"
        );
        let (sample, voxels) = self.place(block);
        unsafe { x.read(isa, sample, &Vec::from_iter(voxels), channels, to) }
    }

    unsafe fn write_outputs(
        &self,
        isa: Isa,
        block: usize,
        sink: &Sink,
        channels: Range<usize>,
        sums: View,
    ) {
        let (sample, voxels) = self.place(block);
        unsafe { sink.write(isa, sample, &Vec::from_iter(voxels), channels, sums) }
    }

    unsafe fn read_gradients(
        &self,
        isa: Isa,
        block: usize,
        gradient: &Source,
        channels: Range<usize>,
        to: View,
    ) {
        unsafe { self.read_inputs(isa, block, gradient, channels, to) }
    }

    unsafe fn spread_taps(_: Isa, taps: *mut Line, to: View) {
        unsafe { to.start.write(taps.read()) }
    }

    unsafe fn gather_taps(_: Isa, from: View, taps: *mut Line) {
        unsafe { taps.write(from.start.read()) }
    }
}
