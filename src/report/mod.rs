//! Self-contained HTML reports of a model's scores.

mod axis;
mod boxes;
mod chart;
mod figure;
mod page;
mod slice;
mod survey;
mod training;

pub use boxes::{Evaluation, MiddlePlanes, Prediction};
pub use page::Report;
pub use survey::{Picture, SurveyEvaluation};
