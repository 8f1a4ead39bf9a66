//! How matter moves: from a linear field to particles today, and back to white noise.

mod bullfrog;
mod constrained;
mod embedding;
mod finer_noise;
mod force;
mod interleaved;
mod lagrangian;
mod linear;
mod noise_modes;
mod quijote_phases;
mod quijote_start;
mod ranlux;
mod resolution;
mod simulation;
mod split;
mod white_noise;

pub use bullfrog::Steps;
pub use embedding::Embedding;
pub use force::Force;
pub use interleaved::{HALF_CELL, evolve_interleaved};
pub use linear::{PhaseSource, Phases, linear_density_on_grid};
pub use noise_modes::NoiseModes;
pub use quijote_start::QuijoteStart;
pub use resolution::{Forces, MAX_PARTICLES, Resolution};
pub use simulation::{
    EvolvedUniverse, GriddedUniverse, PhaseSpace, START_REDSHIFT, SimulatedPair, Simulation,
    evolve_start,
};
pub use white_noise::{Start, Whitened, survey_start_power, survey_start_smoothing};
