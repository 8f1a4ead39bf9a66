//! A periodic box that is to be sampled, and what a model makes of all that is said about it.

use anyhow::Result;

use super::Model;
use crate::cosmology::{Cosmology, CosmologyPosterior, Interval, Parameters};
use crate::grid::Field;
use crate::infer::Encoding;
use crate::infer::likeness::{Reference, Unlike};
use crate::infer::stages::{Knowledge, Observation};

/// A stated parameter may lie this many σ from what the field shows, and this share further.
const MOST_SIGMAS: f64 = 5.0;
const PARAMETER_SLACK: f64 = 0.05;

pub struct BoxObservation {
    pub field: Field,
    /// The samples keep to these parameters, and a model that infers the cosmology draws the rest.
    pub known: Parameters,
    /// Whether to refuse a field that is unlike the model's own.
    pub is_checked: bool,
}

impl BoxObservation {
    /// Gives the observation as the closed-form fit takes it.
    pub(super) fn labelled(&self) -> Observation {
        Observation {
            field: self.field.clone(),
            cosmology: self.known.whole().ok(),
        }
    }

    /// Refuses a stated Ω_m or σ₈ that the field itself rules out.
    pub(super) fn check_against(&self, from_field: &CosmologyPosterior) -> Result<(), Unlike> {
        let omega_m = from_field.interval(|cosmology| cosmology.omega_m);
        let sigma_8 = from_field.interval(|cosmology| cosmology.sigma_8);
        check_parameter("Omega_m", self.known.omega_m, omega_m)?;
        check_parameter("sigma_8", self.known.sigma_8, sigma_8)
    }
}

fn check_parameter(name: &str, stated: Option<f64>, shown: Interval) -> Result<(), Unlike> {
    let Some(stated) = stated else {
        return Ok(());
    };
    let reach = MOST_SIGMAS * shown.half_width() + PARAMETER_SLACK * stated;
    if (stated - shown.median).abs() <= reach {
        return Ok(());
    }
    Err(Unlike(format!(
        "its cosmology is said to have {name} = {}, but its spectrum shows {shown}; if that \
         cosmology is right, the field is at another redshift, of biased tracers or in another box",
        stated as f32
    )))
}

impl Model {
    /// Takes a held-out box to be scored. The model is told its cosmology only if it was trained to
    /// be, since the scores are to show what it can do without.
    pub fn held_out(&self, observation: &Observation) -> BoxObservation {
        let is_given = self.run.config.physics.cosmology == Knowledge::Given;
        let told = observation.cosmology.filter(|_| is_given);
        BoxObservation {
            field: observation.field.clone(),
            known: told.map(Parameters::from).unwrap_or_default(),
            is_checked: false,
        }
    }

    /// Refuses a box whose cosmology the model needs and lacks, or was not trained on. That takes no
    /// work, unlike the check that [`Self::condition_box`] makes of the field itself.
    pub fn check_box(&self, observation: &BoxObservation) -> Result<()> {
        let summary = &self.run.pairs()?.summary;
        self.encoding()?.check(&observation.labelled())?;
        if observation.is_checked {
            summary.check_parameters(observation.known)?;
        }
        Ok(())
    }

    /// Tells whether the model was trained on boxes of several cosmologies.
    pub fn spans_cosmologies(&self) -> Result<bool> {
        if let Some(ranges) = self.run.pairs()?.summary.parameter_ranges() {
            return Ok(ranges.spectrum_varies());
        }
        Ok(matches!(self.encoding()?, Encoding::Whitened(physics) if physics.cosmology_varies()))
    }

    pub(super) fn limits(&self) -> Result<&Reference> {
        if let Some(limits) = self.limits.get() {
            return Ok(limits);
        }
        let pairs = self.run.pairs()?;
        let limits = pairs.summary.limits(self.encoding()?, &pairs.splits)?;
        Ok(self.limits.get_or_init(|| limits))
    }

    /// Gives the cosmology that all of a box's samples have, if that is known beforehand.
    pub(super) fn shared_cosmology(&self, known: Parameters) -> Result<Option<Cosmology>> {
        Ok(match self.run.pairs()?.summary.only_cosmology() {
            Some(trained) => Some(known.or(trained)?),
            None => known.whole().ok(),
        })
    }
}
