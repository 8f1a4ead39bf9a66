//! Between particles and grids: mass assignment, interpolation, and gravity on the mesh.

mod assign;
mod boxcar;
mod deposit;
mod effects;
mod ensemble;
mod field;
mod gravity;
mod interpolate;
mod resample;
mod scheme;
mod spectrum;
mod stencil;
mod web;

pub use assign::{Assignment, overdensity, weighted_counts};
pub use boxcar::{boxcar, difference, tabulate};
pub use effects::{Effects, View, keep_tracers};
pub use ensemble::Ensemble;
pub use field::{BoxSize, Field, MAX_GRID, mean_and_variance, mean_of, pair_checksum};
pub use gravity::{derivative, displacement, drift, force_mesh, tidal_component};
pub use interpolate::{CubicMesh, SplineMesh};
pub use resample::resampled;
pub use scheme::{Scheme, is_start};
pub use spectrum::{Spectrum, cross_spectrum, large_scale_correlation, power_spectrum};
pub use web::Web;
