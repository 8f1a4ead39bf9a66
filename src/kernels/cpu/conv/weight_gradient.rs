//! The convolution's weight gradient: at each point, the inputs' transpose times the output's
//! gradient.
//!
//! A task owns some input channels, some output channels and a share of the blocks. The shares
//! depend on the shape alone, so the result does not depend on the thread count.

use std::ops::Range;

use super::basis::{Basis, MAX_TAPS, Pointwise};
use super::panels::{GradientScratch, Panels, Product, View};
use super::source::Source;
use super::tasks::{add_shares, for_each_task, pieces, share_of};
use super::winograd::Winograd;
use crate::kernels::Padding;
use crate::kernels::cpu::output::Output;
use crate::kernels::cpu::simd::{Isa, LINE, Line};
use crate::kernels::cpu::volume::{Storage, Volume};

/// The work is cut into about this many tasks.
const TASKS: usize = 32;
/// Fewer blocks would not repay the transform of a task's sums.
const MIN_BLOCKS_PER_TASK: usize = 6;
/// The most input channels, and the most output channels, that a task has in Winograd's basis.
const WINOGRAD_GROUP: usize = 32;
/// A 1³ kernel has sums at only one point, so a task has room for more channels.
const POINTWISE_GROUP: usize = 128;

/// Computes the gradient of a `size`³ kernel, as `[tap][input][output]`.
pub(in crate::kernels::cpu) fn weight_gradient(
    isa: Isa,
    x: Volume,
    gradient: Volume,
    size: usize,
    padding: Padding,
) -> Vec<f32> {
    if size == 1 {
        let basis = Pointwise::new(x.dims);
        Correlation {
            isa,
            basis,
            x,
            gradient,
        }
        .run(POINTWISE_GROUP)
    } else {
        let basis = Winograd::new(x.dims, padding);
        Correlation {
            isa,
            basis,
            x,
            gradient,
        }
        .run(WINOGRAD_GROUP)
    }
}

/// The operands of one weight gradient.
struct Correlation<'a, B> {
    isa: Isa,
    basis: B,
    x: Volume<'a>,
    gradient: Volume<'a>,
}

/// The channels between which one task finds the weights' gradient.
struct Groups {
    inputs: Range<usize>,
    outputs: Range<usize>,
}

impl<B: Basis> Correlation<'_, B> {
    fn run(&self, max_group: usize) -> Vec<f32> {
        let input_group = even_group_size(self.x.channels(), max_group);
        let output_group = even_group_size(self.gradient.channels(), max_group);
        let mut pairs = Vec::new();
        for inputs in pieces(self.x.channels(), input_group) {
            for outputs in pieces(self.gradient.channels(), output_group) {
                pairs.push(Groups {
                    inputs: inputs.clone(),
                    outputs,
                });
            }
        }

        let blocks = self.basis.blocks();
        let shares = share_count(blocks, pairs.len());
        let length = B::TAPS * self.x.channels() * self.gradient.channels();
        let by_share = Output::new(shares * length, Storage::F32);

        let new_scratch = || GradientScratch {
            x: Panels::new(B::POINTS, B::MAX_ROWS, input_group),
            gradient: Panels::new(B::POINTS, B::MAX_ROWS, output_group),
            sums: Panels::new(B::POINTS, input_group, output_group),
        };
        for_each_task(shares * pairs.len(), new_scratch, |scratch, task| {
            let share = task / pairs.len();
            let groups = &pairs[task % pairs.len()];
            // SAFETY: the scratch is this task's, as is its part of `by_share`. Every share has a
            // block.
            unsafe {
                self.sum_blocks(share_of(blocks, share, shares), groups, scratch);
                self.write_taps(scratch.sums.view, groups, &by_share, share * length);
            }
        });

        // SAFETY: the tasks cover every share and pair of channels.
        let by_share = unsafe { by_share.finish() };
        add_shares(by_share.into_f32(), length)
    }

    /// Leaves the sums over these `blocks` in the scratch.
    ///
    /// # Safety
    /// The scratch must have room for the `groups`, for this thread alone.
    unsafe fn sum_blocks(&self, blocks: Range<usize>, groups: &Groups, scratch: &GradientScratch) {
        let Self { isa, ref basis, .. } = *self;
        let x = Source::plain(&self.x);
        let gradient = Source::plain(&self.gradient);
        for block in blocks.clone() {
            let product = Product {
                left: scratch.x.view,
                right: scratch.gradient.view,
                sums: scratch.sums.view,
                points: B::POINTS,
                rows: groups.inputs.len(),
                depth: basis.rows(block),
                channels: groups.outputs.len(),
                transposed: true,
                continues: block > blocks.start,
            };
            unsafe {
                basis.read_inputs(isa, block, &x, groups.inputs.clone(), product.left);
                basis.read_gradients(isa, block, &gradient, groups.outputs.clone(), product.right);
                product.run(isa);
            }
        }
    }

    /// Transforms the `sums` from points to taps, into the gradient that begins at `offset`.
    ///
    /// # Safety
    /// The sums must have been written, and no other thread may write these groups there.
    unsafe fn write_taps(&self, sums: View, groups: &Groups, to: &Output, offset: usize) {
        let inputs = self.x.channels();
        let outputs = self.gradient.channels();
        let mut taps = [Line::ZERO; MAX_TAPS];
        for (row, input) in groups.inputs.clone().enumerate() {
            for (chunk, columns) in pieces(groups.outputs.len(), LINE).enumerate() {
                unsafe { B::gather_taps(self.isa, sums.at(chunk, row), taps.as_mut_ptr()) };

                let first_output = groups.outputs.start + columns.start;
                for (tap, line) in taps[..B::TAPS].iter().enumerate() {
                    let start = offset + (tap * inputs + input) * outputs + first_output;
                    unsafe { to.write(start, &line.0[..columns.len()]) };
                }
            }
        }
    }
}

/// Finds the size, in whole lines, that cuts `channels` evenly into groups of at most `max_group`.
fn even_group_size(channels: usize, max_group: usize) -> usize {
    let groups = channels.div_ceil(max_group);
    channels.div_ceil(groups).next_multiple_of(LINE)
}

/// Chooses how many shares to cut the `blocks` into, for each of these `pairs` of channel groups.
fn share_count(blocks: usize, pairs: usize) -> usize {
    let wanted = TASKS.div_ceil(pairs).min(blocks / MIN_BLOCKS_PER_TASK);
    // Even the least work makes two tasks, if it has two blocks.
    let least = blocks.min(2).div_ceil(pairs);
    // A power of two divides evenly among most machines' cores.
    1 << wanted.max(least).ilog2()
}
