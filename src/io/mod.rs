//! Files: one reader for each kind of input, and writers that never leave half a file.

pub mod arrays;
pub mod atomic;
mod binary;
pub mod columns;
pub mod fields;
mod h5;
pub mod journal;
pub mod noise;
mod provenance;
pub mod samples;
pub mod snapshot;
pub mod tables;
pub mod tensors;

pub use h5::Attribute;
pub use provenance::{
    INFERRED_OMEGA_M, MIN_HALO_MASS, SURVEY_KIND, cosmology_attributes, effect_attributes,
};

/// The version of every format that we write. Readers refuse a later one.
pub const FORMAT_VERSION: u32 = 2;
pub const PROGRAM: &str = concat!("cosmoflow ", env!("CARGO_PKG_VERSION"));

pub fn check_format_version(version: u32) -> anyhow::Result<()> {
    anyhow::ensure!(
        version <= FORMAT_VERSION,
        "it has format version {version}, and {PROGRAM} reads up to {FORMAT_VERSION}; upgrade cosmoflow"
    );
    Ok(())
}

/// Puts a file's name in front of whatever goes wrong with it.
pub fn in_file<T>(
    path: &std::path::Path,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    anyhow::Context::with_context(work(), || path.display().to_string())
}
