//! What a model must remember of its training data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::DataConfig;
use super::limits::Envelope;
use super::mass_weights::all_have_mass_weights;
use super::measured::{self, MeasuredPair};
use super::quijote_starts::REMADE_STARTS;
use super::rules::FieldRules;
use super::sameness;
use super::schemes::settle_schemes;
use super::splits::{Pair, Splits};
use crate::cosmology::Cosmology;
use crate::grid::{BoxSize, Field, PhaseFingerprint, Spectrum, pair_checksum};
use crate::infer::likeness::{Reference, Statistics};
use crate::infer::stages::Observation;
use crate::infer::{Normalisation, Standardiser};
use crate::io::fields::{BoxRule, Provenance, Role, read_field};
use crate::io::tables::read_cosmologies;
use crate::runtime::progress::{Progress, Silent};

/// What was measured of a data set before training, which is stored with the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataSummary {
    /// Where the pairs came from, in words, for results to quote.
    pub origin: String,
    pub rules: FieldRules,
    pub normalisation: Normalisation,
    /// The limits on an observation, for a model that has no closed-form fit to set its own.
    #[serde(default)]
    pub reference: Option<Reference>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub envelope: Option<Envelope>,
    /// The mean spectrum of the training targets as gridded, with window and aliases left in.
    pub prior: Spectrum,
    /// The checksum of each pair's values by simulation number, so that files may move but not
    /// change.
    pub checksums: BTreeMap<u64, u32>,
    /// The same for each pair's mass-weighted field, if they all have one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mass_checksums: BTreeMap<u64, u32>,
    /// The phases of each pair's initial conditions by simulation number. An older run has none.
    #[serde(default)]
    pub phases: BTreeMap<u64, PhaseFingerprint>,
    /// Each simulation's cosmology by its number, where a table or its file gives one.
    #[serde(default)]
    pub cosmologies: BTreeMap<u64, Cosmology>,
}

impl DataSummary {
    /// Reads every pair once, so that a bad file stops the run before training does any work. Only
    /// the training split enters what the model computes with. The splits that are returned
    /// have no universe in common.
    pub fn measure(
        config: &DataConfig,
        splits: &Splits,
        is_resumed: bool,
        progress: &dyn Progress,
    ) -> Result<(Self, Splits)> {
        let first = &splits.train[0];
        let mut rules = rules_from_first_pair(config, first)?;
        let pairs: Vec<&Pair> = splits.all().collect();
        let tabulated = match &config.params {
            Some(path) => Some(tabulated_cosmologies(path, &pairs, progress)?),
            None => None,
        };

        let mut all = measured::measure_all(&pairs, &rules, progress)?;
        settle_schemes(&mut rules, &all, is_resumed, progress)?;
        if let Some(start) = rules.target.redshift {
            ensure!(
                start > config.redshift,
                "{}: the target's recorded redshift is no higher than the observation's; the \
                 target must be the initial conditions, so check data.target and data.redshift",
                first.target
            );
        }
        measured::check_for_faint_logarithms(&all)?;
        measured::check_correlations(&all)?;
        if !is_resumed {
            sameness::check_one_population(&all)?;
            sameness::check_one_scheme(&all, &rules)?;
            sameness::check_line_of_sight(&all, &rules)?;
        }

        measured::note_conversions(&all, progress);
        rules.has_mass_weights = all_have_mass_weights(&all, progress);
        let mass_checksums = all
            .iter()
            .filter(|_| rules.has_mass_weights)
            .filter_map(|one| Some((one.pair.id, one.mass_checksum?)))
            .collect();

        let phases = all.iter().map(|one| (one.pair.id, one.phases)).collect();
        let splits = splits.without_repeats(&phases, config, progress)?;
        let reference = reference_of(&mut all, &splits, &rules);
        let training_ids: BTreeSet<u64> = splits.train.iter().map(|pair| pair.id).collect();
        all.sort_by_key(|one| !training_ids.contains(&one.pair.id));
        let training = &all[..training_ids.len()];

        let summary = Self {
            origin: describe_origin(&all, &config.path),
            reference: Some(reference),
            envelope: None,
            rules,
            normalisation: pooled_normalisation(training),
            prior: mean_target_spectrum(training),
            checksums: all.iter().map(|one| (one.pair.id, one.checksum)).collect(),
            mass_checksums,
            phases,
            cosmologies: tabulated.unwrap_or_else(|| recorded_cosmologies(&all)),
        };
        Ok((summary, splits))
    }

    /// Reads the observation and the target of a pair that was measured. Its checksum stands for
    /// the checks that were made then.
    pub fn read_pair(&self, pair: &Pair) -> Result<(Observation, Field)> {
        let box_rule = BoxRule::or(self.rules.box_size);
        let (field, provenance) = read_field(&pair.observation, Role::Observation, box_rule)?;
        let (target, _) = read_field(&pair.target, Role::Target, box_rule)?;
        let mass_weighted = self.rules.read_mass_weighted(&pair.observation, &field)?;

        let has_same_masses =
            |field: &Field| self.mass_checksums.get(&pair.id) == Some(&field.checksum());
        let has_same_box = |field: &Field| {
            field.grid() == self.rules.grid && field.box_size().matches(self.rules.box_size)
        };
        ensure!(
            has_same_box(&field)
                && has_same_box(&target)
                && mass_weighted.as_ref().is_none_or(has_same_masses)
                && self.checksums.get(&pair.id) == Some(&pair_checksum(&field, &target)),
            "{}: this pair has changed since training began; restore the original files, or train \
             into another folder",
            pair.observation
        );

        let remembered = self.cosmologies.get(&pair.id).copied();
        let cosmology = remembered.or(provenance.cosmology);
        Ok((
            Observation {
                field,
                mass_weighted,
                cosmology,
            },
            target,
        ))
    }

    /// Converts and checks an observation that is in memory, as [`FieldRules::read_any_box`] does
    /// one in a file. The `values` are a cube of this `grid`, in C order.
    pub fn accept_observation(
        &self,
        values: Vec<f32>,
        grid: usize,
        stated_box: Option<BoxSize>,
    ) -> Result<Field> {
        ensure!(
            grid > 1 && grid.checked_pow(3) == Some(values.len()),
            "{} values do not make a field of {grid}³ cells",
            values.len()
        );
        let (field, provenance) = self.rules.accept_any_box(values, grid, stated_box)?;
        provenance.tell(&"the observation", &Silent)?;
        Ok(field)
    }

    /// Converts and checks the `values` of the mass-weighted field that goes with such `counts`. A
    /// model needs one just if it was trained with them.
    pub fn accept_mass_weighted(
        &self,
        values: Option<Vec<f32>>,
        counts: &Field,
    ) -> Result<Option<Field>> {
        let Some(values) = values else {
            ensure!(
                !self.rules.has_mass_weights,
                "the model was trained with mass weights, so it needs the mass-weighted field too"
            );
            return Ok(None);
        };
        ensure!(
            self.rules.has_mass_weights,
            "the model was trained without mass weights"
        );
        let field = self.accept_observation(values, counts.grid(), Some(counts.box_size()))?;
        self.rules.check_mass_weighted(&field, counts)?;
        Ok(Some(field))
    }
}

/// Takes the rules from the config, and from the first pair whatever the config leaves open.
fn rules_from_first_pair(config: &DataConfig, first: &Pair) -> Result<FieldRules> {
    let box_rule = BoxRule::or(config.box_size);
    let (field, observation) = read_field(&first.observation, Role::Observation, box_rule)?;
    let (_, target) = read_field(&first.target, Role::Target, box_rule)?;
    let observation = observation.or_named(&first.observation, Role::Observation);
    let target = target.or_named(&first.target, Role::Target);

    if let Some(recorded) = observation.redshift {
        ensure!(
            config.is_observed_at(recorded),
            "{}: the observation is at redshift {recorded:.2}, but data.redshift is {}{}",
            first.observation,
            config.redshift,
            observation.caveat()
        );
    }
    let effects = config.declared_effects().or(observation.effects);
    Ok(FieldRules {
        grid: config.grid,
        full_grid: config.full_grid,
        box_size: field.box_size(),
        has_mass_weights: false,
        observation: Provenance {
            redshift: Some(config.redshift),
            scheme: config.mas.or(observation.scheme),
            effects: Some(effects.unwrap_or_default()),
            ..observation
        },
        target: Provenance {
            scheme: config.target_mas.or(target.scheme),
            effects: None,
            ..target
        },
    })
}

/// Learns the limits on an observation from the training and validation pairs.
fn reference_of(all: &mut [MeasuredPair], splits: &Splits, rules: &FieldRules) -> Reference {
    let pairs = splits.train.iter().chain(&splits.validation);
    let ids: BTreeSet<u64> = pairs.map(|pair| pair.id).collect();

    let mut boxes: Vec<&Statistics> = Vec::new();
    for one in all.iter_mut().filter(|one| ids.contains(&one.pair.id)) {
        // The scheme may not have been known when the pair was measured.
        one.statistics.fit_window(rules.setting());
        boxes.push(&one.statistics);
    }
    Reference::learn(&boxes, rules.grid, rules.cell_size())
}

fn describe_origin(all: &[MeasuredPair], folder: &Path) -> String {
    let unlabelled = format!("grids in {}", folder.display());
    let origins: BTreeSet<&str> = all
        .iter()
        .map(|pair| pair.observation_provenance.origin.as_deref())
        .map(|origin| origin.unwrap_or(&unlabelled))
        .collect();
    let observations = Vec::from_iter(origins).join(", mixed with ");
    match &all[0].target_provenance.origin {
        Some(starts) if starts.starts_with(REMADE_STARTS) => {
            format!("{observations}, with {starts}")
        }
        _ => observations,
    }
}

fn pooled_normalisation(training: &[MeasuredPair]) -> Normalisation {
    let mut of_observations = Vec::new();
    let mut of_targets = Vec::new();
    for pair in training {
        of_observations.push((pair.log_mean, pair.log_variance));
        of_targets.push((pair.target_mean, pair.target_variance));
    }
    Normalisation {
        observation: Standardiser::pooled(&of_observations),
        target: Standardiser::pooled(&of_targets),
    }
}

fn mean_target_spectrum(training: &[MeasuredPair]) -> Spectrum {
    let mut mean = training[0].target_spectrum.clone();
    for (bin, power) in mean.power.iter_mut().enumerate() {
        let powers = training.iter().map(|pair| pair.target_spectrum.power[bin]);
        *power = powers.sum::<f64>() / training.len() as f64;
    }
    mean
}

fn recorded_cosmologies(all: &[MeasuredPair]) -> BTreeMap<u64, Cosmology> {
    all.iter()
        .filter_map(|one| {
            let of_target = one.target_provenance.cosmology;
            Some((
                one.pair.id,
                one.observation_provenance.cosmology.or(of_target)?,
            ))
        })
        .collect()
}

/// Looks up each pair's cosmology in a table whose row i is simulation i.
fn tabulated_cosmologies(
    path: &Path,
    pairs: &[&Pair],
    progress: &dyn Progress,
) -> Result<BTreeMap<u64, Cosmology>> {
    let rows = read_cosmologies(path, progress)?;
    let mut cosmologies = BTreeMap::new();
    for pair in pairs {
        let Some(&cosmology) = rows.get(pair.id as usize) else {
            bail!(
                "{}: its {} rows do not reach simulation {}",
                path.display(),
                rows.len(),
                pair.id
            );
        };
        cosmologies.insert(pair.id, cosmology);
    }
    Ok(cosmologies)
}
