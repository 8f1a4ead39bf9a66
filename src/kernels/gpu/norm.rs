//! Launch shapes for `norm.cu` and `norm.wgsl`.

use burn::backend::TensorMetadata;
use burn::tensor::{DType, Shape};
use burn_cubecl::{kernel::slice, tensor::CubeTensor};

use super::launch::{Program, Source, dense, dims, empty, ints, multiprocessors};
use crate::kernels::{Dropout, NormSpec};

const THREADS: usize = 256;
const SUMS_ONLY: NormSpec = NormSpec {
    groups: 1,
    leak: None,
    dropout: Dropout::NONE,
};

pub(super) fn forward(x: CubeTensor, affine: CubeTensor, spec: NormSpec) -> [CubeTensor; 2] {
    let (x, affine) = (dense(x), dense(affine));
    let sweep = Sweep::over(&x, spec);
    let moments = match spec.groups {
        // The kernels take the buffer, but do not read it.
        0 => empty(&x, [sweep.batch, 2 * sweep.channels], DType::F32),
        _ => sweep.sum("moments", &[&x], [2, sweep.channels]).by_sample,
    };
    let out = empty(&x, x.shape(), x.dtype);
    sweep.launch("normalise", &[&x, &affine, &moments], &out);
    [out, moments]
}

pub(super) fn backward(
    x: CubeTensor,
    affine: CubeTensor,
    moments: CubeTensor,
    gradient: CubeTensor,
    spec: NormSpec,
) -> [CubeTensor; 2] {
    let (x, affine, gradient) = (dense(x), dense(affine), dense(gradient));
    let sweep = Sweep::over(&x, spec);
    let sums = sweep.sum(
        "gradient_sums",
        &[&x, &affine, &moments, &gradient],
        [2, sweep.channels],
    );
    let of_x = empty(&x, x.shape(), x.dtype);
    sweep.launch(
        "input_gradient",
        &[&x, &affine, &moments, &gradient, &sums.by_sample],
        &of_x,
    );
    [of_x, sums.total]
}

pub(super) fn voxel_sums(x: CubeTensor) -> [CubeTensor; 2] {
    let x = dense(x);
    let sweep = Sweep::over(&x, SUMS_ONLY);
    let sums = sweep.sum("moments", &[&x], [sweep.channels]);
    [sums.narrowed, sums.total]
}

pub(super) fn square_sum(x: &CubeTensor) -> CubeTensor {
    let [length] = dims(x);
    let sweep = Sweep::new(x, [1, length / 8, 8], SUMS_ONLY);
    // Treating the eight channels as more parts leaves just Σx and Σx².
    let parts = empty(x, [1, 2, 8 * sweep.parts], DType::F32);
    sweep.launch("moments", &[x], &parts);
    slice(
        add_parts(&parts, [2], DType::F32).total,
        std::slice::from_ref(&(1..2)),
    )
}

pub(super) struct Sums {
    /// `[batch, column]`, in f32.
    pub by_sample: CubeTensor,
    /// The same as `[batch, 1, 1, 1, column]`, in the volume's type.
    narrowed: CubeTensor,
    total: CubeTensor,
}

/// Adds up `[batch, column, part]` over parts, for the leading columns that fill `shape`.
pub(super) fn add_parts(parts: &CubeTensor, shape: impl Into<Shape>, dtype: DType) -> Sums {
    let [batch, columns_per_sample, count] = dims(parts);
    let shape = shape.into();
    let columns = shape.num_elements();
    let sums = Sums {
        by_sample: empty(parts, [batch, columns], DType::F32),
        narrowed: empty(parts, [batch, 1, 1, 1, columns], dtype),
        total: empty(parts, shape, DType::F32),
    };
    let buffers: [&[_]; 2] = [&[parts], &[&sums.by_sample, &sums.narrowed, &sums.total]];
    let program = Program::new(
        Source::Norm {
            dropout: false,
            rectified: false,
        },
        dtype,
        &[],
    );
    program.launch(
        "add_parts",
        [columns, 1, 1],
        THREADS,
        buffers,
        &ints([batch, count, columns_per_sample]),
    );
    sums
}

/// How the threads share one pass over a volume.
struct Sweep {
    program: Program,
    batch: usize,
    parts: usize,
    channels: usize,
    arguments: Vec<u32>,
}

impl Sweep {
    fn over(x: &CubeTensor, spec: NormSpec) -> Self {
        let [batch, nx, ny, nz, channels] = dims(x);
        Self::new(x, [batch, nx * ny * nz, channels], spec)
    }

    fn new(x: &CubeTensor, [batch, voxels, channels]: [usize; 3], spec: NormSpec) -> Self {
        let Dropout {
            key,
            threshold,
            gain,
        } = spec.dropout;
        let program = Program::new(
            Source::Norm {
                dropout: spec.dropout.is_active(),
                rectified: spec.leak.is_some(),
            },
            x.dtype,
            &[channels],
        );
        let rows = THREADS / (channels / program.lanes());
        assert!(rows > 0, "{channels} channels are too many for one block");
        // Enough blocks to fill the GPU, but at least four voxels a thread to repay its set-up.
        let parts = (6 * multiprocessors(x) / batch).clamp(1, voxels.div_ceil(4 * rows));
        let arguments = [
            &ints([voxels, channels, spec.groups])[..],
            &[
                NormSpec::EPSILON.to_bits(),
                key,
                threshold,
                gain.to_bits(),
                spec.leak.unwrap_or(0.0).to_bits(),
            ],
        ]
        .concat();
        Self {
            program,
            batch,
            parts,
            channels,
            arguments,
        }
    }

    fn launch(&self, entry: &'static str, inputs: &[&CubeTensor], out: &CubeTensor) {
        self.program.launch(
            entry,
            [self.parts, self.batch, 1],
            THREADS,
            [inputs, &[out]],
            &self.arguments,
        );
    }

    fn sum(&self, entry: &'static str, inputs: &[&CubeTensor], shape: impl Into<Shape>) -> Sums {
        let parts = empty(
            inputs[0],
            [self.batch, 2 * self.channels, self.parts],
            DType::F32,
        );
        self.launch(entry, inputs, &parts);
        add_parts(&parts, shape, inputs[0].dtype)
    }
}
