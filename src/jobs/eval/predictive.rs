//! The posterior predictive check: a right sample, evolved forward, looks like the observation.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

use crate::compute::Compute;
use crate::cosmology::Cosmology;
use crate::gravity::{Resolution, START_REDSHIFT, evolve_start};
use crate::grid::{Grid, Lattice, View, is_start};
use crate::infer::stages::Observation;
use crate::io::fields::Provenance;
use crate::report::Prediction;
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::score::{PairScorer, Scores};

/// The built-in spectrum, which fills in the smallest scales, holds for these values of Ω_m.
const OMEGA_M_RANGE: RangeInclusive<f64> = 0.1..=0.52;
/// A sample, grown linearly, may vary this many times as much as the observation.
const GREATEST_AMPLITUDE_RATIO: f64 = 10.0;
const CANNOT_EVOLVE: &str = "cannot evolve the sample";

pub(super) struct PredictiveCheck<'a> {
    pub observation: &'a Observation,
    pub observation_provenance: &'a Provenance,
    pub sample_provenance: &'a Provenance,
    /// The samples are evolved and scored here, or on the CPU if the simulation has no room.
    pub compute: &'a Compute,
}

impl PredictiveCheck<'_> {
    /// Evolves the samples numbered from 0 up to `count`. With none, there is no prediction.
    pub fn run(
        &self,
        count: usize,
        sample: impl Fn(usize) -> Result<Grid>,
        progress: &dyn Progress,
    ) -> Result<Option<Prediction>> {
        if count == 0 {
            return Ok(None);
        }
        let start = self.sample_provenance.view(START_REDSHIFT);
        let later = self.observation_provenance.view(0.0);
        ensure!(
            !is_start(later.redshift),
            "the observation is not recorded as a late field (z = {}); name the right one with {}",
            later.redshift,
            Choice::Obs
        );
        let (cosmology, cosmology_in_words) = self.cosmology();

        progress.begin("evolving samples forward", 0, count);
        let field = &self.observation.field;
        let resolution = Resolution::new(
            field.grid(),
            None,
            Resolution::DEFAULT_STEPS,
            field.box_size(),
        )
        .context(CANNOT_EVOLVE)?;
        let device = resolution.device(self.compute);
        let observed = Lattice::of(field, &device).grid(field);

        let mut scorer = PairScorer::new(&observed)?;
        for index in 0..count {
            let sample = sample(index)?;
            check_amplitude(&sample, start, &observed, later)?;

            let phases = Stream::new(0).named("predictive").at(index as u64);
            let evolved = evolve_start(&sample, start, later, cosmology, phases, &device)
                .context(CANNOT_EVOLVE)?;
            scorer.add(&evolved)?;
            progress.advance(1);
        }

        Ok(Some(Prediction {
            scores: Scores::of(&[scorer.finish()?]),
            conditions: format!(
                "from z = {} to z = {} in {cosmology_in_words}, and seen as {}",
                start.redshift as f32, later.redshift as f32, later.effects
            ),
        }))
    }

    /// Chooses the cosmology to evolve the samples in, and puts it in words.
    fn cosmology(&self) -> (Cosmology, String) {
        if let Some(cosmology) = self.observation.cosmology {
            return (cosmology, cosmology.to_string());
        }
        let Some(omega_m) = self.sample_provenance.inferred_omega_m else {
            let words = "Quijote's fiducial cosmology, as none was given";
            return (Cosmology::FIDUCIAL, words.into());
        };

        let cosmology = Cosmology {
            omega_m: omega_m.clamp(*OMEGA_M_RANGE.start(), *OMEGA_M_RANGE.end()),
            ..Cosmology::FIDUCIAL
        };
        let words = format!(
            "Quijote's fiducial cosmology with the Omega_m of {omega_m:.3} that the model inferred"
        );
        (cosmology, words)
    }
}

/// Refuses a sample in other units, or at an unrecorded redshift, which would evolve into nonsense.
fn check_amplitude(sample: &Grid, start: View, observed: &Grid, later: View) -> Result<()> {
    let growth = (1.0 + start.redshift) / (1.0 + later.redshift);
    let ratio = growth * (sample.variance()? / observed.variance()?).abs().sqrt();
    ensure!(
        ratio < GREATEST_AMPLITUDE_RATIO,
        "the samples vary {ratio:.0} times too much to be δ at z = {}",
        start.redshift
    );
    Ok(())
}
