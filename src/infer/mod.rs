//! From an observation to a Gaussian posterior, whose residual the flow then samples.

mod conditioned;
pub mod least_squares;
pub mod periodic;
pub mod survey;
pub mod wiener;

pub use conditioned::Conditioned;
