//! Where a box and a survey differ: how an observation is read, and what its result records.

use std::path::PathBuf;
use std::sync::Once;

use anyhow::{Context, Result, ensure};

use super::{ObservationTask, SampleJob, UNCHECKED};
use crate::datasets::survey::{SurveyFile, write_observed};
use crate::grid::BoxSize;
use crate::infer::wiener::download_matter;
use crate::io::atomic::Output;
use crate::io::fields::{FieldAddress, Provenance, mass_weighted_address};
use crate::io::sample_cosmologies::{Intervals, SampleCosmologies};
use crate::io::samples::{
    BoxHeader, COARSENED_FROM, MEAN, SAMPLES_DRAWN, SampleLayout, SampledField,
};
use crate::io::{
    Attribute, PROGRAM, TRACER_BIAS, effect_attributes, quijotes_lattice_attribute,
    tracer_attributes,
};
use crate::model::{BoxObservation, Coarsening, Model, Posterior, Seed};
use crate::observe::survey::{Matter, Observed, Quantity};
use crate::run::SeenData;
use crate::runtime::choice::Choice;

type Settings = Vec<(&'static str, Attribute)>;

/// Reads a job's observations.
pub(super) struct Inputs<'a> {
    job: &'a SampleJob<'a>,
    model_checksum: u32,
    /// What is assumed of fields that do not say is told once.
    assumptions: Once,
}

/// One observation, on the host.
pub(super) struct Input {
    data: Data,
    /// This stands for all that a sample depends on, but its number.
    pub key: u64,
    pub seed: Seed,
    pub coarsening: Coarsening,
}

enum Data {
    Box(Box<BoxObservation>),
    Survey(Box<Observed>),
}

impl<'a> Inputs<'a> {
    pub fn new(job: &'a SampleJob<'a>) -> Result<Self> {
        let run = job.model.run();
        Ok(Self {
            job,
            model_checksum: run.model_checksum()?,
            assumptions: Once::new(),
        })
    }

    /// Finds the side, in cells, that an observation is to have, without reading its values.
    pub fn side(&self, address: &FieldAddress) -> Result<usize> {
        let run = self.job.model.run();
        if run.is_survey() {
            return Ok(SurveyFile::open(&address.path)?.frame.grid);
        }
        let rules = &run.pairs()?.summary.rules;
        let (side, _) = rules.box_of(address, self.job.box_size)?;
        Ok(side)
    }

    /// Reads an observation, and refuses one that the model could only answer wrongly.
    pub fn read_checked(&self, address: &FieldAddress) -> Result<Input> {
        let SampleJob {
            model, progress, ..
        } = *self.job;
        if model.run().is_survey() {
            let observed = self.read_survey(address)?;
            model
                .check_survey(&observed, self.job.skips_check)
                .with_context(|| address.to_string())?;
            return self.input(address, Data::Survey(observed));
        }

        let (observation, provenance) = self.read_box(address)?;
        provenance.tell(address, progress)?;
        model
            .check_box(&observation)
            .with_context(|| address.to_string())?;
        if !observation.known.is_empty() && model.spans_cosmologies()? {
            let known = observation.known;
            progress.note(&format!("{address}: its samples keep to {known}"));
        }
        if observation.mass_weighted.is_none() && mass_weighted_address(address)?.is_some() {
            progress.note(&format!(
                "{address}: its mass weights are not used, since the model was trained without"
            ));
        }
        if provenance.redshift.is_none() {
            let note = self.assumed_redshift()?;
            let tell = || progress.note(&note);
            self.assumptions.call_once(tell);
        }
        self.input(address, Data::Box(observation.into()))
    }

    fn read_box(&self, address: &FieldAddress) -> Result<(BoxObservation, Provenance)> {
        let model = self.job.model;
        let mut rules = model.run().pairs()?.summary.rules.clone();
        // The fit may have found tracers in files that did not say so.
        rules.observation.tracer_bias = model.tracer_bias();
        let (field, provenance) = rules.read_any_box(address, self.job.box_size)?;
        let observation = BoxObservation {
            mass_weighted: rules.read_mass_weighted(address, &field)?,
            field,
            known: self.job.cosmology.with(provenance.parameters),
            is_checked: !self.job.skips_check,
        };
        Ok((observation, provenance))
    }

    /// Says what is assumed of a field that records no redshift, and what no check can tell of it.
    fn assumed_redshift(&self) -> Result<String> {
        let model = self.job.model;
        let redshift = model.run().config.data.redshift;
        let doubt = if model.spans_cosmologies()? {
            "make sure of the redshift and the box size, since a higher redshift would pass for a \
             lower sigma_8, and a box 20% larger or smaller for another cosmology"
        } else {
            "a field that records no cosmology is taken to have the model's"
        };
        Ok(format!(
            "a field that records no redshift is taken to be at the model's z = {redshift}; {doubt}"
        ))
    }

    /// Reads an observation that was checked before. Its `key` stands for those checks.
    pub fn read_again(&self, address: &FieldAddress, key: u64) -> Result<Input> {
        let run = self.job.model.run();
        let data = if run.is_survey() {
            Data::Survey(self.read_survey(address)?)
        } else {
            let (observation, _) = self.read_box(address)?;
            Data::Box(observation.into())
        };

        let input = self.input(address, data)?;
        ensure!(
            input.key == key,
            "{address}: it has changed since this job began; run the command again once nothing is \
             writing to the file"
        );
        Ok(input)
    }

    fn read_survey(&self, address: &FieldAddress) -> Result<Box<Observed>> {
        let file = SurveyFile::open(&address.path)?;
        let is_whole_file = address.dataset.is_none() && address.index.is_none();
        ensure!(
            is_whole_file && self.job.cosmology.is_empty() && self.job.box_size.is_none(),
            "{address}: a survey's file is taken whole, with its own box and cosmology; give {} \
             as its name alone",
            Choice::Obs
        );
        Ok(Box::new(file.observed()?))
    }

    fn input(&self, address: &FieldAddress, data: Data) -> Result<Input> {
        let model = self.job.model;
        let sampling = model.sampling();
        let seed = match &data {
            Data::Box(observation) => model.seed_for_box(&observation.field),
            Data::Survey(observed) => model.seed_for_survey(observed),
        };
        let coarsening = model
            .coarsening(data.side(), data.box_size(), self.job.grid)
            .with_context(|| address.to_string())?;
        let choices = serde_json::to_vec(&(
            PROGRAM,
            self.model_checksum,
            sampling.solver,
            sampling.steps,
            seed.0,
            model.compute().precision,
            model.smoothing(),
            coarsening.side(),
        ))?;
        let key = u64::from(crc32fast::hash(&choices)) << 32 | u64::from(data.checksum()?);
        Ok(Input {
            data,
            key,
            seed,
            coarsening,
        })
    }
}

impl Data {
    fn side(&self) -> usize {
        match self {
            Self::Box(observation) => observation.field.grid(),
            Self::Survey(observed) => observed.survey.frame.grid,
        }
    }

    fn box_size(&self) -> BoxSize {
        match self {
            Self::Box(observation) => observation.field.box_size(),
            Self::Survey(observed) => observed.survey.frame.box_size,
        }
    }

    fn checksum(&self) -> Result<u32> {
        let mut hasher = crc32fast::Hasher::new();
        match self {
            Self::Box(observation) => {
                let BoxObservation {
                    field,
                    mass_weighted,
                    known,
                    ..
                } = observation.as_ref();
                hasher.update(bytemuck::cast_slice(field.values()));
                if let Some(weighted) = mass_weighted {
                    hasher.update(bytemuck::cast_slice(weighted.values()));
                }
                hasher.update(&serde_json::to_vec(&(known.values(), field.box_size()))?);
            }
            Self::Survey(observed) => {
                for cube in [
                    &observed.counts,
                    &observed.effective_expected(),
                    &observed.mask,
                ] {
                    hasher.update(bytemuck::cast_slice(cube));
                }
                hasher.update(&serde_json::to_vec(&observed.survey.frame)?);
                hasher.update(observed.survey.selection.source.name().as_bytes());
            }
        }
        Ok(hasher.finalize())
    }
}

impl Input {
    pub fn side(&self) -> usize {
        self.data.side()
    }

    pub fn box_size(&self) -> BoxSize {
        self.data.box_size()
    }

    pub fn layout(&self, model: &Model, drawn: usize, kept: usize) -> SampleLayout {
        match &model.run().config.survey {
            Some(survey) => {
                let fields = survey.quantities().into_iter().map(sampled_field).collect();
                SampleLayout::of_survey(self.side(), drawn, kept, fields)
            }
            None => SampleLayout::of_box(self.coarsening.side(), drawn, kept),
        }
    }

    pub fn condition<'a>(&self, model: &'a Model) -> Result<Posterior<'a>> {
        match &self.data {
            Data::Box(observation) => model.condition_box(observation),
            Data::Survey(observed) => model.condition_survey(observed),
        }
    }
}

/// All that a result holds but its samples and their mean and σ. Another thread can write it.
pub(super) struct Header<'a> {
    model: &'a Model,
    task: &'a ObservationTask<'a>,
    data: Data,
    cosmologies: SampleCosmologies,
    /// A survey's mean is the model's own. This is empty for a box.
    estimate: Matter,
}

impl<'a> Header<'a> {
    pub fn new(
        model: &'a Model,
        task: &'a ObservationTask<'a>,
        input: Input,
        posterior: &Posterior,
    ) -> Result<Self> {
        let estimate = match posterior.estimate()? {
            Some(fields) => download_matter(&fields, &model.run().survey()?.quantities())?,
            None => Matter::default(),
        };
        Ok(Self {
            model,
            task,
            data: input.data,
            cosmologies: SampleCosmologies {
                shared: posterior.shared_parameters(),
                each: posterior.cosmologies(task.seed.stream(), task.layout.kept)?,
                from_field: posterior.cosmology_posterior().map(Intervals::of),
                inferred_omega_m: posterior.inferred_omega_m(),
            },
            estimate,
        })
    }

    /// Writes a new file, with room for the samples.
    pub fn write(&self, output: Output) -> Result<PathBuf> {
        let settings = self.shared_settings()?;
        match &self.data {
            Data::Box(observation) => self.write_box(output, observation, settings),
            Data::Survey(observed) => self.write_survey(output, observed, settings),
        }
    }

    fn write_box(
        &self,
        output: Output,
        observation: &BoxObservation,
        mut settings: Settings,
    ) -> Result<PathBuf> {
        let run = self.model.run();
        let summary = &run.pairs()?.summary;
        let view = summary.rules.observation.view(run.config.data.redshift);
        settings.extend(effect_attributes(view.effects));
        if let Some(redshift) = summary.rules.target.redshift {
            settings.push(("redshift", Attribute::Number(redshift)));
        }
        if let Some(scheme) = summary.rules.target.scheme {
            settings.push(("mas", Attribute::text(scheme.name())));
        }
        settings.extend(tracer_attributes(&summary.rules.observation));
        if let Some(bias) = self.model.tracer_bias() {
            settings.push((TRACER_BIAS, Attribute::Number(bias)));
        }

        let coarsening = self.task.coarsening;
        let is_coarsened = coarsening.changes_the_grid();
        if is_coarsened {
            let fine_side = coarsening.fine_side() as u64;
            settings.push((COARSENED_FROM, Attribute::Count(fine_side)));
        }
        if coarsening.adds_quijotes_lattice() {
            settings.push(quijotes_lattice_attribute());
        }

        let header = BoxHeader {
            observation: &observation.field,
            view,
            // The spectrum has the window and the aliases of the model's own cells.
            prior: (!is_coarsened).then_some(&summary.prior),
            cosmologies: &self.cosmologies,
            settings: &settings,
        };
        header.write(output, &self.task.layout)
    }

    fn write_survey(
        &self,
        output: Output,
        observed: &Observed,
        mut settings: Settings,
    ) -> Result<PathBuf> {
        let smoothing = self.model.run().survey()?.smoothing;
        settings.push(("smoothing", Attribute::Count(smoothing as u64)));
        let gaussian = Attribute::Number(self.model.smoothing());
        settings.push(("gaussian_smoothing", gaussian));

        let layout = &self.task.layout;
        write_observed(output, observed, &settings, |file| {
            for (&quantity, mean) in &self.estimate.0 {
                let name = sampled_field(quantity).dataset(MEAN);
                file.array(&name, &quantity.shape(layout.side), mean)?;
            }
            layout.reserve(file)
        })
    }

    /// Lists the attributes that the files of boxes and of surveys both have.
    fn shared_settings(&self) -> Result<Settings> {
        let model = self.model;
        let run = model.run();
        let origin = format!("a model trained on {}", run.origin());
        let folder = run.address()?;
        let precision = model.compute().precision;
        let mut settings = vec![
            ("origin", Attribute::Text(origin)),
            ("model", Attribute::text(folder.display())),
            ("config", Attribute::Text(toml::to_string(&run.config)?)),
            (
                "observation",
                Attribute::text(&self.task.target.observation),
            ),
            ("precision", Attribute::text(precision.name())),
            self.task.fingerprint(),
            SeenData::recorded(run).attribute()?,
        ];

        if !self.task.is_checked {
            settings.push((UNCHECKED, Attribute::Count(1)));
        }

        let sampling = model.sampling();
        if sampling.samples > 0 {
            settings.extend([
                ("solver", Attribute::text(sampling.solver.name())),
                ("steps", Attribute::Count(sampling.steps as u64)),
                ("seed", Attribute::Count(self.task.seed.0)),
                (SAMPLES_DRAWN, Attribute::Count(sampling.samples as u64)),
            ]);
        }
        Ok(settings)
    }
}

fn sampled_field(quantity: Quantity) -> SampledField {
    SampledField {
        group: Some(quantity.name()),
        components: quantity.components(),
    }
}
