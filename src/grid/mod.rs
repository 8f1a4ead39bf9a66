//! Fields, modes and particles in a periodic box, on any device.

mod assign;
mod cells;
mod crop;
mod effects;
mod ensemble;
mod field;
mod host_cubes;
pub mod host_modes;
mod lattice;
mod modes;
mod neighbourhood;
mod noise;
mod particles;
mod resample;
mod scheme;
mod shells;
mod spectrum;
mod values;
mod web;

pub use assign::{Assignment, overdensity, weighted_counts};
pub use crop::{Components, Crop, Excerpt, Orientation, cut_cubes, cut_volumes};
pub use effects::{Effects, View, keep_tracers};
pub use ensemble::Ensemble;
pub use field::{BoxSize, Field, MAX_GRID, mean_and_variance, mean_of, pair_checksum};
pub use host_cubes::{boxcar, tabulate};
pub use lattice::Lattice;
pub use modes::Modes;
pub use noise::{DeviceNoise, Noise};
pub use particles::{Mesh, Particles, Positions, Vectors};
pub use resample::resampled;
pub use scheme::{Scheme, is_start};
pub use shells::Shells;
pub use spectrum::{Spectrum, SpectrumBins, power_spectrum};
pub use values::{Domain, Filter, Grid, Values};
pub use web::Web;
