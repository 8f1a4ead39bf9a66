//! From an observation to a Gaussian posterior, whose residual the flow then samples.

pub mod clustering;
mod conditioned;
pub mod distance;
mod encoding;
mod lagrangian;
pub mod least_squares;
pub mod likeness;
mod normalisation;
mod shrinkage;
pub mod stages;
pub mod survey_config;
pub mod wiener;

pub use conditioned::Conditioned;
pub use encoding::Encoding;
pub use normalisation::{Normalisation, Standardiser, log_density};
