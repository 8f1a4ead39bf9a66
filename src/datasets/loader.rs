//! Batches from pairs on disk, with as many examples kept in memory as a budget allows.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Result;

use super::augment::Symmetry;
use super::{DataSummary, Pair, Stash};
use crate::flow::{Batch, Encoding, Layout, Slots};
use crate::runtime::progress::Progress;
use crate::runtime::random::{Stream, fill_normal};

/// What an example is cut from its box as.
#[derive(Clone, Copy)]
pub struct Cut {
    /// Less than the grid for a crop.
    pub side: usize,
    /// Whether to rotate, reflect and shift the box first. A crop is always shifted.
    pub augment: bool,
}

pub struct Loader<'a> {
    pairs: &'a [Pair],
    summary: &'a DataSummary,
    encoding: &'a Encoding,
    stash: Stash,
}

impl<'a> Loader<'a> {
    /// The pairs must have passed [`DataSummary::measure`]. Progress is in pairs.
    pub fn new(
        pairs: &'a [Pair],
        summary: &'a DataSummary,
        encoding: &'a Encoding,
        memory_gb: f64,
        cache: &Path,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut loader = Self {
            pairs,
            summary,
            encoding,
            stash: Stash::default(),
        };
        loader.stash = Stash::fill(
            pairs.len(),
            memory_gb,
            encoding.is_costly().then_some(cache),
            |index| loader.make(index),
            progress,
        )?;
        Ok(loader)
    }

    /// These `slots` of the pairs at `indices`, with noise and a symmetry each from `stream`.
    pub fn batch(
        &self,
        indices: &[usize],
        slots: Slots,
        cut: Cut,
        stream: Stream,
    ) -> Result<Batch> {
        let (grid, keep_z) = (
            self.summary.rules.grid,
            self.summary.rules.effects().redshift_space,
        );
        Batch::assemble(
            cut.side,
            Layout::of_one_field(self.encoding.context_fields()),
            slots,
            |slot, fields| {
                fill_normal(stream.named("noise").at(slot as u64), fields[0]);
                let stream = stream.named("symmetry").at(slot as u64);
                let symmetry = match cut.augment {
                    true => Symmetry::random(grid, keep_z, stream),
                    false => Symmetry::shift(grid, (cut.side < grid).then_some(stream)),
                };
                let symmetry = symmetry.cropped(cut.side);
                self.example(indices[slot])?
                    .chunks(grid.pow(3))
                    .zip(&mut fields[1..])
                    .for_each(|(from, to)| symmetry.apply(from, to));
                Ok(())
            },
        )
    }

    fn example(&self, index: usize) -> Result<Cow<'_, [f32]>> {
        self.stash.get(index, || self.make(index))
    }

    fn make(&self, index: usize) -> Result<Vec<f32>> {
        let (observation, target) = self.summary.read_pair(&self.pairs[index])?;
        self.encoding.host_example(&observation, &target)
    }
}
