//! Hands results to other programs.

mod codes;
mod noise;
mod weights;

pub use codes::Code;
pub use noise::NoiseExport;
pub use weights::export_weights;
