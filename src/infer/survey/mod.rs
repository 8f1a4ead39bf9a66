//! The dark matter behind a galaxy survey: by linear theory, by the DarkAI paper's network, or by our flow.

mod example;
mod features;
mod fit;
pub mod flow;
mod geometry;
mod linear;
pub mod pix2pix;
mod prior;
mod shells;
#[cfg(test)]
mod tests;

pub use crate::config::survey::{Architecture, Inputs, SplitBy, Stop, SurveyConfig};
pub use example::{Channels, Cut};
pub use linear::Linear;
pub use prior::Prior;
