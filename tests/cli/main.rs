//! Drives the real binary in scratch folders.

mod bad_input;
mod fields;
#[cfg(feature = "wgpu")]
mod gpu;
mod observations;
mod pipeline;
mod recipes;
mod scratch;
mod snapshots;
mod stored;
mod training;
