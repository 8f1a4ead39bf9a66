//! Fields, modes and particles in a periodic box, on any device.

mod assign;
mod boxcar;
mod cells;
mod effects;
mod ensemble;
mod field;
mod gravity;
mod interpolate;
mod lattice;
mod modes;
mod noise;
mod particles;
mod resample;
mod scheme;
mod shells;
mod spectrum;
mod stencil;
mod values;
mod web;

pub use assign::{Assignment, overdensity, weighted_counts};
pub use boxcar::{boxcar, difference, tabulate};
pub use effects::{Effects, View, keep_tracers};
pub use ensemble::Ensemble;
pub use field::{BoxSize, Field, MAX_GRID, mean_and_variance, mean_of, pair_checksum};
pub use gravity::{derivative, displacement, drift, force_mesh, tidal_component};
pub use interpolate::{CubicMesh, SplineMesh};
pub use lattice::Lattice;
pub use modes::Modes;
pub use noise::{DeviceNoise, Noise};
pub use particles::{Mesh, Particles, Positions, Vectors};
pub use resample::resampled;
pub use scheme::{Scheme, is_start};
pub use shells::Shells;
pub use spectrum::{Spectrum, cross_spectrum, large_scale_correlation, power_spectrum};
pub use values::{Filter, Grid};
pub use web::Web;
