//! The GPU kernels: CUDA C++ for compute capability 8.0 and later, and WGSL for any other card.
//!
//! Each source file says how its threads share the work, and the Rust here chooses launch shapes. The
//! two languages share those, except in the convolution, where only CUDA has tensor cores.

mod crop;
pub(super) mod cube;
#[cfg(feature = "cuda")]
pub(super) mod cuda_source;
mod direct_conv;
mod launch;
mod norm;
#[cfg(feature = "cuda")]
mod open_cuda;
#[cfg(feature = "wgpu")]
mod open_wgpu;
mod spectrum;
mod strided;
mod tensor_core_conv;

use burn::backend::TensorMetadata;
use burn::tensor::{DType, Tensor};
use burn_cubecl::{CubeBackend, tensor::CubeTensor};

use super::Kernels;
use super::spec::{AdamWStep, ConvSpec, NormSpec, Padding, Resample};
pub(super) use crop::crop;
use launch::{Program, Source, dense, dims, empty, ints, is_cuda};
#[cfg(feature = "cuda")]
pub use open_cuda::{cuda_count, cuda_memory, cuda_requirements, open_cuda};
#[cfg(feature = "wgpu")]
pub use open_wgpu::{Adapter, open_wgpu};

/// Why a GPU cannot be used.
pub enum Unusable {
    /// The machine has no GPU to offer, so the CPU is the natural choice.
    Absent(anyhow::Error),
    /// There is one, and the user will want to hear what keeps it idle.
    Blocked(anyhow::Error),
}

impl Kernels for CubeBackend {
    fn conv_forward(
        x: CubeTensor,
        weight: CubeTensor,
        bias: CubeTensor,
        addend: Option<CubeTensor>,
        spec: ConvSpec,
    ) -> CubeTensor {
        Convolution::run(x, weight, Some(bias), addend, spec)
    }

    fn conv_input_gradient(
        gradient: CubeTensor,
        weight: CubeTensor,
        padding: Padding,
    ) -> CubeTensor {
        Convolution::run(
            gradient,
            weight,
            None,
            None,
            ConvSpec {
                padding,
                scale: 1.0,
            },
        )
    }

    fn conv_weight_gradient(
        x: CubeTensor,
        gradient: CubeTensor,
        size: usize,
        padding: Padding,
    ) -> CubeTensor {
        let correlate = if is_cuda(&x) {
            tensor_core_conv::weight_gradient
        } else {
            direct_conv::weight_gradient
        };
        correlate(x, gradient, size, padding)
    }

    fn strided_down(fine: CubeTensor, weight: CubeTensor) -> CubeTensor {
        strided::down(fine, weight)
    }

    fn strided_up(coarse: CubeTensor, weight: CubeTensor) -> CubeTensor {
        strided::up(coarse, weight)
    }

    fn strided_weight_gradient(fine: CubeTensor, coarse: CubeTensor) -> CubeTensor {
        strided::weight_gradient(fine, coarse)
    }

    fn voxel_sums(x: CubeTensor) -> [CubeTensor; 2] {
        norm::voxel_sums(x)
    }

    fn norm_silu_forward(x: CubeTensor, affine: CubeTensor, spec: NormSpec) -> [CubeTensor; 2] {
        norm::forward(x, affine, spec)
    }

    fn norm_silu_gradients(
        x: CubeTensor,
        affine: CubeTensor,
        statistics: CubeTensor,
        gradient: CubeTensor,
        spec: NormSpec,
    ) -> [CubeTensor; 2] {
        norm::backward(x, affine, statistics, gradient, spec)
    }

    fn resample_forward(x: CubeTensor, how: Resample) -> CubeTensor {
        let x = dense(x);
        let out = empty(&x, how.output_dims(dims(&x)), x.dtype);
        let (entry, coarse, scales) = match how {
            Resample::SumBlocks(scale) => ("sum_blocks", &out, [scale; 2]),
            Resample::Repeat(scale) => ("repeat", &x, [scale; 2]),
            Resample::ToBands(scales) => ("to_bands", &out, [scales.others, scales.lowest]),
            Resample::FromBands(scales) => ("from_bands", &x, [scales.others, scales.lowest]),
        };
        let program = Program::new(Source::Layout, x.dtype, &[dims::<5>(coarse)[4]]);
        let arguments = [&ints(dims::<5>(coarse))[..], &scales.map(f32::to_bits)].concat();
        program.launch(
            entry,
            blocks_over(coarse, program),
            256,
            [&[&x], &[&out]],
            &arguments,
        );
        out
    }

    fn join_channels(first: CubeTensor, second: CubeTensor) -> CubeTensor {
        let [batch, nx, ny, nz, channels] = dims(&first);
        let joined = empty(
            &first,
            [batch, nx, ny, nz, channels + dims::<5>(&second)[4]],
            first.dtype,
        );
        move_channels(&dense(first), &dense(second), &joined, false);
        joined
    }

    fn split_channels(x: CubeTensor, first_channels: usize) -> [CubeTensor; 2] {
        let [batch, nx, ny, nz, channels] = dims(&x);
        let parts = [first_channels, channels - first_channels]
            .map(|channels| empty(&x, [batch, nx, ny, nz, channels], x.dtype));
        move_channels(&parts[0], &parts[1], &dense(x), true);
        parts
    }

    fn shell_energy(x: CubeTensor) -> CubeTensor {
        spectrum::shell_energy(x)
    }

    fn shell_filter(x: CubeTensor, gains: CubeTensor) -> CubeTensor {
        spectrum::shell_filter(x, gains)
    }

    fn square_sum(x: CubeTensor) -> CubeTensor {
        norm::square_sum(&dense(x))
    }

    fn adamw_update(state: CubeTensor, gradient: CubeTensor, step: AdamWStep) -> CubeTensor {
        let (state, gradient) = (dense(state), dense(gradient));
        let [length] = dims(&gradient);
        let square_norm = norm::square_sum(&gradient);
        let updated = empty(&state, state.shape(), DType::F32);
        let ([beta_1, beta_2], [correction_1, correction_2]) =
            (AdamWStep::BETAS, step.bias_corrections());
        let settings = [
            step.learning_rate,
            step.weight_decay,
            step.max_norm,
            step.ema_decay,
            beta_1,
            beta_2,
            correction_1,
            correction_2,
            AdamWStep::EPSILON,
        ];
        let arguments = [&ints([length])[..], &settings.map(f32::to_bits)].concat();
        let buffers: [&[_]; 2] = [&[&state, &gradient, &square_norm], &[&updated]];
        Program::new(Source::AdamW, DType::F32, &[]).launch(
            "adamw",
            [length.div_ceil(256), 1, 1],
            256,
            buffers,
            &arguments,
        );
        updated
    }
}

/// Dense tensors for one convolution. Without a bias it is the adjoint, which gives the input's gradient.
struct Convolution {
    x: CubeTensor,
    weight: CubeTensor,
    bias: Option<CubeTensor>,
    addend: Option<CubeTensor>,
    out: CubeTensor,
    spec: ConvSpec,
}

impl Convolution {
    fn run(
        x: CubeTensor,
        weight: CubeTensor,
        bias: Option<CubeTensor>,
        addend: Option<CubeTensor>,
        spec: ConvSpec,
    ) -> CubeTensor {
        let ([batch, nx, ny, nz, _], [_, _, _, rows, columns]) = (dims(&x), dims(&weight));
        let out = empty(
            &x,
            [
                batch,
                nx,
                ny,
                nz,
                if bias.is_none() { rows } else { columns },
            ],
            x.dtype,
        );
        let conv = Self {
            x: dense(x),
            weight: dense(weight),
            bias: bias.map(dense),
            addend: addend.map(dense),
            out,
            spec,
        };
        if is_cuda(&conv.x) {
            tensor_core_conv::convolve(&conv)
        } else {
            direct_conv::convolve(&conv)
        }
        conv.out
    }

    /// 0 for none, 1 for one value for each sample and channel, and 2 for a whole volume.
    fn addend_kind(&self) -> usize {
        self.addend.as_ref().map_or(0, |addend| {
            if dims::<5>(addend) == dims(&self.out) {
                2
            } else {
                1
            }
        })
    }
}

/// Copies `values` into the very buffer of `slot`, which must be dense.
///
/// # Safety
/// Every tensor that shares the buffer changes with it.
pub(super) unsafe fn overwrite(slot: &Tensor<1>, values: Tensor<1>) {
    assert_eq!((slot.dims(), slot.dtype()), (values.dims(), values.dtype()));
    let [slot, values] = [slot.clone(), values].map(|tensor| {
        tensor
            .try_into_primitive::<CubeBackend>()
            .expect("it is on a GPU")
    });
    let ([length], values) = (dims(&slot), dense(values));
    // One voxel, all of whose channels come from the first part.
    let program = Program::new(Source::Layout, slot.dtype, &[length]);
    let buffers: [&[_]; 2] = [&[&values, &values], &[&slot]];
    program.launch(
        "move_channels",
        blocks_over(&slot, program),
        256,
        buffers,
        &ints([1, length, 0, 0]),
    );
}

fn move_channels(first: &CubeTensor, second: &CubeTensor, joined: &CubeTensor, split: bool) {
    let [batch, nx, ny, nz, first_channels] = dims(first);
    let [.., second_channels] = dims::<5>(second);
    let program = Program::new(
        Source::Layout,
        joined.dtype,
        &[first_channels, second_channels],
    );
    let arguments = ints([
        batch * nx * ny * nz,
        first_channels,
        second_channels,
        split.into(),
    ]);
    let buffers: [&[_]; 2] = if split {
        [&[], &[first, second, joined]]
    } else {
        [&[first, second], &[joined]]
    };
    program.launch(
        "move_channels",
        blocks_over(joined, program),
        256,
        buffers,
        &arguments,
    );
}

/// Blocks of 256 threads that cover a tensor. The layout kernels number their threads in 32 bits.
fn blocks_over(tensor: &CubeTensor, program: Program) -> [usize; 3] {
    let [threads] = ints([tensor.shape().num_elements() / program.lanes()]);
    [(threads as usize).div_ceil(256), 1, 1]
}
