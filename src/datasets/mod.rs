//! Training pairs: finding them, splitting them, and turning them into batches.

mod augment;
mod catalogue;
mod gridding;
mod loader;
mod measured;
mod names;
mod patterns;
mod rules;
mod snapshot_tree;
mod stash;
mod summary;
pub mod survey;
mod texture;

use std::path::PathBuf;

use anyhow::{Result, ensure};
pub use catalogue::{Pair, Splits};
pub use gridding::{Gridding, detour};
pub use loader::{Cut, Loader};
pub use names::patterns_in;
pub use patterns::numbered;
pub use rules::FieldRules;
use serde::{Deserialize, Serialize};
pub use snapshot_tree::grid_tree;
pub use stash::Stash;
pub use summary::DataSummary;

use crate::cosmology::Suite;
use crate::grid::{BoxSize, Effects, Scheme};
use crate::io::snapshot::Types;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataConfig {
    pub grid: usize,
    /// For files that do not record their own.
    pub box_size: BoxSize,
    /// Of the observation. It picks a snapshot from a tree.
    pub redshift: f64,
    /// With the next two, the observation's [`Effects`]: made for a snapshot tree, and declared for
    /// files that do not record them.
    pub noise: f64,
    pub tracer_density: f64,
    pub redshift_space: bool,
    /// The observations' and the targets' schemes: used for a snapshot tree, and declared for files that record none.
    pub mas: Option<Scheme>,
    pub target_mas: Option<Scheme>,
    /// Of a snapshot tree's particles.
    pub types: Option<Types>,
    /// A table of cosmologies, whose row i is simulation i.
    pub params: Option<PathBuf>,
    /// What to suggest when there is no data.
    pub suite: Suite,
    /// A folder of pair files or of named grids, a snapshot tree, or the folder that the patterns start from.
    pub path: PathBuf,
    pub observation: Option<String>,
    pub target: Option<String>,
    /// Where a snapshot tree's grids are kept, and costly examples that do not fit in memory.
    pub cache: PathBuf,
    /// Fractions of the simulations.
    pub validation: f64,
    pub test: f64,
    /// Pairs beyond this much memory are read from disk each time.
    pub memory_gb: f64,
}

impl DataConfig {
    /// How many of `total` pairs train, and how many validate. The rest are for testing.
    pub fn split_sizes(&self, total: usize) -> Result<[usize; 2]> {
        let [validation, test] = [self.validation, self.test]
            .map(|share| ((share * total as f64).round() as usize).max(1));
        ensure!(
            validation + test < total,
            "found {total} pairs, but validation takes {validation} and testing {test}, and training needs at least one"
        );
        Ok([total - validation - test, validation])
    }

    pub fn effects(&self) -> Effects {
        Effects {
            noise: self.noise,
            tracer_density: self.tracer_density,
            redshift_space: self.redshift_space,
        }
    }
}
