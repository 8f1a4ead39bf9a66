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

use super::activation::{silu, silu_slope};
use super::output::{Buffer, Output};
use super::simd::{Isa, Math};
use super::strips::Strips;
use super::volume::Volume;
use crate::kernels::{Dropout, NormSpec};

/// μ and 1/σ of each channel's group, as `[sample][channel][2]`, for volumes joined along their channels.
pub(super) fn statistics(isa: Isa, parts: &[Volume], groups: usize) -> Vec<f32> {
    let (samples, channels) = (
        parts[0].dims[0],
        parts.iter().map(Volume::channels).sum::<usize>(),
    );
    if groups == 0 {
        return [0.0, 1.0].repeat(samples * channels);
    }
    let by_part: Vec<_> = parts
        .iter()
        .map(|&part| Strips::new(isa, part).moments())
        .collect();
    let of_sample = |sample| {
        by_part
            .iter()
            .flat_map(move |sums| sums.chunks(sums.len() / samples).nth(sample))
    };
    let sums: Vec<[f64; 2]> = (0..samples)
        .flat_map(of_sample)
        .flatten()
        .copied()
        .collect();
    let standardiser = |[mean, square]: [f64; 2]| {
        [
            mean as f32,
            ((square - mean * mean).max(0.0) + f64::from(NormSpec::EPSILON))
                .sqrt()
                .recip() as f32,
        ]
    };
    group_means(&sums, channels / groups, parts[0].voxels_per_sample())
        .flat_map(standardiser)
        .collect()
}

/// The scale and the shift that give u from x, each as `[sample][channel]`.
pub(super) fn coefficients(statistics: &[f32], affine: &[f32]) -> [Vec<f32>; 2] {
    let (gains, offsets) = affine.split_at(affine.len() / 2);
    let parameters = gains.iter().zip(offsets).cycle();
    let pair = |([mean, inverse], (gain, offset)): (&[f32; 2], (&f32, &f32))| {
        (gain * inverse, offset - gain * inverse * mean)
    };
    let (scales, shifts) = statistics
        .as_chunks()
        .0
        .iter()
        .zip(parameters)
        .map(pair)
        .unzip();
    [scales, shifts]
}

pub(super) fn forward(
    isa: Isa,
    x: Volume,
    affine: &[f32],
    statistics: &[f32],
    spec: NormSpec,
) -> Buffer {
    let strips = Strips::new(isa, x);
    let [scale, shift] = coefficients(statistics, affine).map(|values| strips.repeat(&values));
    strips.map(
        #[inline(always)]
        |math, sample, range, output| {
            let (first, count, x) = (range.start, output.len(), x.values.slice(range));
            let (x, scale, shift) = (
                &x[..count],
                &scale[sample][..count],
                &shift[sample][..count],
            );
            if let Some(leak) = spec.leak {
                for i in 0..count {
                    let u = math.mul_add(scale[i], x[i], shift[i]);
                    output[i] = u * if u > 0.0 { 1.0 } else { leak };
                }
            } else {
                for i in 0..count {
                    output[i] = silu(math, math.mul_add(scale[i], x[i], shift[i]));
                }
            }
            mask(spec.dropout, first, output);
        },
    )
}

/// Returns the gradients of `x` and of `affine`.
pub(super) fn backward(
    isa: Isa,
    x: Volume,
    affine: &[f32],
    statistics: &[f32],
    gradient: Volume,
    spec: NormSpec,
) -> (Buffer, Vec<f32>) {
    let (strips, channels) = (Strips::new(isa, x), x.channels());
    let [scale, shift] = coefficients(statistics, affine).map(|values| strips.repeat(&values));
    let (means, inverses): (Vec<f32>, Vec<f32>) = statistics
        .as_chunks()
        .0
        .iter()
        .map(|&[a, b]| (a, b))
        .unzip();
    let mean = strips.repeat(&means);
    let slope = Slope {
        gradient,
        scale: &scale,
        shift: &shift,
        spec,
    };

    // Without groups, ∂x needs no sums, and one pass does both.
    let early = (spec.groups == 0).then(|| Output::new(x.voxels() * channels, x.values.storage()));
    let mut sums = strips.channel_sums(
        #[inline(always)]
        |math, sample, range, [of_offset, of_gain, du]| {
            let (count, x) = (du.len(), x.values.slice(range.clone()));
            slope.du(math, sample, range.clone(), &x, du);
            let (x, mean, scale) = (&x[..count], &mean[sample][..count], &scale[sample][..count]);
            let (of_offset, of_gain) = (&mut of_offset[..count], &mut of_gain[..count]);
            for i in 0..count {
                of_offset[i] += du[i];
                of_gain[i] = math.mul_add(du[i], x[i] - mean[i], of_gain[i]);
            }
            if let Some(of_x) = &early {
                du.iter_mut()
                    .zip(scale)
                    .for_each(|(du, scale)| *du *= scale);
                // SAFETY: each strip is visited once.
                unsafe { of_x.write(range.start, du) };
            }
        },
    );
    sums.iter_mut()
        .zip(&inverses)
        .for_each(|([_, of_gain], inverse)| *of_gain *= f64::from(*inverse));
    let of_affine = [
        sum_samples(&sums, channels, 1),
        sum_samples(&sums, channels, 0),
    ]
    .concat();
    if let Some(of_x) = early {
        // SAFETY: the strips cover the volume.
        return (unsafe { of_x.finish() }, of_affine);
    }

    let gains = affine[..channels].iter().cycle();
    let weighted: Vec<_> = sums
        .iter()
        .zip(gains)
        .map(|(sums, gain)| sums.map(|sum| sum * f64::from(*gain)))
        .collect();
    let terms =
        group_means(&weighted, channels / spec.groups, x.voxels_per_sample()).zip(&inverses);
    let (level, tilt): (Vec<f32>, Vec<f32>) = terms
        .map(|([du, du_x_hat], inverse)| {
            (-du as f32 * inverse, -du_x_hat as f32 * inverse * inverse)
        })
        .unzip();
    let (level, tilt) = (strips.repeat(&level), strips.repeat(&tilt));
    let of_x = strips.map(
        #[inline(always)]
        |math, sample, range, output| {
            let (count, x) = (output.len(), x.values.slice(range.clone()));
            slope.du(math, sample, range, &x, output);
            let (x, mean, scale) = (&x[..count], &mean[sample][..count], &scale[sample][..count]);
            let (level, tilt) = (&level[sample][..count], &tilt[sample][..count]);
            for i in 0..count {
                output[i] = math.mul_add(
                    scale[i],
                    output[i],
                    math.mul_add(tilt[i], x[i] - mean[i], level[i]),
                );
            }
        },
    );
    (of_x, of_affine)
}

struct Slope<'a> {
    gradient: Volume<'a>,
    scale: &'a [Vec<f32>],
    shift: &'a [Vec<f32>],
    spec: NormSpec,
}

impl Slope<'_> {
    #[inline(always)]
    fn du(&self, math: Math, sample: usize, range: Range<usize>, x: &[f32], du: &mut [f32]) {
        let (first, count, gradient) = (range.start, du.len(), self.gradient.values.slice(range));
        let (x, gradient) = (&x[..count], &gradient[..count]);
        let (scale, shift) = (&self.scale[sample][..count], &self.shift[sample][..count]);
        if let Some(leak) = self.spec.leak {
            for i in 0..count {
                du[i] = gradient[i]
                    * if math.mul_add(scale[i], x[i], shift[i]) > 0.0 {
                        1.0
                    } else {
                        leak
                    };
            }
        } else {
            for i in 0..count {
                du[i] = gradient[i] * silu_slope(math, math.mul_add(scale[i], x[i], shift[i]));
            }
        }
        mask(self.spec.dropout, first, du);
    }
}

#[inline(always)]
fn mask(dropout: Dropout, first: usize, values: &mut [f32]) {
    if dropout.is_active() {
        for i in 0..values.len() {
            values[i] *= dropout.factor((first as u32).wrapping_add(i as u32));
        }
    }
}

/// Sums over voxels, as `[sample][channel]` and as `[channel]`.
pub(super) fn voxel_sums(isa: Isa, x: Volume) -> (Vec<f32>, Vec<f32>) {
    let sums = Strips::new(isa, x).moments();
    (
        sums.iter().map(|[sum, _]| *sum as f32).collect(),
        sum_samples(&sums, x.channels(), 0),
    )
}

fn sum_samples(sums: &[[f64; 2]], channels: usize, term: usize) -> Vec<f32> {
    let total = |channel: usize| {
        sums[channel..]
            .iter()
            .step_by(channels)
            .map(|sum| sum[term])
            .sum::<f64>()
    };
    (0..channels).map(|channel| total(channel) as f32).collect()
}

/// From each channel's sums to the means over its group of `size` channels.
fn group_means(sums: &[[f64; 2]], size: usize, voxels: usize) -> impl Iterator<Item = [f64; 2]> {
    sums.chunks(size).flat_map(move |group| {
        let mean =
            |term: usize| group.iter().map(|sums| sums[term]).sum::<f64>() / (size * voxels) as f64;
        std::iter::repeat_n([mean(0), mean(1)], size)
    })
}
