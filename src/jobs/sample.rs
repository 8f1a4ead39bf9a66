//! Writes posterior samples for one observation.

use std::path::Path;

use anyhow::Result;

use crate::compute::Compute;
use crate::cosmology::{Cosmology, omega_m_for_growth};
use crate::field::{BoxSize, Field};
use crate::flow::{Sampler, SamplingConfig};
use crate::io::fields::FieldAddress;
use crate::io::samples::SamplesFile;
use crate::io::{Attribute, INFERRED_OMEGA_M, cosmology_attributes, effect_attributes};
use crate::posterior::Knowledge;
use crate::progress::Progress;
use crate::random::Stream;
use crate::run::Run;
use crate::sim::START_REDSHIFT;
use crate::stats::Ensemble;

/// A trained model and how to draw from it.
pub struct Posterior<'a> {
    pub run: &'a Run,
    pub sampling: SamplingConfig,
    pub seed: u64,
    pub compute: &'a Compute,
}

impl Posterior<'_> {
    pub fn stream(&self) -> Stream {
        Stream::new(self.seed).named("samples")
    }

    pub fn sampler(&self) -> Result<Sampler> {
        self.run.sampler(self.sampling, self.compute)
    }

    /// The Ω_m that goes with a growth from the observation's time back to the start.
    pub fn omega_m(&self, growth: f64) -> f64 {
        let start = self.run.data.rules.target.view(START_REDSHIFT).redshift;
        omega_m_for_growth(growth, [start, self.run.config.data.redshift])
    }

    /// `cosmology` replaces any that the file records. Returns how the samples were drawn.
    pub fn write_samples(
        &self,
        address: &FieldAddress,
        stated_box: Option<BoxSize>,
        cosmology: Option<Cosmology>,
        out: &Path,
        progress: &dyn Progress,
    ) -> Result<SamplingConfig> {
        let mut observation = self.run.data.read_observation(address, stated_box)?;
        observation.cosmology = cosmology.or(observation.cosmology);
        if cosmology.is_some() && self.run.config.physics.cosmology == Knowledge::Unknown {
            progress.note("this model infers the cosmology itself, so --cosmology is only recorded, for `eval`");
        }
        let (sampler, view) = (self.sampler()?, self.run.data.rules.observation.view(self.run.config.data.redshift));
        let mut settings = self.settings(address, sampler.config)?;
        settings.extend(effect_attributes(view.effects));
        settings.extend(observation.cosmology.into_iter().flat_map(cosmology_attributes));
        let mut file = SamplesFile::create(out, (&observation.field, view), sampler.config.samples, &settings)?;
        let mut ensemble = Ensemble::new(observation.field.values().len());
        progress.begin("sampling", 0, sampler.config.passes());
        let growth = sampler.draw(&observation, self.stream(), progress, |sample: Field| {
            ensemble.add(sample.values());
            file.push(&sample)
        })?;
        let std: Vec<f32> = ensemble.variance().map(f32::sqrt).collect();
        let prior = &self.run.data.prior;
        file.finish(
            &[("mean", ensemble.mean()), ("std", &std)],
            &[("prior_k", &prior.k), ("prior_power", &prior.power)],
            growth.map(|growth| (INFERRED_OMEGA_M, Attribute::Number(self.omega_m(growth)))).as_slice(),
        )?;
        Ok(sampler.config)
    }

    fn settings(&self, address: &FieldAddress, sampling: SamplingConfig) -> Result<Vec<(&'static str, Attribute)>> {
        let mut settings = vec![
            ("origin", Attribute::text(format!("a model trained on {}", self.run.data.origin))),
            ("model", Attribute::text(std::path::absolute(&self.run.folder)?.display())),
            ("config", Attribute::Text(toml::to_string(&self.run.config)?)),
            ("observation", Attribute::text(address)),
            ("solver", Attribute::text(sampling.solver.name())),
            ("steps", Attribute::Count(sampling.steps as u64)),
            ("seed", Attribute::Count(self.seed)),
            ("precision", Attribute::text(self.compute.precision.name())),
        ];
        let target = &self.run.data.rules.target;
        settings.extend(target.redshift.map(|redshift| ("redshift", Attribute::Number(redshift))));
        settings.extend(target.scheme.map(|scheme| ("mas", Attribute::text(scheme.name()))));
        Ok(settings)
    }
}
