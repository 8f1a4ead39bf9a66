//! What a fit remembers of each pair from one pass to the next, as far as memory allows.
//!
//! Whatever is not kept is made again, with the same bits, so the result never depends on the
//! budget.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use super::Estimate;
use super::features::{Feature, Hints};
use crate::grid::{Lattice, Modes};

/// The furthest point that a pair has reached.
pub(super) enum Kept {
    /// The input of the stage with this index.
    LastMean { stage: usize, mean: Modes },
    /// The features of the stage that was fitted last, in the order in which they were made.
    Features {
        features: Vec<(Feature, Modes)>,
        hints: Hints,
    },
    /// The last stage's result.
    Estimate(Estimate),
}

impl Kept {
    /// Counts the fields that it holds.
    fn fields(&self) -> usize {
        match self {
            Self::LastMean { .. } => 1,
            Self::Features { features, .. } => features.len() + 2,
            Self::Estimate(_) => 3,
        }
    }
}

/// The training pairs' estimates, by their index. They spare the examples a second run of the
/// stages.
#[derive(Default)]
pub struct Estimates {
    by_pair: Mutex<HashMap<usize, Kept>>,
    /// The number of fields that fit in the budget.
    capacity: usize,
}

impl Estimates {
    pub(super) fn new(budget_bytes: f64, lattice: &Lattice) -> Self {
        let field_bytes = (lattice.side() + 2) * lattice.side().pow(2) * size_of::<f32>();
        Self {
            by_pair: Mutex::default(),
            capacity: (budget_bytes / field_bytes as f64) as usize,
        }
    }

    /// Removes a pair's estimate, if it was kept, and so frees its memory.
    pub fn take(&self, pair: usize) -> Option<Estimate> {
        match self.take_progress(pair)? {
            Kept::Estimate(estimate) => Some(estimate),
            _ => None,
        }
    }

    pub(super) fn take_progress(&self, pair: usize) -> Option<Kept> {
        self.locked().remove(&pair)
    }

    /// Keeps this if it leaves room for `reserved` more fields, and tells whether it did.
    pub(super) fn offer(&self, pair: usize, kept: Kept, reserved: usize) -> bool {
        let mut by_pair = self.locked();
        let used: usize = by_pair.values().map(Kept::fields).sum();
        let fits = used + kept.fields() + reserved <= self.capacity;
        if fits {
            by_pair.insert(pair, kept);
        }
        fits
    }

    fn locked(&self) -> MutexGuard<'_, HashMap<usize, Kept>> {
        self.by_pair.lock().expect("no holder of the lock panics")
    }
}
