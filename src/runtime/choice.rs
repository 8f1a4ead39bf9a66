//! Lets a message say which of the user's choices to change, without knowing how they were made.
//!
//! The command line registers its flags as the names. A program that calls the library gets words.

use std::fmt::{self, Display};
use std::sync::OnceLock;

static NAMES: OnceLock<fn(Choice) -> &'static str> = OnceLock::new();

/// Something that the user chooses. It is displayed under the front end's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Alone,
    Angles,
    Array,
    Batch,
    Bias,
    Boxes,
    BoxSize,
    Cap,
    CellSize,
    Columns,
    Config,
    Cosmology,
    Count,
    Data,
    Device,
    Dispersion,
    Footprint,
    Frame,
    GalacticCut,
    Galaxies,
    Grid,
    Haloes,
    Interlace,
    Keep,
    LengthUnit,
    Like,
    Mas,
    MassUnit,
    MassWeights,
    MemoryGb,
    MinMass,
    Mocks,
    Model,
    Multipoles,
    NarrowTo,
    NoCheck,
    Nz,
    Obs,
    OmegaM,
    Out,
    Overwrite,
    Part,
    Particles,
    Precision,
    Predictive,
    Program,
    Quijote,
    Randoms,
    RankTimeout,
    Redshift,
    RedshiftFrame,
    Resolution,
    ResolveHaloes,
    Sample,
    Samples,
    Seed,
    Set,
    SimulationBox,
    Smoothing,
    Snapshot,
    Spectrum,
    Steps,
    Suite,
    TrustBox,
    Truth,
    Types,
    ZRange,
}

impl Choice {
    /// Sets the names for the rest of the process. Only the first call counts.
    pub fn name_all(names: fn(Self) -> &'static str) {
        NAMES.get_or_init(|| names);
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Alone => "the choice to work alone",
            Self::Angles => "the unit of angles",
            Self::Array => "the choice to share work in an array",
            Self::Batch => "the batch size",
            Self::Bias => "the bias",
            Self::Boxes => "the choice of boxes",
            Self::BoxSize => "the box size",
            Self::Cap => "the Galactic cap",
            Self::CellSize => "the cell size",
            Self::Columns => "the column names",
            Self::Config => "the config",
            Self::Cosmology => "the cosmology",
            Self::Count => "the count",
            Self::Data => "the data folder",
            Self::Device => "the device",
            Self::Dispersion => "the satellites' dispersion",
            Self::Footprint => "the footprint",
            Self::Frame => "the frame of the angles",
            Self::GalacticCut => "the Galactic cut",
            Self::Galaxies => "the galaxies' model",
            Self::Grid => "the grid",
            Self::Haloes => "the halo catalogue",
            Self::Interlace => "interlacing",
            Self::Keep => "the number of samples to keep",
            Self::LengthUnit => "the unit of length",
            Self::Like => "the survey to imitate",
            Self::Mas => "the assignment scheme",
            Self::MassUnit => "the unit of mass",
            Self::MassWeights => "mass weights",
            Self::MemoryGb => "the stated memory limit",
            Self::MinMass => "the least halo mass",
            Self::Mocks => "the number of mocks",
            Self::Model => "the model",
            Self::Multipoles => "the multipoles",
            Self::NarrowTo => "the narrower grid",
            Self::NoCheck => "the choice to skip this check",
            Self::Nz => "the table of n(z)",
            Self::Obs => "the observation",
            Self::OmegaM => "the matter density",
            Self::Out => "the output path",
            Self::Overwrite => "the choice to overwrite",
            Self::Part => "the part",
            Self::Particles => "the particle count",
            Self::Precision => "the precision",
            Self::Predictive => "the predictive check",
            Self::Program => "the observing program",
            Self::Quijote => "the suite of Quijote's to re-simulate",
            Self::Randoms => "the catalogue of randoms",
            Self::RankTimeout => "the rank timeout",
            Self::Redshift => "the redshift",
            Self::RedshiftFrame => "the frame of the redshifts",
            Self::Resolution => "the resolution",
            Self::ResolveHaloes => "the choice to resolve haloes",
            Self::Sample => "the sample number",
            Self::Samples => "the samples",
            Self::Seed => "the seed",
            Self::Set => "a config override",
            Self::SimulationBox => "the simulation box",
            Self::Smoothing => "the smoothing",
            Self::Snapshot => "the snapshot",
            Self::Spectrum => "the linear spectrum",
            Self::Steps => "the step count",
            Self::Suite => "the suite",
            Self::TrustBox => "the choice to trust the box",
            Self::Truth => "the truth",
            Self::Types => "the particle types",
            Self::ZRange => "the redshift range",
        }
    }
}

impl Display for Choice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match NAMES.get() {
            Some(names) => names(*self),
            None => self.in_words(),
        };
        formatter.write_str(name)
    }
}
