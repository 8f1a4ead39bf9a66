//! The CPU kernels, on Burn's Flex backend. This file turns tensors into slices and back.

mod activation;
mod adamw;
pub(super) mod allocator;
pub(super) mod ceilings;
mod conv;
mod crop;
mod layout;
mod norm;
mod output;
pub(super) mod simd;
mod spectrum;
mod strips;
mod volume;

use burn::backend::{Flex, TensorMetadata, tensor::FloatTensor};
use burn::tensor::{DType, Shape, Tensor, TensorData, bf16};

use super::Kernels;
use super::spec::{AdamWStep, ConvSpec, NormSpec, Padding, Resample, SpectrumShells};
use activation::ScaleShift;
use conv::{Conv, Source, strided};
pub(super) use crop::crop;
use output::Buffer;
use simd::Isa;
use volume::{Storage, Values, Volume};

pub(super) type FlexTensor = FloatTensor<Flex>;

/// A convolution's input, with the steps that lead to it left for its loads to do.
pub(super) struct FusedInput {
    /// These volumes are joined along their channels.
    pub parts: Vec<FlexTensor>,
    pub norm: Option<FusedNorm>,
    pub upsampled: bool,
}

/// GroupNorm and SiLU, to be applied to a convolution's input as it is loaded.
pub(super) struct FusedNorm {
    /// Holds a row of gains and a row of offsets.
    pub affine: FlexTensor,
    pub groups: usize,
}

/// Convolves an input that has yet to be joined, normalised or upsampled.
pub(super) fn fused_conv(
    input: FusedInput,
    weight: FlexTensor,
    bias: FlexTensor,
    addend: Option<FlexTensor>,
    spec: ConvSpec,
) -> FlexTensor {
    let isa = Isa::best();
    let parts: Vec<Dense> = input.parts.into_iter().map(Dense::new).collect();
    let parts: Vec<Volume> = parts.iter().map(Dense::volume).collect();
    let coefficients = input.norm.map(|FusedNorm { affine, groups }| {
        let statistics = norm::statistics(isa, &parts, groups);
        norm::coefficients(&statistics, Dense::new(affine).values())
    });
    let activation = coefficients
        .as_ref()
        .map(|ScaleShift { scale, shift }| ScaleShift {
            scale: &scale[..],
            shift,
        });
    let x = Source {
        parts: &parts,
        activation,
        upsampled: input.upsampled,
    };

    let weight = Dense::new(weight);
    let bias = Dense::new(bias);
    let addend = addend.map(Dense::new);
    let [size, .., outputs] = weight.dims::<5>();
    let conv = Conv {
        x,
        weight: weight.values(),
        size,
        bias: bias.values(),
        addend: addend.as_ref().map(Dense::volume),
        spec,
    };
    tensor(conv.run(isa), with_channels(x.dims(), outputs))
}

impl Kernels for Flex {
    fn conv_forward(
        x: FlexTensor,
        weight: FlexTensor,
        bias: FlexTensor,
        addend: Option<FlexTensor>,
        spec: ConvSpec,
    ) -> FlexTensor {
        let input = FusedInput {
            parts: vec![x],
            norm: None,
            upsampled: false,
        };
        fused_conv(input, weight, bias, addend, spec)
    }

    fn conv_input_gradient(
        gradient: FlexTensor,
        weight: FlexTensor,
        padding: Padding,
    ) -> FlexTensor {
        let weight = Dense::new(weight);
        let [size, .., inputs, outputs] = weight.dims::<5>();

        let adjoint = conv::adjoint_weights(weight.values(), inputs, outputs);
        let adjoint = tensor(adjoint, [size, size, size, outputs, inputs]);
        let no_bias = tensor(vec![0.0; inputs], [inputs]);
        Self::conv_forward(
            gradient,
            adjoint,
            no_bias,
            None,
            ConvSpec::unscaled(padding),
        )
    }

    fn conv_weight_gradient(
        x: FlexTensor,
        gradient: FlexTensor,
        size: usize,
        padding: Padding,
    ) -> FlexTensor {
        let x = Dense::new(x);
        let gradient = Dense::new(gradient);
        let values =
            conv::weight_gradient(Isa::best(), x.volume(), gradient.volume(), size, padding);
        tensor(
            values,
            [size, size, size, x.channels(), gradient.channels()],
        )
    }

    fn strided_down(fine: FlexTensor, weight: FlexTensor) -> FlexTensor {
        let fine = Dense::new(fine);
        let weight = Dense::new(weight);
        let [batch, nx, ny, nz, _] = fine.dims();
        let [.., coarse_channels] = weight.dims::<5>();

        let coarse = strided::down(Isa::best(), fine.volume(), weight.values());
        tensor(coarse, [batch, nx / 2, ny / 2, nz / 2, coarse_channels])
    }

    fn strided_up(coarse: FlexTensor, weight: FlexTensor) -> FlexTensor {
        let coarse = Dense::new(coarse);
        let weight = Dense::new(weight);
        let [batch, nx, ny, nz, _] = coarse.dims();
        let [.., fine_channels, _] = weight.dims::<5>();

        let fine = strided::up(Isa::best(), coarse.volume(), weight.values());
        tensor(fine, [batch, 2 * nx, 2 * ny, 2 * nz, fine_channels])
    }

    fn strided_weight_gradient(fine: FlexTensor, coarse: FlexTensor) -> FlexTensor {
        let fine = Dense::new(fine);
        let coarse = Dense::new(coarse);
        let values = strided::weight_gradient(Isa::best(), fine.volume(), coarse.volume());
        tensor(values, [4, 4, 4, fine.channels(), coarse.channels()])
    }

    fn voxel_sums(x: FlexTensor) -> [FlexTensor; 2] {
        let x = Dense::new(x);
        let [batch, .., channels] = x.dims::<5>();
        let (by_sample, total) = norm::voxel_sums(Isa::best(), x.volume());
        let by_sample = match x.stored().storage() {
            Storage::F32 => Buffer::F32(by_sample),
            Storage::Bf16 => Buffer::Bf16(by_sample.into_iter().map(volume::narrow).collect()),
        };
        [
            tensor(by_sample, [batch, 1, 1, 1, channels]),
            tensor(total, [channels]),
        ]
    }

    fn norm_silu_forward(x: FlexTensor, affine: FlexTensor, spec: NormSpec) -> [FlexTensor; 2] {
        let isa = Isa::best();
        let x = Dense::new(x);
        let affine = Dense::new(affine);
        let dims = x.dims::<5>();
        let [batch, .., channels] = dims;

        let statistics = norm::statistics(isa, &[x.volume()], spec.groups);
        let output = norm::forward(isa, x.volume(), affine.values(), &statistics, spec);
        [
            tensor(output, dims),
            tensor(statistics, [batch, channels, 2]),
        ]
    }

    fn norm_silu_gradients(
        x: FlexTensor,
        affine: FlexTensor,
        statistics: FlexTensor,
        gradient: FlexTensor,
        spec: NormSpec,
    ) -> [FlexTensor; 2] {
        let x = Dense::new(x);
        let affine = Dense::new(affine);
        let (of_x, of_affine) = norm::backward(
            Isa::best(),
            x.volume(),
            affine.values(),
            Dense::new(statistics).values(),
            Dense::new(gradient).volume(),
            spec,
        );
        [
            tensor(of_x, x.dims::<5>()),
            tensor(of_affine, affine.dims::<2>()),
        ]
    }

    fn resample_forward(x: FlexTensor, how: Resample) -> FlexTensor {
        let x = Dense::new(x);
        tensor(layout::resample(x.volume(), how), how.output_dims(x.dims()))
    }

    fn join_channels(first: FlexTensor, second: FlexTensor) -> FlexTensor {
        let first = Dense::new(first);
        let second = Dense::new(second);
        let parts = [&first, &second].map(|part| (part.volume(), 0..part.channels()));
        let dims = with_channels(first.dims(), first.channels() + second.channels());
        tensor(layout::pick_channels(&parts), dims)
    }

    fn split_channels(x: FlexTensor, first_channels: usize) -> [FlexTensor; 2] {
        let x = Dense::new(x);
        let pick = |channels: std::ops::Range<usize>| {
            let dims = with_channels(x.dims(), channels.len());
            tensor(layout::pick_channels(&[(x.volume(), channels)]), dims)
        };
        [pick(0..first_channels), pick(first_channels..x.channels())]
    }

    fn scaled_sum(terms: Vec<FlexTensor>, scale: f32) -> FlexTensor {
        let shape = terms[0].shape();
        let terms: Vec<Dense> = terms.into_iter().map(Dense::new).collect();
        let terms: Vec<Values> = terms.iter().map(Dense::stored).collect();
        tensor(
            layout::scaled_sum(&terms, shape.num_elements(), scale),
            shape,
        )
    }

    fn shell_energy(x: FlexTensor) -> FlexTensor {
        let cubes = Tensor::<4>::from_primitive::<Flex>(x);
        let [batch, grid, ..] = cubes.dims();
        tensor(
            spectrum::shell_energy(cubes),
            [batch, SpectrumShells::new(grid).count()],
        )
    }

    fn shell_filter(x: FlexTensor, gains: FlexTensor) -> FlexTensor {
        let cubes = Tensor::<4>::from_primitive::<Flex>(x);
        let dims = cubes.dims();
        tensor(
            spectrum::shell_filter(cubes, Dense::new(gains).values()),
            dims,
        )
    }

    fn square_sum(x: FlexTensor) -> FlexTensor {
        tensor(vec![adamw::square_sum(Dense::new(x).values())], [1])
    }

    fn adamw_update(state: FlexTensor, gradient: FlexTensor, step: AdamWStep) -> FlexTensor {
        let mut state = state.into_data();
        let values = state.as_mut_slice().expect("the state is f32");
        adamw::update(values, Dense::new(gradient).values(), step);
        FlexTensor::from_data(state)
    }
}

/// A tensor whose elements lie in C order.
struct Dense(FlexTensor);

impl Dense {
    fn new(tensor: FlexTensor) -> Self {
        let is_dense = tensor.layout().contiguous_offsets().is_some();
        if is_dense {
            Self(tensor)
        } else {
            Self(tensor.to_contiguous())
        }
    }

    fn values(&self) -> &[f32] {
        self.0
            .as_slice()
            .expect("only volumes may be other than f32")
    }

    fn stored(&self) -> Values<'_> {
        match self.0.dtype() {
            DType::BF16 => {
                let values = self.0.as_slice::<bf16>().expect("it is dense");
                Values::Bf16(bytemuck::cast_slice(values))
            }
            _ => Values::F32(self.values()),
        }
    }

    fn dims<const D: usize>(&self) -> [usize; D] {
        self.0.shape().dims()
    }

    fn channels(&self) -> usize {
        self.volume().channels()
    }

    fn volume(&self) -> Volume<'_> {
        Volume {
            values: self.stored(),
            dims: self.dims(),
        }
    }
}

fn with_channels([batch, x, y, z, _]: [usize; 5], channels: usize) -> [usize; 5] {
    [batch, x, y, z, channels]
}

/// Wraps a kernel's result as a tensor, without a copy.
fn tensor(values: impl Into<Buffer>, shape: impl Into<Shape>) -> FlexTensor {
    let data = match values.into() {
        Buffer::F32(values) => TensorData::new(values, shape),
        Buffer::Bf16(values) => TensorData::new(bytemuck::cast_vec::<u16, bf16>(values), shape),
    };
    FlexTensor::from_data(data)
}
