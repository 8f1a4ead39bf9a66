//! The convolution's weight gradient: at each point, the inputs' transpose times the output's gradient.
//!
//! A task owns some input channels, some output channels and a share of the blocks. The shares depend
//! on the shape alone, so the result does not depend on the thread count.

use super::basis::{Basis, Pointwise};
use super::ends::Source;
use super::panels::{Panels, Product};
use super::winograd::Winograd;
use super::{for_each_task, pieces};
use crate::kernels::Padding;
use crate::kernels::cpu::output::{Output, collect_pieces};
use crate::kernels::cpu::simd::{Isa, LINE, Line};
use crate::kernels::cpu::volume::{Storage, Volume};

const TASKS: usize = 32;
/// Fewer would not repay the transform of a task's sums.
const MIN_BLOCKS_PER_TASK: usize = 6;
/// Of a task's input and of its output channels, at each of Winograd's points.
const GROUP: usize = 32;

/// Returns `[tap][input][output]`.
pub(in crate::kernels::cpu) fn weight_gradient(
    isa: Isa,
    x: Volume,
    gradient: Volume,
    size: usize,
    padding: Padding,
) -> Vec<f32> {
    match size {
        1 => correlate(isa, &Pointwise::new(x.dims), x, gradient, 4 * GROUP),
        _ => correlate(isa, &Winograd::new(x.dims, padding), x, gradient, GROUP),
    }
}

fn correlate<B: Basis>(isa: Isa, basis: &B, x: Volume, gradient: Volume, group: usize) -> Vec<f32> {
    let [inputs, outputs] = [x, gradient].map(|volume| volume.channels());
    let even_size = |channels: usize| {
        channels
            .div_ceil(channels.div_ceil(group))
            .next_multiple_of(LINE)
    };
    let (input_size, output_size) = (even_size(inputs), even_size(outputs));
    let pairs = pieces(inputs, input_size)
        .flat_map(|i| pieces(outputs, output_size).map(move |o| (i.clone(), o)));
    let (pairs, length, blocks) = (
        Vec::from_iter(pairs),
        B::TAPS * inputs * outputs,
        basis.blocks(),
    );
    // A power of two divides evenly among most machines' cores, and even the least work makes two tasks.
    let most = TASKS
        .div_ceil(pairs.len())
        .min(blocks / MIN_BLOCKS_PER_TASK);
    let shares = 1_usize << most.max(blocks.min(2).div_ceil(pairs.len())).ilog2();

    let partial = Output::new(shares * length, Storage::F32);
    let shapes = [
        (B::MAX_ROWS, input_size),
        (B::MAX_ROWS, output_size),
        (input_size, output_size),
    ];
    let scratch = || shapes.map(|(rows, channels)| Panels::new(B::POINTS, rows, channels));
    for_each_task(shares * pairs.len(), scratch, |scratch, task| {
        let (share, (some_inputs, some_outputs)) = (task / pairs.len(), &pairs[task % pairs.len()]);
        let ([left, right, sums], first) = (
            scratch.each_ref().map(|panels| panels.view),
            blocks * share / shares,
        );
        let (points, rows, channels) = (B::POINTS, some_inputs.len(), some_outputs.len());
        // SAFETY: the scratch is this task's, as is its part of `partial`. Every share has a block.
        unsafe {
            for block in first..blocks * (share + 1) / shares {
                basis.read_inputs(isa, block, &Source::plain(&x), some_inputs.clone(), left);
                basis.read_gradients(
                    isa,
                    block,
                    &Source::plain(&gradient),
                    some_outputs.clone(),
                    right,
                );
                let (depth, transposed, continues) = (basis.rows(block), true, block > first);
                Product {
                    left,
                    right,
                    sums,
                    points,
                    rows,
                    depth,
                    channels,
                    transposed,
                    continues,
                }
                .run(isa);
            }
            let mut taps = [Line([0.0; LINE]); 27];
            for (row, input) in some_inputs.clone().enumerate() {
                for (chunk, some) in pieces(channels, LINE).enumerate() {
                    B::gather_taps(isa, sums.at(chunk, row), taps.as_mut_ptr());
                    for (tap, line) in taps[..B::TAPS].iter().enumerate() {
                        let start = ((share * B::TAPS + tap) * inputs + input) * outputs
                            + some_outputs.start;
                        partial.write(start + some.start, &line.0[..some.len()]);
                    }
                }
            }
        }
    });
    // SAFETY: the tasks cover every share and pair of channels.
    add_shares(unsafe { partial.finish() }.into_f32(), length)
}

/// The sum of runs of this `length`.
pub(super) fn add_shares(partial: Vec<f32>, length: usize) -> Vec<f32> {
    if partial.len() == length {
        return partial;
    }
    let add = |range: std::ops::Range<usize>, totals: &mut [f32]| {
        totals.fill(0.0);
        for sums in partial.chunks(length) {
            totals
                .iter_mut()
                .zip(&sums[range.clone()])
                .for_each(|(total, sum)| *total += sum);
        }
    };
    collect_pieces(length, 1024, Storage::F32, add).into_f32()
}
