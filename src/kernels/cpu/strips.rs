//! Passes over a volume in strips of several voxels.
//!
//! Coefficients that depend on the channel are repeated to a strip's length, so that the loops
//! vectorise whatever the channel count.

use std::ops::Range;

use rayon::prelude::*;

use super::output::{Buffer, collect_pieces};
use super::simd::{Isa, Math};
use super::volume::Volume;

/// A strip has at most this many values, unless a single voxel has more.
const MAX_LENGTH: usize = 512;
/// A task sums this many strips in f32, before its sums move to f64.
const STRIPS_PER_TASK: usize = 64;

/// A volume cut into equal strips. Each holds whole voxels, and none spans two samples.
pub(super) struct Strips<'a> {
    isa: Isa,
    x: Volume<'a>,
    /// The number of values in a strip.
    length: usize,
    per_sample: usize,
}

/// Two sums over voxels: of some term, and of the same term times a weight.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub plain: f64,
    pub weighted: f64,
}

/// A task's running [`Sums`], with one of each for every place in a strip.
pub(super) struct RunningSums<'a> {
    pub plain: &'a mut [f32],
    pub weighted: &'a mut [f32],
    /// Room for a strip of terms, for any use.
    pub scratch: &'a mut [f32],
}

impl<'a> Strips<'a> {
    pub fn new(isa: Isa, x: Volume<'a>) -> Self {
        let voxels = x.voxels_per_sample();
        let most_voxels = (MAX_LENGTH / x.channels()).max(1);
        let strip_voxels = (1..=most_voxels)
            .rfind(|&count| voxels.is_multiple_of(count))
            .unwrap_or(1);
        Self {
            isa,
            x,
            length: strip_voxels * x.channels(),
            per_sample: voxels / strip_voxels,
        }
    }

    /// Repeats values `[sample][channel]` to make one strip for each sample.
    pub fn repeat(&self, values: &[f32]) -> Vec<Vec<f32>> {
        let channels = self.x.channels();
        values
            .chunks(channels)
            .map(|voxel| voxel.repeat(self.length / channels))
            .collect()
    }

    /// Makes a volume of the same shape. `fill` gets each strip's sample and range.
    pub fn map(&self, fill: impl Fn(Math, usize, Range<usize>, &mut [f32]) + Sync) -> Buffer {
        collect_pieces(
            self.x.length(),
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

    /// Computes Σx and Σx² for each `[sample][channel]`.
    pub fn moments(&self) -> Vec<Sums> {
        self.channel_sums(
            #[inline(always)]
            |math, _, range, sums| {
                let values = self.x.values.slice(range);
                for ((&x, sum), square) in values.iter().zip(sums.plain).zip(sums.weighted) {
                    *sum += x;
                    *square = math.mul_add(x, x, *square);
                }
            },
        )
    }

    /// Computes the sums for each `[sample][channel]`.
    ///
    /// `add` gets each strip's sample and range, and adds its terms to the running sums.
    pub fn channel_sums(
        &self,
        add: impl Fn(Math, usize, Range<usize>, RunningSums) + Sync,
    ) -> Vec<Sums> {
        let tasks_per_sample = self.per_sample.div_ceil(STRIPS_PER_TASK);
        let run_task = |task: usize| {
            let first = task % tasks_per_sample * STRIPS_PER_TASK;
            let strips = first..self.per_sample.min(first + STRIPS_PER_TASK);
            self.sum_strips(task / tasks_per_sample, strips, &add)
        };
        let tasks = self.x.samples() * tasks_per_sample;
        let by_task: Vec<_> = (0..tasks).into_par_iter().map(run_task).collect();

        // Adding the tasks in order gives one answer for any thread count.
        let channels = self.x.channels();
        let mut totals = vec![Sums::default(); self.x.samples() * channels];
        for (task, by_channel) in by_task.into_iter().enumerate() {
            let sample = task / tasks_per_sample;
            for (total, sums) in totals[sample * channels..].iter_mut().zip(by_channel) {
                total.plain += sums.plain;
                total.weighted += sums.weighted;
            }
        }
        totals
    }

    /// Computes each channel's sums over some of one sample's `strips`.
    fn sum_strips(
        &self,
        sample: usize,
        strips: Range<usize>,
        add: &impl Fn(Math, usize, Range<usize>, RunningSums),
    ) -> Vec<Sums> {
        let mut plain = vec![0.0; self.length];
        let mut weighted = vec![0.0; self.length];
        let mut scratch = vec![0.0; self.length];
        self.isa.run(
            #[inline(always)]
            |math| {
                for strip in strips {
                    let start = (sample * self.per_sample + strip) * self.length;
                    let running = RunningSums {
                        plain: &mut plain,
                        weighted: &mut weighted,
                        scratch: &mut scratch,
                    };
                    add(math, sample, start..start + self.length, running);
                }
            },
        );

        let channels = self.x.channels();
        let mut by_channel = vec![Sums::default(); channels];
        for (plain, weighted) in plain.chunks(channels).zip(weighted.chunks(channels)) {
            for ((sums, &plain), &weighted) in by_channel.iter_mut().zip(plain).zip(weighted) {
                sums.plain += f64::from(plain);
                sums.weighted += f64::from(weighted);
            }
        }
        by_channel
    }
}
