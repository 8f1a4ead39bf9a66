//! What a network is told of a survey and of its Wiener filter.
//!
//! Each feature is of order 1, and zero outside the mask. Stored networks depend on their order and
//! on every scale here.

use std::cell::LazyCell;

use anyhow::Result;

use super::LinearModel;
use super::sight::{Offsets, dot};
use super::stages::HINT_WIDTHS;
use crate::grid::{Grid, Lattice};
use crate::observe::survey::Observed;

/// The filter's features grow only as a logarithm beyond about this size, because clusters lie tens
/// of σ out on a fine grid.
const SOFT_LIMIT: f32 = 4.0;

/// One input of a network. Below, δ and ψ are the Wiener filter's, and the products of them are
/// those of second-order perturbation theory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Mask,
    /// The logarithm of the expected counts.
    ExpectedCounts,
    /// The vector r̂.
    LineOfSight,
    /// What the filter leaves unexplained of the galaxies, over the noise.
    Residual,
    /// Kaiser's term K δ.
    Kaiser,
    /// The product ψᵣ ∂ᵣδ.
    RadialAdvection,
    Density,
    DensitySquared,
    DensityTimesKaiser,
    /// The product ψ·∇δ.
    Advection,
    /// The vector ψ.
    Displacement,
}

impl Feature {
    /// The flow's context without stages, which is [`Self::GEOMETRY`] and then [`Self::OF_FILTER`].
    pub const ALL: [Self; 11] = [
        Self::Mask,
        Self::ExpectedCounts,
        Self::LineOfSight,
        Self::Residual,
        Self::Kaiser,
        Self::RadialAdvection,
        Self::Density,
        Self::DensitySquared,
        Self::DensityTimesKaiser,
        Self::Advection,
        Self::Displacement,
    ];
    /// The flow's context has these, and then the hints, if the model has stages.
    pub const BESIDE_STAGES: [Self; 6] = [
        Self::Mask,
        Self::ExpectedCounts,
        Self::LineOfSight,
        Self::Residual,
        Self::Kaiser,
        Self::Density,
    ];
    /// The features that need no prior.
    pub const GEOMETRY: [Self; 3] = *Self::ALL.first_chunk().unwrap();
    /// The features that come from the Wiener filter.
    pub const OF_FILTER: [Self; 8] = *Self::ALL.last_chunk().unwrap();

    /// Gives 1 for a scalar, and 3 for a vector, which must turn when the box does.
    pub fn components(self) -> usize {
        match self {
            Self::LineOfSight | Self::Displacement => 3,
            _ => 1,
        }
    }
}

/// Gives the width of each feature in the flow's context.
pub fn context_widths(has_stages: bool) -> Vec<usize> {
    if !has_stages {
        return Feature::ALL.map(Feature::components).into();
    }
    let of_filter = Feature::BESIDE_STAGES.map(Feature::components);
    [&of_filter[..], &HINT_WIDTHS].concat()
}

/// Gives the components of [`Feature::GEOMETRY`].
pub fn geometry_features(observed: &Observed, lattice: &Lattice) -> Result<Vec<Grid>> {
    let mask = lattice.upload(observed.mask.clone());
    let expected = lattice.upload(observed.expected.clone());
    let line_of_sight = Offsets::new(&observed.survey.frame, lattice, 0.0).directions();

    let mut grids = vec![mask.clone(), log_counts(&mask, &expected)];
    grids.extend(masked_sight(&mask, &line_of_sight));
    Ok(grids)
}

/// Gives the components of the `wanted` features, where `density` is the Wiener filter's δ.
pub(super) fn compute(model: &LinearModel, density: &Grid, wanted: &[Feature]) -> Vec<Grid> {
    let geometry = &model.geometry;
    let mask = model.mask();
    let sight = &geometry.line_of_sight;
    let limited = |values: Grid| limited(mask, &values);

    // Each of these is in units of its σ, and is computed only if a feature needs it.
    let modes = LazyCell::new(|| density.modes());
    let density_sigma = model.prior.density_sigma;
    let density = density / density_sigma;
    let kaiser = LazyCell::new(|| (geometry.kaiser.apply(&modes) / density_sigma).stored());
    let gradient =
        LazyCell::new(|| [0, 1, 2].map(|axis| modes.derivative(axis).grid() / density_sigma));
    let displacement = LazyCell::new(|| {
        [0, 1, 2].map(|axis| modes.displacement(axis).grid() / model.prior.displacement_sigma)
    });

    let mut grids = Vec::new();
    for feature in wanted {
        match feature {
            Feature::Mask => grids.push(mask.clone()),
            Feature::ExpectedCounts => grids.push(log_counts(mask, &model.galaxies.expected)),
            Feature::LineOfSight => grids.extend(masked_sight(mask, sight)),
            Feature::Residual => {
                let misfit = &model.galaxies.contrast - model.prior.galaxy_signal(geometry, &modes);
                grids.push(limited(3.0 * misfit * model.weights.values.sqrt()));
            }
            Feature::Kaiser => grids.push(limited(3.0 * &*kaiser)),
            Feature::RadialAdvection => {
                let product = dot(&displacement, sight) * dot(&gradient, sight);
                grids.push(limited(1.5 * product).stored());
            }
            Feature::Density => grids.push(limited(density.clone())),
            Feature::DensitySquared => grids.push(limited(0.5 * (density.squared() - 1.0))),
            Feature::DensityTimesKaiser => grids.push(limited(2.0 * &density * &*kaiser)),
            Feature::Advection => grids.push(limited(dot(&displacement, &gradient)).stored()),
            Feature::Displacement => grids.extend(displacement.iter().cloned().map(limited)),
        }
    }
    grids
}

/// Softly limits values that are in units of their σ, and makes them zero outside the mask.
pub(super) fn limited(mask: &Grid, values: &Grid) -> Grid {
    mask.select(SOFT_LIMIT * (values / SOFT_LIMIT).asinh(), 0.0)
}

fn log_counts(mask: &Grid, expected: &Grid) -> Grid {
    mask * (0.7 * (expected + 0.1).ln() - 0.5)
}

fn masked_sight(mask: &Grid, line_of_sight: &[Grid; 3]) -> [Grid; 3] {
    line_of_sight
        .each_ref()
        .map(|component| mask.select(1.5 * component, 0.0))
}
