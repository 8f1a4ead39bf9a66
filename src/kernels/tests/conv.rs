//! The convolutions, plain and strided, and the steps that are fused into their loads.

use burn::tensor::activation::silu;
use burn::tensor::module::{conv_transpose3d, conv3d};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};

use super::*;
use crate::kernels::Padding::{self, Periodic, Zero};
use crate::kernels::{ConvInput, ConvSpec, Dropout, NormSpec, conv, conv_down, conv_up};

#[derive(Clone, Copy)]
enum Addend {
    None,
    PerSample,
    Volume,
}

#[test]
fn convolution_on_awkward_shapes() {
    check_convolution([2, 5, 9, 11, 3], 5, 3, Zero, Addend::None);
    check_convolution([1, 6, 3, 10, 19], 37, 3, Periodic, Addend::PerSample);
    check_convolution([3, 1, 2, 1, 8], 8, 3, Periodic, Addend::Volume);
    check_convolution([2, 8, 8, 8, 48], 40, 3, Zero, Addend::None);
    check_convolution([5, 17, 12, 18, 16], 64, 3, Periodic, Addend::PerSample);
    check_convolution([5, 17, 12, 18, 88], 64, 1, Zero, Addend::Volume);
    check_convolution([2, 3, 10, 9, 21], 2, 1, Periodic, Addend::None);
    check_convolution([1, 4, 7, 9, 70], 75, 3, Zero, Addend::PerSample);
    check_convolution([7, 1, 1, 1, 128], 32, 1, Zero, Addend::Volume);
}

fn check_convolution(
    dims: [usize; 5],
    outputs: usize,
    size: usize,
    padding: Padding,
    addend: Addend,
) {
    let [batch, nx, ny, nz, channels] = dims;
    let weight_dims = [size, size, size, channels, outputs];
    let addend_dims = match addend {
        Addend::None => None,
        Addend::PerSample => Some([batch, 1, 1, 1, outputs]),
        Addend::Volume => Some([batch, nx, ny, nz, outputs]),
    };
    let spec = ConvSpec {
        padding,
        scale: 0.75,
    };

    let ours = |inputs: &[Tensor<1>], dtype| {
        let x = shaped(&inputs[0], dims).cast(dtype);
        let weight = shaped(&inputs[1], weight_dims);
        let bias = inputs[2].clone();
        let addend = addend_dims.map(|dims| shaped(&inputs[3], dims).cast(dtype));
        flat(conv(x, weight, bias, addend, spec))
    };
    let stock = |inputs: &[Tensor<1>], _| {
        let x = shaped(&inputs[0], dims);
        let weight = shaped(&inputs[1], weight_dims);
        let mut y = stock_conv(x, weight, inputs[2].clone(), padding);
        if let Some(dims) = addend_dims {
            y = y + shaped(&inputs[3], dims);
        }
        flat(y * spec.scale)
    };

    let mut lengths = vec![length_of(dims), length_of(weight_dims), outputs];
    if let Some(dims) = addend_dims {
        lengths.push(length_of(dims));
    }
    check(
        &format!("{size}³ convolution of {dims:?}"),
        &lengths,
        &ours,
        &stock,
    );
}

/// Burn has no periodic padding, so both kinds are added by hand.
fn stock_conv(mut x: Tensor<5>, weight: Tensor<5>, bias: Tensor<1>, padding: Padding) -> Tensor<5> {
    let [size, ..] = weight.dims();
    if size == 3 {
        let gain = if padding == Periodic { 1.0 } else { 0.0 };
        for axis in 1..=3 {
            let before = x.clone().narrow(axis, x.dims()[axis] - 1, 1) * gain;
            let after = x.clone().narrow(axis, 0, 1) * gain;
            x = Tensor::cat(vec![before, x, after], axis);
        }
    }
    let options = ConvOptions::new([1; 3], [0; 3], [1; 3], 1);
    channels_last(conv3d(
        channels_first(x),
        stock_weight(weight),
        Some(bias),
        options,
    ))
}

fn channels_first(x: Tensor<5>) -> Tensor<5> {
    x.permute([0, 4, 1, 2, 3])
}

fn channels_last(x: Tensor<5>) -> Tensor<5> {
    x.permute([0, 2, 3, 4, 1])
}

/// Burn's weights are `[output, input, x, y, z]`.
fn stock_weight(weight: Tensor<5>) -> Tensor<5> {
    weight.permute([4, 3, 0, 1, 2])
}

/// The inputs have the positive mean that SiLU gives them.
#[test]
fn winograd_rounds_within_its_stated_bound() {
    let x = silu(random_tensor(0, [1, 8, 8, 8, 64]));
    let weight = random_tensor(1, [3, 3, 3, 64, 8]);
    let exact = periodic_conv_in_f64(x.clone(), weight.clone());
    let rms = (norm(&exact) / (exact.len() as f64).sqrt()) as f32;

    for_each_isa(|isa| {
        let no_bias = on_cpu(&[0.0; 8]);
        let found = conv(
            x.clone(),
            weight.clone(),
            no_bias,
            None,
            ConvSpec::unscaled(Periodic),
        );
        let found = download(found);

        assert_close(&found, &exact, 3e-6, isa.name());
        for (found, exact) in found.iter().zip(&exact) {
            assert!((found - exact).abs() < 3e-5 * rms, "{}", isa.name());
        }
    });
}

/// Evaluates the defining sum of a 3³ convolution, for one periodic cube.
fn periodic_conv_in_f64(x: Tensor<5>, weight: Tensor<5>) -> Vec<f32> {
    let [_, side, _, _, inputs] = x.dims();
    let [.., outputs] = weight.dims();
    let x = download(x);
    let weight = download(weight);

    let neighbour = |voxel: usize, tap: usize| {
        let place = [voxel / side / side, voxel / side % side, voxel % side];
        let offset = [tap / 9, tap / 3 % 3, tap % 3];
        let [i, j, k] = std::array::from_fn(|axis| (place[axis] + offset[axis] + side - 1) % side);
        (i * side + j) * side + k
    };
    let mut result = Vec::new();
    for voxel in 0..side.pow(3) {
        for output in 0..outputs {
            let mut sum = 0.0;
            for tap in 0..27 {
                let values = &x[neighbour(voxel, tap) * inputs..][..inputs];
                for (input, &value) in values.iter().enumerate() {
                    let factor = weight[(tap * inputs + input) * outputs + output];
                    sum += f64::from(value) * f64::from(factor);
                }
            }
            result.push(sum as f32);
        }
    }
    result
}

/// One sample has few enough tiles for its inputs to be shared, and nine share the weights.
#[test]
fn a_samples_convolution_has_the_same_bits_in_any_batch() {
    let batch = random_tensor(0, [9, 8, 5, 8, 50]);
    let weight = random_tensor(1, [3, 3, 3, 50, 40]);
    let bias = random_tensor(2, [40]);
    let convolve = |x| {
        conv(
            x,
            weight.clone(),
            bias.clone(),
            None,
            ConvSpec::unscaled(Zero),
        )
    };

    let alone = convolve(batch.clone().narrow(0, 4, 1));
    let among_others = convolve(batch).narrow(0, 4, 1);
    assert_eq!(download(alone), download(among_others));
}

#[test]
fn fused_loads_match_the_separate_steps() {
    for (dtype, tolerance) in [(FloatDType::F32, 1e-5), (FloatDType::BF16, 1e-2)] {
        let input = |channels, groups| joined_and_normalised(channels, groups, dtype);
        check_fusion(input([8, 8], 4), 3, Zero, tolerance);
        check_fusion(input([21, 15], 6).upsample(), 3, Periodic, tolerance);
        check_fusion(input([32, 4], 0).upsample(), 3, Zero, tolerance);
        check_fusion(input([40, 24], 16), 1, Zero, tolerance);
    }
}

fn joined_and_normalised(channels: [usize; 2], groups: usize, dtype: FloatDType) -> ConvInput {
    let [first, second] = channels.map(|channels| {
        let centred = random_tensor(channels, [2, 3, 6, 5, channels]);
        (centred + 0.5).cast(dtype)
    });
    let affine = random_tensor(0, [2, channels.iter().sum()]);
    let spec = NormSpec {
        groups,
        leak: None,
        dropout: Dropout::NONE,
    };
    ConvInput::concat(first, second).norm_silu(affine, spec)
}

fn check_fusion(x: ConvInput, size: usize, padding: Padding, tolerance: f32) {
    let evaluated = x.clone().evaluate();
    let [.., channels] = evaluated.dims();
    let what = format!("{channels} channels in {:?}", evaluated.dtype());
    let weight = random_tensor(1, [size, size, size, channels, 20]);
    let bias = random_tensor(2, [20]);
    let spec = ConvSpec {
        padding,
        scale: 0.5,
    };

    let separate = conv(evaluated, weight.clone(), bias.clone(), None, spec);
    let fused = x.conv(weight, bias, None, spec);
    assert_close(&download(fused), &download(separate), tolerance, &what);
}

#[test]
fn strided_convolution_and_its_transpose_on_awkward_shapes() {
    check_strided([2, 3, 1, 4, 5], 3);
    check_strided([1, 1, 1, 1, 40], 24);
    check_strided([3, 14, 15, 15, 8], 1);
    check_strided([1, 4, 5, 6, 19], 8);
    // This one is large enough for Winograd's tiles, and ends in a part of one along each axis.
    check_strided([2, 13, 10, 16, 19], 5);
}

fn check_strided(coarse_dims: [usize; 5], fine_channels: usize) {
    let [batch, nx, ny, nz, coarse_channels] = coarse_dims;
    let fine_dims = [batch, 2 * nx, 2 * ny, 2 * nz, fine_channels];
    let weight_dims = [4, 4, 4, fine_channels, coarse_channels];
    let weight = |inputs: &[Tensor<1>]| shaped(&inputs[1], weight_dims);

    let our_down = |inputs: &[Tensor<1>], dtype| {
        let fine = shaped(&inputs[0], fine_dims).cast(dtype);
        flat(conv_down(fine, weight(inputs)))
    };
    let stock_down = |inputs: &[Tensor<1>], _| {
        let fine = channels_first(shaped(&inputs[0], fine_dims));
        let options = ConvOptions::new([2; 3], [1; 3], [1; 3], 1);
        let coarse = conv3d(fine, stock_weight(weight(inputs)), None, options);
        flat(channels_last(coarse))
    };
    let lengths = [length_of(fine_dims), length_of(weight_dims)];
    check(
        &format!("down to {coarse_dims:?}"),
        &lengths,
        &our_down,
        &stock_down,
    );

    let our_up = |inputs: &[Tensor<1>], dtype| {
        let coarse = shaped(&inputs[0], coarse_dims).cast(dtype);
        flat(conv_up(coarse, weight(inputs)))
    };
    let stock_up = |inputs: &[Tensor<1>], _| {
        let coarse = channels_first(shaped(&inputs[0], coarse_dims));
        let options = ConvTransposeOptions::new([2; 3], [1; 3], [0; 3], [1; 3], 1);
        let fine = conv_transpose3d(coarse, stock_weight(weight(inputs)), None, options);
        flat(channels_last(fine))
    };
    let lengths = [length_of(coarse_dims), length_of(weight_dims)];
    check(
        &format!("up to {fine_dims:?}"),
        &lengths,
        &our_up,
        &stock_up,
    );
}
