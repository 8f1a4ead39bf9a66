//! Passes over a volume in strips of several voxels. Coefficients that depend on the channel are
//! repeated to a strip's length, so that the loops vectorise whatever the channel count.

use std::ops::Range;

use rayon::prelude::*;

use super::output::{Buffer, collect_pieces};
use super::simd::{Isa, Math};
use super::volume::Volume;

/// Strips hold whole voxels, and none spans two samples.
pub(super) struct Strips<'a> {
    isa: Isa,
    x: Volume<'a>,
    length: usize,
    per_sample: usize,
}

impl<'a> Strips<'a> {
    /// Strips summed in f32 before the sum moves to f64.
    const PER_TASK: usize = 64;

    pub fn new(isa: Isa, x: Volume<'a>) -> Self {
        let voxels = x.voxels_per_sample();
        let strip_voxels = (1..=(512 / x.channels()).max(1))
            .rfind(|&count| voxels.is_multiple_of(count))
            .unwrap_or(1);
        Self {
            isa,
            x,
            length: strip_voxels * x.channels(),
            per_sample: voxels / strip_voxels,
        }
    }

    /// From `[sample][channel]` to a strip for each sample.
    pub fn repeat(&self, values: &[f32]) -> Vec<Vec<f32>> {
        values
            .chunks(self.x.channels())
            .map(|voxel| voxel.repeat(self.length / voxel.len()))
            .collect()
    }

    /// A volume like this one. `fill` gets a strip's sample and range.
    pub fn map(&self, fill: impl Fn(Math, usize, Range<usize>, &mut [f32]) + Sync) -> Buffer {
        collect_pieces(
            self.x.voxels() * self.x.channels(),
            self.length,
            self.x.values.storage(),
            |range, output| {
                let sample = range.start / (self.length * self.per_sample);
                self.isa.run(
                    #[inline(always)]
                    |math| fill(math, sample, range, output),
                );
            },
        )
    }

    /// Two sums for each `[sample][channel]`. `add` adds a strip's terms to the first two slices, and may use the third.
    pub fn channel_sums(
        &self,
        add: impl Fn(Math, usize, Range<usize>, [&mut [f32]; 3]) + Sync,
    ) -> Vec<[f64; 2]> {
        let (channels, tasks_per_sample) =
            (self.x.channels(), self.per_sample.div_ceil(Self::PER_TASK));
        let task = |task: usize| {
            let (sample, first) = (
                task / tasks_per_sample,
                task % tasks_per_sample * Self::PER_TASK,
            );
            let [mut a, mut b, mut spare] = [(); 3].map(|()| vec![0.0; self.length]);
            self.isa.run(
                #[inline(always)]
                |math| {
                    for strip in first..self.per_sample.min(first + Self::PER_TASK) {
                        let start = (sample * self.per_sample + strip) * self.length;
                        add(
                            math,
                            sample,
                            start..start + self.length,
                            [&mut a, &mut b, &mut spare],
                        );
                    }
                },
            );
            let mut sums = vec![[0.0; 2]; channels];
            for (a, b) in a.chunks(channels).zip(b.chunks(channels)) {
                for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
                    *sum = [sum[0] + f64::from(*a), sum[1] + f64::from(*b)];
                }
            }
            sums
        };
        let partial: Vec<_> = (0..self.x.dims[0] * tasks_per_sample)
            .into_par_iter()
            .map(task)
            .collect();
        let mut totals = vec![[0.0; 2]; self.x.dims[0] * channels];
        for (task, sums) in partial.into_iter().enumerate() {
            for (total, sum) in totals[task / tasks_per_sample * channels..]
                .iter_mut()
                .zip(sums)
            {
                *total = [total[0] + sum[0], total[1] + sum[1]];
            }
        }
        totals
    }

    /// Σx and Σx².
    pub fn moments(&self) -> Vec<[f64; 2]> {
        self.channel_sums(
            #[inline(always)]
            |math, _, range, [sums, squares, _]| {
                for ((&x, sum), square) in self.x.values.slice(range).iter().zip(sums).zip(squares)
                {
                    *sum += x;
                    *square = math.mul_add(x, x, *square);
                }
            },
        )
    }
}
