//! Spectra, and the scores of samples against a truth.

mod ensemble;
mod scores;
mod spectrum;

pub use ensemble::Ensemble;
pub use scores::{Band, Curves, Metric, Scorer, Scores};
pub use spectrum::{Spectrum, cross_spectrum, power_spectrum};
