//! Physics first: a Gaussian posterior, which leaves the flow only its residual.
//!
//! With y the observation, x the initial conditions and r a field that is close to white noise,
//!
//! ```text
//! x(k) = a [(1 + b ν) μ(k; y) + S(k; y) r(k)]
//! ```
//!
//! μ is the linear density at the time of the observation. Each stage of μ is a filtered sum of
//! features of y and of the stage before, to which a network, its corrector, may add. The growth a
//! back to the start, and the anisotropy b that redshift space leaves, follow from each sample's
//! own cosmology.

mod bands;
mod calibration;
mod corrector;
mod corrector_fit;
mod estimate;
mod features;
mod filter_fit;
mod first_guess;
mod fit;
mod forward;
mod gaussian;
mod growth_rate;
mod kept;
mod limits;
mod local_sigma;
mod long_waves;
mod observed;
mod passes;
mod physics;
mod pools;
mod posterior;
mod refinement;
mod regression;
mod scaling;
mod shape;
mod sigma_fit;
mod spill;
mod stage;
mod stored;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod theory;
mod tracers;
mod universes;

pub use crate::observe::periodic::Setting;
pub use corrector::{Corrector, CorrectorConfig};
pub use corrector_fit::{Correcting, Lesson};
pub use first_guess::FirstGuess;
pub use fit::{Finished, Fitting, Stages};
pub use gaussian::Gaussian;
pub use kept::Estimates;
pub use physics::{CONTEXT_FIELDS, Knowledge, Observation, Physics, PhysicsConfig};
pub use posterior::{BoxPosterior, Query};
pub use spill::Overflow;
pub use stage::Estimate;
pub use table::Table;
