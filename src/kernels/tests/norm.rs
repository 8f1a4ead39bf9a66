//! The norms, with their activations and dropout.

use burn::tensor::activation::{leaky_relu, silu};

use super::*;
use crate::kernels::{Dropout, NormSpec, batch_norm_relu, norm_silu};

#[test]
fn group_norm_silu_and_dropout_on_awkward_shapes() {
    check_group_norm([2, 3, 5, 7, 6], 3, 0.0);
    check_group_norm([3, 9, 8, 11, 96], 24, 0.25);
    check_group_norm([1, 2, 2, 2, 520], 26, 0.0);
    check_group_norm([9, 4, 1, 3, 5], 1, 0.5);
    check_group_norm([2, 3, 4, 5, 24], 0, 0.1);
}

fn check_group_norm(dims: [usize; 5], groups: usize, drop_probability: f64) {
    let [batch, nx, ny, nz, channels] = dims;
    let voxels = nx * ny * nz;
    let length = length_of(dims);
    let dropout = Dropout::new(drop_probability, 7);
    let spec = NormSpec {
        groups,
        leak: None,
        dropout,
    };
    // The norm then has a mean and a variance to remove.
    let unnormalised = |input: &Tensor<1>| input.clone() * 2.0 + 1.0;

    let ours = |inputs: &[Tensor<1>], dtype| {
        let x = unnormalised(&inputs[0]).reshape(dims).cast(dtype);
        flat(norm_silu(x, shaped(&inputs[1], [2, channels]), spec))
    };
    let stock = |inputs: &[Tensor<1>], _| {
        let mut x = unnormalised(&inputs[0]);
        if groups > 0 {
            let grouped = x.reshape([batch, voxels, groups, channels / groups]);
            x = flat(standardised(grouped, &[1, 3]));
        }
        let u = scaled_and_shifted(x.reshape([batch * voxels, channels]), &inputs[1]);
        flat(silu(u)) * on_cpu(&mask(dropout, length))
    };
    check(
        &format!("norm of {dims:?}"),
        &[length, 2 * channels],
        &ours,
        &stock,
    );
}

#[test]
fn batch_norm_and_leaky_relu() {
    check_batch_norm([2, 3, 5, 4, 6], true, 0.2);
    check_batch_norm([3, 2, 2, 2, 264], true, 0.0);
    check_batch_norm([1, 4, 4, 4, 3], false, 0.2);
}

/// Rounding flips the few units that lie at a kink, so only f32 is compared, and with no finite
/// differences.
fn check_batch_norm(dims: [usize; 5], normalises: bool, leak: f32) {
    let [.., channels] = dims;
    let length = length_of(dims);

    let ours = |inputs: &[Tensor<1>], _| {
        let x = shaped(&inputs[0], dims) + 1.0;
        let affine = shaped(&inputs[1], [2, channels]);
        flat(batch_norm_relu(x, affine, normalises, leak, Dropout::NONE))
    };
    let stock = |inputs: &[Tensor<1>], _| {
        let mut x = shaped(&inputs[0], [length / channels, channels]) + 1.0;
        if normalises {
            x = standardised(x, &[0]);
        }
        flat(leaky_relu(scaled_and_shifted(x, &inputs[1]), leak.into()))
    };

    let inputs = [random(0, length), random(1, 2 * channels)];
    let exact = Evaluation::new(&stock, &inputs, &Device::flex(), FloatDType::F32);
    for_each_target(|target| {
        let found = Evaluation::new(&ours, &inputs, &target.device, FloatDType::F32);
        found.assert_close_to(&exact, target, &format!("batch norm of {dims:?}"));
    });
}

/// Removes the mean and the variance over these `axes`.
fn standardised<const D: usize>(x: Tensor<D>, axes: &[usize]) -> Tensor<D> {
    let centred = x.clone() - x.mean_dims(axes);
    let variance = centred.clone().square().mean_dims(axes);
    centred / (variance + NormSpec::EPSILON).sqrt()
}

/// Applies the gains and offsets in `affine` to `[voxel, channel]`.
fn scaled_and_shifted(x: Tensor<2>, affine: &Tensor<1>) -> Tensor<2> {
    let [_, channels] = x.dims();
    let affine = shaped(affine, [2, channels]);
    let gains = affine.clone().narrow(0, 0, 1);
    let offsets = affine.narrow(0, 1, 1);
    x * gains + offsets
}

fn mask(dropout: Dropout, length: usize) -> Vec<f32> {
    (0..length as u32)
        .map(|index| dropout.factor(index))
        .collect()
}

#[test]
fn dropout_keeps_the_mean_and_masks_are_independent() {
    const LENGTH: usize = 100_000;
    const PROBABILITY: f64 = 0.1;

    let seeded_mask = |seed| mask(Dropout::new(PROBABILITY, Stream::new(seed).key()), LENGTH);
    let first = seeded_mask(0);
    let second = seeded_mask(1);

    // The mean of a product of independent masks is 1, like that of each.
    let ones = vec![1.0; LENGTH];
    let partners = [
        ("ones", &ones[..]),
        ("another mask", &second),
        ("its neighbours", &first[1..]),
    ];
    for (name, partner) in partners {
        let mean_product = dot(&first, partner) / LENGTH as f64;
        assert!(
            (mean_product - 1.0).abs() < 0.006,
            "with {name}: {mean_product}"
        );
    }

    let dropped = first.iter().filter(|&&factor| factor == 0.0).count();
    assert!((dropped as f64 / LENGTH as f64 - PROBABILITY).abs() < 0.004);
}
