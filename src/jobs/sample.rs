//! Writes posterior samples for one observation.

use std::path::PathBuf;

use anyhow::Result;

use super::draws::{Draws, Wanted};
use super::footprint::plan_sampling;
use crate::compute::Compute;
use crate::cosmology::{Cosmology, omega_m_for_growth};
use crate::flow::{Sampler, SamplingConfig};
use crate::gravity::START_REDSHIFT;
use crate::grid::{BoxSize, Field, HostEnsemble, pair_checksum};
use crate::infer::periodic::{Knowledge, Observation};
use crate::io::atomic::Output;
use crate::io::fields::FieldAddress;
use crate::io::journal::Journal;
use crate::io::samples::SamplesFile;
use crate::io::{Attribute, INFERRED_OMEGA_M, PROGRAM, cosmology_attributes, effect_attributes};
use crate::run::Run;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::runtime::ranks::Part;

/// A trained model and how to draw from it.
pub struct Posterior<'a> {
    pub run: &'a Run,
    pub sampling: SamplingConfig,
    pub seed: u64,
    /// Samples that are drawn together, in place of what suits the device.
    pub batch: Option<usize>,
    pub compute: &'a Compute,
}

impl Posterior<'_> {
    pub fn stream(&self) -> Stream {
        Stream::new(self.seed).named("samples")
    }

    /// For a box of this `grid`.
    pub fn sampler(&self, grid: usize) -> Result<Sampler> {
        let with_batch = |batch: Option<usize>| {
            let mut compute = self.compute.clone();
            compute.batch_cells = batch.map_or(compute.batch_cells, |batch| batch * grid.pow(3));
            let (batch, has_network) = (
                Sampler::batch(grid, &compute).min(self.sampling.samples),
                self.run.steps(self.sampling) > 0,
            );
            plan_sampling(
                &self.run.config,
                grid,
                has_network.then_some(batch),
                &compute,
            )
            .map(|tiling| (tiling, compute))
        };
        let (tiling, compute) =
            with_batch(self.batch).or_else(|_| with_batch(self.batch.or(Some(1))))?;
        self.run.sampler(self.sampling, tiling, &compute)
    }

    /// The Ω_m that goes with a growth from the observation's time back to the start.
    pub fn omega_m(&self, growth: f64) -> f64 {
        let start = self.run.data.rules.target.view(START_REDSHIFT).redshift;
        omega_m_for_growth(growth, [start, self.run.config.data.redshift])
    }

    /// Goes on from what a killed job of the same kind had drawn. `cosmology` replaces any that the file
    /// records. Returns where the samples are, unless other parts have yet to finish, and how they were drawn.
    pub fn write_samples(
        &self,
        address: &FieldAddress,
        stated_box: Option<BoxSize>,
        cosmology: Option<Cosmology>,
        output: Output,
        part: Part,
        progress: &dyn Progress,
    ) -> Result<(Option<PathBuf>, SamplingConfig)> {
        let sampler = self.sampler(self.run.data.rules.box_of(address, stated_box)?.0)?;
        let mut observation = self
            .run
            .data
            .read_observation(address, stated_box, progress)?;
        observation.cosmology = cosmology.or(observation.cosmology);
        if cosmology.is_some() && self.run.config.physics.cosmology == Knowledge::Unknown {
            progress.note("this model infers the cosmology itself, so --cosmology is only recorded, for `eval`");
        }
        let view = self
            .run
            .data
            .rules
            .observation
            .view(self.run.config.data.redshift);
        let mut settings = self.settings(address, sampler.config)?;
        settings.extend(effect_attributes(view.effects));
        settings.extend(
            observation
                .cosmology
                .into_iter()
                .flat_map(cosmology_attributes),
        );

        if sampler.tiling.is_some() {
            progress
                .note("to spare memory, fields are taken one at a time and the network in tiles");
            progress.note("preparing the observation takes far longer than a step");
        }

        let (sampling @ SamplingConfig { samples: count, .. }, length) =
            (sampler.config, observation.field.values().len());
        let draw = |Wanted { numbers, share }, journal: &mut Journal| {
            progress.begin(
                "sampling",
                sampling.passes(share - numbers.len()),
                sampling.passes(share),
            );
            let keep = |number, sample: Field| journal.write(number, sample.values());
            sampler.draw(&observation, self.stream(), &numbers, progress, keep)
        };
        let write = |growth: Option<f64>, journal: &Journal, ensemble: HostEnsemble| {
            settings.extend(
                growth.map(|growth| (INFERRED_OMEGA_M, Attribute::Number(self.omega_m(growth)))),
            );
            let (std, prior): (Vec<f32>, _) = (
                ensemble.variance().map(f32::sqrt).collect(),
                &self.run.data.prior,
            );
            let file = SamplesFile {
                observation: (&observation.field, view),
                count,
                cubes: &[("mean", ensemble.mean()), ("std", &std)],
                curves: &[("prior_k", &prior.k), ("prior_power", &prior.power)],
                settings: &settings,
            };
            file.write(output, journal)
        };
        let draws = Draws {
            output,
            key: self.key(&observation, sampling)?,
            length,
            count,
            part,
            progress,
        };
        Ok((draws.complete(draw, write)?, sampling))
    }

    /// Stands for all that a sample depends on, but its number.
    fn key(
        &self,
        observation: &Observation,
        SamplingConfig { solver, steps, .. }: SamplingConfig,
    ) -> Result<u64> {
        let (Observation { field, cosmology }, model) = (observation, self.run.model_checksum()?);
        let choices = (
            PROGRAM,
            model,
            cosmology,
            solver,
            steps,
            self.seed,
            self.compute.precision,
        );
        Ok(
            u64::from(crc32fast::hash(&serde_json::to_vec(&choices)?)) << 32
                | u64::from(pair_checksum(field, field)),
        )
    }

    fn settings(
        &self,
        address: &FieldAddress,
        sampling: SamplingConfig,
    ) -> Result<Vec<(&'static str, Attribute)>> {
        let mut settings = vec![
            (
                "origin",
                Attribute::text(format!("a model trained on {}", self.run.data.origin)),
            ),
            (
                "model",
                Attribute::text(std::path::absolute(&self.run.folder)?.display()),
            ),
            (
                "config",
                Attribute::Text(toml::to_string(&self.run.config)?),
            ),
            ("observation", Attribute::text(address)),
            ("solver", Attribute::text(sampling.solver.name())),
            ("steps", Attribute::Count(sampling.steps as u64)),
            ("seed", Attribute::Count(self.seed)),
            ("precision", Attribute::text(self.compute.precision.name())),
        ];
        let target = &self.run.data.rules.target;
        settings.extend(
            target
                .redshift
                .map(|redshift| ("redshift", Attribute::Number(redshift))),
        );
        settings.extend(
            target
                .scheme
                .map(|scheme| ("mas", Attribute::text(scheme.name()))),
        );
        Ok(settings)
    }
}
