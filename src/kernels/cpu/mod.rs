//! The CPU kernels, on Burn's Flex backend. This file turns tensors into slices and back.

mod activation;
mod adamw;
pub(super) mod allocator;
pub(super) mod ceilings;
mod conv;
mod crop;
pub mod fft;
mod layout;
mod norm;
mod output;
pub(super) mod simd;
mod strips;
mod volume;

use burn::backend::{Flex, TensorMetadata, tensor::FloatTensor};
use burn::tensor::{DType, Shape, TensorData, bf16};
use rayon::prelude::*;

use super::Kernels;
use super::spec::{AdamWStep, ConvSpec, NormSpec, Padding, Resample, SpectrumShells};
use crate::kernels::fft::{Fft3, norm_squared};
use conv::{Conv, Source, strided};
pub(super) use crop::crop;
use output::Buffer;
use simd::Isa;
use volume::{Storage, Values, Volume};

pub(super) type FlexTensor = FloatTensor<Flex>;

/// A convolution's input, with the steps that lead to it left for its loads to do.
pub(super) struct FusedInput {
    /// Joined along their channels.
    pub parts: Vec<FlexTensor>,
    /// GroupNorm's gain and offset, and its groups, before SiLU.
    pub norm: Option<(FlexTensor, usize)>,
    pub upsampled: bool,
}

pub(super) fn fused_conv(
    FusedInput {
        parts,
        norm,
        upsampled,
    }: FusedInput,
    weight: FlexTensor,
    bias: FlexTensor,
    addend: Option<FlexTensor>,
    spec: ConvSpec,
) -> FlexTensor {
    let (isa, parts) = (
        Isa::best(),
        Vec::from_iter(parts.into_iter().map(Dense::new)),
    );
    let parts = &Vec::from_iter(parts.iter().map(Dense::volume));
    let coefficients = norm.map(|(affine, groups)| {
        norm::coefficients(
            &norm::statistics(isa, parts, groups),
            Dense::new(affine).values(),
        )
    });
    let x = Source {
        parts,
        activation: coefficients
            .as_ref()
            .map(|[scale, shift]| [&scale[..], shift]),
        upsampled,
    };
    let (weight, bias, addend) = (Dense::new(weight), Dense::new(bias), addend.map(Dense::new));
    let ([size, .., outputs], addend) = (weight.dims::<5>(), addend.as_ref().map(Dense::volume));
    let conv = Conv {
        x,
        weight: weight.values(),
        size,
        bias: bias.values(),
        addend,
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
        fused_conv(
            FusedInput {
                parts: vec![x],
                norm: None,
                upsampled: false,
            },
            weight,
            bias,
            addend,
            spec,
        )
    }

    fn conv_input_gradient(
        gradient: FlexTensor,
        weight: FlexTensor,
        padding: Padding,
    ) -> FlexTensor {
        let weight = Dense::new(weight);
        let [size, .., inputs, outputs] = weight.dims::<5>();
        let adjoint = tensor(
            conv::adjoint_weights(weight.values(), inputs, outputs),
            [size, size, size, outputs, inputs],
        );
        Self::conv_forward(
            gradient,
            adjoint,
            tensor(vec![0.0; inputs], [inputs]),
            None,
            ConvSpec {
                padding,
                scale: 1.0,
            },
        )
    }

    fn conv_weight_gradient(
        x: FlexTensor,
        gradient: FlexTensor,
        size: usize,
        padding: Padding,
    ) -> FlexTensor {
        let (x, gradient) = (Dense::new(x), Dense::new(gradient));
        let (x, gradient) = (x.volume(), gradient.volume());
        let values = conv::weight_gradient(Isa::best(), x, gradient, size, padding);
        tensor(
            values,
            [size, size, size, x.channels(), gradient.channels()],
        )
    }

    fn strided_down(fine: FlexTensor, weight: FlexTensor) -> FlexTensor {
        let (fine, weight) = (Dense::new(fine), Dense::new(weight));
        let dims = with_channels(
            Resample::SumBlocks(1.0).output_dims(fine.dims()),
            weight.dims::<5>()[4],
        );
        tensor(
            strided::down(Isa::best(), fine.volume(), weight.values()),
            dims,
        )
    }

    fn strided_up(coarse: FlexTensor, weight: FlexTensor) -> FlexTensor {
        let (coarse, weight) = (Dense::new(coarse), Dense::new(weight));
        let dims = with_channels(
            Resample::Repeat(1.0).output_dims(coarse.dims()),
            weight.dims::<5>()[3],
        );
        tensor(
            strided::up(Isa::best(), coarse.volume(), weight.values()),
            dims,
        )
    }

    fn strided_weight_gradient(fine: FlexTensor, coarse: FlexTensor) -> FlexTensor {
        let (fine, coarse) = (Dense::new(fine), Dense::new(coarse));
        let (fine, coarse) = (fine.volume(), coarse.volume());
        tensor(
            strided::weight_gradient(Isa::best(), fine, coarse),
            [4, 4, 4, fine.channels(), coarse.channels()],
        )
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
        let (isa, x, affine) = (Isa::best(), Dense::new(x), Dense::new(affine));
        let (dims, statistics) = (
            x.dims::<5>(),
            norm::statistics(isa, &[x.volume()], spec.groups),
        );
        let output = norm::forward(isa, x.volume(), affine.values(), &statistics, spec);
        [
            tensor(output, dims),
            tensor(statistics, [dims[0], dims[4], 2]),
        ]
    }

    fn norm_silu_gradients(
        x: FlexTensor,
        affine: FlexTensor,
        statistics: FlexTensor,
        gradient: FlexTensor,
        spec: NormSpec,
    ) -> [FlexTensor; 2] {
        let [x, affine, statistics, gradient] = [x, affine, statistics, gradient].map(Dense::new);
        let (of_x, of_affine) = norm::backward(
            Isa::best(),
            x.volume(),
            affine.values(),
            statistics.values(),
            gradient.volume(),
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
        let (first, second) = (Dense::new(first), Dense::new(second));
        let parts = [first.volume(), second.volume()].map(|x| (x, 0..x.channels()));
        tensor(
            layout::pick_channels(&parts),
            with_channels(first.dims(), parts[0].1.end + parts[1].1.end),
        )
    }

    fn split_channels(x: FlexTensor, first_channels: usize) -> [FlexTensor; 2] {
        let x = Dense::new(x);
        [0..first_channels, first_channels..x.volume().channels()].map(|range| {
            tensor(
                layout::pick_channels(&[(x.volume(), range.clone())]),
                with_channels(x.dims(), range.len()),
            )
        })
    }

    fn scaled_sum(terms: Vec<FlexTensor>, scale: f32) -> FlexTensor {
        let (shape, terms) = (
            terms[0].shape(),
            Vec::from_iter(terms.into_iter().map(Dense::new)),
        );
        tensor(
            layout::scaled_sum(
                &Vec::from_iter(terms.iter().map(Dense::stored)),
                shape.num_elements(),
                scale,
            ),
            shape,
        )
    }

    fn shell_energy(x: FlexTensor) -> FlexTensor {
        let x = Dense::new(x);
        let [batch, grid, ..] = x.dims::<4>();
        let (fft, shells, cells) = (Fft3::new(grid), SpectrumShells::new(grid), grid.pow(3));
        let energy = |cube| {
            let modes = fft.forward(cube);
            shells.sum(|index| modes.values()[index].norm_sqr() / cells as f32)
        };
        tensor(
            x.values()
                .par_chunks(cells)
                .map(energy)
                .collect::<Vec<_>>()
                .concat(),
            [batch, shells.count()],
        )
    }

    fn shell_filter(x: FlexTensor, gains: FlexTensor) -> FlexTensor {
        let (x, gains) = (Dense::new(x), Dense::new(gains));
        let dims @ [_, grid, ..] = x.dims::<4>();
        let (fft, shells) = (Fft3::new(grid), SpectrumShells::new(grid));
        let filter = |(cube, gains): (&[f32], &[f32])| {
            let gain = |n| {
                shells
                    .shell_of(norm_squared(n))
                    .map_or(0.0, |shell| gains[shell])
            };
            fft.filtered(&fft.forward(cube), |n, mode| mode * gain(n))
        };
        let cubes = x
            .values()
            .par_chunks(grid.pow(3))
            .zip(gains.values().par_chunks(shells.count()));
        tensor(cubes.map(filter).collect::<Vec<_>>().concat(), dims)
    }

    fn square_sum(x: FlexTensor) -> FlexTensor {
        tensor(vec![adamw::square_sum(Dense::new(x).values())], [1])
    }

    fn adamw_update(state: FlexTensor, gradient: FlexTensor, step: AdamWStep) -> FlexTensor {
        let mut state = state.into_data();
        adamw::update(
            state.as_mut_slice().expect("the state is f32"),
            Dense::new(gradient).values(),
            step,
        );
        FlexTensor::from_data(state)
    }
}

/// A tensor whose elements lie in C order.
struct Dense(FlexTensor);

impl Dense {
    fn new(tensor: FlexTensor) -> Self {
        Self(if tensor.layout().contiguous_offsets().is_some() {
            tensor
        } else {
            tensor.to_contiguous()
        })
    }

    fn values(&self) -> &[f32] {
        self.0
            .as_slice()
            .expect("only volumes may be other than f32")
    }

    fn stored(&self) -> Values<'_> {
        match self.0.dtype() {
            DType::BF16 => Values::Bf16(bytemuck::cast_slice(
                self.0.as_slice::<bf16>().expect("it is dense"),
            )),
            _ => Values::F32(self.values()),
        }
    }

    fn dims<const D: usize>(&self) -> [usize; D] {
        self.0.shape().dims()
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

fn tensor(values: impl Into<Buffer>, shape: impl Into<Shape>) -> FlexTensor {
    FlexTensor::from_data(match values.into() {
        Buffer::F32(values) => TensorData::new(values, shape),
        Buffer::Bf16(values) => TensorData::new(bytemuck::cast_vec::<u16, bf16>(values), shape),
    })
}
