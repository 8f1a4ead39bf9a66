//! Tells δ from a density or a logarithm, by the one thing known of them all: how they average over
//! the box.

use std::f64::consts::{LN_2, LN_10};
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::float16::Rounding;
use crate::grid::{mean_and_variance, mean_of};
use crate::io::provenance::Provenance;

/// Chance moves a mean by less than this many of its standard errors.
const SIGMAS: f64 = 5.0;
/// A density whose mean lies here could as well be the logarithm of one in other units.
const MEANS_OF_LOGARITHMS: Range<f64> = 1e-6..200.0;
/// The ε of the papers' log(1 + δ + ε), which keeps empty cells finite.
const PAPERS_EPSILON: f64 = 1e-5;
/// The most by which the exponential of a logarithm may miss a mean of 1.
const LOGARITHM_TOLERANCE: f64 = 2e-4;
/// The most by which ρ/ρ̄ may miss a mean of 1.
const DENSITY_TOLERANCE: f64 = 1e-4;
/// The most by which particle counts may miss a total that is a cube, as a fraction.
const LATTICE_TOLERANCE: f64 = 2e-5;
const FLOAT32_ROUNDING: f64 = 1e-7;
/// A logarithm is converted only if a δ would mimic it by chance less often than this.
const MAX_CHANCE: f64 = 1e-4;

#[derive(Clone, Copy)]
struct Logarithm {
    name: &'static str,
    /// The natural logarithm of the base.
    rate: f64,
}

const LOGARITHMS: [Logarithm; 3] = [
    Logarithm {
        name: "ln(1 + δ)",
        rate: 1.0,
    },
    Logarithm {
        name: "log10(1 + δ)",
        rate: LN_10,
    },
    Logarithm {
        name: "log2(1 + δ)",
        rate: LN_2,
    },
];

/// What a field's values turn out to be.
enum Contents {
    Overdensity,
    /// ρ/ρ̄.
    RelativeDensity,
    /// Anything else that is proportional to ρ, with what to call it.
    Density(&'static str),
    Logarithm {
        logarithm: Logarithm,
        mean_density: f64,
    },
    /// A logarithm so faint that it could as well be δ.
    FaintLogarithm(Logarithm),
}

/// Turns `values` into δ = ρ/ρ̄ − 1, and records in `provenance` what they held if it was something
/// else.
pub(super) fn convert(values: &mut [f32], provenance: &mut Provenance) -> Result<()> {
    if provenance.is_survey {
        return Ok(());
    }
    let noise = provenance.effects.unwrap_or_default().noise;
    let averages = Averages::of(values, noise);

    let held = match averages.identify(values)? {
        Contents::Overdensity => return Ok(()),
        Contents::FaintLogarithm(logarithm) => {
            provenance.might_hold = Some(logarithm.name);
            return Ok(());
        }
        Contents::RelativeDensity => {
            transform(values, |value| value - 1.0);
            "ρ/ρ̄"
        }
        Contents::Density(name) => {
            transform(values, |value| value / averages.mean - 1.0);
            name
        }
        Contents::Logarithm {
            logarithm: Logarithm { name, rate },
            mean_density,
        } => {
            if averages.rounding.has_occurred() {
                // Rounding outweighs any ε, and subtracting it could take empty cells below −1.
                transform(values, |value| (rate * value).exp() / mean_density - 1.0);
            } else {
                transform(values, |value| (rate * value).exp() - mean_density);
            }
            name
        }
    };
    let remark = format!("it holds {held}, which is converted to δ = ρ/ρ̄ − 1");
    provenance.remarks.push(remark);
    Ok(())
}

fn transform(values: &mut [f32], to_delta: impl Fn(f64) -> f64 + Sync) {
    values
        .par_iter_mut()
        .for_each(|value| *value = to_delta(f64::from(*value)) as f32);
}

/// A field's mean, and what may have moved it.
struct Averages {
    mean: f64,
    variance: f64,
    /// The scatter of the mean of cells that are independent, and so not tied to a mean of zero.
    standard_error: f64,
    /// How far the noise that the file records may have moved the mean.
    noise_allowance: f64,
    rounding: Rounding,
    /// How far rounding to float16 may have moved the mean.
    rounding_allowance: f64,
}

impl Averages {
    fn of(values: &[f32], noise: f64) -> Self {
        let (mean, variance) = mean_and_variance(values);
        let cells = values.len() as f64;
        let rounding = Rounding::of(values);
        Self {
            mean,
            variance,
            standard_error: (variance / cells).sqrt(),
            noise_allowance: SIGMAS * noise / cells.sqrt(),
            rounding_allowance: rounding.error_of_mean(|_| 1.0),
            rounding,
        }
    }

    fn identify(&self, values: &[f32]) -> Result<Contents> {
        let mean = self.mean;
        ensure!(self.variance > 0.0 || mean == 0.0, "the field is constant");
        let has_negatives = values.iter().any(|&value| value < 0.0);
        if mean == 0.0 || (has_negatives && self.is_mean_zero()) {
            return Ok(Contents::Overdensity);
        }

        if mean < 0.0 {
            for logarithm in LOGARITHMS {
                if let Some(contents) = self.as_logarithm(values, logarithm) {
                    return Ok(contents);
                }
            }
        }
        let tolerance = DENSITY_TOLERANCE + self.noise_allowance + self.rounding_allowance;
        if (mean - 1.0).abs() < tolerance {
            return Ok(Contents::RelativeDensity);
        }
        if !has_negatives {
            return self.as_density(values);
        }

        ensure!(
            self.has_mean_only_strayed(),
            "the field's mean is {mean:.4}, so it is not an overdensity on a whole box, nor \
             log(1 + δ). If it is a logarithm with another offset or unit, undo that and save \
             δ = ρ/ρ̄ − 1"
        );
        Ok(Contents::Overdensity)
    }

    /// Tells whether the mean is zero to within chance, and well short of any logarithm's, which is
    /// at least a third of its variance.
    fn is_mean_zero(&self) -> bool {
        let by_chance = f64::min(0.2 * self.variance, SIGMAS * self.standard_error);
        let tolerance = by_chance
            .max(self.noise_allowance)
            .max(self.rounding_allowance);
        self.mean.abs() <= tolerance
    }

    /// A mock's mean may stray a little, but not as a logarithm's does, to about −½ of its
    /// variance.
    fn has_mean_only_strayed(&self) -> bool {
        let by_chance = SIGMAS * self.standard_error;
        let tolerance = f64::max(0.05 * self.variance.sqrt(), by_chance).clamp(1e-3, 0.5);
        let is_like_a_logarithm =
            self.variance > 1e-3 && self.mean < -f64::max(0.25 * self.variance, by_chance);
        self.mean.abs() < tolerance && !is_like_a_logarithm
    }

    /// The exponential of log(1 + δ + ε) averages to 1 + ε.
    fn as_logarithm(&self, values: &[f32], logarithm: Logarithm) -> Option<Contents> {
        let rate = logarithm.rate;
        let mean_density = mean_of(values, |value| (rate * value).exp());
        let excess = mean_density - 1.0;
        let slope = |value: f64| rate * (rate * value).exp();
        // The cap matters for values that are no logarithms, whose exponentials can be anything.
        let rounding = self.rounding.error_of_mean(slope).min(0.01);

        // In a faint field, a wrong base misses by only a fraction of the variance.
        let tolerance = f64::min(0.05 * self.variance * rate * rate, LOGARITHM_TOLERANCE);
        let fits = excess.abs() < tolerance + rounding;
        if !fits {
            return None;
        }

        // This is how often a δ whose mean was left to chance would come as close.
        let miss = f64::min(excess.abs(), (excess - PAPERS_EPSILON).abs());
        let miss = miss.max(FLOAT32_ROUNDING).max(rounding);
        let deviation = self.mean / self.standard_error;
        let chance = miss / rate / self.standard_error * (-0.5 * deviation.powi(2)).exp();
        if chance < MAX_CHANCE {
            Some(Contents::Logarithm {
                logarithm,
                mean_density,
            })
        } else {
            Some(Contents::FaintLogarithm(logarithm))
        }
    }

    /// Identifies values that are never negative.
    fn as_density(&self, values: &[f32]) -> Result<Contents> {
        let mean = self.mean;
        if !MEANS_OF_LOGARITHMS.contains(&mean) {
            return Ok(Contents::Density("a density or counts"));
        }

        let particles = mean * values.len() as f64;
        let nearest_cube = particles.cbrt().round().powi(3);
        let tolerance = LATTICE_TOLERANCE + self.rounding_allowance / mean;
        let is_lattice = (nearest_cube / particles - 1.0).abs() < tolerance;
        if is_lattice || values.iter().all(|value| value.fract() == 0.0) {
            return Ok(Contents::Density("particle counts"));
        }
        bail!(
            "the field is never negative and its mean is {mean:.4}, so it is not an overdensity. \
             It could be a density or a logarithm of one; save δ = ρ/ρ̄ − 1"
        )
    }
}
