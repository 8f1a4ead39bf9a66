//! GroupNorm, SiLU and dropout, fused.
//!
//! With x̂ = (x − μ)/σ over a sample's group, u = γx̂ + β and y = mask · u · sigmoid(u).
//! Backwards, with ∂u = ∂y · mask · silu′(u) and ⟨·⟩ the mean over the group:
//!
//! ```text
//! ∂β = Σ ∂u      ∂γ = Σ ∂u x̂      ∂x = (γ∂u − ⟨γ∂u⟩ − x̂ ⟨γ∂u x̂⟩)/σ
//! ```
//!
//! Each direction is one pass of sums and one of outputs. Both work on strips of several voxels, with
//! the per-channel coefficients repeated to the strip's length so that the loops vectorise.

#![allow(clippy::needless_range_loop, reason = "several slices share each index")]

use std::ops::Range;

use rayon::prelude::*;

use super::output::collect_pieces;
use super::simd::Isa;
use super::tile::Volume;
use crate::kernels::NormSpec;

/// Returns the output, and μ and 1/σ as `[sample][group][2]`.
pub(super) fn forward(isa: Isa, x: Volume, affine: &[f32], spec: NormSpec) -> (Vec<f32>, Vec<f32>) {
    let strips = Strips::new(isa, x);
    let moments = match spec.groups {
        // The moments that leave x as it is.
        0 => vec![[0.0, 1.0 - f64::from(NormSpec::EPSILON)]; x.dims[0]],
        groups => strips.group_means(&strips.moments(), groups, |_| 1.0),
    };
    let statistics: Vec<f32> = moments
        .into_iter()
        .flat_map(|[mean, square]| {
            let variance = (square - mean * mean).max(0.0);
            [mean as f32, (variance + f64::from(NormSpec::EPSILON)).powf(-0.5) as f32]
        })
        .collect();
    let norm = Coefficients::new(&strips, affine, &statistics, spec.groups.max(1));
    let output = strips.map(
        #[inline(always)]
        |sample, range, output| {
            let (first, count) = (range.start as u32, output.len());
            let x = &x.values[range][..count];
            let [mean, scale, gain, offset] = norm.of(sample, count);
            for i in 0..count {
                let u = (x[i] - mean[i]) * scale[i] * gain[i] + offset[i];
                output[i] = u * sigmoid(u) * spec.dropout.factor(first.wrapping_add(i as u32));
            }
        },
    );
    (output, statistics)
}

/// Returns the gradients of `x` and of `affine`.
pub(super) fn backward(
    isa: Isa,
    x: Volume,
    affine: &[f32],
    statistics: &[f32],
    gradient: &[f32],
    spec: NormSpec,
) -> (Vec<f32>, Vec<f32>) {
    let (strips, channels) = (Strips::new(isa, x), x.channels());
    let groups = spec.groups.max(1);
    let norm = Coefficients::new(&strips, affine, statistics, groups);
    let sums = strips.channel_sums(
        #[inline(always)]
        |sample, range, [of_offset, of_gain]| {
            let (first, count) = (range.start as u32, range.len());
            let (x, gradient) = (&x.values[range.clone()][..count], &gradient[range][..count]);
            let (of_offset, of_gain) = (&mut of_offset[..count], &mut of_gain[..count]);
            let [mean, scale, gain, offset] = norm.of(sample, count);
            for i in 0..count {
                let x_hat = (x[i] - mean[i]) * scale[i];
                let du = gradient[i]
                    * spec.dropout.factor(first.wrapping_add(i as u32))
                    * silu_slope(x_hat * gain[i] + offset[i]);
                of_offset[i] += du;
                of_gain[i] += du * x_hat;
            }
        },
    );
    let means =
        strips.group_means(&sums, groups, |channel| if spec.groups == 0 { 0.0 } else { affine[channel].into() });
    let group_mean = |term: usize| {
        strips.repeat(|sample, channel| means[sample * groups + channel * groups / channels][term] as f32)
    };
    let (mean_du, mean_du_x_hat) = (group_mean(0), group_mean(1));
    let of_x = strips.map(
        #[inline(always)]
        |sample, range, output| {
            let (first, count) = (range.start as u32, output.len());
            let (x, gradient) = (&x.values[range.clone()][..count], &gradient[range][..count]);
            let (mean_du, mean_du_x_hat) = (&mean_du[sample][..count], &mean_du_x_hat[sample][..count]);
            let [mean, scale, gain, offset] = norm.of(sample, count);
            for i in 0..count {
                let x_hat = (x[i] - mean[i]) * scale[i];
                let du = gradient[i]
                    * spec.dropout.factor(first.wrapping_add(i as u32))
                    * silu_slope(x_hat * gain[i] + offset[i]);
                output[i] = (gain[i] * du - mean_du[i] - x_hat * mean_du_x_hat[i]) * scale[i];
            }
        },
    );
    (of_x, [sum_samples(&sums, channels, 1), sum_samples(&sums, channels, 0)].concat())
}

/// Sums over voxels, as `[sample][channel]` and as `[channel]`.
pub(super) fn voxel_sums(isa: Isa, x: Volume) -> (Vec<f32>, Vec<f32>) {
    let sums = Strips::new(isa, x).moments();
    (sums.iter().map(|[sum, _]| *sum as f32).collect(), sum_samples(&sums, x.channels(), 0))
}

fn sum_samples(sums: &[[f64; 2]], channels: usize, term: usize) -> Vec<f32> {
    let total = |channel: usize| sums[channel..].iter().step_by(channels).map(|sum| sum[term]).sum::<f64>();
    (0..channels).map(|channel| total(channel) as f32).collect()
}

/// μ, 1/σ, γ and β for each sample, repeated to a strip's length.
struct Coefficients([Vec<Vec<f32>>; 4]);

impl Coefficients {
    fn new(strips: &Strips, affine: &[f32], statistics: &[f32], groups: usize) -> Self {
        let channels = strips.x.channels();
        let statistic = |term: usize| {
            strips.repeat(|sample, channel| statistics[(sample * groups + channel * groups / channels) * 2 + term])
        };
        let parameter = |row: usize| strips.repeat(|_, channel| affine[row * channels + channel]);
        Self([statistic(0), statistic(1), parameter(0), parameter(1)])
    }

    #[inline(always)]
    fn of(&self, sample: usize, count: usize) -> [&[f32]; 4] {
        let [mean, scale, gain, offset] = &self.0;
        [&mean[sample][..count], &scale[sample][..count], &gain[sample][..count], &offset[sample][..count]]
    }
}

/// A volume cut into strips of whole voxels, none of which spans two samples.
struct Strips<'a> {
    isa: Isa,
    x: Volume<'a>,
    length: usize,
    per_sample: usize,
}

impl<'a> Strips<'a> {
    /// Strips summed in f32 before the sum moves to f64.
    const PER_TASK: usize = 64;

    fn new(isa: Isa, x: Volume<'a>) -> Self {
        let voxels = x.voxels_per_sample();
        let strip_voxels = (1..=(512 / x.channels()).max(1)).rfind(|&count| voxels.is_multiple_of(count)).unwrap_or(1);
        Self { isa, x, length: strip_voxels * x.channels(), per_sample: voxels / strip_voxels }
    }

    fn repeat(&self, value: impl Fn(usize, usize) -> f32) -> Vec<Vec<f32>> {
        let channels = self.x.channels();
        let voxel = |sample| (0..channels).map(|channel| value(sample, channel)).collect::<Vec<_>>();
        (0..self.x.dims[0]).map(|sample| voxel(sample).repeat(self.length / channels)).collect()
    }

    fn map(&self, fill: impl Fn(usize, Range<usize>, &mut [f32]) + Sync) -> Vec<f32> {
        collect_pieces(self.x.values.len(), self.length, |range, output| {
            let sample = range.start / (self.length * self.per_sample);
            self.isa.run(
                #[inline(always)]
                || fill(sample, range, output),
            );
        })
    }

    /// Two sums for each `[sample][channel]`; `add` adds a strip's terms to its two slices.
    fn channel_sums(&self, add: impl Fn(usize, Range<usize>, [&mut [f32]; 2]) + Sync) -> Vec<[f64; 2]> {
        let (channels, tasks_per_sample) = (self.x.channels(), self.per_sample.div_ceil(Self::PER_TASK));
        let task = |task: usize| {
            let (sample, first) = (task / tasks_per_sample, task % tasks_per_sample * Self::PER_TASK);
            let (mut a, mut b) = (vec![0.0; self.length], vec![0.0; self.length]);
            self.isa.run(
                #[inline(always)]
                || {
                    for strip in first..self.per_sample.min(first + Self::PER_TASK) {
                        let start = (sample * self.per_sample + strip) * self.length;
                        add(sample, start..start + self.length, [&mut a, &mut b]);
                    }
                },
            );
            (sample, a, b)
        };
        let partial: Vec<_> = (0..self.x.dims[0] * tasks_per_sample).into_par_iter().map(task).collect();
        let mut sums = vec![[0.0; 2]; self.x.dims[0] * channels];
        for (sample, a, b) in partial {
            for (a, b) in a.chunks(channels).zip(b.chunks(channels)) {
                for ((sum, a), b) in sums[sample * channels..].iter_mut().zip(a).zip(b) {
                    *sum = [sum[0] + f64::from(*a), sum[1] + f64::from(*b)];
                }
            }
        }
        sums
    }

    /// Σx and Σx².
    fn moments(&self) -> Vec<[f64; 2]> {
        self.channel_sums(
            #[inline(always)]
            |_, range, [sums, squares]| {
                for ((x, sum), square) in self.x.values[range].iter().zip(sums).zip(squares) {
                    *sum += x;
                    *square += x * x;
                }
            },
        )
    }

    /// Turns channel sums into weighted means for each `[sample][group]`.
    fn group_means(&self, sums: &[[f64; 2]], groups: usize, weight: impl Fn(usize) -> f64) -> Vec<[f64; 2]> {
        let size = self.x.channels() / groups;
        let count = (size * self.x.voxels_per_sample()) as f64;
        let mean = |(index, sums): (usize, &[[f64; 2]])| {
            [0, 1].map(|term| (0..size).map(|i| weight(index % groups * size + i) * sums[i][term]).sum::<f64>() / count)
        };
        sums.chunks(size).enumerate().map(mean).collect()
    }
}

#[inline(always)]
fn silu_slope(u: f32) -> f32 {
    let s = sigmoid(u);
    s * (1.0 + u * (1.0 - s))
}

/// 1/(1 + e⁻ᵘ) to about 2e-7, without the library call that would stop a loop from vectorising.
#[inline(always)]
fn sigmoid(u: f32) -> f32 {
    use std::f32::consts::{LN_2, LOG2_E};
    // e⁻ᵘ = 2ⁿ eʳ with |r| ≤ ½ ln 2. Adding 1.5 · 2²³ rounds to n and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    let exponent = (-u * LOG2_E).clamp(-60.0, 60.0);
    let rounded = exponent + ROUND;
    let r = (exponent - (rounded - ROUND)) * LN_2;
    let series =
        1.0 + r * (1.0 + r * (1.0 / 2.0 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    let two_to_n = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    1.0 / (1.0 + series * two_to_n)
}
