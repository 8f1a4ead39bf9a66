//! A config's `[survey]` section. Setting any of its keys makes the config a survey's.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::observe::survey::Quantity;

/// The fewest levels that pix2pix can have.
const MIN_LEVELS: usize = 2;
/// The DarkAI paper's levels, which leave a bottleneck of 2³ cells from its 512³.
const PUBLISHED_LEVELS: usize = 8;

/// What is reconstructed from a survey, and by which network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SurveyConfig {
    pub network: Architecture,
    /// The quantities to reconstruct. An empty list asks for all that the network can give.
    pub fields: Vec<Quantity>,
    /// The side of the cube of cells that the density and the velocity are averaged over.
    pub smoothing: usize,
    pub split_by: SplitBy,
    /// How often the flow's estimate is evolved and compared with the galaxies, after it has been
    /// pulled back. With zero the flow starts from the Wiener filter, and nothing is pulled back.
    pub refinements: usize,
    /// What pix2pix is given. The flow ignores this.
    pub inputs: Inputs,
    /// The depth of pix2pix. Zero asks for as many levels as the grid allows.
    pub levels: usize,
    /// What picks the epoch of pix2pix that is kept.
    pub stop: Stop,
}

impl Default for SurveyConfig {
    fn default() -> Self {
        Self {
            network: Architecture::Flow,
            fields: Vec::new(),
            smoothing: 3,
            split_by: SplitBy::Simulation,
            refinements: 2,
            inputs: Inputs::Wiener,
            levels: 0,
            stop: Stop::Fsc,
        }
    }
}

impl SurveyConfig {
    /// Lists the quantities to reconstruct, in the order of the network's channels.
    pub fn quantities(&self) -> Vec<Quantity> {
        Quantity::ALL
            .into_iter()
            .filter(|&quantity| self.wants(quantity))
            .collect()
    }

    fn wants(&self, quantity: Quantity) -> bool {
        if self.fields.is_empty() {
            self.network == Architecture::Flow || quantity != Quantity::Initial
        } else {
            self.fields.contains(&quantity)
        }
    }

    /// Counts the components of all those quantities, of which the velocity has three.
    pub fn components(&self) -> usize {
        self.quantities()
            .into_iter()
            .map(Quantity::components)
            .sum()
    }

    /// Returns the depth of pix2pix on this grid. Each level halves the grid, and by default the
    /// bottleneck keeps at least 2³ cells.
    pub fn levels(&self, grid: usize) -> usize {
        if self.levels > 0 {
            return self.levels;
        }
        let exact_halvings = grid.trailing_zeros() as usize;
        let halvings_to_two = grid.ilog2() as usize - 1;
        exact_halvings
            .min(halvings_to_two)
            .clamp(MIN_LEVELS, PUBLISHED_LEVELS)
    }

    /// Says whether the network starts from stages that follow the Wiener filter. They are fitted
    /// to the mocks' initial conditions.
    pub fn has_stages(&self) -> bool {
        self.network == Architecture::Flow && self.refinements > 0 && self.wants(Quantity::Initial)
    }

    pub fn uses_wiener_filter(&self) -> bool {
        self.network == Architecture::Flow || self.inputs == Inputs::Wiener
    }

    /// Says whether the best epoch is the one with the lowest f_sc, and not the lowest loss.
    pub fn keeps_by_f_sc(&self) -> bool {
        self.network == Architecture::Pix2pix && self.stop == Stop::Fsc
    }

    pub fn validate(&self, grid: usize) -> Result<()> {
        ensure!(
            self.smoothing % 2 == 1,
            "survey.smoothing is {}, but must be odd; 1 is none",
            self.smoothing
        );
        match self.network {
            Architecture::Flow => self.validate_flow(),
            Architecture::Pix2pix => self.validate_pix2pix(grid),
        }
    }

    fn validate_flow(&self) -> Result<()> {
        ensure!(
            self.wants(Quantity::Density) && self.wants(Quantity::Velocity),
            "the flow's survey.fields must have both density and velocity"
        );
        Ok(())
    }

    fn validate_pix2pix(&self, grid: usize) -> Result<()> {
        ensure!(
            !self.wants(Quantity::Initial),
            "only survey.network = \"flow\" gives the initial conditions"
        );

        let levels = self.levels(grid);
        let multiple = 1 << levels;
        ensure!(
            levels >= MIN_LEVELS && grid.is_multiple_of(multiple),
            "data.grid is {grid}, but pix2pix needs {MIN_LEVELS} levels or more, and with \
             {levels} a multiple of {multiple}"
        );
        Ok(())
    }
}

/// The kind of network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    /// Our wavelet flow, which draws samples.
    Flow,
    /// The DarkAI paper's regression, which gives one estimate.
    Pix2pix,
}

/// What the training, validation and test splits may not share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SplitBy {
    Simulation,
    /// This is as published, where the test mocks are other views of the training box.
    Mock,
}

/// The inputs of pix2pix. Each choice adds to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Inputs {
    /// The galaxies alone, as published.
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
    /// The DarkAI paper's f_sc, on the validation mocks.
    Fsc,
    /// The validation loss.
    Loss,
}
