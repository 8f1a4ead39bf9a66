//! Batches from pairs on disk, with as many pairs kept in memory as a budget allows.

use std::sync::{Arc, OnceLock};

use anyhow::Result;

use super::augment::Symmetry;
use super::{DataSummary, Pair};
use crate::flow::Batch;
use crate::io::fields::{BoxRule, Role, read_field};
use crate::random::Stream;

/// A standardised target and observation.
type Example = Arc<[Vec<f32>; 2]>;

pub struct Loader<'a> {
    pairs: &'a [Pair],
    summary: &'a DataSummary,
    /// For the first pairs only. With shuffled epochs no other choice would be hit more often.
    kept: Vec<OnceLock<Example>>,
}

impl<'a> Loader<'a> {
    /// The pairs must have passed [`DataSummary::measure`].
    pub fn new(pairs: &'a [Pair], summary: &'a DataSummary, memory_gb: f64) -> Self {
        let capacity = (memory_gb * 1e9) as usize / (2 * size_of::<f32>() * summary.rules.grid.pow(3));
        Self { pairs, summary, kept: vec![OnceLock::new(); capacity.min(pairs.len())] }
    }

    pub fn pair_count(&self) -> usize {
        self.pairs.len()
    }

    /// The pairs at `indices`, with noise and, if asked, a symmetry each from `stream`.
    pub fn batch(&self, indices: &[usize], times: Vec<f32>, augment: bool, stream: Stream) -> Result<Batch> {
        let grid = self.summary.rules.grid;
        Batch::assemble(grid, times, stream.named("noise"), |slot, target, observation| {
            let symmetry = augment.then(|| Symmetry::random(grid, stream.named("symmetry").at(slot as u64)));
            for (source, output) in self.example(indices[slot])?.iter().zip([target, observation]) {
                match &symmetry {
                    Some(symmetry) => symmetry.apply(source, output),
                    None => output.copy_from_slice(source),
                }
            }
            Ok(())
        })
    }

    fn example(&self, index: usize) -> Result<Example> {
        let slot = self.kept.get(index);
        if let Some(example) = slot.and_then(OnceLock::get) {
            return Ok(example.clone());
        }
        let DataSummary { rules, normalisation, .. } = self.summary;
        let read = |address, role| {
            let (field, _) = read_field(address, role, BoxRule::or(rules.box_size))?;
            anyhow::ensure!(field.grid() == rules.grid, "{address}: the file has changed since training began");
            Ok(field)
        };
        let pair = &self.pairs[index];
        let example = Arc::new([
            normalisation.encode_target(&read(&pair.target, Role::Target)?),
            normalisation.encode_observation(&read(&pair.observation, Role::Observation)?),
        ]);
        Ok(slot.map_or(example.clone(), |slot| slot.get_or_init(|| example).clone()))
    }
}
