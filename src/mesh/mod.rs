//! Between particles and grids: mass assignment, and gravity on the mesh.

mod assign;
mod gravity;
mod scheme;

pub use assign::{Assignment, overdensity};
pub use gravity::{ForceMesh, displacement, tidal_component};
pub use scheme::{Scheme, is_start};
