//! GroupNorm, SiLU and dropout, fused. A leaky ReLU can take SiLU's place.
//!
//! With x̂ = (x − μ)/σ over a sample's group, u = γx̂ + β and y = mask · u · sigmoid(u).
//! Backwards, with ∂u = ∂y · mask · silu′(u) and ⟨·⟩ the mean over the group:
//!
//! ```text
//! ∂β = Σ ∂u      ∂γ = Σ ∂u x̂      ∂x = (γ∂u − ⟨γ∂u⟩ − x̂ ⟨γ∂u x̂⟩)/σ
//! ```
//!
//! Each direction is one pass of sums and one of outputs.

#![allow(
    clippy::needless_range_loop,
    reason = "several slices share each index"
)]

use std::ops::Range;

use super::activation::{ScaleShift, silu, silu_slope};
use super::output::{Buffer, Output};
use super::simd::{Isa, Math};
use super::strips::{Strips, Sums};
use super::volume::Volume;
use crate::kernels::{Dropout, NormSpec};

/// Computes μ and 1/σ of each channel's group, as `[sample][channel][2]`.
///
/// The `parts` count as one volume, joined along their channels.
pub(super) fn statistics(isa: Isa, parts: &[Volume], groups: usize) -> Vec<f32> {
    let samples = parts[0].samples();
    let channels: usize = parts.iter().map(Volume::channels).sum();
    if groups == 0 {
        return [0.0, 1.0].repeat(samples * channels);
    }

    let by_part: Vec<_> = parts
        .iter()
        .map(|&part| Strips::new(isa, part).moments())
        .collect();
    let mut moments = Vec::with_capacity(samples * channels);
    for sample in 0..samples {
        for (part, sums) in parts.iter().zip(&by_part) {
            moments.extend_from_slice(&sums[sample * part.channels()..][..part.channels()]);
        }
    }

    let mut statistics = Vec::with_capacity(2 * moments.len());
    for means in group_means(&moments, channels / groups, parts[0].voxels_per_sample()) {
        let mean = means.plain;
        let variance = (means.weighted - mean * mean).max(0.0);
        let sigma = (variance + f64::from(NormSpec::EPSILON)).sqrt();
        statistics.extend([mean as f32, sigma.recip() as f32]);
    }
    statistics
}

/// Computes the scale and the shift that give u from x, each as `[sample][channel]`.
pub(super) fn coefficients(statistics: &[f32], affine: &[f32]) -> ScaleShift<Vec<f32>> {
    let (statistics, _) = statistics.as_chunks();
    let (gains, offsets) = affine.split_at(affine.len() / 2);
    let parameters = gains.iter().zip(offsets).cycle();

    let mut scale = Vec::with_capacity(statistics.len());
    let mut shift = Vec::with_capacity(statistics.len());
    for ([mean, inverse_sigma], (gain, offset)) in statistics.iter().zip(parameters) {
        scale.push(gain * inverse_sigma);
        shift.push(offset - gain * inverse_sigma * mean);
    }
    ScaleShift { scale, shift }
}

/// Computes y.
pub(super) fn forward(
    isa: Isa,
    x: Volume,
    affine: &[f32],
    statistics: &[f32],
    spec: NormSpec,
) -> Buffer {
    let strips = Strips::new(isa, x);
    let coefficients = coefficients(statistics, affine).map(|values| strips.repeat(values));
    strips.map(
        #[inline(always)]
        |math, sample, range, output| {
            // Slices of one known length let the compiler drop the bounds checks, here and below.
            let count = output.len();
            let values = x.values.slice(range.clone());
            let x = &values[..count];
            let scale = &coefficients.scale[sample][..count];
            let shift = &coefficients.shift[sample][..count];

            if let Some(leak) = spec.leak {
                for i in 0..count {
                    let u = math.mul_add(scale[i], x[i], shift[i]);
                    output[i] = u * relu_slope(u, leak);
                }
            } else {
                for i in 0..count {
                    let u = math.mul_add(scale[i], x[i], shift[i]);
                    output[i] = silu(math, u);
                }
            }
            mask(spec.dropout, range.start, output);
        },
    )
}

/// Computes the gradients of `x` and of `affine`, from the `gradient` of y.
pub(super) fn backward(
    isa: Isa,
    x: Volume,
    affine: &[f32],
    statistics: &[f32],
    gradient: Volume,
    spec: NormSpec,
) -> (Buffer, Vec<f32>) {
    let strips = Strips::new(isa, x);
    let (pairs, _) = statistics.as_chunks();
    let means: Vec<f32> = pairs.iter().map(|&[mean, _]| mean).collect();
    let pass = BackwardPass {
        x,
        gradient,
        spec,
        coefficients: coefficients(statistics, affine).map(|values| strips.repeat(values)),
        means: strips.repeat(&means),
        inverse_sigmas: pairs
            .iter()
            .map(|&[_, inverse_sigma]| inverse_sigma)
            .collect(),
        strips,
    };

    // Without groups, ∂x needs no sums, and one pass does both.
    let ungrouped = (spec.groups == 0).then(|| Output::new(x.length(), x.values.storage()));
    let sums = pass.sums(ungrouped.as_ref());
    let of_x = match ungrouped {
        // SAFETY: the strips cover the volume.
        Some(of_x) => unsafe { of_x.finish() },
        None => pass.input_gradient(&sums, &affine[..x.channels()]),
    };

    let of_gains = sum_samples(&sums, x.channels(), |sums| sums.weighted);
    let of_offsets = sum_samples(&sums, x.channels(), |sums| sums.plain);
    (of_x, [of_gains, of_offsets].concat())
}

/// What both passes of [`backward`] read.
struct BackwardPass<'a> {
    strips: Strips<'a>,
    x: Volume<'a>,
    gradient: Volume<'a>,
    spec: NormSpec,
    /// The coefficients of u, as a strip for each sample.
    coefficients: ScaleShift<Vec<Vec<f32>>>,
    /// μ, as a strip for each sample.
    means: Vec<Vec<f32>>,
    /// 1/σ, as `[sample][channel]`.
    inverse_sigmas: Vec<f32>,
}

impl BackwardPass<'_> {
    /// Computes Σ ∂u and Σ ∂u x̂ for each `[sample][channel]`.
    ///
    /// A norm without groups has ∂x = γ∂u, which goes to `ungrouped` on the way.
    fn sums(&self, ungrouped: Option<&Output>) -> Vec<Sums> {
        let mut sums = self.strips.channel_sums(
            #[inline(always)]
            |math, sample, range, running| {
                let du = running.scratch;
                let values = self.x.values.slice(range.clone());
                self.fill_du(math, sample, range.clone(), &values, du);

                let count = du.len();
                let x = &values[..count];
                let mean = &self.means[sample][..count];
                let plain = &mut running.plain[..count];
                let weighted = &mut running.weighted[..count];
                for i in 0..count {
                    plain[i] += du[i];
                    weighted[i] = math.mul_add(du[i], x[i] - mean[i], weighted[i]);
                }

                if let Some(of_x) = ungrouped {
                    let scale = &self.coefficients.scale[sample][..count];
                    for i in 0..count {
                        du[i] *= scale[i];
                    }
                    // SAFETY: each strip is visited once.
                    unsafe { of_x.write(range.start, du) };
                }
            },
        );

        // So far the weight has been x − μ, and not x̂.
        for (sums, &inverse_sigma) in sums.iter_mut().zip(&self.inverse_sigmas) {
            sums.weighted *= f64::from(inverse_sigma);
        }
        sums
    }

    /// Computes ∂x = scale · ∂u + level + tilt · (x − μ), where the last two come from the group's
    /// means.
    fn input_gradient(&self, sums: &[Sums], gains: &[f32]) -> Buffer {
        let times_gain = |(sums, &gain): (&Sums, &f32)| Sums {
            plain: sums.plain * f64::from(gain),
            weighted: sums.weighted * f64::from(gain),
        };
        let sums: Vec<Sums> = sums
            .iter()
            .zip(gains.iter().cycle())
            .map(times_gain)
            .collect();
        let group_size = self.x.channels() / self.spec.groups;
        let means = group_means(&sums, group_size, self.x.voxels_per_sample());

        let mut levels = Vec::with_capacity(sums.len());
        let mut tilts = Vec::with_capacity(sums.len());
        for (means, inverse_sigma) in means.zip(&self.inverse_sigmas) {
            levels.push(-means.plain as f32 * inverse_sigma);
            tilts.push(-means.weighted as f32 * inverse_sigma * inverse_sigma);
        }
        let levels = self.strips.repeat(&levels);
        let tilts = self.strips.repeat(&tilts);

        self.strips.map(
            #[inline(always)]
            |math, sample, range, output| {
                let values = self.x.values.slice(range.clone());
                self.fill_du(math, sample, range, &values, output);

                let count = output.len();
                let x = &values[..count];
                let mean = &self.means[sample][..count];
                let scale = &self.coefficients.scale[sample][..count];
                let level = &levels[sample][..count];
                let tilt = &tilts[sample][..count];
                for i in 0..count {
                    let from_group = math.mul_add(tilt[i], x[i] - mean[i], level[i]);
                    output[i] = math.mul_add(scale[i], output[i], from_group);
                }
            },
        )
    }

    /// Computes ∂u for the strip `x`, which lies at `range`.
    #[inline(always)]
    fn fill_du(&self, math: Math, sample: usize, range: Range<usize>, x: &[f32], du: &mut [f32]) {
        let count = du.len();
        let values = self.gradient.values.slice(range.clone());
        let gradient = &values[..count];
        let x = &x[..count];
        let scale = &self.coefficients.scale[sample][..count];
        let shift = &self.coefficients.shift[sample][..count];

        if let Some(leak) = self.spec.leak {
            for i in 0..count {
                let u = math.mul_add(scale[i], x[i], shift[i]);
                du[i] = gradient[i] * relu_slope(u, leak);
            }
        } else {
            for i in 0..count {
                let u = math.mul_add(scale[i], x[i], shift[i]);
                du[i] = gradient[i] * silu_slope(math, u);
            }
        }
        mask(self.spec.dropout, range.start, du);
    }
}

#[inline(always)]
fn relu_slope(u: f32, leak: f32) -> f32 {
    if u > 0.0 { 1.0 } else { leak }
}

/// Applies dropout to `values`, which start at element `first` of their volume.
#[inline(always)]
fn mask(dropout: Dropout, first: usize, values: &mut [f32]) {
    if dropout.is_active() {
        for i in 0..values.len() {
            values[i] *= dropout.factor((first as u32).wrapping_add(i as u32));
        }
    }
}

/// Sums over voxels, and returns the sums as `[sample][channel]` and as `[channel]`.
pub(super) fn voxel_sums(isa: Isa, x: Volume) -> (Vec<f32>, Vec<f32>) {
    let moments = Strips::new(isa, x).moments();
    let by_sample = moments.iter().map(|sums| sums.plain as f32).collect();
    let total = sum_samples(&moments, x.channels(), |sums| sums.plain);
    (by_sample, total)
}

/// Adds one `term` of the sums `[sample][channel]` over the samples.
fn sum_samples(sums: &[Sums], channels: usize, term: fn(&Sums) -> f64) -> Vec<f32> {
    let total = |channel: usize| {
        sums[channel..]
            .iter()
            .step_by(channels)
            .map(term)
            .sum::<f64>()
    };
    (0..channels).map(|channel| total(channel) as f32).collect()
}

/// Gives each channel the means over its group, from each channel's sums over `voxels`.
fn group_means(sums: &[Sums], group_size: usize, voxels: usize) -> impl Iterator<Item = Sums> {
    let count = (group_size * voxels) as f64;
    sums.chunks(group_size).flat_map(move |group| {
        let means = Sums {
            plain: group.iter().map(|sums| sums.plain).sum::<f64>() / count,
            weighted: group.iter().map(|sums| sums.weighted).sum::<f64>() / count,
        };
        std::iter::repeat_n(means, group_size)
    })
}
