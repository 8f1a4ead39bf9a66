//! Keeps a universe from being in two splits.
//!
//! Boxes repeat a universe more often than their files suggest. Two folders from `simulate` with
//! one seed do, and so do Quijote's suites, number by number, whatever their cosmologies.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::{DataConfig, Pair, Splits};
use crate::grid::PhaseFingerprint;
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// A message lists at most this many simulations.
const MAX_LISTED: usize = 10;

/// A held-out box that shares its phases with one that the model has seen.
pub struct Repeat {
    pub id: u64,
    pub original: u64,
}

impl Repeat {
    /// Tells the user which boxes of a `split` are not used, if there are any.
    pub fn note_all(repeats: &[Self], split: &str, progress: &dyn Progress) {
        if repeats.is_empty() {
            return;
        }
        let describe = |Self { id, original }: &Self| format!("{id} repeats {original}");
        let mut listed: Vec<String> = repeats.iter().take(MAX_LISTED).map(describe).collect();
        if repeats.len() > MAX_LISTED {
            listed.push("and so on".to_owned());
        }
        progress.note(&format!(
            "leaving out {} of the {split} split's boxes, for sharing phases with a box that the \
             model learns from: simulation {}",
            repeats.len(),
            listed.join(", ")
        ));
    }

    /// Says how to get boxes that repeat no others.
    pub fn remedy() -> String {
        format!(
            "`cosmoflow simulate` makes new universes only with another {}, and Quijote's suites \
             share their phases number by number",
            Choice::Seed
        )
    }
}

impl Splits {
    /// Leaves out each held-out pair that shares its `phases` with a pair of an earlier split. If
    /// that would empty a split, it splits the pairs anew, and keeps each universe's together.
    pub(super) fn without_repeats(
        &self,
        phases: &BTreeMap<u64, PhaseFingerprint>,
        config: &DataConfig,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let boxes = Boxes {
            pairs: self.all().collect(),
            phases: self.all().map(|pair| phases[&pair.id]).collect(),
        };
        let first_test = self.train.len() + self.validation.len();
        let (validation, in_validation) = boxes.sift(self.train.len()..first_test);
        let (test, in_test) = boxes.sift(first_test..boxes.pairs.len());
        if validation.is_empty() || test.is_empty() {
            return boxes.split_by_universe(config, progress);
        }

        Repeat::note_all(&in_validation, "validation", progress);
        Repeat::note_all(&in_test, "test", progress);
        Ok(Self {
            train: self.train.clone(),
            validation,
            test,
        })
    }
}

/// All of a data set's pairs in order, each with its fingerprint.
struct Boxes<'a> {
    pairs: Vec<&'a Pair>,
    phases: Vec<PhaseFingerprint>,
}

impl Boxes<'_> {
    /// Finds the first box before `end` that has the phases of the box at `index`.
    fn original(&self, index: usize, end: usize) -> Option<usize> {
        let matcher = self.phases[index].matcher();
        let mut earlier = self.phases[..end].iter();
        earlier.position(|phases| matcher.matches(phases))
    }

    /// Divides a `split` into the pairs that are new, and those that repeat one from before it.
    fn sift(&self, split: Range<usize>) -> (Vec<Pair>, Vec<Repeat>) {
        let originals: Vec<Option<usize>> = (split.clone().into_par_iter())
            .map(|index| self.original(index, split.start))
            .collect();

        let mut new = Vec::new();
        let mut repeats = Vec::new();
        for (&pair, original) in self.pairs[split].iter().zip(originals) {
            match original {
                None => new.push(pair.clone()),
                Some(original) => repeats.push(Repeat {
                    id: pair.id,
                    original: self.pairs[original].id,
                }),
            }
        }
        (new, repeats)
    }

    /// Holds out the universes that come last, each with all its boxes.
    fn split_by_universe(&self, config: &DataConfig, progress: &dyn Progress) -> Result<Splits> {
        let total = self.pairs.len();
        let originals: Vec<Option<usize>> = (0..total)
            .into_par_iter()
            .map(|index| self.original(index, index))
            .collect();
        let mut universes = 0;
        let mut universe_of_box = Vec::new();
        for original in originals {
            if let Some(original) = original {
                universe_of_box.push(universe_of_box[original]);
            } else {
                universe_of_box.push(universes);
                universes += 1;
            }
        }

        let finding = format!(
            "{}: its {total} boxes have only {universes} different set(s) of phases",
            config.path.display()
        );
        let [training, validation] = config.split_sizes(universes).ok().with_context(|| {
            format!(
                "{finding}, too few to train, validate and test on different ones; {}",
                Repeat::remedy()
            )
        })?;
        progress.note(&format!(
            "{finding}, so the boxes that share their phases go in the same split"
        ));

        let mut splits = Splits::default();
        for (&pair, universe) in self.pairs.iter().zip(universe_of_box) {
            if universe < training {
                splits.train.push(pair.clone());
            } else if universe < training + validation {
                splits.validation.push(pair.clone());
            } else {
                splits.test.push(pair.clone());
            }
        }
        Ok(splits)
    }
}
