//! Sends each convolution to CUDA's tensor cores, or else to the direct kernel in WGSL.

use burn_cubecl::tensor::CubeTensor;

use super::launch::{dense, dims, empty, is_cuda};
use super::{direct_conv, tensor_core_conv};
use crate::kernels::{ConvSpec, Padding};

pub(super) fn forward(
    x: CubeTensor,
    weight: CubeTensor,
    bias: CubeTensor,
    addend: Option<CubeTensor>,
    spec: ConvSpec,
) -> CubeTensor {
    convolve(x, weight, Some(bias), addend, spec)
}

pub(super) fn input_gradient(
    gradient: CubeTensor,
    weight: CubeTensor,
    padding: Padding,
) -> CubeTensor {
    convolve(gradient, weight, None, None, ConvSpec::unscaled(padding))
}

pub(super) fn weight_gradient(
    x: CubeTensor,
    gradient: CubeTensor,
    size: usize,
    padding: Padding,
) -> CubeTensor {
    let x = dense(x);
    let gradient = dense(gradient);
    if is_cuda(&x) {
        tensor_core_conv::weight_gradient(&x, &gradient, size, padding)
    } else {
        direct_conv::weight_gradient(&x, &gradient, size, padding)
    }
}

fn convolve(
    x: CubeTensor,
    weight: CubeTensor,
    bias: Option<CubeTensor>,
    addend: Option<CubeTensor>,
    spec: ConvSpec,
) -> CubeTensor {
    let [batch, nx, ny, nz, _] = dims(&x);
    let [.., weight_inputs, weight_outputs] = dims::<5>(&weight);
    let is_adjoint = bias.is_none();
    let outputs = if is_adjoint {
        weight_inputs
    } else {
        weight_outputs
    };
    let out = empty(&x, [batch, nx, ny, nz, outputs], x.dtype);

    let conv = Convolution {
        x: dense(x),
        weight: dense(weight),
        bias: bias.map(dense),
        addend: addend.map(dense),
        out,
        spec,
    };
    if is_cuda(&conv.x) {
        tensor_core_conv::convolve(&conv);
    } else {
        direct_conv::convolve(&conv);
    }
    conv.out
}

/// The dense tensors of one convolution.
pub(super) struct Convolution {
    pub x: CubeTensor,
    pub weight: CubeTensor,
    /// The adjoint has none.
    pub bias: Option<CubeTensor>,
    pub addend: Option<CubeTensor>,
    pub out: CubeTensor,
    pub spec: ConvSpec,
}

impl Convolution {
    /// Whether the taps are mirrored and the channels transposed, to give the input's gradient.
    pub fn is_adjoint(&self) -> bool {
        self.bias.is_none()
    }

    pub fn addend_kind(&self) -> AddendKind {
        match &self.addend {
            None => AddendKind::None,
            Some(addend) if dims::<5>(addend) == dims(&self.out) => AddendKind::Volume,
            Some(_) => AddendKind::PerSample,
        }
    }

    /// Lists the buffers that a kernel reads, with the `weight` in the layout that it takes.
    pub fn inputs<'a>(&'a self, weight: &'a CubeTensor) -> [&'a CubeTensor; 4] {
        // A buffer that the kernel will not read still needs a binding.
        let bias = self.bias.as_ref().unwrap_or(weight);
        let addend = self.addend.as_ref().unwrap_or(weight);
        [&self.x, weight, bias, addend]
    }
}

/// What is added to a convolution's result, numbered as the kernels number it.
#[derive(Clone, Copy)]
pub(super) enum AddendKind {
    None = 0,
    /// One value for each sample and channel.
    PerSample = 1,
    Volume = 2,
}

/// Counts the tiles of this `shape` that cover a batch of volumes.
pub(super) fn tile_count(volume: &CubeTensor, shape: [usize; 3]) -> usize {
    let [batch, nx, ny, nz, _] = dims(volume);
    let [tile_x, tile_y, tile_z] = shape;
    batch * nx.div_ceil(tile_x) * ny.div_ceil(tile_y) * nz.div_ceil(tile_z)
}
