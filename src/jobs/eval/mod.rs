//! Scores a model on its held-out data, or a file of its output, for periodic boxes and surveys.

mod catalogue;
mod files;
mod mocks;
mod pairs;
mod predictive;
mod reconstruction;
mod resimulation;
mod sample_stack;
mod survey_tally;
mod unseen;

use anyhow::{Error, Result, anyhow};
pub use catalogue::check_catalogue;
pub use files::SampleFiles;
pub use mocks::evaluate_mocks;
pub use pairs::evaluate_pairs;
pub use reconstruction::evaluate_reconstruction;
pub use resimulation::resimulate;

use crate::model::Model;
use crate::report::{CatalogueCheck, Evaluation, Report, SurveyEvaluation};
use crate::run::RunFolder;
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// Scores a model of either kind on the held-out data in `scope`.
pub fn evaluate_model(model: &Model, scope: Scope, progress: &dyn Progress) -> Result<Scored> {
    if model.run().is_survey() {
        evaluate_mocks(model, scope, progress).map(Scored::from)
    } else {
        evaluate_pairs(model, scope, progress).map(Scored::from)
    }
}

/// The evaluation of periodic boxes or of a survey, or the check of a catalogue that has no truth.
pub enum Scored {
    Boxes(Box<Evaluation>),
    Survey(Box<SurveyEvaluation>),
    Catalogue(CatalogueCheck),
}

impl Scored {
    /// Makes the report, which shows the training of `run` too if there is one.
    pub fn report(&self, run: Option<&RunFolder>) -> Result<Report> {
        match self {
            Self::Boxes(evaluation) => Report::of_evaluation(evaluation, run),
            Self::Survey(evaluation) => Report::of_survey(evaluation, run),
            Self::Catalogue(check) => Ok(Report::of_catalogue(check)),
        }
    }
}

impl From<Evaluation> for Scored {
    fn from(evaluation: Evaluation) -> Self {
        Self::Boxes(Box::new(evaluation))
    }
}

impl From<SurveyEvaluation> for Scored {
    fn from(evaluation: SurveyEvaluation) -> Self {
        Self::Survey(Box::new(evaluation))
    }
}

/// Which of a run's held-out data to score.
#[derive(Clone, Copy)]
pub struct Scope {
    pub split: Split,
    /// This takes only the first pairs, or a survey's first mocks.
    pub pairs: Option<usize>,
    /// This many of a box's first pair's samples are evolved forward.
    pub evolved: usize,
    /// This scores a box's samples and truths on a coarser grid. For a model of small boxes it
    /// counts the cells along the full box.
    pub grid: Option<usize>,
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

/// Adds what to do to an `error` in reading held-out data, which may have moved or be other data.
pub fn with_advice_on_data(error: Error) -> Error {
    anyhow!(
        "{error:#}. {} is for the run's own data, if it has moved. To score other boxes, run \
         `cosmoflow sample` on each, and then `cosmoflow eval {} FILE {} FIELD`",
        Choice::Data,
        Choice::Samples,
        Choice::Truth
    )
}
