//! The dark matter behind a galaxy survey, under a Gaussian model that is fitted to mocks.
//!
//! A [`Prior`] and one observation make a [`LinearModel`]. Its Wiener filter gives the
//! [`WienerPosterior`], which the flow starts from and whose [`Feature`]s a network is shown. If
//! the prior has stages, they take the filter's δ through gravity first.
//!
//! A list of fields has one grid for each component of its quantities, in their order.

mod bands;
mod conjugate_gradients;
mod features;
mod filter;
mod fit;
mod floor;
mod geometry;
mod held;
mod kaiser;
mod matching;
mod model;
mod network;
mod other_grid;
mod outside;
mod posterior;
mod prediction;
mod prior;
mod radial;
mod shell_table;
mod sight;
mod skew;
mod spread;
mod stages;
#[cfg(test)]
mod tests;
mod upload;
mod velocity_gain;
mod zones;

pub use features::{Feature, context_widths, geometry_features};
pub use floor::floored;
pub use held::HeldMocks;
pub use matching::DrawnMock;
pub use model::LinearModel;
pub use network::{FlowDraw, NetworkPosterior};
pub use posterior::{WienerPosterior, target_widths};
pub use prior::Prior;
pub use shell_table::cloud_spectrum;
pub use spread::SpreadGain;
pub use upload::{download_matter, lattice_of, upload_matter};
