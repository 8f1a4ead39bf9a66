//! The launch shape for `adamw.cu` and `adamw.wgsl`.

use burn::backend::TensorMetadata;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::launch::{Arguments, Launch, Program, Source, dense, dims, empty};
use super::norm::square_sum;
use crate::kernels::AdamWStep;

const THREADS: usize = 256;

/// Takes one step, with a thread for each parameter, and returns the new state.
pub(super) fn update(state: CubeTensor, gradient: CubeTensor, step: AdamWStep) -> CubeTensor {
    let state = dense(state);
    let gradient = dense(gradient);
    let [length] = dims(&gradient);
    let square_norm = square_sum(&gradient);
    let updated = empty(&state, state.shape(), DType::F32);

    let arguments = Arguments::ints([length])
        .floats([
            step.learning_rate,
            step.weight_decay,
            step.max_norm,
            step.ema_decay,
        ])
        .floats(AdamWStep::BETAS)
        .floats(step.bias_corrections())
        .floats([AdamWStep::EPSILON]);
    Program::new(Source::AdamW, DType::F32, &[]).launch(Launch {
        entry: "adamw",
        blocks: [length.div_ceil(THREADS), 1, 1],
        threads: THREADS,
        read: &[&state, &gradient, &square_norm],
        written: &[&updated],
        arguments: &arguments,
    });
    updated
}
