//! The GPU kernels: CUDA C++ for compute capability 8.0 and later, and WGSL for any other card.
//!
//! Each source file says how its threads share the work, and the Rust here chooses launch shapes.
//! The two languages share those, except in the convolution, where only CUDA has tensor cores.

mod adamw;
mod conv;
mod crop;
pub(super) mod cube;
#[cfg(feature = "cuda")]
pub(super) mod cuda_source;
mod direct_conv;
mod flat;
mod launch;
mod layout;
mod norm;
#[cfg(feature = "cuda")]
mod open_cuda;
#[cfg(feature = "wgpu")]
mod open_wgpu;
mod spectrum;
mod strided;
mod tensor_core_conv;

use burn_cubecl::{CubeBackend, tensor::CubeTensor};

use super::Kernels;
use super::spec::{AdamWStep, ConvSpec, NormSpec, Padding, Resample};
pub(super) use crop::crop;
pub(super) use flat::{leading, pack};
use launch::dense;
pub(super) use layout::overwrite;
#[cfg(feature = "cuda")]
pub use open_cuda::{cuda_count, cuda_memory, cuda_requirements, open_cuda};
#[cfg(feature = "wgpu")]
pub use open_wgpu::{Adapter, largest_wgpu_buffer, open_wgpu};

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
        conv::forward(x, weight, bias, addend, spec)
    }

    fn conv_input_gradient(
        gradient: CubeTensor,
        weight: CubeTensor,
        padding: Padding,
    ) -> CubeTensor {
        conv::input_gradient(gradient, weight, padding)
    }

    fn conv_weight_gradient(
        x: CubeTensor,
        gradient: CubeTensor,
        size: usize,
        padding: Padding,
    ) -> CubeTensor {
        conv::weight_gradient(x, gradient, size, padding)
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
        layout::resample(x, how)
    }

    fn join_channels(first: CubeTensor, second: CubeTensor) -> CubeTensor {
        layout::join_channels(first, second)
    }

    fn split_channels(x: CubeTensor, first_channels: usize) -> [CubeTensor; 2] {
        layout::split_channels(x, first_channels)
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
        adamw::update(state, gradient, step)
    }
}
