//! Wavelet flow matching.
//!
//! Time runs from noise x₀ at t = 0 to the initial conditions x₁ at t = 1, along
//! xₜ = t x₁ + (1 − t) x₀. The network sees the Haar bands of xₜ and of the observation y, and
//! predicts the bands of the velocity x₁ − x₀.

mod loss;
mod normalisation;
mod sampler;

pub use loss::{Batch, Objective};
pub use normalisation::{Normalisation, Standardiser, log_density};
pub use sampler::{Sampler, SamplingConfig};
