//! Every operation against stock Burn and against finite differences: on each instruction set that
//! this processor has, and on the GPUs that the build and the machine have.

mod adamw;
mod conv;
mod layout;
mod norm;
mod power;

use burn::tensor::{Device, FloatDType, Tensor};

use super::Isa;
use super::cpu::simd::FORCED;
use super::transfer::{to_device, to_host};
use crate::compute::{Compute, DeviceChoice};
use crate::runtime::progress::Silent;
use crate::runtime::random::{Stream, normal_values};

/// The seed of the noise that turns an output into one number, whose gradient can be taken.
const PROBE_SEED: usize = 99;

/// Takes flat f32 inputs and the type for volumes, and returns a flat result.
type Operation<'a> = &'a dyn Fn(&[Tensor<1>], FloatDType) -> Tensor<1>;

/// Checks `ours` on every target against an `oracle` on the CPU, for inputs of these `lengths`.
///
/// The oracle's gradients are themselves checked against finite differences of `ours`.
fn check(what: &str, lengths: &[usize], ours: Operation, oracle: Operation) {
    let inputs: Vec<_> = (0..)
        .zip(lengths)
        .map(|(seed, &length)| random(seed, length))
        .collect();
    let exact = Evaluation::new(oracle, &inputs, &Device::flex(), FloatDType::F32);
    for_each_target(|target| {
        let found = Evaluation::new(ours, &inputs, &target.device, target.dtype);
        found.assert_close_to(&exact, target, what);
    });
    check_finite_differences(what, ours, &inputs, &exact);
}

/// Compares each of the `exact` gradients with a central difference along one random direction.
fn check_finite_differences(what: &str, ours: Operation, inputs: &[Vec<f32>], exact: &Evaluation) {
    const STEP: f32 = 0.01;

    let probe = random(PROBE_SEED, exact.output.len());
    for (index, gradient) in exact.gradients.iter().enumerate() {
        let direction = random(50 + index, gradient.len());
        let value_at = |step: f32| {
            let mut moved: Vec<_> = inputs.iter().map(|values| on_cpu(values)).collect();
            moved[index] = moved[index].clone() + on_cpu(&direction) * step;
            dot(&download(ours(&moved, FloatDType::F32)), &probe)
        };

        let numerical = (value_at(STEP) - value_at(-STEP)) / f64::from(2.0 * STEP);
        let analytic = dot(gradient, &direction);
        assert!(
            (numerical - analytic).abs() < 3e-3 * norm(gradient),
            "{what}, input {index}: {numerical} against {analytic}"
        );
    }
}

/// An operation's output, and each input's gradient of the output's product with fixed noise.
struct Evaluation {
    output: Vec<f32>,
    gradients: Vec<Vec<f32>>,
}

impl Evaluation {
    fn new(operation: Operation, inputs: &[Vec<f32>], device: &Device, dtype: FloatDType) -> Self {
        let tracked = |values: &Vec<f32>| upload(values, device).autodiff().require_grad();
        let inputs: Vec<_> = inputs.iter().map(tracked).collect();
        let output = operation(&inputs, dtype).cast(FloatDType::F32);

        let [length] = output.dims();
        let probe = upload(&random(PROBE_SEED, length), device);
        let gradients = (output.clone() * probe).sum().backward();
        Self {
            output: download(output.inner()),
            gradients: inputs
                .iter()
                .map(|input| download(input.grad(&gradients).unwrap()))
                .collect(),
        }
    }

    fn assert_close_to(&self, exact: &Self, target: &Target, what: &str) {
        let what = format!("{what} on {}", target.name);
        assert_close(&self.output, &exact.output, target.tolerance, &what);
        for (index, (found, exact)) in self.gradients.iter().zip(&exact.gradients).enumerate() {
            let what = format!("{what}, gradient of input {index}");
            assert_close(found, exact, target.tolerance, &what);
        }
    }
}

/// A device and a type for volumes, with the relative error that they are allowed.
struct Target {
    device: Device,
    dtype: FloatDType,
    tolerance: f32,
    name: String,
}

fn for_each_target(test: impl Fn(&Target)) {
    const F32_TOLERANCE: f32 = 2e-5;
    // Tensor cores round their f32 operands to ten bits.
    const TENSOR_CORE_TOLERANCE: f32 = 1e-3;
    const BF16_TOLERANCE: f32 = 2e-2;

    for_each_isa(|isa| {
        test(&Target {
            device: Device::flex(),
            dtype: FloatDType::F32,
            tolerance: F32_TOLERANCE,
            name: isa.name().into(),
        });
    });

    let others = [
        (DeviceChoice::Cpu, FloatDType::BF16, BF16_TOLERANCE),
        (
            DeviceChoice::Cuda(None),
            FloatDType::F32,
            TENSOR_CORE_TOLERANCE,
        ),
        (DeviceChoice::Cuda(None), FloatDType::BF16, BF16_TOLERANCE),
        (DeviceChoice::Wgpu(None), FloatDType::F32, F32_TOLERANCE),
    ];
    for (choice, dtype, tolerance) in others {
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

/// Runs a test with this thread's CPU kernels forced to each instruction set in turn.
fn for_each_isa(test: impl Fn(Isa)) {
    for isa in Isa::available() {
        FORCED.set(Some(isa));
        test(isa);
    }
    FORCED.set(None);
}

/// Checks the root-mean-square error, relative to the root mean square of `exact`.
fn assert_close(found: &[f32], exact: &[f32], tolerance: f32, what: &str) {
    assert_eq!(found.len(), exact.len(), "{what}");
    let difference: Vec<f32> = found
        .iter()
        .zip(exact)
        .map(|(found, exact)| found - exact)
        .collect();
    let error = norm(&difference) / norm(exact);
    assert!(
        error < f64::from(tolerance),
        "{what}: relative error {error:e}"
    );
}

fn random(seed: usize, length: usize) -> Vec<f32> {
    normal_values(Stream::new(seed as u64), length)
}

/// Makes a tensor of unit normal values on the CPU.
fn random_tensor<const D: usize>(seed: usize, dims: [usize; D]) -> Tensor<D> {
    to_device(random(seed, length_of(dims)), dims, &Device::flex())
}

fn length_of<const D: usize>(dims: [usize; D]) -> usize {
    dims.iter().product()
}

/// Gives one of an operation's flat inputs its shape.
fn shaped<const D: usize>(input: &Tensor<1>, dims: [usize; D]) -> Tensor<D> {
    input.clone().reshape(dims)
}

fn flat<const D: usize>(tensor: Tensor<D>) -> Tensor<1> {
    tensor.reshape([-1])
}

fn upload(values: &[f32], device: &Device) -> Tensor<1> {
    to_device(values.to_vec(), [values.len()], device)
}

fn on_cpu(values: &[f32]) -> Tensor<1> {
    upload(values, &Device::flex())
}

fn download<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    to_host(tensor.cast(FloatDType::F32)).unwrap()
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter()
        .zip(b)
        .map(|(&a, &b)| f64::from(a) * f64::from(b))
        .sum()
}

fn norm(values: &[f32]) -> f64 {
    dot(values, values).sqrt()
}
