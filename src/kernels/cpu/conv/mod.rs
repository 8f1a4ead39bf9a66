//! Convolution as a stack of matrix products, in Winograd's basis for a 3³ kernel.
//!
//! Whichever is smaller, the weights or the inputs, is transformed once and shared. The other is
//! transformed a piece at a time and used while it is in cache. Both ways give the same bits.

mod basis;
mod panels;
mod sink;
mod source;
pub(super) mod strided;
mod tasks;
mod transforms;
mod weight_gradient;
mod winograd;

use std::ops::Range;

use basis::{Basis, MAX_TAPS, Pointwise};
use panels::{Panels, Product, Scratch, View};
use rayon::prelude::*;
use sink::Sink;
pub(super) use source::Source;
use tasks::{for_each_task, pieces};
pub(super) use weight_gradient::weight_gradient;
use winograd::Winograd;

use super::output::{Buffer, Output, collect_pieces};
use super::simd::{Isa, LINE, Line, prefetch};
use super::volume::{Storage, Volume};
use crate::kernels::ConvSpec;

/// How many output channels are summed at once.
const PANEL: usize = 32;
/// How many input channels have their weights transformed at once.
const DEPTH: usize = 32;

/// The operands of one convolution.
pub(super) struct Conv<'a> {
    pub x: Source<'a>,
    /// The weights, as `[tap][input][output]`.
    pub weight: &'a [f32],
    /// The kernel's side, which is 1 or 3.
    pub size: usize,
    pub bias: &'a [f32],
    pub addend: Option<Volume<'a>>,
    pub spec: ConvSpec,
}

impl Conv<'_> {
    pub fn run(&self, isa: Isa) -> Buffer {
        match self.size {
            1 => self.run_in(isa, &Pointwise::new(self.x.dims())),
            _ => self.run_in(isa, &Winograd::new(self.x.dims(), self.spec.padding)),
        }
    }

    fn outputs(&self) -> usize {
        self.bias.len()
    }

    fn run_in<B: Basis>(&self, isa: Isa, basis: &B) -> Buffer {
        let [batch, nx, ny, nz, _] = self.x.dims();
        let length = batch * nx * ny * nz * self.outputs();
        let sink = Sink {
            output: Output::new(length, self.x.parts[0].values.storage()),
            bias: self.bias,
            addend: self.addend,
            scale: self.spec.scale,
        };

        let rows = basis.rows_before(basis.blocks());
        let inputs_are_smaller = rows < self.outputs();
        if inputs_are_smaller && B::POINTS > 1 {
            self.run_sharing_inputs(isa, basis, rows, &sink);
        } else {
            self.run_sharing_weights(isa, basis, &sink);
        }
        // SAFETY: either way, every block and channel was written.
        unsafe { sink.output.finish() }
    }

    /// Transforms all the weights first. Each task then takes one block of the volume.
    fn run_sharing_weights<B: Basis>(&self, isa: Isa, basis: &B, sink: &Sink) {
        let inputs = self.x.channels();
        let panels: Vec<_> = pieces(self.outputs(), PANEL).collect();
        let weights = self.transformed_weights::<B>(isa, &panels);

        let new_scratch = || Scratch {
            factor: Panels::new(B::POINTS, B::MAX_ROWS, inputs),
            sums: Panels::new(B::POINTS, B::MAX_ROWS, PANEL),
        };
        for_each_task(basis.blocks(), new_scratch, |scratch, block| {
            let x = scratch.factor.view;
            let sums = scratch.sums.view;
            let rows = basis.rows(block);
            // SAFETY: the scratch and the block are this task's, and each step reads what the last
            // one wrote.
            unsafe {
                basis.read_inputs(isa, block, &self.x, 0..inputs, x);
                for (panel, weights) in panels.iter().zip(&weights) {
                    let product = Product {
                        left: x,
                        right: weights.view,
                        sums,
                        points: B::POINTS,
                        rows,
                        depth: inputs,
                        channels: panel.len(),
                        transposed: false,
                        continues: false,
                    };
                    product.run(isa);
                    basis.write_outputs(isa, block, sink, panel.clone(), sums);
                }
            }
        });
    }

    /// Transforms the weights of each panel of output channels.
    fn transformed_weights<B: Basis>(&self, isa: Isa, panels: &[Range<usize>]) -> Vec<Panels> {
        const MIN_TAPS_PER_TASK: usize = 64;

        let inputs = self.x.channels();
        let weights: Vec<_> = panels
            .iter()
            .map(|panel| Panels::new(B::POINTS, inputs, panel.len()))
            .collect();

        let mut tasks = Vec::new();
        for panel in 0..panels.len() {
            tasks.extend(pieces(inputs, LINE).map(|inputs| (panel, inputs)));
        }
        let tasks = tasks
            .into_par_iter()
            .with_min_len(MIN_TAPS_PER_TASK / B::TAPS);
        tasks.for_each(|(panel, inputs)| {
            let to = weights[panel].view.at(0, inputs.start);
            // SAFETY: tasks differ in panel or rows.
            unsafe { self.spread_weights::<B>(isa, inputs, panels[panel].clone(), to) }
        });
        weights
    }

    /// Transforms all `rows` of the inputs first. Each task then takes one panel of the outputs.
    fn run_sharing_inputs<B: Basis>(&self, isa: Isa, basis: &B, rows: usize, sink: &Sink) {
        let input_groups: Vec<_> = pieces(self.x.channels(), DEPTH).collect();
        let x = self.transformed_inputs(isa, basis, rows, &input_groups);
        let panels: Vec<_> = pieces(self.outputs(), PANEL).collect();

        let new_scratch = || Scratch {
            factor: Panels::new(B::POINTS, DEPTH, PANEL),
            sums: Panels::new(B::POINTS, rows, PANEL),
        };
        for_each_task(panels.len(), new_scratch, |scratch, task| {
            let panel = &panels[task];
            let weights = scratch.factor.view;
            let sums = scratch.sums.view;
            // SAFETY: the scratch and the panel are this task's, and each step reads what the last
            // one wrote.
            unsafe {
                for (inputs, x) in input_groups.iter().zip(&x) {
                    self.spread_weights::<B>(isa, inputs.clone(), panel.clone(), weights);
                    let product = Product {
                        left: x.view,
                        right: weights,
                        sums,
                        points: B::POINTS,
                        rows,
                        depth: inputs.len(),
                        channels: panel.len(),
                        transposed: false,
                        continues: inputs.start > 0,
                    };
                    product.run(isa);
                }
                for block in 0..basis.blocks() {
                    let block_sums = sums.at(0, basis.rows_before(block));
                    basis.write_outputs(isa, block, sink, panel.clone(), block_sums);
                }
            }
        });
    }

    /// Transforms the whole volume, for each group of input channels.
    fn transformed_inputs<B: Basis>(
        &self,
        isa: Isa,
        basis: &B,
        rows: usize,
        groups: &[Range<usize>],
    ) -> Vec<Panels> {
        let x: Vec<_> = groups
            .iter()
            .map(|group| Panels::new(B::POINTS, rows, group.len()))
            .collect();
        let tasks = groups.len() * basis.blocks();
        (0..tasks).into_par_iter().for_each(|task| {
            let block = task / groups.len();
            let group = task % groups.len();
            let to = x[group].view.at(0, basis.rows_before(block));
            // SAFETY: tasks differ in rows or channels.
            unsafe { basis.read_inputs(isa, block, &self.x, groups[group].clone(), to) }
        });
        x
    }

    /// Transforms the weights between some `inputs` and some `outputs` from taps to points.
    ///
    /// # Safety
    /// `to` must have a row for each input, for this thread alone.
    unsafe fn spread_weights<B: Basis>(
        &self,
        isa: Isa,
        inputs: Range<usize>,
        outputs: Range<usize>,
        to: View,
    ) {
        let input_stride = self.outputs();
        let tap_stride = self.weight.len() / B::TAPS;
        let mut taps = [Line::ZERO; MAX_TAPS];
        for (row, input) in inputs.enumerate() {
            for (chunk, columns) in pieces(outputs.len(), LINE).enumerate() {
                for (tap, line) in taps[..B::TAPS].iter_mut().enumerate() {
                    let start = tap * tap_stride + input * input_stride + outputs.start;
                    let values = &self.weight[start..][columns.clone()];
                    prefetch(values.as_ptr().wrapping_add(input_stride));
                    *line = Line::padded(values);
                }
                unsafe { B::spread_taps(isa, taps.as_mut_ptr(), to.at(chunk, row)) };
            }
        }
    }
}

/// Makes the weights of the convolution that gives the input's gradient. Their taps are mirrored,
/// and their channels transposed.
pub(super) fn adjoint_weights(weight: &[f32], inputs: usize, outputs: usize) -> Vec<f32> {
    // Transposing a few rows at a time keeps them in cache.
    const ROWS_AT_ONCE: usize = 8;

    let per_tap = inputs * outputs;
    let transpose = |range: Range<usize>, to: &mut [f32]| {
        let mirrored_tap = &weight[weight.len() - range.end..][..per_tap];
        for rows in pieces(inputs, ROWS_AT_ONCE) {
            for output in 0..outputs {
                for input in rows.clone() {
                    to[output * inputs + input] = mirrored_tap[input * outputs + output];
                }
            }
        }
    };
    collect_pieces(weight.len(), per_tap, Storage::F32, transpose).into_f32()
}
