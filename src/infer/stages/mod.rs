//! Physics first: a Gaussian posterior in closed form, which leaves the flow only its residual.
//!
//! With y the observation, x the initial conditions and r a field that is close to white noise,
//!
//! ```text
//! x(k) = a (μ(k; y) + S(k; y) r(k))        ln a ~ N(m(y), s²)
//! ```
//!
//! μ is the linear density at the time of the observation, and a the growth back to the start. Each
//! stage of μ is a filtered sum of features of y, and of the stage before.

mod features;
mod filter_fit;
mod first_guess;
mod fit;
mod gaussian;
mod growth;
mod kept;
mod observed;
mod passes;
mod physics;
mod pools;
mod refinement;
mod shape;
mod sigma_fit;
mod spill;
mod stage;
mod summary;
mod table;
#[cfg(test)]
mod tests;

pub use crate::observe::periodic::Setting;
pub use first_guess::FirstGuess;
pub use fit::{Fitting, Stages};
pub use gaussian::Gaussian;
pub use kept::Estimates;
pub use physics::{CONTEXT_FIELDS, Knowledge, Observation, Physics, PhysicsConfig};
pub use spill::Overflow;
pub use stage::Estimate;
pub use table::Table;
