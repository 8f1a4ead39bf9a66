//! Convolution as a stack of matrix products, in Winograd's basis for a 3³ kernel.
//!
//! Whichever is smaller, the weights or the inputs, is transformed once and shared. The other is
//! transformed a piece at a time and used while it is in cache. Both ways give the same bits.

mod basis;
mod ends;
mod panels;
pub(super) mod strided;
mod transforms;
mod weight_gradient;
mod winograd;

use std::ops::Range;

use basis::{Basis, Pointwise};
pub(super) use ends::Source;
use ends::{Sink, padded};
use panels::{Panels, Product, View};
use rayon::prelude::*;
pub(super) use weight_gradient::weight_gradient;
use winograd::Winograd;

use super::output::{Buffer, Output, collect_pieces};
use super::simd::{Isa, LINE, Line, prefetch};
use super::volume::{Storage, Volume};
use crate::kernels::ConvSpec;

/// Output channels that are summed at once.
const PANEL: usize = 32;
/// Input channels whose weights are transformed at once.
const DEPTH: usize = 32;

pub(super) struct Conv<'a> {
    pub x: Source<'a>,
    /// `[tap][input][output]`.
    pub weight: &'a [f32],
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

    fn run_in<B: Basis>(&self, isa: Isa, basis: &B) -> Buffer {
        let length = self.x.dims()[..4].iter().product::<usize>() * self.bias.len();
        let output = Output::new(length, self.x.parts[0].values.storage());
        let sink = Sink {
            output,
            bias: self.bias,
            addend: self.addend,
            scale: self.spec.scale,
        };
        let rows: usize = (0..basis.blocks()).map(|block| basis.rows(block)).sum();
        if rows < self.bias.len() && B::POINTS > 1 {
            self.sharing_inputs(isa, basis, rows, &sink);
        } else {
            self.sharing_weights(isa, basis, &sink);
        }
        // SAFETY: either way, every block and channel was written.
        unsafe { sink.output.finish() }
    }

    /// A task is a block.
    fn sharing_weights<B: Basis>(&self, isa: Isa, basis: &B, sink: &Sink) {
        let inputs = self.x.dims()[4];
        let panels: Vec<_> = pieces(self.bias.len(), PANEL).collect();
        let weights: Vec<_> = panels
            .iter()
            .map(|panel| Panels::new(B::POINTS, inputs, panel.len()))
            .collect();
        let parts =
            (0..panels.len()).flat_map(|panel| pieces(inputs, LINE).map(move |some| (panel, some)));
        Vec::from_iter(parts)
            .into_par_iter()
            .with_min_len(64 / B::TAPS)
            .for_each(|(panel, some)| {
                let to = weights[panel].view.at(0, some.start);
                // SAFETY: tasks differ in panel or rows.
                unsafe { self.spread_weights::<B>(isa, some, panels[panel].clone(), to) }
            });

        let scratch =
            || [inputs, PANEL].map(|channels| Panels::new(B::POINTS, B::MAX_ROWS, channels));
        for_each_task(basis.blocks(), scratch, |[x, sums], block| {
            let (left, sums, rows) = (x.view, sums.view, basis.rows(block));
            // SAFETY: the scratch and the block are this task's, and each step reads what the last one wrote.
            unsafe {
                basis.read_inputs(isa, block, &self.x, 0..inputs, left);
                for (panel, weights) in panels.iter().zip(&weights) {
                    let (right, points, channels) = (weights.view, B::POINTS, panel.len());
                    let (depth, transposed, continues) = (inputs, false, false);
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
                    basis.write_outputs(isa, block, sink, panel.clone(), sums);
                }
            }
        });
    }

    /// A task is a panel.
    fn sharing_inputs<B: Basis>(&self, isa: Isa, basis: &B, rows: usize, sink: &Sink) {
        let inputs = self.x.dims()[4];
        let first_row = |block| (0..block).map(|earlier| basis.rows(earlier)).sum();
        let x: Vec<_> = pieces(inputs, DEPTH)
            .map(|some| (Panels::new(B::POINTS, rows, some.len()), some))
            .collect();
        (0..x.len() * basis.blocks())
            .into_par_iter()
            .for_each(|task| {
                let (block, (x, some)) = (task / x.len(), &x[task % x.len()]);
                // SAFETY: tasks differ in rows or channels.
                unsafe {
                    basis.read_inputs(
                        isa,
                        block,
                        &self.x,
                        some.clone(),
                        x.view.at(0, first_row(block)),
                    )
                }
            });

        let panels: Vec<_> = pieces(self.bias.len(), PANEL).collect();
        let scratch = || [DEPTH, rows].map(|rows| Panels::new(B::POINTS, rows, PANEL));
        for_each_task(panels.len(), scratch, |[weights, sums], panel| {
            let (panel, right, sums) = (&panels[panel], weights.view, sums.view);
            // SAFETY: the scratch and the panel are this task's, and each step reads what the last one wrote.
            unsafe {
                for (x, some) in &x {
                    self.spread_weights::<B>(isa, some.clone(), panel.clone(), right);
                    let (left, points, channels) = (x.view, B::POINTS, panel.len());
                    let (depth, transposed, continues) = (some.len(), false, some.start > 0);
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
                for block in 0..basis.blocks() {
                    basis.write_outputs(
                        isa,
                        block,
                        sink,
                        panel.clone(),
                        sums.at(0, first_row(block)),
                    );
                }
            }
        });
    }

    /// # Safety
    /// `to` must have a row for each input, for this thread alone.
    unsafe fn spread_weights<B: Basis>(
        &self,
        isa: Isa,
        inputs: Range<usize>,
        outputs: Range<usize>,
        to: View,
    ) {
        let (mut taps, tap_stride) = ([Line([0.0; LINE]); 27], self.weight.len() / B::TAPS);
        for (row, input) in inputs.enumerate() {
            for (chunk, some) in pieces(outputs.len(), LINE).enumerate() {
                for (tap, line) in taps[..B::TAPS].iter_mut().enumerate() {
                    let values = &self.weight
                        [tap * tap_stride + input * self.bias.len() + outputs.start..]
                        [some.clone()];
                    prefetch(values.as_ptr().wrapping_add(self.bias.len()));
                    *line = padded(values);
                }
                unsafe { B::spread_taps(isa, taps.as_mut_ptr(), to.at(chunk, row)) };
            }
        }
    }
}

/// The weights of the convolution that gives the input's gradient: taps mirrored and channels transposed.
pub(super) fn adjoint_weights(weight: &[f32], inputs: usize, outputs: usize) -> Vec<f32> {
    let matrix = inputs * outputs;
    let transpose = |range: Range<usize>, to: &mut [f32]| {
        let from = &weight[weight.len() - range.end..][..matrix];
        for some in pieces(inputs, 8) {
            for output in 0..outputs {
                some.clone()
                    .for_each(|input| to[output * inputs + input] = from[input * outputs + output]);
            }
        }
    };
    collect_pieces(weight.len(), matrix, Storage::F32, transpose).into_f32()
}

fn pieces(length: usize, piece: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..length)
        .step_by(piece)
        .map(move |start| start..length.min(start + piece))
}

/// Each thread keeps one scratch, and takes the next task as it is free, so that none is left with a long share.
fn for_each_task<S>(tasks: usize, scratch: impl Fn() -> S + Sync, work: impl Fn(&S, usize) + Sync) {
    use std::sync::atomic::{AtomicUsize, Ordering};
    let (next, threads) = (AtomicUsize::new(0), rayon::current_num_threads().min(tasks));
    (0..threads).into_par_iter().for_each(|_| {
        let scratch = scratch();
        // Runs of neighbouring tasks share cache lines, and shorten as the work runs out.
        let run = |first: usize| first..first + ((tasks - first) / (4 * threads)).clamp(1, 64);
        let advance = |first| (first < tasks).then(|| run(first).end);
        while let Ok(first) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance) {
            run(first).for_each(|task| work(&scratch, task));
        }
    });
}
