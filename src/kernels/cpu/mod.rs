//! The CPU kernels, on Burn's Flex backend. This file turns tensors into slices and back.

mod adamw;
pub(super) mod allocator;
mod conv;
mod conv_weight;
mod layout;
mod norm;
mod output;
pub(super) mod simd;
mod tile;

use burn::backend::{Flex, TensorMetadata, tensor::FloatTensor};
use burn::tensor::{Shape, TensorData};
use rayon::prelude::*;

use super::Kernels;
use super::spec::{AdamWStep, ConvSpec, NormSpec, Padding, Resample, SpectrumShells};
use crate::fft::{Fft3, norm_squared};
use conv::Conv;
pub use simd::Isa;
use tile::Volume;

type FlexTensor = FloatTensor<Flex>;

impl Kernels for Flex {
    fn conv_forward(
        x: FlexTensor,
        weight: FlexTensor,
        bias: FlexTensor,
        addend: Option<FlexTensor>,
        spec: ConvSpec,
    ) -> FlexTensor {
        let (x, weight, bias, addend) = (Dense::new(x), Dense::new(weight), Dense::new(bias), addend.map(Dense::new));
        let [size, .., outputs] = weight.dims::<5>();
        let addend = addend.as_ref().map(Dense::volume);
        let conv = Conv {
            x: x.volume(),
            weight: weight.values(),
            adjoint: false,
            size,
            outputs,
            bias: bias.values(),
            addend,
            spec,
        };
        tensor(conv.run(Isa::best()), x.with_channels(outputs))
    }

    fn conv_input_gradient(gradient: FlexTensor, weight: FlexTensor, padding: Padding) -> FlexTensor {
        let (x, weight) = (Dense::new(gradient), Dense::new(weight));
        let [size, .., outputs, _] = weight.dims::<5>();
        let (bias, spec) = (&vec![0.0; outputs], ConvSpec { padding, scale: 1.0 });
        let conv =
            Conv { x: x.volume(), weight: weight.values(), adjoint: true, size, outputs, bias, addend: None, spec };
        tensor(conv.run(Isa::best()), x.with_channels(outputs))
    }

    fn conv_weight_gradient(x: FlexTensor, gradient: FlexTensor, size: usize, padding: Padding) -> FlexTensor {
        let (x, gradient) = (Dense::new(x), Dense::new(gradient));
        let (x, gradient) = (x.volume(), gradient.volume());
        let values = conv_weight::weight_gradient(Isa::best(), x, gradient, size, padding);
        tensor(values, [size, size, size, x.channels(), gradient.channels()])
    }

    fn voxel_sums(x: FlexTensor) -> [FlexTensor; 2] {
        let x = Dense::new(x);
        let [batch, .., channels] = x.dims::<5>();
        let (by_sample, total) = norm::voxel_sums(Isa::best(), x.volume());
        [tensor(by_sample, [batch, 1, 1, 1, channels]), tensor(total, [channels])]
    }

    fn norm_silu_forward(x: FlexTensor, affine: FlexTensor, spec: NormSpec) -> [FlexTensor; 2] {
        let (x, affine) = (Dense::new(x), Dense::new(affine));
        let dims = x.dims::<5>();
        let (output, statistics) = norm::forward(Isa::best(), x.volume(), affine.values(), spec);
        [tensor(output, dims), tensor(statistics, [dims[0], spec.groups.max(1), 2])]
    }

    fn norm_silu_gradients(
        x: FlexTensor,
        affine: FlexTensor,
        statistics: FlexTensor,
        gradient: FlexTensor,
        spec: NormSpec,
    ) -> [FlexTensor; 2] {
        let [x, affine, statistics, gradient] = [x, affine, statistics, gradient].map(Dense::new);
        let (of_x, of_affine) =
            norm::backward(Isa::best(), x.volume(), affine.values(), statistics.values(), gradient.values(), spec);
        [tensor(of_x, x.dims::<5>()), tensor(of_affine, affine.dims::<2>())]
    }

    fn resample_forward(x: FlexTensor, how: Resample) -> FlexTensor {
        let x = Dense::new(x);
        tensor(layout::resample(x.volume(), how), how.output_dims(x.dims()))
    }

    fn join_channels(first: FlexTensor, second: FlexTensor) -> FlexTensor {
        let (first, second) = (Dense::new(first), Dense::new(second));
        let parts = [first.volume(), second.volume()].map(|x| (x, 0..x.channels()));
        tensor(layout::pick_channels(&parts), first.with_channels(parts[0].1.end + parts[1].1.end))
    }

    fn split_channels(x: FlexTensor, first_channels: usize) -> [FlexTensor; 2] {
        let x = Dense::new(x);
        [0..first_channels, first_channels..x.volume().channels()]
            .map(|range| tensor(layout::pick_channels(&[(x.volume(), range.clone())]), x.with_channels(range.len())))
    }

    fn shell_energy(x: FlexTensor) -> FlexTensor {
        let x = Dense::new(x);
        let [batch, grid, ..] = x.dims::<4>();
        let (fft, shells, cells) = (Fft3::new(grid), SpectrumShells::new(grid), grid.pow(3));
        let energy = |cube| {
            let modes = fft.forward(cube);
            shells.sum(|index| modes.values()[index].norm_sqr() / cells as f32)
        };
        tensor(x.values().par_chunks(cells).map(energy).collect::<Vec<_>>().concat(), [batch, shells.count()])
    }

    fn shell_filter(x: FlexTensor, gains: FlexTensor) -> FlexTensor {
        let (x, gains) = (Dense::new(x), Dense::new(gains));
        let dims @ [_, grid, ..] = x.dims::<4>();
        let (fft, shells) = (Fft3::new(grid), SpectrumShells::new(grid));
        let filter = |(cube, gains): (&[f32], &[f32])| {
            let gain = |n| shells.shell_of(norm_squared(n)).map_or(0.0, |shell| gains[shell]);
            fft.inverse(fft.forward(cube).map(|n, mode| mode * gain(n)))
        };
        let cubes = x.values().par_chunks(grid.pow(3)).zip(gains.values().par_chunks(shells.count()));
        tensor(cubes.map(filter).collect::<Vec<_>>().concat(), dims)
    }

    fn square_sum(x: FlexTensor) -> FlexTensor {
        tensor(vec![adamw::square_sum(Dense::new(x).values())], [1])
    }

    fn adamw_update(state: FlexTensor, gradient: FlexTensor, step: AdamWStep) -> FlexTensor {
        let mut state = state.into_data();
        adamw::update(state.as_mut_slice().expect("the state is f32"), Dense::new(gradient).values(), step);
        FlexTensor::from_data(state)
    }
}

/// A tensor whose elements lie in C order.
struct Dense(FlexTensor);

impl Dense {
    fn new(tensor: FlexTensor) -> Self {
        Self(if tensor.as_slice::<f32>().is_some() { tensor } else { tensor.to_contiguous() })
    }

    fn values(&self) -> &[f32] {
        self.0.as_slice().expect("the CPU computes in f32")
    }

    fn dims<const D: usize>(&self) -> [usize; D] {
        self.0.shape().dims()
    }

    fn volume(&self) -> Volume<'_> {
        Volume { values: self.values(), dims: self.dims() }
    }

    fn with_channels(&self, channels: usize) -> [usize; 5] {
        let [batch, x, y, z, _] = self.dims();
        [batch, x, y, z, channels]
    }
}

fn tensor(values: Vec<f32>, shape: impl Into<Shape>) -> FlexTensor {
    FlexTensor::from_data(TensorData::new(values, shape))
}
