//! Copies cubes out of periodic boxes, in any orientation, into one batch.

use burn::backend::Flex;
use burn::tensor::{DType, Device, Tensor};

/// What one example of the batch is copied from.
#[derive(Clone, Debug)]
pub struct CropPlan {
    /// The way that each of the crop's three axes runs through the box.
    pub walks: [Walk; 3],
    /// The source of each of the crop's channels.
    pub channels: Vec<ChannelSource>,
}

/// A straight run of cells along one of the box's axes, which wraps round at its faces.
#[derive(Clone, Copy, Debug)]
pub struct Walk {
    pub axis: usize,
    pub start: usize,
    pub is_backwards: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ChannelSource {
    /// The number of the cube that the channel is read from.
    pub cube: usize,
    /// The values are multiplied by this.
    pub sign: f32,
}

/// The order of a batch's values in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrangement {
    /// `[channel, example, x, y, z]`.
    Cubes,
    /// `[example, x, y, z, channel]`.
    ChannelsLast,
}

/// The shape of the batch that is written.
#[derive(Clone, Copy, Debug)]
pub(super) struct BatchShape {
    pub examples: usize,
    pub channels: usize,
    pub side: usize,
    pub arrangement: Arrangement,
}

/// Cuts a cube of `side`³ cells from each source, which is f32 `[cube, N, N, N]`, and returns them
/// as one flat batch on the sources' device. A GPU takes one launch for each source.
pub fn crop(
    sources: Vec<(Tensor<4>, CropPlan)>,
    side: usize,
    arrangement: Arrangement,
) -> Tensor<1> {
    let shape = BatchShape {
        examples: sources.len(),
        channels: sources[0].1.channels.len(),
        side,
        arrangement,
    };
    for (cubes, plan) in &sources {
        plan.check(cubes, shape);
    }

    #[cfg(feature = "gpu")]
    if sources[0].0.device() != Device::flex() {
        return super::gpu::crop(sources, shape);
    }
    let on_host = |(cubes, plan): (Tensor<4>, CropPlan)| {
        assert!(cubes.device() == Device::flex());
        let cubes = cubes.try_into_primitive::<Flex>();
        (cubes.expect("a crop has no gradient"), plan)
    };
    let sources = sources.into_iter().map(on_host).collect();
    Tensor::from_primitive::<Flex>(super::cpu::crop(sources, shape))
}

impl CropPlan {
    /// Checks all that the kernels rely on to stay inside their buffers.
    fn check(&self, cubes: &Tensor<4>, shape: BatchShape) {
        let [count, grid, ..] = cubes.dims();
        assert_eq!(cubes.dims(), [count, grid, grid, grid]);
        assert_eq!(cubes.dtype(), DType::F32);
        assert!(shape.side <= grid);
        assert_eq!(self.channels.len(), shape.channels);
        assert!(self.channels.iter().all(|channel| channel.cube < count));
        assert!(self.walks.iter().all(|walk| walk.start < grid));
        assert!((0..3).all(|axis| self.walks.iter().any(|walk| walk.axis == axis)));
    }
}

impl Walk {
    /// Returns the distance in memory between neighbours along the walk, in a box of `grid`³ cells.
    pub(super) fn stride(self, grid: usize) -> usize {
        grid.pow(2 - self.axis as u32)
    }

    /// Returns what each step adds to the walk's position, modulo `grid`.
    pub(super) fn step(self, grid: usize) -> usize {
        if self.is_backwards { grid - 1 } else { 1 }
    }
}

impl BatchShape {
    pub fn length(self) -> usize {
        self.examples * self.channels * self.side.pow(3)
    }

    /// Returns the place in the batch of one value. `cell` counts through the crop in C order.
    pub fn offset(self, example: usize, channel: usize, cell: usize) -> usize {
        let cells = self.side.pow(3);
        match self.arrangement {
            Arrangement::Cubes => (channel * self.examples + example) * cells + cell,
            Arrangement::ChannelsLast => (example * cells + cell) * self.channels + channel,
        }
    }
}
