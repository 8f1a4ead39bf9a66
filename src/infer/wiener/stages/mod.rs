//! The stages that follow a survey's Wiener filter, which know how matter moved.
//!
//! As for a box, a stage is a filtered sum of features. The first pulls the Wiener filter's δ back
//! to where its matter started. Each later one evolves the last estimate onto the light cone,
//! observes it as the survey does, and carries the mismatch with the galaxies back along the
//! particles' paths. Each gives both the initial conditions and the density today.
//!
//! The "linear" field here is the initial conditions, grown by linear theory to the survey's middle
//! depth.

mod error;
mod filter;
mod forward;
mod pull_back;
mod refinement;
mod settling;
mod staged;

use anyhow::Result;
pub(super) use error::{InitialError, ShellPowers};
pub(super) use filter::{FilterSums, StageFilter};
#[cfg(test)]
pub(super) use forward::Evolved;
use serde::{Deserialize, Serialize};
pub(super) use settling::Settling;
pub(super) use staged::{Settled, Staged};

use super::LinearModel;
use super::shell_table::ShellTable;
use crate::grid::{Grid, Modes};

/// The widths of the fields that the stages show the network: 1 for a scalar, and 3 for a vector.
pub(super) const HINT_WIDTHS: [usize; 12] = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 3];

/// All that is fitted of the stages. Stored runs hold it under these names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stages {
    pub filters: Vec<StageFilters>,
    /// The rms in the mask of each of the last stage's hints.
    pub hint_sigmas: Vec<f32>,
    pub error: InitialError,
    /// The filter of a sample's [`Settling`].
    pub settling: StageFilter,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StageFilters {
    pub linear: StageFilter,
    pub density: StageFilter,
}

/// What a stage makes of the galaxies and of the stage before.
///
/// In each list the first feature is the last estimate, which the others correct. Stored filters
/// and networks depend on the order of all three lists.
pub(super) struct Features {
    pub linear: Vec<Grid>,
    pub density: Vec<Grid>,
    /// The network is shown these. Only the last stage has any.
    hints: Vec<Grid>,
}

/// What a stage concludes.
#[derive(Clone)]
pub(super) struct Estimate {
    pub linear: Modes,
    pub density: Grid,
    /// These are the components that [`HINT_WIDTHS`] counts, before they are scaled.
    pub hints: Vec<Grid>,
}

impl Stages {
    /// Says whether each stage has a gain for each of its features.
    pub fn is_whole(&self) -> bool {
        let [first, later @ ..] = &self.filters[..] else {
            return false;
        };
        let has_counts = |filters: &StageFilters, counts: [usize; 2]| {
            [filters.linear.features(), filters.density.features()] == counts
        };
        has_counts(first, pull_back::FEATURE_COUNTS)
            && !later.is_empty()
            && later
                .iter()
                .all(|filters| has_counts(filters, refinement::FEATURE_COUNTS))
            && self.settling.features() == settling::FEATURE_COUNT
            && self.hint_sigmas.len() == HINT_WIDTHS.iter().sum::<usize>()
            && self.hint_sigmas.iter().all(|sigma| sigma.is_normal())
    }

    pub fn tables_mut(&mut self) -> Vec<&mut ShellTable> {
        let mut tables = vec![&mut self.error.shared, &mut self.error.own];
        tables.extend(&mut self.settling.0);
        for filters in &mut self.filters {
            tables.extend(&mut filters.linear.0);
            tables.extend(&mut filters.density.0);
        }
        tables
    }
}

impl Features {
    /// Makes the features of the stage that follows the `last`, or else those of the first.
    /// Only the last stage of all `needs_hints`.
    pub fn after(
        last: Option<Estimate>,
        model: &LinearModel,
        wiener: &Grid,
        needs_hints: bool,
    ) -> Result<Self> {
        let mut features = match last {
            None => pull_back::features(model, wiener),
            Some(last) => refinement::features(model, wiener, last, needs_hints)?,
        };
        // A product or a logarithm has a mean that changes with depth, and is no structure.
        for feature in features.linear[1..]
            .iter_mut()
            .chain(&mut features.density[1..])
        {
            *feature = model.without_radial_modes(feature)?;
        }
        Ok(features)
    }
}

impl StageFilters {
    pub fn conclude(&self, features: Features) -> Estimate {
        let linear = self.linear.applied_to(features.linear);
        let density = self.density.applied_to(features.density).grid();
        let mut hints = Vec::new();
        if !features.hints.is_empty() {
            hints = vec![linear.grid(), density.clone()];
            hints.extend(features.hints);
        }
        Estimate {
            linear,
            density,
            hints,
        }
    }
}

/// Gives a logarithm of the density that is δ where that is small, and finite for any δ.
fn log_density(delta: &Grid) -> Grid {
    /// The logarithm is of the density plus this share of its mean.
    const FLOOR: f32 = 0.5;
    (1.0 + FLOOR) * (1.0 + delta.max(-1.0) / (1.0 + FLOOR)).ln()
}
