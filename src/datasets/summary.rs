//! What a model must remember of its training data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::measured::{Measured, check_correlations, check_doubts, remark_on, shared_scheme};
use super::texture::{Envelope, Texture};
use super::{DataConfig, FieldRules, Pair, Splits};
use crate::cosmology::Cosmology;
use crate::flow::{Normalisation, Standardiser};
use crate::grid::{BoxSize, Effects, Field, Scheme, Spectrum, pair_checksum};
use crate::infer::periodic::Observation;
use crate::io::fields::{BoxRule, FieldAddress, Provenance, Role, has_older_name, read_field};
use crate::io::tables::read_cosmologies;
use crate::runtime::progress::Progress;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataSummary {
    /// Where the pairs came from, in words, for results to quote.
    pub origin: String,
    pub rules: FieldRules,
    pub normalisation: Normalisation,
    /// The largest [`Texture::roughness`] in the data, if there were enough pairs to show the range.
    pub max_roughness: Option<f64>,
    /// A stored run may have none.
    #[serde(default)]
    pub envelope: Option<Envelope>,
    /// The mean spectrum of the training targets as gridded, with window and aliases left in.
    pub prior: Spectrum,
    /// Of each pair's values, by simulation number, so that files may move but not change.
    pub checksums: BTreeMap<u64, u32>,
    /// By simulation number, where a table or the file gives one.
    #[serde(default)]
    pub cosmologies: BTreeMap<u64, Cosmology>,
}

impl DataSummary {
    /// Reads every pair once, so that a bad file stops the run before training does any work. Only
    /// the training split enters what the model computes with.
    pub fn measure(config: &DataConfig, splits: &Splits, progress: &dyn Progress) -> Result<Self> {
        let first = &splits.train[0];
        let (field, observation) = read_field(
            &first.observation,
            Role::Observation,
            BoxRule::or(config.box_size),
        )?;
        let (_, target) = read_field(&first.target, Role::Target, BoxRule::or(config.box_size))?;
        let (observation, target) = (
            observation.or_named(&first.observation, Role::Observation),
            target.or_named(&first.target, Role::Target),
        );
        if let Some(recorded) = observation.redshift {
            let (address, wanted) = (&first.observation, config.redshift);
            ensure!(
                (recorded - wanted).abs() < 0.01,
                "{address}: the observation is at redshift {recorded:.2}, but data.redshift is {wanted}{}",
                observation.caveat()
            );
        }
        let declared = Some(config.effects()).filter(|effects| *effects != Effects::default());
        let effects = Some(declared.or(observation.effects).unwrap_or_default());
        let observation = Provenance {
            redshift: Some(config.redshift),
            scheme: config.mas.or(observation.scheme),
            effects,
            ..observation
        };
        let target = Provenance {
            scheme: config.target_mas.or(target.scheme),
            effects: None,
            ..target
        };
        let mut rules = FieldRules {
            grid: config.grid,
            box_size: field.box_size(),
            observation,
            target,
        };

        let pairs: Vec<&Pair> = splits.all().collect();
        let tabulated = config
            .params
            .as_deref()
            .map(|path| tabulated(path, &pairs))
            .transpose()?;
        progress.begin("checking pairs", 0, pairs.len());
        let mut measured = Vec::new();
        // In small groups, because a thread that waits on an FFT takes up another pair meanwhile.
        for group in pairs.chunks(((1 << 22) / config.grid.pow(3)).clamp(1, 16)) {
            // In order, so that an error names the first bad pair and not the fastest thread's.
            for outcome in group
                .par_iter()
                .map(|pair| Measured::of(pair, &rules))
                .collect::<Vec<_>>()
            {
                measured.push(outcome?);
            }
            progress.advance(group.len());
        }
        let by_default = has_older_name(&first.observation).then_some(Scheme::Cic);
        let recorded = rules
            .observation
            .scheme
            .or(shared_scheme(&pairs, &measured, 0)?);
        rules.observation.scheme = recorded.or(by_default);
        rules.target.scheme = rules.target.scheme.or(shared_scheme(&pairs, &measured, 1)?);
        if recorded.is_none() {
            let assumed = rules.setting().scheme.name();
            progress.note(&format!(
                "the observations record no scheme, so {assumed} is assumed; data.mas sets a new run's"
            ));
        }
        ensure!(
            rules
                .target
                .redshift
                .is_none_or(|start| start > config.redshift),
            "{}: the target's recorded redshift is no higher than the observation's",
            first.target
        );
        check_doubts(&pairs, &measured)?;
        check_correlations(&pairs, &measured)?;
        remark_on(&pairs, &measured, splits.train.len(), progress);
        let envelope = Envelope::of(&Vec::from_iter(measured.iter().map(|pair| &pair.texture)));
        let unlabelled = format!("grids in {}", config.path.display());
        let origins: BTreeSet<&str> = measured
            .iter()
            .map(|pair| pair.provenances[0].origin.as_deref().unwrap_or(&unlabelled))
            .collect();

        let training = &measured[..splits.train.len()];
        let pooled = |moments: fn(&Measured) -> (f64, f64)| {
            Standardiser::pooled(&training.iter().map(moments).collect::<Vec<_>>())
        };
        let mean_power = |bin| {
            training
                .iter()
                .map(|pair| pair.spectrum.power[bin])
                .sum::<f64>()
                / training.len() as f64
        };
        let bins = training[0].spectrum.clone();
        Ok(Self {
            origin: Vec::from_iter(origins).join(", mixed with "),
            rules,
            normalisation: Normalisation {
                observation: pooled(|pair| pair.texture.moments),
                target: pooled(|pair| pair.target),
            },
            max_roughness: envelope.max_roughness(),
            envelope: Some(envelope),
            prior: Spectrum {
                power: (0..bins.k.len()).map(mean_power).collect(),
                ..bins
            },
            checksums: pairs
                .iter()
                .zip(&measured)
                .map(|(pair, measured)| (pair.id, measured.checksum))
                .collect(),
            cosmologies: tabulated.unwrap_or_else(|| {
                pairs
                    .iter()
                    .zip(&measured)
                    .filter_map(|(pair, measured)| {
                        Some((pair.id, measured.provenances[0].cosmology?))
                    })
                    .collect()
            }),
        })
    }

    /// The observation and the target of a pair that was measured. Its checksum stands for the checks made then.
    pub fn read_pair(&self, pair: &Pair) -> Result<(Observation, Field)> {
        let read = |address, role| read_field(address, role, BoxRule::or(self.rules.box_size));
        let ((field, provenance), (target, _)) = (
            read(&pair.observation, Role::Observation)?,
            read(&pair.target, Role::Target)?,
        );
        let fits = |field: &Field| {
            field.grid() == self.rules.grid && field.box_size().matches(self.rules.box_size)
        };
        ensure!(
            fits(&field)
                && fits(&target)
                && self.checksums.get(&pair.id) == Some(&pair_checksum(&field, &target)),
            "{}: this pair has changed since training began",
            pair.observation
        );
        let cosmology = self
            .cosmologies
            .get(&pair.id)
            .copied()
            .or(provenance.cosmology);
        Ok((Observation { field, cosmology }, target))
    }

    /// Reads an observation, and refuses one that the model could only answer wrongly.
    pub fn read_observation(
        &self,
        address: &FieldAddress,
        stated_box: Option<BoxSize>,
        progress: &dyn Progress,
    ) -> Result<Observation> {
        let (field, provenance) = self.rules.read_any_box(address, stated_box)?;
        provenance.tell(address, progress)?;
        let texture = Texture::of(&field, self.rules.grid);
        let spread = texture.moments.1.sqrt() / self.normalisation.observation.sigma;
        ensure!(
            self.envelope.is_some() || (0.2..5.0).contains(&spread),
            "{address}: log(1 + δ) varies {spread:.3} times as much as in training; is this the field at the model's redshift?"
        );
        let scheme = self
            .rules
            .observation
            .scheme
            .map_or("the same scheme", |scheme| scheme.name());
        self.envelope
            .iter()
            .try_for_each(|envelope| envelope.check(&texture, scheme))
            .with_context(|| address.to_string())?;
        // At 32³, CIC in place of PCS makes a field about 1.4 times as rough.
        let excess = self
            .max_roughness
            .map_or(0.0, |most| texture.roughness / most);
        ensure!(
            excess < 1.25
                || provenance.scheme.is_some()
                    && provenance.scheme == self.rules.observation.scheme,
            "{address}: from cell to cell it is {excess:.1} times as rough as any training field; was it gridded with {scheme}?"
        );
        Ok(Observation {
            field,
            cosmology: provenance.cosmology,
        })
    }
}

fn tabulated(path: &Path, pairs: &[&Pair]) -> Result<BTreeMap<u64, Cosmology>> {
    let rows = read_cosmologies(path)?;
    let row = |pair: &&Pair| {
        let lacking = || {
            format!(
                "{}: its {} rows do not reach simulation {}",
                path.display(),
                rows.len(),
                pair.id
            )
        };
        Ok((pair.id, *rows.get(pair.id as usize).with_context(lacking)?))
    };
    pairs.iter().map(row).collect()
}
