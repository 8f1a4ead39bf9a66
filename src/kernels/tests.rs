//! Every operation against stock Burn and against finite differences: on each instruction set that
//! this processor has, and on the GPUs that the build and the machine have.

use burn::optim::{AdamWConfig, Optimizer};
use burn::tensor::activation::{leaky_relu, silu};
use burn::tensor::module::{conv_transpose3d, conv3d};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
use burn::tensor::{Device, FloatDType, Tensor, TensorData};

use super::cpu::simd::FORCED;
use super::*;
use crate::compute::{Compute, DeviceChoice, to_host};
use crate::runtime::progress::Silent;
use crate::runtime::random::{Stream, normal_values};

/// Flat f32 inputs and the type for volumes, to a result of any shape.
type Operation<'a> = &'a dyn Fn(&[Tensor<1>], FloatDType) -> Tensor<1>;

struct Target {
    device: Device,
    dtype: FloatDType,
    tolerance: f32,
    name: String,
}

fn for_each_target(test: impl Fn(&Target)) {
    for isa in Isa::available() {
        FORCED.set(Some(isa));
        test(&Target {
            device: Device::flex(),
            dtype: FloatDType::F32,
            tolerance: 2e-5,
            name: isa.name().into(),
        });
    }
    FORCED.set(None);
    test(&Target {
        device: Device::flex(),
        dtype: FloatDType::BF16,
        tolerance: 2e-2,
        name: "bf16".into(),
    });
    let (cuda, wgpu) = (DeviceChoice::Cuda(None), DeviceChoice::Wgpu(None));
    for (choice, dtype, tolerance) in [
        (cuda, FloatDType::F32, 1e-3),
        (cuda, FloatDType::BF16, 2e-2),
        (wgpu, FloatDType::F32, 2e-5),
    ] {
        if let Ok(Compute { device, name, .. }) = Compute::open(choice, None, &Silent) {
            test(&Target {
                device,
                dtype,
                tolerance,
                name: format!("{name} in {dtype:?}"),
            });
        }
    }
}

fn upload(values: &[f32], device: &Device) -> Tensor<1> {
    Tensor::from_data(TensorData::new(values.to_vec(), [values.len()]), device)
}

fn random(seed: usize, length: usize) -> Vec<f32> {
    normal_values(Stream::new(seed as u64), length)
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter()
        .zip(b)
        .map(|(a, b)| f64::from(*a) * f64::from(*b))
        .sum()
}

fn assert_close(found: &[f32], exact: &[f32], tolerance: f32, what: &str) {
    let difference: Vec<f32> = found.iter().zip(exact).map(|(a, b)| a - b).collect();
    let error = (dot(&difference, &difference) / dot(exact, exact)).sqrt();
    assert!(
        found.len() == exact.len() && error < f64::from(tolerance),
        "{what}: relative error {error:e}"
    );
}

/// The output, then each input's gradient of the output's product with fixed noise.
fn evaluate(
    operation: Operation,
    inputs: &[Vec<f32>],
    device: &Device,
    dtype: FloatDType,
) -> Vec<Vec<f32>> {
    let inputs: Vec<_> = inputs
        .iter()
        .map(|values| upload(values, device).autodiff().require_grad())
        .collect();
    let output = operation(&inputs, dtype).cast(FloatDType::F32);
    let gradients = (output.clone() * upload(&random(99, output.dims()[0]), device))
        .sum()
        .backward();
    let of_inputs = inputs.iter().map(|input| input.grad(&gradients).unwrap());
    std::iter::once(output.inner())
        .chain(of_inputs)
        .map(|tensor| to_host(tensor).unwrap())
        .collect()
}

/// `oracle` runs on the CPU. Its gradients are themselves checked against finite differences of `ours`.
fn check(what: &str, lengths: &[usize], ours: Operation, oracle: Operation) {
    let cpu = Device::flex();
    let inputs: Vec<_> = lengths
        .iter()
        .enumerate()
        .map(|(seed, &length)| random(seed, length))
        .collect();
    let exact = evaluate(oracle, &inputs, &cpu, FloatDType::F32);
    for_each_target(|target| {
        for (part, (found, exact)) in evaluate(ours, &inputs, &target.device, target.dtype)
            .iter()
            .zip(&exact)
            .enumerate()
        {
            assert_close(
                found,
                exact,
                target.tolerance,
                &format!("{what} on {}, part {part}", target.name),
            );
        }
    });

    let weights = random(99, exact[0].len());
    for (index, gradient) in exact[1..].iter().enumerate() {
        let direction = random(50 + index, gradient.len());
        let at = |step: f32| {
            let mut inputs: Vec<_> = inputs.iter().map(|values| upload(values, &cpu)).collect();
            inputs[index] = inputs[index].clone() + upload(&direction, &cpu) * step;
            dot(&to_host(ours(&inputs, FloatDType::F32)).unwrap(), &weights)
        };
        let (numerical, analytic) = ((at(0.01) - at(-0.01)) / 0.02, dot(gradient, &direction));
        assert!(
            (numerical - analytic).abs() < 3e-3 * dot(gradient, gradient).sqrt(),
            "{what}, input {index}: {numerical} against {analytic}"
        );
    }
}

fn stock_conv(x: Tensor<5>, weight: Tensor<5>, bias: Tensor<1>, padding: Padding) -> Tensor<5> {
    let mut x = x.permute([0, 4, 1, 2, 3]);
    for axis in (2..5).filter(|_| weight.dims()[0] == 3) {
        let gain = if padding == Padding::Periodic {
            1.0
        } else {
            0.0
        };
        let [before, after] =
            [x.dims()[axis] - 1, 0].map(|start| x.clone().narrow(axis, start, 1) * gain);
        x = Tensor::cat(vec![before, x, after], axis);
    }
    conv3d(
        x,
        weight.permute([4, 3, 0, 1, 2]),
        Some(bias),
        ConvOptions::new([1; 3], [0; 3], [1; 3], 1),
    )
    .permute([0, 2, 3, 4, 1])
}

#[test]
fn convolution_on_awkward_shapes() {
    let cases = [
        ([2, 5, 9, 11, 3], 5, 3, Padding::Zero),
        ([1, 6, 3, 10, 19], 37, 3, Padding::Periodic),
        ([3, 1, 2, 1, 8], 8, 3, Padding::Periodic),
        ([2, 8, 8, 8, 48], 40, 3, Padding::Zero),
        ([5, 17, 12, 18, 16], 64, 3, Padding::Periodic),
        ([5, 17, 12, 18, 88], 64, 1, Padding::Zero),
        ([2, 3, 10, 9, 21], 2, 1, Padding::Periodic),
        ([1, 4, 7, 9, 70], 75, 3, Padding::Zero),
        ([7, 1, 1, 1, 128], 32, 1, Padding::Zero),
    ];
    for (case, (dims @ [batch, nx, ny, nz, inputs], outputs, size, padding)) in
        cases.into_iter().enumerate()
    {
        let weight = [size, size, size, inputs, outputs];
        let addend = [
            None,
            Some([batch, 1, 1, 1, outputs]),
            Some([batch, nx, ny, nz, outputs]),
        ][case % 3];
        let mut lengths = vec![dims.iter().product(), weight.iter().product(), outputs];
        lengths.extend(addend.map(|dims| dims.iter().product::<usize>()));
        let addend = |inputs: &[Tensor<1>]| addend.map(|dims| inputs[3].clone().reshape(dims));
        let ours = |inputs: &[Tensor<1>], dtype| {
            let (x, addend) = (
                inputs[0].clone().reshape(dims).cast(dtype),
                addend(inputs).map(|addend| addend.cast(dtype)),
            );
            conv(
                x,
                inputs[1].clone().reshape(weight),
                inputs[2].clone(),
                addend,
                ConvSpec {
                    padding,
                    scale: 0.75,
                },
            )
            .reshape([-1])
        };
        let stock = |inputs: &[Tensor<1>], _| {
            let y = stock_conv(
                inputs[0].clone().reshape(dims),
                inputs[1].clone().reshape(weight),
                inputs[2].clone(),
                padding,
            );
            (addend(inputs).into_iter().fold(y, |y, addend| y + addend) * 0.75).reshape([-1])
        };
        check(&format!("convolution {case}"), &lengths, &ours, &stock);
    }
}

fn volume(seed: usize, dims: [usize; 5]) -> Tensor<5> {
    upload(&random(seed, dims.iter().product()), &Device::flex()).reshape(dims)
}

/// Against the defining sum in f64, for inputs with the positive mean that SiLU gives them.
#[test]
fn winograd_rounds_within_its_stated_bound() {
    let (side, channels, spec) = (
        8_usize,
        64,
        ConvSpec {
            padding: Padding::Periodic,
            scale: 1.0,
        },
    );
    let (x, weight) = (
        silu(volume(0, [1, side, side, side, channels])),
        volume(1, [3, 3, 3, channels, 8]),
    );
    let (values, taps) = (
        to_host(x.clone()).unwrap(),
        to_host(weight.clone()).unwrap(),
    );
    let exact_at = |index: usize| {
        let term = |entry: usize| {
            let (tap, input) = (entry / channels, entry % channels);
            let along = |axis: u32| {
                (index / 8 / side.pow(axis) + tap / 3_usize.pow(axis) % 3 + side - 1) % side
            };
            let voxel = (along(2) * side + along(1)) * side + along(0);
            f64::from(values[voxel * channels + input]) * f64::from(taps[entry * 8 + index % 8])
        };
        (0..27 * channels).map(term).sum::<f64>() as f32
    };
    let exact: Vec<f32> = (0..side.pow(3) * 8).map(exact_at).collect();
    let rms = (dot(&exact, &exact) / exact.len() as f64).sqrt() as f32;
    for isa in Isa::available() {
        FORCED.set(Some(isa));
        let found = to_host(conv(
            x.clone(),
            weight.clone(),
            upload(&[0.0; 8], &Device::flex()),
            None,
            spec,
        ))
        .unwrap();
        assert_close(&found, &exact, 3e-6, isa.name());
        assert!(
            found
                .iter()
                .zip(&exact)
                .all(|(found, exact)| (found - exact).abs() < 3e-5 * rms),
            "{}",
            isa.name()
        );
    }
}

/// One sample has few enough tiles for its inputs to be shared, and nine share the weights.
#[test]
fn a_samples_convolution_has_the_same_bits_in_any_batch() {
    let (x, weight) = (volume(0, [9, 8, 5, 8, 50]), volume(1, [3, 3, 3, 50, 40]));
    let (bias, spec) = (
        upload(&random(2, 40), &Device::flex()),
        ConvSpec {
            padding: Padding::Zero,
            scale: 1.0,
        },
    );
    let convolve = |x| conv(x, weight.clone(), bias.clone(), None, spec);
    assert_eq!(
        to_host(convolve(x.clone().narrow(0, 4, 1))).unwrap(),
        to_host(convolve(x).narrow(0, 4, 1)).unwrap()
    );
}

#[test]
fn fused_loads_match_the_separate_steps() {
    for (first, second, groups, upsampled, size, padding) in [
        (8, 8, 4, false, 3, Padding::Zero),
        (21, 15, 6, true, 3, Padding::Periodic),
        (32, 4, 0, true, 3, Padding::Zero),
        (40, 24, 16, false, 1, Padding::Zero),
    ] {
        for (dtype, tolerance) in [(FloatDType::F32, 1e-5), (FloatDType::BF16, 1e-2)] {
            let [a, b] = [first, second]
                .map(|channels| (volume(channels, [2, 3, 6, 5, channels]) + 0.5).cast(dtype));
            let affine = upload(&random(0, 2 * (first + second)), &Device::flex())
                .reshape([2, first + second]);
            let x = ConvInput::concat(a, b).norm_silu(
                affine,
                NormSpec {
                    groups,
                    leak: None,
                    dropout: Dropout::NONE,
                },
            );
            let x = if upsampled { x.upsample() } else { x };
            let (weight, bias) = (
                volume(1, [size, size, size, first + second, 20]),
                upload(&random(2, 20), &Device::flex()),
            );
            let spec = ConvSpec {
                padding,
                scale: 0.5,
            };
            let separate = conv(
                x.clone().evaluate(),
                weight.clone(),
                bias.clone(),
                None,
                spec,
            );
            let [fused, separate] = [x.conv(weight, bias, None, spec), separate]
                .map(|y| to_host(y.cast(FloatDType::F32)).unwrap());
            assert_close(
                &fused,
                &separate,
                tolerance,
                &format!("{first} and {second} channels in {dtype:?}"),
            );
        }
    }
}

#[test]
fn bf16_results_are_rounded_as_burn_rounds_them() {
    let [a, b] = [0, 1].map(|seed| volume(seed, [1, 9, 9, 9, 7]).cast(FloatDType::BF16));
    let exact =
        (a.clone().cast(FloatDType::F32) + b.clone().cast(FloatDType::F32)).cast(FloatDType::BF16);
    assert_eq!(add(a, b).into_data(), exact.into_data());
}

#[test]
fn group_norm_silu_and_dropout_on_awkward_shapes() {
    for (dims, groups, probability) in [
        ([2, 3, 5, 7, 6], 3, 0.0),
        ([3, 9, 8, 11, 96], 24, 0.25),
        ([1, 2, 2, 2, 520], 26, 0.0),
        ([9, 4, 1, 3, 5], 1, 0.5),
        ([2, 3, 4, 5, 24], 0, 0.1),
    ] {
        let (length, [batch, .., channels]) = (dims.iter().product(), dims);
        let spec = NormSpec {
            groups,
            leak: None,
            dropout: Dropout::new(probability, 7),
        };
        let ours = |inputs: &[Tensor<1>], dtype| {
            let x = (inputs[0].clone() * 2.0 + 1.0).reshape(dims).cast(dtype);
            norm_silu(x, inputs[1].clone().reshape([2, channels]), spec).reshape([-1])
        };
        let mask: Vec<f32> = (0..length as u32)
            .map(|index| spec.dropout.factor(index))
            .collect();
        let stock = |inputs: &[Tensor<1>], _| {
            let shape = [
                batch,
                length / batch / channels,
                groups.max(1),
                channels / groups.max(1),
            ];
            let x = (inputs[0].clone() * 2.0 + 1.0).reshape(shape);
            let centred = x.clone() - x.clone().mean_dims(&[1, 3]);
            let x_hat =
                centred.clone() / (centred.square().mean_dims(&[1, 3]) + NormSpec::EPSILON).sqrt();
            let x_hat = if groups == 0 { x } else { x_hat };
            let [gain, offset] = [0, channels].map(|start| {
                inputs[1]
                    .clone()
                    .narrow(0, start, channels)
                    .reshape([1, channels])
            });
            silu(x_hat.reshape([length / channels, channels]) * gain + offset).reshape([-1])
                * upload(&mask, &Device::flex())
        };
        check(
            &format!("norm of {dims:?}"),
            &[length, 2 * channels],
            &ours,
            &stock,
        );
    }
}

#[test]
fn strided_convolution_and_its_transpose_on_awkward_shapes() {
    let (first, last) = (
        |x: Tensor<5>| x.permute([0, 4, 1, 2, 3]),
        |x: Tensor<5>| x.permute([0, 2, 3, 4, 1]).reshape([-1]),
    );
    for ([batch, nx, ny, nz], fine, coarse) in [
        ([2, 3, 1, 4], 3, 5),
        ([1, 1, 1, 1], 24, 40),
        ([3, 14, 15, 15], 1, 8),
        ([1, 4, 5, 6], 8, 19),
    ] {
        let (coarse_dims, fine_dims, taps) = (
            [batch, nx, ny, nz, coarse],
            [batch, 2 * nx, 2 * ny, 2 * nz, fine],
            [4, 4, 4, fine, coarse],
        );
        let [coarse_length, fine_length, taps_length] =
            [coarse_dims, fine_dims, taps].map(|dims| dims.iter().product());
        let shaped = |inputs: &[Tensor<1>], dims| {
            (
                inputs[0].clone().reshape::<5, [usize; 5]>(dims),
                inputs[1].clone().reshape(taps),
            )
        };
        let ours = |operation: fn(Tensor<5>, Tensor<5>) -> Tensor<5>, dims| {
            move |inputs: &[Tensor<1>], dtype| {
                let (x, weight) = shaped(inputs, dims);
                operation(x.cast(dtype), weight).reshape([-1])
            }
        };
        let down = |inputs: &[Tensor<1>], _| {
            let (x, weight) = shaped(inputs, fine_dims);
            last(conv3d(
                first(x),
                weight.permute([4, 3, 0, 1, 2]),
                None,
                ConvOptions::new([2; 3], [1; 3], [1; 3], 1),
            ))
        };
        let up = |inputs: &[Tensor<1>], _| {
            let ((x, weight), options) = (
                shaped(inputs, coarse_dims),
                ConvTransposeOptions::new([2; 3], [1; 3], [0; 3], [1; 3], 1),
            );
            last(conv_transpose3d(
                first(x),
                weight.permute([4, 3, 0, 1, 2]),
                None,
                options,
            ))
        };
        check(
            &format!("down to {coarse_dims:?}"),
            &[fine_length, taps_length],
            &ours(conv_down, fine_dims),
            &down,
        );
        check(
            &format!("up to {fine_dims:?}"),
            &[coarse_length, taps_length],
            &ours(conv_up, coarse_dims),
            &up,
        );
    }
}

/// Rounding flips the few units that lie at a kink, so only f32 is compared, and with no finite differences.
#[test]
fn batch_norm_and_leaky_relu() {
    for (dims, normalises, leak) in [
        ([2, 3, 5, 4, 6], true, 0.2),
        ([3, 2, 2, 2, 264], true, 0.0),
        ([1, 4, 4, 4, 3], false, 0.2),
    ] {
        let (length, [.., channels]): (usize, _) = (dims.iter().product(), dims);
        let ours = |inputs: &[Tensor<1>], _| {
            let (x, affine) = (
                (inputs[0].clone() + 1.0).reshape(dims),
                inputs[1].clone().reshape([2, channels]),
            );
            batch_norm_relu(x, affine, normalises, leak, Dropout::NONE).reshape([-1])
        };
        let stock = |inputs: &[Tensor<1>], _| {
            let (x, affine) = (
                (inputs[0].clone() + 1.0).reshape([length / channels, channels]),
                inputs[1].clone().reshape([2, channels]),
            );
            let x_hat = (x.clone() - x.clone().mean_dim(0))
                / (x.clone().var_bias(0) + NormSpec::EPSILON).sqrt();
            let u = if normalises { x_hat } else { x } * affine.clone().narrow(0, 0, 1)
                + affine.narrow(0, 1, 1);
            leaky_relu(u, leak.into()).reshape([-1])
        };
        let inputs = [random(0, length), random(1, 2 * channels)];
        let exact = evaluate(&stock, &inputs, &Device::flex(), FloatDType::F32);
        for_each_target(
            |Target {
                 device,
                 tolerance,
                 name,
                 ..
             }| {
                let found = evaluate(&ours, &inputs, device, FloatDType::F32);
                found.iter().zip(&exact).for_each(|(found, exact)| {
                    assert_close(found, exact, *tolerance, &format!("{dims:?} on {name}"))
                });
            },
        );
    }
}

#[test]
fn dropout_keeps_the_mean_and_masks_are_independent() {
    let mask = |key| {
        (0..100_000)
            .map(|index| Dropout::new(0.1, Stream::new(key).key()).factor(index))
            .collect::<Vec<_>>()
    };
    let (a, b) = (mask(0), mask(1));
    for product in [dot(&a, &vec![1.0; a.len()]), dot(&a, &b), dot(&a, &a[1..])] {
        assert!((product / 1e5 - 1.0).abs() < 0.006, "{product}");
    }
    assert!((a.iter().filter(|&&factor| factor == 0.0).count() as f64 / 1e5 - 0.1).abs() < 0.004);
}

#[test]
fn resampling_and_concatenation() {
    for (first, second) in [(3, 2), (8, 24)] {
        let ours = |inputs: &[Tensor<1>], dtype| {
            let fine = inputs[0].clone().reshape([2, 6, 2, 10, first]).cast(dtype);
            upsample(concat(
                downsample(fine),
                inputs[1].clone().reshape([2, 3, 1, 5, second]).cast(dtype),
            ))
            .reshape([-1])
        };
        let stock = |inputs: &[Tensor<1>], _| {
            let pooled = inputs[0]
                .clone()
                .reshape([6, 2, 1, 2, 5, 2, first])
                .mean_dims(&[1, 3, 5]);
            let joined = Tensor::cat(
                vec![
                    pooled,
                    inputs[1].clone().reshape([6, 1, 1, 1, 5, 1, second]),
                ],
                6,
            );
            joined
                .expand([6, 2, 1, 2, 5, 2, first + second])
                .reshape([-1])
        };
        check("layout", &[240 * first, 30 * second], &ours, &stock);
    }
}

#[test]
fn haar_bands_and_sums() {
    let scales = HaarScales {
        lowest: 0.3,
        others: 0.7,
    };
    let entry = |i: usize| {
        if i.is_multiple_of(8) {
            0.3
        } else {
            0.7 * (-1_f32).powi(((i / 8) & (i % 8)).count_ones() as i32)
        }
    };
    let matrix = || upload(&Vec::from_iter((0..64).map(entry)), &Device::flex()).reshape([8, 8]);
    let ours = |inputs: &[Tensor<1>], _| {
        let bands = to_bands(inputs[0].clone().reshape([2, 6, 2, 10]), scales);
        from_bands(
            add(bands, inputs[1].clone().reshape([2, 3, 1, 5, 8])),
            scales,
        )
        .reshape([-1])
    };
    let stock = |inputs: &[Tensor<1>], _| {
        let corners = inputs[0]
            .clone()
            .reshape([6, 2, 2, 5, 2])
            .permute([0, 3, 1, 2, 4])
            .reshape([30, 8]);
        let bands = corners.matmul(matrix()) + inputs[1].clone().reshape([30, 8]);
        bands
            .matmul(matrix().transpose())
            .reshape([6, 5, 2, 2, 2])
            .permute([0, 2, 3, 1, 4])
            .reshape([-1])
    };
    check("Haar", &[240, 240], &ours, &stock);
}

#[test]
fn shell_power_matches_a_dense_fourier_matrix() {
    for grid in [6, 10, 12] {
        let (cells, shells) = (grid * grid * grid, SpectrumShells::new(grid));
        let wave = |cell: usize| {
            [cell / grid / grid, cell / grid % grid, cell % grid]
                .map(|index| crate::kernels::fft::frequency(index, grid))
        };
        let phase = |entry: usize| {
            let turns: i32 = wave(entry / cells)
                .iter()
                .zip(wave(entry % cells))
                .map(|(j, n)| j * n)
                .sum();
            std::f32::consts::TAU * (turns % grid as i32) as f32 / grid as f32
        };
        // Re F ∓ Im F, whose squares sum to |F|² over a shell, which holds both n and −n.
        let hartley: Vec<f32> = (0..cells * cells)
            .map(|entry| phase(entry).cos() + phase(entry).sin())
            .collect();
        let in_shell = |entry: usize| {
            shells.shell_of(crate::kernels::fft::norm_squared(wave(
                entry / shells.count(),
            ))) == Some(entry % shells.count())
        };
        let members: Vec<f32> = (0..cells * shells.count())
            .map(|entry| f32::from(in_shell(entry)) / cells as f32)
            .collect();
        let ours = |inputs: &[Tensor<1>], _| {
            shell_power(inputs[0].clone().reshape([2, grid, grid, grid])).reshape([-1])
        };
        let stock = |inputs: &[Tensor<1>], _| {
            let matrix = |values: &[f32]| {
                upload(values, &Device::flex()).reshape([cells, values.len() / cells])
            };
            inputs[0]
                .clone()
                .reshape([2, cells])
                .matmul(matrix(&hartley))
                .square()
                .matmul(matrix(&members))
                .reshape([-1])
        };
        check(&format!("shells of {grid}³"), &[2 * cells], &ours, &stock);
    }
}

#[test]
fn mean_square_matches_stock_burn() {
    check(
        "mean square",
        &[8 * 37],
        &|inputs, _| mean_square(inputs[0].clone()),
        &|inputs, _| inputs[0].clone().square().mean(),
    );
}

#[test]
fn adamw_matches_burns_with_global_clipping_and_averaging() {
    let (cpu, start) = (Device::flex(), random(0, 384));
    // Only the last two are long enough to be clipped.
    let gradients = [0.01, 1.0, 30.0].map(|scale| {
        random(scale as usize + 1, 384)
            .iter()
            .map(|g| g * scale)
            .collect::<Vec<_>>()
    });
    let stock = AdamWConfig::new()
        .with_epsilon(1e-8)
        .with_weight_decay(0.1)
        .build();
    let (mut weights, mut average, mut moments) =
        (upload(&start, &cpu), upload(&start, &cpu), None);
    for gradient in &gradients {
        let clipped = upload(gradient, &cpu) * (2.0 / dot(gradient, gradient).sqrt()).min(1.0);
        (weights, moments) = stock.step(0.05, weights, clipped, moments);
        average = average * 0.8 + weights.clone() * 0.2;
    }
    let exact = to_host(Tensor::cat(vec![weights, average], 0)).unwrap();
    for_each_target(|target| {
        let mut state = upload(&[start.repeat(2), vec![0.0; 768]].concat(), &target.device);
        for (number, gradient) in (1..).zip(&gradients) {
            let step = AdamWStep {
                number,
                learning_rate: 0.05,
                weight_decay: 0.1,
                max_norm: 2.0,
                ema_decay: 0.8,
            };
            state = adamw(state, upload(gradient, &target.device), step);
        }
        assert_close(&to_host(state).unwrap()[..768], &exact, 1e-5, &target.name);
    });
}
