//! The posterior predictive check: a right sample, evolved forward, looks like the observation.

use anyhow::{Context, Result, ensure};

use crate::cosmology::Cosmology;
use crate::gravity::{START_REDSHIFT, evolve};
use crate::grid::{Field, View, is_start, mean_and_variance};
use crate::infer::periodic::Observation;
use crate::io::fields::Provenance;
use crate::report::Prediction;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::score::Scorer;

pub(super) struct PredictiveCheck<'a> {
    pub observation: &'a Observation,
    /// Of the samples, and of the observation.
    pub provenances: [&'a Provenance; 2],
}

impl PredictiveCheck<'_> {
    pub fn run(
        &self,
        count: usize,
        sample: impl Fn(usize) -> Result<Field>,
        progress: &dyn Progress,
    ) -> Result<Option<Prediction>> {
        if count == 0 {
            return Ok(None);
        }
        let Observation {
            field: observed,
            cosmology,
        } = self.observation;
        let views @ [start, later] = [
            self.provenances[0].view(START_REDSHIFT),
            self.provenances[1].view(0.0),
        ];
        ensure!(
            !is_start(later.redshift),
            "the observation is not recorded as a late field (z = {}); name the right one with --obs",
            later.redshift
        );
        let (cosmology, in_words) = match (*cosmology, self.provenances[0].inferred_omega_m) {
            (Some(cosmology), _) => (cosmology, cosmology.to_string()),
            (None, Some(omega_m)) => (
                // The built-in spectrum, which fills in the smallest scales, has limits of its own.
                Cosmology {
                    omega_m: omega_m.clamp(0.1, 0.52),
                    ..Cosmology::FIDUCIAL
                },
                format!(
                    "Quijote's fiducial cosmology with the Omega_m of {omega_m:.3} that the model inferred"
                ),
            ),
            (None, None) => (
                Cosmology::FIDUCIAL,
                "Quijote's fiducial cosmology, as none was given".into(),
            ),
        };
        let mut scorer = Scorer::default();
        progress.begin("evolving samples forward", 0, count);
        scorer.add_pair(observed, |score| {
            for index in 0..count {
                let (sample, phases) = (
                    sample(index)?,
                    Stream::new(0).named("predictive").at(index as u64),
                );
                check_amplitude(&sample, observed, views)?;
                let evolved = evolve(&sample, views, cosmology, phases);
                score(&evolved.context("cannot evolve the sample")?);
                progress.advance(1);
            }
            Ok(())
        })?;
        let conditions = format!(
            "from z = {} to z = {} in {in_words}, and seen as {}",
            start.redshift as f32, later.redshift as f32, later.effects
        );
        Ok(Some(Prediction {
            scores: scorer.finish(),
            conditions,
        }))
    }
}

/// Samples in other units, or at an unrecorded redshift, would be evolved into nonsense.
fn check_amplitude(sample: &Field, observed: &Field, [start, later]: [View; 2]) -> Result<()> {
    let sigma = |field: &Field| mean_and_variance(field.values()).1.sqrt();
    let ratio = sigma(sample) / sigma(observed) * (1.0 + start.redshift) / (1.0 + later.redshift);
    ensure!(
        ratio < 10.0,
        "the samples vary {ratio:.0} times too much to be δ at z = {}",
        start.redshift
    );
    Ok(())
}
