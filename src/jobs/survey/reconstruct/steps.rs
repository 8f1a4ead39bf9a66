//! The long steps of a reconstruction, from its mocks to its report.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::account::Account;
use super::estimate::Work;
use super::settle::Settled;
use super::{Reconstruction, sizes};
use crate::compute::Compute;
use crate::cosmology::Parameters;
use crate::datasets::survey::{Mocks, SurveyFile};
use crate::io::atomic::Output;
use crate::io::fields::FieldAddress;
use crate::jobs::eval::{Scope, Split, check_catalogue, evaluate_mocks};
use crate::jobs::sample::{Outcome, SampleJob, Targets};
use crate::jobs::survey::define::{Catalogues, SurveyDefinition};
use crate::jobs::survey::mock::{GalaxyModel, MatterSource, MockSet};
use crate::jobs::train::train;
use crate::jobs::web::WebSettings;
use crate::model::{Model, Options};
use crate::report::{Fact, ReconstructionReport, SurveyEvaluation};
use crate::run::RunFolder;
use crate::runtime::choice::Choice;
use crate::runtime::progress::{Progress, Silent};
use crate::runtime::ranks::Part;

/// This is added to the user's seed for the mocks, so that a catalogue from `survey mock` with a
/// small seed is never one of the universes that the model learns from.
const MOCK_SEED_OFFSET: u64 = 129_000_000;

impl Reconstruction {
    /// Does the `work` that is left, writes the report, and returns the chief facts.
    pub(super) fn do_work(
        &self,
        work: &Work,
        settled: &Settled,
        catalogues: &Catalogues,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<Vec<Fact>> {
        let paths = &self.paths;
        if work.missing_mocks > 0 {
            self.make_mocks(settled, compute, progress)?;
        }
        if work.trains {
            self.check_mocks(settled)?;
            train(settled.config.clone(), &paths.model, compute, progress)?;
        }

        let mut run = RunFolder::open(&paths.model)?;
        // The folder may have moved since the model was trained, and sampling may have changed.
        run.config.data.path.clone_from(&settled.config.data.path);
        run.config.sample = settled.config.sample;
        let model = Model::new(run, self.sampling_options(), compute)?;
        if work.samples {
            self.sample(&model, progress)?;
        }
        self.classify_web(progress)?;

        let survey = SurveyFile::open(&paths.survey)?;
        let check = check_catalogue(&survey, model.run().mocks()?, &paths.mocks, progress)?;
        let test_scores = self.score_test_mocks(&model, progress)?;
        let account = Account {
            catalogue: &catalogues.galaxies.path,
            settled,
            model: &model,
            given_bias: self.bias,
            check: &check,
            test_scores: &test_scores,
        };
        let facts = account.facts();

        progress.begin("drawing the maps", 0, 1);
        let report = ReconstructionReport {
            facts: &facts,
            assumptions: &account.assumptions(),
            fields: &paths.fields,
            web: &paths.web,
            galaxies: &catalogues.galaxies.galaxies,
            check: &check,
            test_scores: &test_scores,
            run: model.run(),
        };
        report.make()?.write(&paths.report)?;
        progress.advance(1);
        Ok(facts)
    }

    fn make_mocks(
        &self,
        settled: &Settled,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<()> {
        let simulation = settled.simulation;
        let set = MockSet {
            narrow_to: None,
            definition: SurveyDefinition {
                like: Some(self.paths.survey.clone()),
                ..SurveyDefinition::default()
            },
            like: None,
            source: MatterSource {
                snapshots: Vec::new(),
                haloes: Vec::new(),
                redshifts: Vec::new(),
                box_size: Some(simulation.box_size),
                particles: Some(simulation.particles),
                steps: None,
                resolve_haloes: self.resolve_haloes,
            },
            galaxies: GalaxyModel {
                bias: self.bias,
                ..GalaxyModel::default()
            },
            ids: 0..self.mocks,
            seed: MOCK_SEED_OFFSET.wrapping_add(self.seed.unwrap_or(0)),
        };
        set.write(&self.paths.mocks, false, Part::WHOLE, compute, progress)?;
        Ok(())
    }

    /// Finds out before training whether sampling would refuse the survey for its clustering.
    fn check_mocks(&self, settled: &Settled) -> Result<()> {
        let config = &settled.config;
        let survey = config.survey.as_ref().context("the preset is a survey's")?;
        let mocks = Mocks::find(&config.data, survey, &Silent)?;
        let bias = self.bias.unwrap_or(settled.clustering.bias);
        let checked = mocks.check_clustering(&settled.observed, bias);
        checked.with_context(|| {
            format!(
                "the mocks do not cluster as the catalogue does; try more {}, or another {}",
                Choice::Mocks,
                Choice::Bias
            )
        })
    }

    fn sampling_options(&self) -> Options {
        Options {
            seed: self.seed,
            smoothing: self.smoothing,
            ..Options::default()
        }
    }

    fn sample(&self, model: &Model, progress: &dyn Progress) -> Result<()> {
        let job = SampleJob {
            model,
            box_size: None,
            cosmology: Parameters::default(),
            skips_check: false,
            keep: None,
            grid: None,
            part: Part::WHOLE,
            progress,
        };
        let output = Output::new(&self.paths.fields, false);
        let targets = Targets::file(&whole_file(&self.paths.survey), output)?;
        for outcome in job.run(&targets)? {
            if let Outcome::Refused(reason) = outcome {
                bail!(reason);
            }
        }
        Ok(())
    }

    fn classify_web(&self, progress: &dyn Progress) -> Result<()> {
        if self.paths.web.exists() {
            return Ok(());
        }
        let settings = WebSettings {
            stated_box: None,
            smoothing: 0.0,
            threshold: 0.0,
            keeps_tensor: false,
        };
        let output = Output::new(&self.paths.web, false);
        settings.write(&whole_file(&self.paths.fields), output, progress)?;
        Ok(())
    }

    fn score_test_mocks(&self, model: &Model, progress: &dyn Progress) -> Result<SurveyEvaluation> {
        let options = Options {
            samples: Some(sizes::SCORED_SAMPLES),
            ..self.sampling_options()
        };
        let model = Model::new(model.run().clone(), options, model.compute())?;
        let scope = Scope {
            split: Split::Test,
            pairs: None,
            evolved: 0,
            grid: None,
        };
        evaluate_mocks(&model, scope, progress)
    }
}

fn whole_file(path: &Path) -> FieldAddress {
    FieldAddress {
        path: path.to_owned(),
        dataset: None,
        index: None,
    }
}
