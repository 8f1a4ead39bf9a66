//! The velocity network and the wavelet transform, as Burn modules and tensor functions.

pub mod haar;
mod layers;
mod parameters;
mod size;
mod stem;
mod unet;

pub use layers::DropoutMasks;
pub use parameters::{Network, Slot};
pub use size::Size;
pub use stem::LocalMoments;
pub use unet::{Channels, Condition, ModelConfig, UNet};
