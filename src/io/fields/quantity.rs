//! Tells δ from a density or a logarithm, by the one thing known of them all: how they average over the box.

use std::f64::consts::{LN_2, LN_10};

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use crate::grid::{mean_and_variance, mean_of};
use crate::io::provenance::Provenance;

/// A density whose mean lies here could as well be the logarithm of one in other units.
const MEANS_OF_LOGARITHMS: std::ops::Range<f64> = 1e-6..200.0;

/// Turns `values` into δ = ρ/ρ̄ − 1, and records in `provenance` what they held if it was something else.
pub(super) fn make_overdensity(values: &mut [f32], provenance: &mut Provenance) -> Result<()> {
    if provenance.is_survey {
        return Ok(());
    }
    let (mean, variance) = mean_and_variance(values);
    let (cells, noise) = (
        values.len() as f64,
        provenance.effects.unwrap_or_default().noise,
    );
    // The scatter of the mean of cells that are independent, and so not tied to a mean of zero.
    let scatter = (variance / cells).sqrt();
    let mut convert = |to_delta: &(dyn Fn(f64) -> f64 + Sync), held: &str, values: &mut [f32]| {
        values
            .par_iter_mut()
            .for_each(|value| *value = to_delta((*value).into()) as f32);
        provenance.remarks.push(format!(
            "it holds {held}, which is converted to δ = ρ/ρ̄ − 1"
        ));
        Ok(())
    };
    ensure!(variance > 0.0 || mean == 0.0, "the field is constant");
    let has_negatives = values.iter().any(|&value| value < 0.0);
    if mean == 0.0
        || has_negatives
            && mean.abs()
                <= (0.2 * variance)
                    .min(5.0 * scatter)
                    .max(5.0 * noise / cells.sqrt())
    {
        return Ok(());
    }

    // The exponential of log(1 + δ + ε) averages to 1 + ε, and the papers' ε is 1e-5.
    for (rate, held) in [
        (1.0, "ln(1 + δ)"),
        (LN_10, "log10(1 + δ)"),
        (LN_2, "log2(1 + δ)"),
    ] {
        if mean < 0.0
            && let offset = mean_of(values, |value| (rate * value).exp())
            && (offset - 1.0).abs() < (0.05 * variance * rate * rate).min(2e-4)
        {
            // How often a δ whose mean was left to chance would come as close, or within rounding.
            let miss = (offset - 1.0).abs().min((offset - 1.00001).abs()).max(1e-7);
            let chance = (miss / rate / scatter) * (-0.5 * (mean / scatter).powi(2)).exp();
            if chance < 1e-4 {
                return convert(&|value| (rate * value).exp() - offset, held, values);
            }
            provenance.might_hold = Some(held);
            return Ok(());
        }
    }
    if (mean - 1.0).abs() < 1e-4 + 5.0 * noise / cells.sqrt() {
        return convert(&|value| value - 1.0, "ρ/ρ̄", values);
    }
    if !has_negatives {
        let particles = mean * cells;
        let is_lattice = (particles.cbrt().round().powi(3) / particles - 1.0).abs() < 2e-5;
        if !MEANS_OF_LOGARITHMS.contains(&mean) {
            return convert(&|value| value / mean - 1.0, "a density or counts", values);
        } else if is_lattice || values.iter().all(|value| value.fract() == 0.0) {
            return convert(&|value| value / mean - 1.0, "particle counts", values);
        }
        bail!(
            "the field is never negative and its mean is {mean:.4}, so it is not an overdensity. It could be a density \
             or a logarithm of one; save δ = ρ/ρ̄ − 1"
        );
    }
    // A mock's mean may stray a little, but not as a logarithm's does, to about −½ of its variance.
    let is_like_a_logarithm = mean < -(0.25 * variance).max(5.0 * scatter) && variance > 1e-3;
    ensure!(
        mean.abs() < (0.05 * variance.sqrt()).max(5.0 * scatter).clamp(1e-3, 0.5)
            && !is_like_a_logarithm,
        "the field's mean is {mean:.4}, so it is not an overdensity on a whole box, nor log(1 + δ). If it is a \
         logarithm with another offset or unit, undo that and save δ = ρ/ρ̄ − 1"
    );
    Ok(())
}
