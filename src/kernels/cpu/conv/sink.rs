//! The convolution's stores, and the steps that are fused into them.

#![allow(clippy::needless_range_loop, reason = "several lines share each index")]

use std::ops::Range;

use super::panels::View;
use super::source::OUTSIDE;
use crate::kernels::cpu::output::Output;
use crate::kernels::cpu::simd::{Isa, LINE, Line, prefetch};
use crate::kernels::cpu::volume::Volume;

/// Stores scale · (sums + bias + addend).
pub(super) struct Sink<'a> {
    pub output: Output,
    /// Holds one value for each channel.
    pub bias: &'a [f32],
    /// Has the result's shape, or one voxel for each sample.
    pub addend: Option<Volume<'a>>,
    pub scale: f32,
}

impl Sink<'_> {
    /// Starts to fetch the memory that [`Self::write`] will touch.
    pub fn prepare(&self, voxels: &[usize], channels: Range<usize>) {
        let whole_addend = self.addend.filter(|addend| addend.voxels_per_sample() > 1);
        for &voxel in voxels.iter().filter(|&&voxel| voxel != OUTSIDE) {
            for channel in channels.clone().step_by(LINE) {
                let index = voxel * self.bias.len() + channel;
                prefetch(self.output.address(index));
                if let Some(addend) = whole_addend {
                    prefetch(addend.values.address(index));
                }
            }
        }
    }

    /// Writes `channels` of one sample's `voxels` from a row each.
    ///
    /// # Safety
    /// `sums` must have been written, and no other thread may be given these voxels and channels.
    pub unsafe fn write(
        &self,
        isa: Isa,
        sample: usize,
        voxels: &[usize],
        channels: Range<usize>,
        sums: View,
    ) {
        isa.run(
            #[inline(always)]
            |_| {
                for (chunk, first) in channels.clone().step_by(LINE).enumerate() {
                    let sums = sums.at(chunk, 0).start;
                    // The common counts are spelled out, since a constant count unrolls.
                    match channels.end - first {
                        LINE.. => unsafe { self.write_chunk(sample, voxels, first, LINE, sums) },
                        8 => unsafe { self.write_chunk(sample, voxels, first, 8, sums) },
                        count => unsafe { self.write_chunk(sample, voxels, first, count, sums) },
                    }
                }
            },
        );
    }

    /// Writes `count` channels from `first` on, from a line of `sums` for each voxel.
    #[inline(always)]
    unsafe fn write_chunk(
        &self,
        sample: usize,
        voxels: &[usize],
        first: usize,
        count: usize,
        sums: *const Line,
    ) {
        let channels = self.bias.len();
        let bias = Line::padded(&self.bias[first..][..count]);
        let addend = self.addend.map(|addend| addend.values);
        let is_addend_per_sample = self
            .addend
            .is_some_and(|addend| addend.voxels_per_sample() == 1);

        let mut added = [0.0; LINE];
        for (row, &voxel) in voxels.iter().enumerate() {
            if voxel == OUTSIDE {
                continue;
            }
            if let Some(addend) = addend {
                let addend_voxel = if is_addend_per_sample { sample } else { voxel };
                addend.copy(addend_voxel * channels + first, &mut added[..count]);
            }

            let mut line = unsafe { sums.add(row).read().0 };
            for lane in 0..LINE {
                line[lane] = (line[lane] + added[lane] + bias.0[lane]) * self.scale;
            }
            unsafe { self.output.write(voxel * channels + first, &line[..count]) };
        }
    }
}
