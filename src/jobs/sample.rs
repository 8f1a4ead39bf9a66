//! Writes posterior samples for one observation.

use std::path::Path;

use anyhow::Result;

use crate::compute::Compute;
use crate::field::{BoxSize, Field};
use crate::flow::SamplingConfig;
use crate::io::Attribute;
use crate::io::fields::FieldAddress;
use crate::io::samples::SamplesFile;
use crate::progress::Progress;
use crate::random::Stream;
use crate::run::Run;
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

    pub fn write_samples(
        &self,
        address: &FieldAddress,
        stated_box: Option<BoxSize>,
        out: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let observation = self.run.data.read_observation(address, stated_box)?;
        let sampler = self.run.sampler(self.compute)?;
        let mut file = SamplesFile::create(out, &observation, self.sampling.samples, &self.settings(address)?)?;
        let mut ensemble = Ensemble::new(observation.values().len());
        progress.begin("sampling", 0, self.sampling.passes());
        sampler.draw(&observation, self.sampling, self.stream(), progress, |sample: Field| {
            ensemble.add(sample.values());
            file.push(&sample)
        })?;
        let std: Vec<f32> = ensemble.variance().map(f32::sqrt).collect();
        let prior = &self.run.data.prior;
        file.finish(
            &[("mean", ensemble.mean()), ("std", &std)],
            &[("prior_k", &prior.k), ("prior_power", &prior.power)],
        )
    }

    fn settings(&self, address: &FieldAddress) -> Result<Vec<(&'static str, Attribute)>> {
        let mut settings = vec![
            ("origin", Attribute::text(format!("a model trained on {}", self.run.data.origin))),
            ("model", Attribute::text(std::path::absolute(&self.run.folder)?.display())),
            ("config", Attribute::Text(toml::to_string(&self.run.config)?)),
            ("observation", Attribute::text(address)),
            ("solver", Attribute::text(self.sampling.solver.name())),
            ("steps", Attribute::Count(self.sampling.steps as u64)),
            ("seed", Attribute::Count(self.seed)),
            ("precision", Attribute::text(self.compute.precision.name())),
        ];
        let target = &self.run.data.rules.target;
        settings.extend(target.redshift.map(|redshift| ("redshift", Attribute::Number(redshift))));
        settings.extend(target.scheme.map(|scheme| ("mas", Attribute::text(scheme.name()))));
        Ok(settings)
    }
}
