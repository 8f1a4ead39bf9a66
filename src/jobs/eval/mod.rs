//! Scores a model on its held-out data, or a file of its output, for periodic boxes and surveys.

mod files;
mod mocks;
mod pairs;
mod predictive;
mod survey_tally;

pub use files::SampleFiles;
pub use mocks::{evaluate_mocks, evaluate_reconstruction};
pub use pairs::evaluate_model;

/// Which of a run's held-out data to score.
#[derive(Clone, Copy)]
pub struct Scope {
    pub split: Split,
    /// This takes only the first pairs, or a survey's first mocks.
    pub pairs: Option<usize>,
    /// This many of a box's first pair's samples are evolved forward.
    pub evolved: usize,
}

impl Scope {
    /// Picks this scope's entries from a run's two held-out splits.
    fn select<'a, T>(self, validation: &'a [T], test: &'a [T]) -> &'a [T] {
        let entries = match self.split {
            Split::Validation => validation,
            Split::Test => test,
        };
        let count = self.pairs.unwrap_or(usize::MAX).min(entries.len());
        &entries[..count]
    }
}

/// One of the two parts of the data that a run was not trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Validation,
    Test,
}

impl Split {
    pub fn name(self) -> &'static str {
        match self {
            Self::Validation => "validation",
            Self::Test => "test",
        }
    }
}
