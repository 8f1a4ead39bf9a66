//! Launch shapes for `norm.cu` and `norm.wgsl`.
//!
//! A sum over voxels takes two launches. Each block first sums its own part of a sample, and
//! [`add_parts`] then adds the parts in a fixed order.

use burn::backend::TensorMetadata;
use burn::tensor::{DType, Shape};
use burn_cubecl::{kernel::slice, tensor::CubeTensor};

use super::launch::{Arguments, Launch, Program, Source, dense, dims, empty, multiprocessors};
use crate::kernels::{Dropout, NormSpec};

const THREADS: usize = 256;
/// The settings for a pass that only sums.
const SUMS_ONLY: NormSpec = NormSpec {
    groups: 1,
    leak: None,
    dropout: Dropout::NONE,
};

/// Returns the norm's output, and the sums Σx and Σx² that its gradient needs.
pub(super) fn forward(x: CubeTensor, affine: CubeTensor, spec: NormSpec) -> [CubeTensor; 2] {
    let x = dense(x);
    let affine = dense(affine);
    let sweep = Sweep::over(&x, spec);
    let moments = if spec.groups == 0 {
        // The kernels take the buffer, but do not read it.
        empty(&x, [sweep.batch, 2 * sweep.channels], DType::F32)
    } else {
        sweep.sum("moments", &[&x], [2, sweep.channels]).by_sample
    };

    let out = empty(&x, x.shape(), x.dtype);
    sweep.launch("normalise", &[&x, &affine, &moments], &out);
    [out, moments]
}

/// Returns the gradients of `x` and of `affine`.
pub(super) fn backward(
    x: CubeTensor,
    affine: CubeTensor,
    moments: CubeTensor,
    gradient: CubeTensor,
    spec: NormSpec,
) -> [CubeTensor; 2] {
    let x = dense(x);
    let affine = dense(affine);
    let gradient = dense(gradient);
    let sweep = Sweep::over(&x, spec);

    let inputs = [&x, &affine, &moments, &gradient];
    let sums = sweep.sum("gradient_sums", &inputs, [2, sweep.channels]);

    let of_x = empty(&x, x.shape(), x.dtype);
    let inputs = [&x, &affine, &moments, &gradient, &sums.by_sample];
    sweep.launch("input_gradient", &inputs, &of_x);
    [of_x, sums.total]
}

/// Sums over voxels, for each sample and over the whole batch.
pub(super) fn voxel_sums(x: CubeTensor) -> [CubeTensor; 2] {
    let x = dense(x);
    let sweep = Sweep::over(&x, SUMS_ONLY);
    let sums = sweep.sum("moments", &[&x], [sweep.channels]);
    [sums.narrowed, sums.total]
}

/// Computes Σx² of a flat, dense tensor whose length is a multiple of 8.
pub(super) fn square_sum(x: &CubeTensor) -> CubeTensor {
    const CHANNELS: usize = 8;

    let [length] = dims(x);
    let sweep = Sweep::new(x, [1, length / CHANNELS, CHANNELS], SUMS_ONLY);
    // Treating the channels as more parts leaves just Σx and Σx².
    let parts = empty(x, [1, 2, CHANNELS * sweep.parts], DType::F32);
    sweep.launch("moments", &[x], &parts);

    let moments = add_parts(&parts, [2], DType::F32).total;
    let second = 1..2;
    slice(moments, &[second])
}

/// What [`add_parts`] makes.
pub(super) struct Sums {
    /// Each sample's sums, as `[batch, column]` in f32.
    pub by_sample: CubeTensor,
    /// The same sums as `[batch, 1, 1, 1, column]`, in the volume's type.
    narrowed: CubeTensor,
    /// The sums over the whole batch, in f32.
    total: CubeTensor,
}

/// Adds up `[batch, column, part]` over parts, for the leading columns that fill `shape`.
pub(super) fn add_parts(parts: &CubeTensor, shape: impl Into<Shape>, dtype: DType) -> Sums {
    let [batch, columns_per_sample, part_count] = dims(parts);
    let shape = shape.into();
    let columns = shape.num_elements();
    let sums = Sums {
        by_sample: empty(parts, [batch, columns], DType::F32),
        narrowed: empty(parts, [batch, 1, 1, 1, columns], dtype),
        total: empty(parts, shape, DType::F32),
    };

    let source = Source::Norm {
        dropout: false,
        rectified: false,
    };
    Program::new(source, dtype, &[]).launch(Launch {
        entry: "add_parts",
        blocks: [columns, 1, 1],
        threads: THREADS,
        read: &[parts],
        written: &[&sums.by_sample, &sums.narrowed, &sums.total],
        arguments: &Arguments::ints([batch, part_count, columns_per_sample]),
    });
    sums
}

/// How the threads share one pass over a volume.
struct Sweep {
    program: Program,
    batch: usize,
    /// How many blocks share each sample.
    parts: usize,
    channels: usize,
    arguments: Arguments,
}

impl Sweep {
    fn over(x: &CubeTensor, spec: NormSpec) -> Self {
        let [batch, nx, ny, nz, channels] = dims(x);
        Self::new(x, [batch, nx * ny * nz, channels], spec)
    }

    fn new(x: &CubeTensor, [batch, voxels, channels]: [usize; 3], spec: NormSpec) -> Self {
        const BLOCKS_PER_MULTIPROCESSOR: usize = 6;
        const MIN_VOXELS_PER_THREAD: usize = 4;

        let source = Source::Norm {
            dropout: spec.dropout.is_active(),
            rectified: spec.leak.is_some(),
        };
        let program = Program::new(source, x.dtype, &[channels]);

        // There are enough blocks to fill the GPU, as long as each thread repays its set-up.
        let voxels_at_once = THREADS / (channels / program.lanes());
        assert!(
            voxels_at_once > 0,
            "{channels} channels are too many for one block"
        );
        let max_parts = voxels.div_ceil(MIN_VOXELS_PER_THREAD * voxels_at_once);
        let parts = (BLOCKS_PER_MULTIPROCESSOR * multiprocessors(x) / batch).clamp(1, max_parts);

        let Dropout {
            key,
            threshold,
            gain,
        } = spec.dropout;
        let arguments = Arguments::ints([voxels, channels, spec.groups])
            .floats([NormSpec::EPSILON])
            .unsigned([key, threshold])
            .floats([gain, spec.leak.unwrap_or(0.0)]);
        Self {
            program,
            batch,
            parts,
            channels,
            arguments,
        }
    }

    fn launch(&self, entry: &'static str, inputs: &[&CubeTensor], out: &CubeTensor) {
        self.program.launch(Launch {
            entry,
            blocks: [self.parts, self.batch, 1],
            threads: THREADS,
            read: inputs,
            written: &[out],
            arguments: &self.arguments,
        });
    }

    /// Runs a kernel that makes two sums for each channel, and adds up those that fill `shape`.
    fn sum(&self, entry: &'static str, inputs: &[&CubeTensor], shape: impl Into<Shape>) -> Sums {
        let x = inputs[0];
        let parts = empty(x, [self.batch, 2 * self.channels, self.parts], DType::F32);
        self.launch(entry, inputs, &parts);
        add_parts(&parts, shape, x.dtype)
    }
}
