//! The scores of samples against a truth.

mod calibration;
mod metric;
mod scores;
pub mod survey;

pub use metric::Metric;
pub use scores::{Band, Curves, Scorer, Scores};
