//! A survey's files: users' catalogues, tiles, maps and counts, and our own grids and mocks.

mod boxes;
mod catalogue;
mod counts;
mod file;
mod haloes;
mod healpix_maps;
mod mocks;
mod profile;
mod sky_maps;

pub use boxes::SnapshotParticles;
pub use catalogue::{Angles, Catalogue, CatalogueFormat, CatalogueRows, ColumnNames};
pub use counts::read_counts;
pub use file::{
    BIAS_ERROR, SIMULATION, SurveyFile, THINNED, frame_attributes, survey_attributes, write_mock,
    write_observed,
};
pub use haloes::read_haloes;
pub use mocks::{MockEntry, Mocks};
pub use profile::Adaptability;
pub use sky_maps::{Coverage, FootprintFile};
