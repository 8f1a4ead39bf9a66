//! A later stage's features: evolve the last estimate, observe it, and carry its mismatch with the
//! galaxies back along the particles' paths.
//!
//! The mismatch is weighed in two ways. The Wiener filter of it allows for the mask, the selection
//! and redshift space. The logarithm of counted over predicted galaxies suits dense places better.

use anyhow::Result;

use super::forward::Evolved;
use super::{Estimate, Features, log_density};
use crate::grid::{Grid, Mesh, Scheme};
use crate::infer::lagrangian::{divergence_at, shear};
use crate::infer::wiener::LinearModel;

/// The features of the linear field, and those of the density.
pub(super) const FEATURE_COUNTS: [usize; 2] = [15, 7];
/// Counts are compared after adding this many galaxies to both, which fades the sparse cells.
const ADDED_GALAXIES: f32 = 0.2;

pub(super) fn features(
    model: &LinearModel,
    wiener: &Grid,
    last: Estimate,
    needs_hints: bool,
) -> Result<Features> {
    let geometry = &model.geometry;
    let galaxies = &model.galaxies;
    let evolved = Evolved::new(geometry, &last.linear);
    let matter = evolved.density();
    let predicted = evolved.observe(model);

    let mismatch = model.filtered(&(&galaxies.contrast - &predicted.contrast))?;
    let mismatch = mismatch.stored();
    let mismatch_in_place = mismatch.grid();
    let log_counts =
        |contrast: &Grid| (&galaxies.expected * (1.0 + contrast).max(0.0) + ADDED_GALAXIES).ln();
    let log_ratio = (log_counts(&galaxies.contrast) - log_counts(&predicted.contrast)).stored();

    let log_mismatch = log_density(&(&matter + &mismatch_in_place)) - log_density(&matter);
    let in_real_space = [
        mismatch.clone(),
        log_mismatch.modes(),
        log_density(&last.density).modes(),
    ];
    let [pulled_mismatch, pulled_log_mismatch, pulled_log] =
        Mesh::through(in_real_space).read_each(evolved.positions());
    let log_ratio_modes = log_ratio.modes();
    let [pulled_log_ratio] = Mesh::through([log_ratio_modes.clone()]).read_each(&predicted.seen);
    // This puts the galaxies' mismatch where their matter really is.
    let moved_log_ratio = evolved.positions().scatter(&pulled_log_ratio, Scheme::Cic);

    let last_linear = last.linear.grid();
    let mismatch_flow = [0, 1, 2].map(|axis| mismatch.displacement(axis));
    // This is the way to move the particles that lowers the mismatch in the counts fastest.
    let slope = [0, 1, 2].map(|axis| log_ratio_modes.derivative(axis));
    let downhill = divergence_at(&predicted.seen, slope) * model.lattice().inverse_laplacian();
    let downhill = downhill.grid();
    let tides = shear(&last.linear);
    let linear = vec![
        last_linear.clone(),
        pulled_mismatch.clone(),
        pulled_log_mismatch.clone(),
        pulled_log_ratio.clone(),
        &pulled_log / geometry.growth() - &last_linear,
        divergence_at(evolved.positions(), mismatch_flow).grid(),
        mismatch.advection(&last.linear),
        downhill.clone(),
        last_linear.squared(),
        last_linear.cubed(),
        tides.clone(),
        &pulled_log_ratio * &last_linear,
        &pulled_log_mismatch * &last_linear,
        &last_linear * model.signal_share(),
        &pulled_log_mismatch * model.signal_share(),
    ];
    let density = vec![
        last.density.clone(),
        &matter - &last.density,
        wiener - &last.density,
        mismatch_in_place.clone(),
        &mismatch_in_place * log_density(&matter),
        moved_log_ratio.clone(),
        (&matter - &last.density) * model.signal_share(),
    ];

    let mut hints = Vec::new();
    if needs_hints {
        hints = vec![
            pulled_log_mismatch,
            pulled_log_ratio,
            pulled_log,
            downhill,
            tides,
            matter.clone(),
            mismatch_in_place,
            moved_log_ratio,
            log_ratio,
        ];
        let ungrown = geometry.ungrown(&matter);
        for (axis, velocity) in evolved.velocity().iter().enumerate() {
            let prior = &model.prior;
            hints.push(prior.velocity_remainder(geometry, &ungrown, axis, velocity));
        }
    }
    Ok(Features {
        linear,
        density,
        hints,
    })
}
