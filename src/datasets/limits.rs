//! The limits by which a model's observations are checked.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{DataSummary, Splits};
use crate::cosmology::{Cosmology, ParameterRanges};
use crate::grid::{Lattice, Scheme, SmallScales};
use crate::infer::Encoding;
use crate::infer::likeness::{Contents, OlderRun, Reference};

/// If nothing says how much a set's cosmology varies, ln P is taken to scatter by this much.
const UNKNOWN_HEIGHT_SCATTER: f64 = 0.3;

/// What an earlier release stored of its observations, in place of a [`Reference`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pairs: usize,
    /// These are the least and the greatest σ of the log density.
    spread: [f64; 2],
}

impl DataSummary {
    /// Gives the limits of a model that has this `encoding`, and was trained on these `splits`.
    pub fn limits(&self, encoding: &Encoding, splits: &Splits) -> Result<Reference> {
        let stored = match encoding {
            Encoding::Whitened(physics) => physics.reference(),
            Encoding::Standardised(..) => self.reference.as_ref(),
        };
        if let Some(reference) = stored {
            return Ok(reference.clone());
        }

        let scheme = self.rules.observation.scheme;
        let scheme = scheme.or_else(|| self.scheme_on_disk(splits));
        let run = match encoding {
            Encoding::Whitened(physics) => physics.as_older_run(&self.prior, scheme)?,
            Encoding::Standardised(..) => OlderRun {
                side: self.rules.grid,
                cell_size: self.rules.cell_size(),
                scheme,
                effects: self.rules.effects(),
                height_scatter: self.log_variance_scatter(),
                contents: Contents::LogVariance(self.normalisation.observation.sigma.powi(2)),
            },
        };
        Ok(Reference::for_older_run(&run))
    }

    /// Works out the scheme from the first training observation, if that is still there.
    fn scheme_on_disk(&self, splits: &Splits) -> Option<Scheme> {
        let (observation, _) = self.read_pair(splits.train.first()?).ok()?;
        let lattice = Lattice::on_host(self.rules.grid, self.rules.box_size);
        let spectrum = SmallScales::of(&lattice.grid(&observation.field).modes()).ok()?;
        spectrum.evident_scheme(self.rules.effects().noise)
    }

    fn log_variance_scatter(&self) -> f64 {
        let Some(Envelope { pairs, spread }) = &self.envelope else {
            return UNKNOWN_HEIGHT_SCATTER;
        };
        // A range is about four σ wide, once it has been widened for having few values.
        let [low, high] = spread;
        let widening = 1.0 + 3.0 / *pairs as f64;
        widening * 2.0 * (high / low).ln() / 4.0
    }

    /// Gives the range of each parameter in the data set, if every simulation's is known.
    pub fn parameter_ranges(&self) -> Option<ParameterRanges> {
        let cosmologies: Vec<Cosmology> = self.cosmologies.values().copied().collect();
        (cosmologies.len() == self.checksums.len()).then(|| ParameterRanges::of(&cosmologies))
    }

    /// Gives the data set's cosmology, if it has only one. Its f_NL may still vary, and is then
    /// zero.
    pub fn only_cosmology(&self) -> Option<Cosmology> {
        let ranges = self.parameter_ranges()?;
        if ranges.spectrum_varies() {
            return None;
        }
        let mut cosmology = ranges.lowest();
        if cosmology != ranges.highest() {
            cosmology.f_nl = 0.0;
        }
        Some(cosmology)
    }
}
