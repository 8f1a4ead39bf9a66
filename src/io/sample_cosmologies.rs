//! What a file of samples records of their cosmologies.

use std::fmt;
use std::path::Path;

use anyhow::Result;

use super::arrays::{ArrayFile, ArrayWriter};
use super::{Attribute, INFERRED_OMEGA_M, cosmology_attributes};
use crate::cosmology::{Cosmology, CosmologyPosterior, Interval, Parameters};

const OMEGA_M_INTERVAL: &str = "Omega_m_interval";
const SIGMA_8_INTERVAL: &str = "sigma_8_interval";

pub struct SampleCosmologies {
    /// These are stored as attributes, unless each sample has a cosmology of its own.
    pub shared: Parameters,
    /// Each parameter is then a dataset, with a value for each stored sample.
    pub each: Vec<Cosmology>,
    pub from_field: Option<Intervals>,
    pub inferred_omega_m: Option<f64>,
}

/// What an observed field says of the two parameters that it measures best.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Intervals {
    pub omega_m: Interval,
    pub sigma_8: Interval,
}

impl SampleCosmologies {
    fn samples_differ(&self) -> bool {
        self.shared.whole().is_err() && !self.each.is_empty()
    }

    pub(super) fn attributes(&self) -> Vec<(&'static str, Attribute)> {
        let mut attributes = Vec::new();
        if !self.samples_differ() {
            let shared = self.shared.whole().map_or(self.shared, Parameters::from);
            attributes = cosmology_attributes(shared);
        }
        if let Some(omega_m) = self.inferred_omega_m {
            attributes.push((INFERRED_OMEGA_M, Attribute::Number(omega_m)));
        }
        if let Some(Intervals { omega_m, sigma_8 }) = self.from_field {
            for (name, interval) in [(OMEGA_M_INTERVAL, omega_m), (SIGMA_8_INTERVAL, sigma_8)] {
                let values = vec![interval.low, interval.median, interval.high];
                attributes.push((name, Attribute::Array(vec![values.len()], values)));
            }
        }
        attributes
    }

    pub(super) fn write_datasets(&self, file: &ArrayWriter) -> Result<()> {
        if !self.samples_differ() {
            return Ok(());
        }
        for (parameter, name) in Cosmology::NAMES.iter().enumerate() {
            let value = |cosmology: &Cosmology| cosmology.values()[parameter];
            let values: Vec<f64> = self.each.iter().map(value).collect();
            file.array(name, &[values.len()], &values)?;
        }
        Ok(())
    }
}

impl Intervals {
    pub fn of(posterior: &CosmologyPosterior) -> Self {
        Self {
            omega_m: posterior.interval(|cosmology| cosmology.omega_m),
            sigma_8: posterior.interval(|cosmology| cosmology.sigma_8),
        }
    }

    /// Reads those of a file of samples, if it has them.
    pub fn read(path: &Path) -> Option<Self> {
        let file = ArrayFile::open(path).ok()?;
        let interval = |name| {
            let [low, median, high] = file.numbers(name).ok()?;
            Some(Interval { low, median, high })
        };
        Some(Self {
            omega_m: interval(OMEGA_M_INTERVAL)?,
            sigma_8: interval(SIGMA_8_INTERVAL)?,
        })
    }
}

impl fmt::Display for Intervals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |interval: Interval| {
            let Interval { low, high, .. } = interval;
            format!("{interval} (68%: {low:.4} to {high:.4})")
        };
        let omega_m = describe(self.omega_m);
        let sigma_8 = describe(self.sigma_8);
        write!(formatter, "Omega_m = {omega_m}, sigma_8 = {sigma_8}")
    }
}
