//! What a model must remember of its training data, and the checks that other fields match it.

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{DataConfig, Pair, Splits};
use crate::field::{BoxSize, Field, mean_and_variance};
use crate::flow::{Normalisation, Standardiser, log_density};
use crate::io::fields::{BoxRule, FieldAddress, Provenance, Role, read_field};
use crate::progress::Progress;
use crate::stats::{Spectrum, power_spectrum};

/// What every field that a model meets must have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldRules {
    pub grid: usize,
    pub box_size: BoxSize,
    pub observation: Provenance,
    pub target: Provenance,
}

impl FieldRules {
    /// `role` is the observation or the target.
    pub fn read(&self, address: &FieldAddress, role: Role, stated_box: Option<BoxSize>) -> Result<Field> {
        let (field, provenance) =
            read_field(address, role, BoxRule { stated: stated_box, fallback: Some(self.box_size) })?;
        self.check(&field, &provenance, role).with_context(|| address.to_string())?;
        Ok(field)
    }

    /// The observation and the target.
    pub fn read_pair(&self, pair: &Pair) -> Result<[Field; 2]> {
        Ok([self.read(&pair.observation, Role::Observation, None)?, self.read(&pair.target, Role::Target, None)?])
    }

    pub fn check(&self, field: &Field, provenance: &Provenance, role: Role) -> Result<()> {
        ensure!(field.grid() == self.grid, "the field's grid is {}³, but {}³ is needed", field.grid(), self.grid);
        ensure!(
            field.box_size().matches(self.box_size),
            "the field's box is {}, but {} is needed",
            field.box_size(),
            self.box_size
        );
        let expected = if role == Role::Observation { &self.observation } else { &self.target };
        if let (Some(found), Some(expected)) = (provenance.redshift, expected.redshift) {
            ensure!(
                ((1.0 + found) / (1.0 + expected) - 1.0).abs() < 0.01,
                "the field is at redshift {found:.2}, but {expected:.2} is needed"
            );
        }
        if let (Some(found), Some(expected)) = (provenance.scheme, expected.scheme) {
            ensure!(
                found == expected,
                "the field was gridded with {}; grid it again with --mas {}",
                found.name(),
                expected.name()
            );
        }
        let (mean, variance) = mean_and_variance(field.values());
        let lowest = field.values().iter().copied().fold(f32::INFINITY, f32::min);
        ensure!(variance > 0.0, "the field is constant");
        ensure!(
            mean.abs() < 0.05,
            "the field's mean is {mean:.3}, so it is not an overdensity δ = ρ/ρ̄ − 1, whose mean is 0"
        );
        ensure!(
            lowest > -1.001,
            "the field falls to {lowest:.3}, so it is not an overdensity δ = ρ/ρ̄ − 1, which cannot go below −1"
        );
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataSummary {
    /// Where the pairs came from, in words, for results to quote.
    pub origin: String,
    pub rules: FieldRules,
    pub normalisation: Normalisation,
    /// The mean spectrum of the training targets as gridded, with window and aliases left in.
    pub prior: Spectrum,
}

impl DataSummary {
    /// Reads every pair once, so that a bad file stops the run before training does any work. Only
    /// the training split enters the statistics.
    pub fn measure(config: &DataConfig, splits: &Splits, progress: &dyn Progress) -> Result<Self> {
        let first = &splits.train[0];
        let (field, observation) = read_field(&first.observation, Role::Observation, BoxRule::or(config.box_size))?;
        let (_, target) = read_field(&first.target, Role::Target, BoxRule::or(config.box_size))?;
        let origin = observation.origin.clone().unwrap_or_else(|| format!("grids such as {}", first.observation));
        let rules = FieldRules { grid: config.grid, box_size: field.box_size(), observation, target };

        let pairs: Vec<&Pair> = [&splits.train, &splits.validation, &splits.test].into_iter().flatten().collect();
        progress.begin("checking pairs", 0, pairs.len());
        let measure = |pair: &&Pair| {
            let [observation, target] = rules.read_pair(pair)?;
            let logarithm: Vec<f32> = observation.values().iter().map(|&delta| log_density(delta)).collect();
            progress.advance(1);
            Ok((mean_and_variance(&logarithm), mean_and_variance(target.values()), power_spectrum(&target, None)))
        };
        let mut measured = Vec::new();
        // In small groups, because a thread that waits on an FFT takes up another pair meanwhile.
        for group in pairs.chunks(16) {
            measured.extend(group.par_iter().map(measure).collect::<Result<Vec<_>>>()?);
        }
        let (observations, targets, spectra): (Vec<_>, Vec<_>, Vec<Spectrum>) =
            measured.into_iter().take(splits.train.len()).collect();

        let mean_power = |bin| spectra.iter().map(|spectrum| spectrum.power[bin]).sum::<f64>() / spectra.len() as f64;
        let prior = Spectrum { power: (0..spectra[0].k.len()).map(mean_power).collect(), ..spectra[0].clone() };
        let normalisation =
            Normalisation { observation: Standardiser::pooled(&observations), target: Standardiser::pooled(&targets) };
        Ok(Self { origin, rules, normalisation, prior })
    }

    /// Reads an observation, and refuses one that the model could only answer wrongly.
    pub fn read_observation(&self, address: &FieldAddress, stated_box: Option<BoxSize>) -> Result<Field> {
        let field = self.rules.read(address, Role::Observation, stated_box)?;
        let spread = mean_and_variance(&self.normalisation.encode_observation(&field)).1.sqrt();
        ensure!(
            (0.2..5.0).contains(&spread),
            "{address}: log(1 + δ) varies {spread:.3} times as much as in training; is this the field at the model's redshift?"
        );
        Ok(field)
    }
}
