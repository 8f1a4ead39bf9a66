//! The form in which a convolution is a stack of matrix products.

use std::ops::Range;

use super::panels::View;
use super::sink::Sink;
use super::source::Source;
use crate::kernels::cpu::simd::{Isa, Line};

/// The most taps that any basis has.
pub(super) const MAX_TAPS: usize = 27;

/// A volume cut into blocks, each with a matrix for each point of the basis.
///
/// A matrix has a row for each place in the block, and a column for each channel.
///
/// # Safety
/// A view or pointer that a method fills must have room, for this thread alone. One that it reads
/// must have been written.
pub(super) trait Basis: Sync {
    /// How many weights the kernel has between one input and one output channel.
    const TAPS: usize;
    /// How many matrix products make up the convolution.
    const POINTS: usize;
    /// The most rows that a block has.
    const MAX_ROWS: usize;

    fn blocks(&self) -> usize;

    fn rows(&self, block: usize) -> usize;

    /// Counts the rows of all blocks before this one.
    fn rows_before(&self, block: usize) -> usize {
        (0..block).map(|earlier| self.rows(earlier)).sum()
    }

    /// Transforms some `channels` of a block of the input to the basis.
    unsafe fn read_inputs(
        &self,
        isa: Isa,
        block: usize,
        x: &Source,
        channels: Range<usize>,
        to: View,
    );

    /// Transforms some `channels` of a block's sums back to voxels, and stores them.
    unsafe fn write_outputs(
        &self,
        isa: Isa,
        block: usize,
        sink: &Sink,
        channels: Range<usize>,
        sums: View,
    );

    /// Transforms a block of the output's gradient, by the adjoint of [`Self::write_outputs`].
    unsafe fn read_gradients(
        &self,
        isa: Isa,
        block: usize,
        gradient: &Source,
        channels: Range<usize>,
        to: View,
    );

    /// Transforms a line of weights for each tap to a line for each point.
    unsafe fn spread_taps(isa: Isa, taps: *mut Line, to: View);

    /// Transforms the weights' gradient back to taps, by the adjoint of [`Self::spread_taps`].
    unsafe fn gather_taps(isa: Isa, from: View, taps: *mut Line);
}

/// The basis of a 1³ kernel: one point, and a row for each voxel. No block spans two samples.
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

    fn sample(&self, block: usize) -> usize {
        block / self.blocks_per_sample()
    }

    /// A block's voxels, numbered through the whole batch.
    fn voxels(&self, block: usize) -> Range<usize> {
        let sample_start = self.sample(block) * self.voxels_per_sample;
        let first = block % self.blocks_per_sample() * Self::MAX_ROWS;
        let end = self.voxels_per_sample.min(first + Self::MAX_ROWS);
        sample_start + first..sample_start + end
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
        self.voxels(block).len()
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
        let voxels: Vec<usize> = self.voxels(block).collect();
        unsafe { x.read(isa, self.sample(block), &voxels, channels, to) }
    }

    unsafe fn write_outputs(
        &self,
        isa: Isa,
        block: usize,
        sink: &Sink,
        channels: Range<usize>,
        sums: View,
    ) {
        let voxels: Vec<usize> = self.voxels(block).collect();
        unsafe { sink.write(isa, self.sample(block), &voxels, channels, sums) }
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
