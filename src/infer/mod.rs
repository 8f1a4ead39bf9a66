//! From an observation to a Gaussian posterior, whose residual the flow then samples.

pub mod periodic;
pub mod survey;
