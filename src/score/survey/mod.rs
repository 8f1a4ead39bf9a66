//! The DarkAI paper's evaluation inside a survey's mask, and the calibration of samples.
//!
//! Transforms, spectra and the sums for calibration run on the fields' device. Joint histograms and
//! eigenvalues need each cell's value, so they and the lines through the same cells are host work.

pub mod against_mocks;
mod calibration;
mod comparison;
mod derived;
mod fields;
mod mask;
mod prediction;
mod relation;
mod spectra;
mod summary;
mod table;

use std::collections::BTreeMap;

use anyhow::Result;
pub use calibration::Calibration;
use calibration::CalibrationTally;
use comparison::Comparison;
use derived::Derived;
pub use derived::VELOCITY_SPECTRA;
pub use fields::{Ensembles, Fields};
use mask::Mask;
pub use mask::REGIONS;
pub use prediction::{PredictionTally, SurveyPrediction};
pub use relation::{Histogram, Line, Moments};
use serde::Serialize;
pub use spectra::Spectra;
use spectra::Spectrometer;
pub use summary::{FieldScores, Scores, Structure};

use crate::grid::Lattice;
use crate::observe::survey::{Observed, Quantity};

/// Collects the scores of every method's estimates, over any number of mocks on one grid.
#[derive(Default)]
pub struct SurveyScorer {
    comparisons: BTreeMap<(Quantity, Method), Comparison>,
    calibrations: BTreeMap<Quantity, CalibrationTally>,
    /// This and the cosmic variance are the first mock's.
    k: Vec<f64>,
    cosmic_variance: Vec<f64>,
}

impl SurveyScorer {
    /// Scores each of the estimate's quantities that the truth has too.
    pub fn add(&mut self, truth: &MockTruth, method: Method, estimate: &Fields) -> Result<()> {
        if self.k.is_empty() {
            self.k = truth.spectrometer.k().to_vec();
            self.cosmic_variance = truth.spectrometer.cosmic_variance();
        }

        for (quantity, components) in estimate.iter() {
            let Some(true_field) = truth.derived.get(&quantity) else {
                continue;
            };
            let estimate = Derived::new(quantity, components, &truth.mask, &truth.spectrometer)?;
            self.comparisons
                .entry((quantity, method))
                .or_insert_with(|| Comparison::new(true_field, &truth.mask))
                .add(true_field, &estimate, &truth.mask, &truth.spectrometer)?;
        }
        Ok(())
    }

    /// Scores the error bars of one mock's samples, if there are at least two.
    pub fn add_ensembles(&mut self, truth: &MockTruth, ensembles: &Ensembles) -> Result<()> {
        if ensembles.count() < 2 {
            return Ok(());
        }

        let depth = truth.mask.depth(calibration::GREATEST_DEPTH);
        for (quantity, true_components) in truth.fields.iter() {
            for (ensemble, true_component) in ensembles.get(quantity).iter().zip(true_components) {
                let tally = self.calibrations.entry(quantity).or_default();
                tally.add(ensemble, true_component, &depth)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Scores {
        let mut fields: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for (&(quantity, method), comparison) in &self.comparisons {
            let galaxies = self.comparisons.get(&(quantity, Method::Galaxies));
            let scores = FieldScores::new(comparison, galaxies, &self.k);
            fields.entry(quantity).or_default().insert(method, scores);
        }

        let calibration = self
            .calibrations
            .iter()
            .map(|(&quantity, tally)| (quantity, tally.finish()))
            .collect();
        Scores {
            k: self.k,
            cosmic_variance: self.cosmic_variance,
            fields,
            calibration,
        }
    }
}

/// One mock's true fields, ready to be compared with any number of estimates.
pub struct MockTruth {
    fields: Fields,
    derived: BTreeMap<Quantity, Derived>,
    mask: Mask,
    spectrometer: Spectrometer,
}

impl MockTruth {
    /// Takes the true fields on `lattice`, smoothed as the estimates will be.
    pub fn new(observed: &Observed, fields: Fields, lattice: &Lattice) -> Result<Self> {
        let mask = Mask::new(observed, lattice)?;
        let spectrometer = Spectrometer::new(&observed.survey.frame, lattice, mask.fill)?;

        let mut derived = BTreeMap::new();
        for (quantity, components) in fields.iter() {
            let field = Derived::new(quantity, components, &mask, &spectrometer)?;
            derived.insert(quantity, field);
        }
        Ok(Self {
            fields,
            derived,
            mask,
            spectrometer,
        })
    }
}

/// What an estimate comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// This is the galaxies' overdensity as it is.
    Galaxies,
    Kaiser,
    Wiener,
    /// This is the model's one estimate, or its posterior mean.
    Model,
    Sample,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Galaxies => "galaxies",
            Self::Kaiser => "kaiser",
            Self::Wiener => "wiener",
            Self::Model => "model",
            Self::Sample => "sample",
        }
    }
}
