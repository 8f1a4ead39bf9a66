//! Batches from pairs on disk, with as many examples kept in memory as a budget allows.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::augment::Symmetry;
use super::{DataSummary, Pair};
use crate::flow::{Batch, Encoding};
use crate::progress::Progress;
use crate::random::Stream;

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
    /// Values in an example.
    length: usize,
    /// The first pairs' examples. With shuffled epochs no other choice would be hit more often.
    kept: Vec<Vec<f32>>,
    /// The others, end to end, if they are costly to make. The file has no name, so nothing can leave it behind.
    spilled: Option<File>,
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
        let mut loader = Self { pairs, summary, encoding, length: 0, kept: Vec::new(), spilled: None };
        for index in 0..pairs.len() {
            let fits = ((index + 1) * loader.length.max(1) * size_of::<f32>()) as f64 <= memory_gb * 1e9;
            if fits || encoding.is_costly() {
                let example = loader.make(index)?;
                loader.length = example.len();
                if fits {
                    loader.kept.push(example);
                } else {
                    loader.spill(index, &example, cache).with_context(|| {
                        format!(
                            "{}: cannot keep examples here; set data.cache, or raise data.memory_gb",
                            cache.display()
                        )
                    })?;
                }
            }
            progress.advance(1);
        }
        Ok(loader)
    }

    pub fn pair_count(&self) -> usize {
        self.pairs.len()
    }

    /// The pairs at `indices`, with noise and a symmetry each from `stream`.
    pub fn batch(&self, indices: &[usize], times: Vec<f32>, cut: Cut, stream: Stream) -> Result<Batch> {
        let (grid, keep_z) = (self.summary.rules.grid, self.summary.rules.effects().redshift_space);
        let context_fields = self.encoding.context_fields();
        Batch::assemble(cut.side, context_fields, times, stream.named("noise"), |slot, fields| {
            let stream = stream.named("symmetry").at(slot as u64);
            let symmetry = match cut.augment {
                true => Symmetry::random(grid, keep_z, stream),
                false => Symmetry::shift(grid, (cut.side < grid).then_some(stream)),
            };
            let symmetry = symmetry.cropped(cut.side);
            self.example(indices[slot])?
                .chunks(grid.pow(3))
                .zip(fields)
                .for_each(|(from, to)| symmetry.apply(from, to));
            Ok(())
        })
    }

    fn example(&self, index: usize) -> Result<Cow<'_, [f32]>> {
        Ok(match (self.kept.get(index), &self.spilled) {
            (Some(example), _) => example.into(),
            (None, Some(file)) => {
                let mut example = vec![0.0; self.length];
                file.read_exact_at(bytemuck::cast_slice_mut(&mut example), self.offset(index))?;
                example.into()
            }
            (None, None) => self.make(index)?.into(),
        })
    }

    fn make(&self, index: usize) -> Result<Vec<f32>> {
        let (observation, target) = self.summary.read_pair(&self.pairs[index])?;
        self.encoding.example(&observation, &target)
    }

    fn spill(&mut self, index: usize, example: &[f32], cache: &Path) -> Result<()> {
        if self.spilled.is_none() {
            std::fs::create_dir_all(cache)?;
            self.spilled = Some(tempfile::tempfile_in(cache)?);
        }
        Ok(self
            .spilled
            .iter()
            .try_for_each(|file| file.write_all_at(bytemuck::cast_slice(example), self.offset(index)))?)
    }

    fn offset(&self, index: usize) -> u64 {
        ((index - self.kept.len()) * self.length * size_of::<f32>()) as u64
    }
}
