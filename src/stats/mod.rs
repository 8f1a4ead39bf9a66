//! Spectra, and the scores of samples against a truth.

mod calibration;
mod ensemble;
mod metric;
mod scores;
mod spectrum;

pub use ensemble::Ensemble;
pub use metric::Metric;
pub use scores::{Band, Curves, Scorer, Scores};
pub use spectrum::{Spectrum, cross_spectrum, large_scale_correlation, power_spectrum};
