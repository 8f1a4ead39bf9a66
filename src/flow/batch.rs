//! The examples that one pass of the flow's network learns from.

use burn::tensor::{Device, Tensor};

use super::path::{Path, Point};
use crate::kernels::Tensors;
use crate::kernels::transfer::to_device;
use crate::runtime::random::{Stream, fill_normal};

/// How many fields an example has.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub targets: usize,
    pub context: usize,
    /// Whether the first of the context is a mask, outside which nothing is learned.
    pub is_masked: bool,
}

impl Layout {
    pub fn of_one_field(context: usize) -> Self {
        Self {
            targets: 1,
            context,
            is_masked: false,
        }
    }
}

/// Examples on the device. The loss depends on nothing else that changes between steps.
#[derive(Clone)]
pub struct Batch {
    /// x₀, as cubes `[field × example, N, N, N]`.
    pub(super) noise: Tensor<4>,
    /// x₁ and then the context, in the same form.
    pub(super) fields: Tensor<4>,
    /// Each of the [`Coefficient`]s in turn, for every example.
    coefficients: Tensor<1>,
}

/// The numbers that an example's time gives.
#[derive(Clone, Copy)]
pub(super) enum Coefficient {
    Clock,
    Gain,
    X1InState,
    X0InState,
    X1InTarget,
    X0InTarget,
}

impl Coefficient {
    const ALL: [Self; 6] = [
        Self::Clock,
        Self::Gain,
        Self::X1InState,
        Self::X0InState,
        Self::X1InTarget,
        Self::X0InTarget,
    ];

    fn at(self, path: Path, t: f32) -> f32 {
        let Point {
            state,
            gain,
            target,
        } = path.at(t);
        match self {
            Self::Clock => path.clock(t),
            Self::Gain => gain,
            Self::X1InState => state.x1,
            Self::X0InState => state.x0,
            Self::X1InTarget => target.x1,
            Self::X0InTarget => target.x0,
        }
    }
}

impl Batch {
    /// Takes x₀ as `noise`, and x₁ and then the context as `fields`. Both are cubes
    /// `[field × example, N, N, N]`, and each example has one of the `times` on the path.
    pub fn new(noise: Tensor<4>, fields: Tensor<4>, path: Path, times: &[f32]) -> Self {
        let mut values = Vec::new();
        for coefficient in Coefficient::ALL {
            values.extend(times.iter().map(|&t| coefficient.at(path, t)));
        }
        let shape = [values.len()];
        Self {
            coefficients: to_device(values, shape, &fields.device()),
            noise,
            fields,
        }
    }

    /// Returns the number of examples.
    pub fn count(&self) -> usize {
        self.coefficients.dims()[0] / Coefficient::ALL.len()
    }

    /// Returns one value for each example.
    pub(super) fn coefficient(&self, which: Coefficient) -> Tensor<1> {
        let count = self.count();
        let coefficients = self.coefficients.clone();
        coefficients.narrow(0, which as usize * count, count)
    }
}

impl Tensors for Batch {
    fn map_flat(self, replace: &mut dyn FnMut(Tensor<1>) -> Tensor<1>) -> Self {
        Self {
            noise: self.noise.map_flat(replace),
            fields: self.fields.map_flat(replace),
            coefficients: self.coefficients.map_flat(replace),
        }
    }
}

/// White noise on the host in place of examples, to compare devices and other implementations.
pub struct SyntheticBatch {
    /// x₀, x₁ and the context, as cubes `[field × example, N, N, N]`.
    pub fields: Vec<f32>,
    pub times: Vec<f32>,
    side: usize,
    layout: Layout,
}

impl SyntheticBatch {
    pub fn new(side: usize, layout: Layout, count: usize, stream: Stream) -> Self {
        let cells = side.pow(3);
        let mut fields = vec![0.0; (2 * layout.targets + layout.context) * count * cells];
        for (index, cube) in fields.chunks_mut(cells).enumerate() {
            let example = (index % count) as u64;
            let own_stream = match (index / count) as u64 {
                0 => stream.at(example),
                field => stream.named("fields").at(example).at(field - 1),
            };
            fill_normal(own_stream, cube);
        }
        let times = (0..count).map(|example| (example as f32 + 0.4) / count as f32);
        Self {
            fields,
            times: times.collect(),
            side,
            layout,
        }
    }

    pub fn upload(&self, path: Path, device: &Device) -> Batch {
        let side = self.side;
        let cubes = |values: &[f32]| {
            let shape = [values.len() / side.pow(3), side, side, side];
            to_device(values.to_vec(), shape, device)
        };
        let noise_length = self.layout.targets * self.times.len() * side.pow(3);
        let (noise, fields) = self.fields.split_at(noise_length);
        Batch::new(cubes(noise), cubes(fields), path, &self.times)
    }
}
