//! Hands results to other programs.

mod codes;
mod sample;
mod survey;
mod weights;
mod whitening;

pub use codes::Code;
pub use sample::{Product, SampleExport};
pub use weights::export_weights;
