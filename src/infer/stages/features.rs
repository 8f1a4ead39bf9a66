//! The names of the fields that a stage's filter combines, and what several of them are made with.
//!
//! δ is the observation and ℓ its logarithm. A field is "pulled back" when it is read where each
//! particle is thought to be today, and put where that particle started.

use crate::grid::{Grid, Modes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feature {
    /// δ, where it lies today.
    Observation,
    /// ℓ, where it lies today.
    LogObservation,
    /// The result of standard reconstruction.
    Reconstructed,
    /// A probe, pulled back to the grid points.
    PulledBack(Probe),
    /// A probe, pulled back to the cells' centres. Its aliases have the opposite sign, so the
    /// filter can tell them apart.
    PulledBackBetween(Probe),
    /// The square of the pulled-back ℓ.
    LogSquared,
    /// The square of the tidal tensor of the field that moved the particles.
    Shear,
    /// ψ·∇δ, with ψ from ℓ smoothed.
    ObservedAdvection,
    /// The tidal tensor of ℓ smoothed, contracted with δ's.
    ObservedShear,
    /// The last stage's mean. The products below take it as the linear density.
    LastMean,
    LinearSquared,
    LinearCubed,
    LinearTimesShear,
    /// The error is the pulled-back mismatch in ℓ, sharpened once.
    ErrorTimesLinear,
    ErrorTimesShear,
    ErrorTimesLog,
    /// The same product, with the mismatch not sharpened.
    BlurredErrorTimesLog,
    /// The error times exp(−ℓ), which weighs the voids.
    ErrorOverDensity,
    /// ψ·∇ of the linear density, with ψ from the error.
    ErrorAdvection,
    /// The divergence of the mismatch's displacement, once that is read at the particles.
    MismatchFlow,
    /// ∇⁻² of the same for the gradient of the mismatch in ℓ. It is the way to move the particles
    /// that lowers that mismatch fastest.
    MismatchSlope,
}

/// A field that is read at the particles. A mismatch is the observed less the predicted value.
///
/// The window acts after the motion, so it is undone before the pull-back, by several amounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Probe {
    Log {
        sharpening: i32,
    },
    LogMismatch {
        sharpening: i32,
    },
    /// √(1 + δ).
    Root,
    /// The mismatch in √(1 + δ), sharpened once.
    RootMismatch,
    /// The mismatch in δ, sharpened once.
    Mismatch,
    /// δ, sharpened once.
    Delta,
    /// The δ of the tracers' counts alone, sharpened once.
    Counts,
    /// Their ℓ.
    LogCounts,
    /// Their √(1 + δ).
    RootCounts,
}

impl Probe {
    pub const LOG: Self = Self::Log { sharpening: 0 };
    pub const ERROR: Self = Self::LogMismatch { sharpening: 1 };
    pub const BLURRED_ERROR: Self = Self::LogMismatch { sharpening: 0 };
    /// With mass weights, δ mixes two fields. These let a filter choose another mixture.
    pub const OF_COUNTS: [Self; 3] = [Self::Counts, Self::LogCounts, Self::RootCounts];
}

/// Takes each feature as it is made, so that they need not all be in memory at once.
pub(super) type Emit<'a> = &'a mut dyn FnMut(Feature, Modes);

/// What a stage has to tell the network, in the coordinates of the start.
#[derive(Clone)]
pub(super) struct Hints {
    /// The stage's best view of the density.
    pub density: Grid,
    /// Its mismatch with the forward model. A first stage has none, and gives δ.
    pub mismatch: Grid,
}

pub(super) fn root_density(delta: &Grid) -> Grid {
    (delta + 1.0).max(0.0).sqrt()
}
