//! Examples of one length, kept in memory as far as a budget allows.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::runtime::progress::Progress;
use crate::runtime::ranks;

#[derive(Default)]
pub struct Stash {
    /// Values in an example.
    length: usize,
    /// The first ones. With shuffled epochs no other choice would be hit more often.
    kept: Vec<Vec<f32>>,
    /// The others, end to end, if they are costly to make. The file has no name, so nothing can leave it behind.
    spilled: Option<File>,
}

impl Stash {
    /// Those that do not fit go to a file in `cache`, or without one are made again each time. Examples that
    /// deserve a cache are costly, so the ranks share the work of making them.
    pub fn fill(
        count: usize,
        memory_gb: f64,
        cache: Option<&Path>,
        make: impl Fn(usize) -> Result<Vec<f32>>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut stash = Self::default();
        let has_room = |stash: &Self| {
            ((stash.kept.len() + 1) * stash.length.max(1) * size_of::<f32>()) as f64
                <= memory_gb * 1e9
        };
        let Some(cache) = cache else {
            while stash.kept.len() < count && has_room(&stash) {
                stash.keep(make(stash.kept.len())?);
                progress.advance(1);
            }
            progress.advance(count - stash.kept.len());
            return Ok(stash);
        };
        ranks::in_turn(count, make, |index, example| {
            if has_room(&stash) {
                stash.keep(example);
            } else {
                stash.spill(index, &example, cache).with_context(|| {
                    format!(
                        "{}: cannot keep examples here; set data.cache, or raise data.memory_gb",
                        cache.display()
                    )
                })?;
            }
            progress.advance(1);
            Ok(())
        })?;
        Ok(stash)
    }

    pub fn get(
        &self,
        index: usize,
        make: impl FnOnce() -> Result<Vec<f32>>,
    ) -> Result<Cow<'_, [f32]>> {
        Ok(match (self.kept.get(index), &self.spilled) {
            (Some(example), _) => example.into(),
            (None, Some(file)) => {
                let mut example = vec![0.0; self.length];
                file.read_exact_at(bytemuck::cast_slice_mut(&mut example), self.offset(index))?;
                example.into()
            }
            (None, None) => make()?.into(),
        })
    }

    fn keep(&mut self, example: Vec<f32>) {
        self.length = example.len();
        self.kept.push(example);
    }

    fn spill(&mut self, index: usize, example: &[f32], cache: &Path) -> Result<()> {
        if self.spilled.is_none() {
            std::fs::create_dir_all(cache)?;
            (self.spilled, self.length) = (Some(tempfile::tempfile_in(cache)?), example.len());
        }
        Ok(self.spilled.iter().try_for_each(|file| {
            file.write_all_at(bytemuck::cast_slice(example), self.offset(index))
        })?)
    }

    fn offset(&self, index: usize) -> u64 {
        ((index - self.kept.len()) * self.length * size_of::<f32>()) as u64
    }
}
