//! A config's `[survey]`, any key of which makes it a survey's.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::observe::survey::Quantity;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SurveyConfig {
    pub network: Architecture,
    /// Empty for all that the network can give.
    pub fields: Vec<Quantity>,
    /// The side of the cube of cells that the density and the velocity are averaged over.
    pub smoothing: usize,
    pub split_by: SplitBy,
    /// This and the rest are pix2pix's.
    pub inputs: Inputs,
    /// Zero for as many as the grid allows.
    pub levels: usize,
    pub stop: Stop,
}

impl Default for SurveyConfig {
    fn default() -> Self {
        let (network, split_by) = (Architecture::Flow, SplitBy::Simulation);
        Self {
            network,
            fields: Vec::new(),
            smoothing: 3,
            split_by,
            inputs: Inputs::Wiener,
            levels: 0,
            stop: Stop::Fsc,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Flow,
    Pix2pix,
}

/// What no two splits may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SplitBy {
    Simulation,
    /// As published, where the test mocks are other views of the training box.
    Mock,
}

/// Each adds to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Inputs {
    /// As published.
    Galaxies,
    /// The mask, the expected counts and the line of sight.
    Geometry,
    /// The Wiener filter's fields, which the network then corrects.
    Wiener,
}

/// What picks the epoch whose weights are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stop {
    Fsc,
    Loss,
}

impl SurveyConfig {
    /// In order.
    pub fn quantities(&self) -> Vec<Quantity> {
        let is_default = |quantity: &Quantity| {
            self.network == Architecture::Flow || *quantity != Quantity::Initial
        };
        let is_wanted = |quantity: &Quantity| {
            if self.fields.is_empty() {
                is_default(quantity)
            } else {
                self.fields.contains(quantity)
            }
        };
        Quantity::ALL.into_iter().filter(is_wanted).collect()
    }

    /// Cubes in all.
    pub fn components(&self) -> usize {
        self.quantities()
            .into_iter()
            .map(Quantity::components)
            .sum()
    }

    /// The paper's eight leave a bottleneck of 2³.
    pub fn levels(&self, grid: usize) -> usize {
        if self.levels > 0 {
            self.levels
        } else {
            (grid.trailing_zeros() as usize)
                .min(grid.ilog2() as usize - 1)
                .clamp(2, 8)
        }
    }

    pub fn uses_wiener_filter(&self) -> bool {
        self.network == Architecture::Flow || self.inputs == Inputs::Wiener
    }

    pub fn keeps_by_f_sc(&self) -> bool {
        self.network == Architecture::Pix2pix && self.stop == Stop::Fsc
    }

    pub fn validate(&self, grid: usize) -> Result<()> {
        let (quantities, levels) = (self.quantities(), self.levels(grid));
        ensure!(
            self.smoothing % 2 == 1,
            "survey.smoothing is {}, but must be odd; 1 is none",
            self.smoothing
        );
        if self.network == Architecture::Flow {
            let both = [Quantity::Density, Quantity::Velocity];
            ensure!(
                quantities.starts_with(&both),
                "the flow's survey.fields must have both density and velocity"
            );
            return Ok(());
        }
        ensure!(
            !quantities.contains(&Quantity::Initial),
            "only survey.network = \"flow\" gives the initial conditions"
        );
        ensure!(
            levels >= 2 && grid.is_multiple_of(1 << levels),
            "data.grid is {grid}, but pix2pix needs 2 levels or more, and with {levels} a multiple of {}",
            1 << levels
        );
        Ok(())
    }
}
