//! `cosmoflow eval` scores a model or a file of samples, and writes a report.

mod output;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;
pub(super) use output::score_table;
use output::{Selection, metric_names};

use super::options::{DeviceArgs, box_size, count_up_to, field_address, one_of};
use super::sampling::SamplingArgs;
use crate::cosmology::Cosmology;
use crate::datasets::DataConfig;
use crate::datasets::survey::SurveyFile;
use crate::grid::{BoxSize, MAX_GRID};
use crate::io::fields::FieldAddress;
use crate::io::tables::parse_cosmology;
use crate::jobs::eval::{
    SampleFiles, Scope, Scored, Split, check_catalogue, evaluate_model, evaluate_reconstruction,
    resimulate, with_advice_on_data,
};
use crate::report::Report;
use crate::run::{RunFolder, newest, report_path};
use crate::runtime::progress::Progress;

/// The predictive check evolves this many samples, unless it is told how many.
const DEFAULT_EVOLVED: usize = 2;

/// Score a model or a file of samples, or compare a galaxy catalogue with its mocks
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    cosmoflow eval --metrics vrmse,ck,tk\n  \
    cosmoflow eval --samples samples.h5 --truth z127.h5\n  \
    cosmoflow eval --obs survey.h5 --model runs/survey128")]
pub struct Args {
    /// The scores to print, separated by commas. vrmse always comes with spread_skill, and pk adds
    /// a table of power spectra [default: all but pk]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(metric_names()))]
    metrics: Vec<String>,
    /// The run folder of the model to score on its test split [default: the newest finished run in
    /// runs/ that train.max_steps did not cut short]
    #[arg(long, value_name = "RUN")]
    model: Option<PathBuf>,
    /// Score this file in place of a model: a file from `cosmoflow sample`, or any stack of cubes
    #[arg(long, value_name = "FILE", value_parser = field_address)]
    #[arg(conflicts_with_all = ["split", "pairs", "draws", "steps", "solver"])]
    samples: Option<FieldAddress>,
    /// What to score --samples against: the true initial conditions, or for a survey the mock that
    /// was sampled
    #[arg(long, value_name = "FIELD", value_parser = field_address, requires = "samples")]
    truth: Option<FieldAddress>,
    /// The observation to compare with in --predictive [default: the one in the samples' file].
    /// Without --samples: a file from `survey grid`, to compare with the model's mocks
    #[arg(long, value_name = "FIELD", value_parser = field_address)]
    obs: Option<FieldAddress>,
    /// Evolve this many samples forward and compare them with the observation [default: 2 for a
    /// periodic box, but none with --truth and no --obs; none for a survey]
    #[arg(long, value_name = "COUNT", value_parser = count_up_to(1000))]
    #[arg(num_args = 0..=1, default_missing_value = "2")]
    predictive: Option<usize>,
    /// The cosmology to evolve the samples in, as Omega_m=0.3,sigma_8=0.8 [default: the recorded
    /// one, or else Quijote's fiducial]
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_cosmology, requires = "samples")]
    cosmology: Option<Cosmology>,
    /// The box's side in Mpc/h, if no file records it
    #[arg(long, value_parser = box_size, requires = "samples")]
    box_size: Option<BoxSize>,
    /// Score on a coarser grid, with this many cells along a side, as `sample --grid` would give
    /// [default: the samples' grid]
    #[arg(long, value_name = "N", value_parser = count_up_to(MAX_GRID))]
    grid: Option<usize>,
    /// The new folder of the model's training data, if the data has moved. To score other boxes,
    /// use --samples
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// The held-out data to score on. Tune settings on validation, and keep test for the final
    /// result
    #[arg(long, default_value = "test", ignore_case = true)]
    #[arg(value_parser = one_of::<Split>(&["validation", "test"]))]
    split: Split,
    /// Score only this many pairs or mocks, from the start of the split [default: all]
    #[arg(long, value_parser = count_up_to(1_000_000))]
    pairs: Option<usize>,
    /// The number of samples to draw for each pair [default: sample.samples in the model's config]
    #[arg(long, value_parser = count_up_to(100_000))]
    draws: Option<usize>,
    #[command(flatten)]
    sampling: SamplingArgs,
    /// The HTML report to write [default: report.html in the run folder, or NAME.report.html for
    /// --samples NAME.h5]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the scores and their curves as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        if let Some(path) = &self.report {
            check_report_path(path)?;
        }

        let scored = if let Some(survey) = self.survey_without_truth()? {
            self.check_catalogue(survey, progress)?
        } else if let Some(samples) = &self.samples {
            self.score_file(samples, progress)?
        } else if let Some(folder) = &self.model {
            self.score_model(folder, progress)?
        } else {
            self.score_model(&newest("", |_| true)?, progress)?
        };

        let selection = Selection::of(&self.metrics);
        Ok(match scored {
            Scored::Boxes(evaluation) if self.json => selection.json(&evaluation).to_string(),
            Scored::Boxes(evaluation) => selection.text(&evaluation),
            Scored::Survey(evaluation) if self.json => evaluation.to_json()?.to_string(),
            Scored::Survey(evaluation) => evaluation.to_text(),
            Scored::Catalogue(check) if self.json => check.to_json()?.to_string(),
            Scored::Catalogue(check) => check.to_text(),
        })
    }

    /// Opens the survey whose galaxies are to be compared with the mocks', if that is the request.
    fn survey_without_truth(&self) -> Result<Option<SurveyFile>> {
        match (&self.samples, &self.obs) {
            (None, Some(observation)) => {
                ensure!(
                    SurveyFile::is_one(&observation.path) || !observation.path.exists(),
                    "{observation}: this is not a file from `survey grid`. Without --samples, \
                     --obs takes only such a file; to score a periodic box, give --samples too"
                );
                SurveyFile::open(&observation.path).map(Some)
            }
            (Some(samples), None) if self.truth.is_none() && SurveyFile::is_one(&samples.path) => {
                SurveyFile::open(&samples.path).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn check_catalogue(&self, survey: SurveyFile, progress: &dyn Progress) -> Result<Scored> {
        self.check_survey_options(progress)?;
        let recorded = survey.text("model");
        let run = match &self.model {
            Some(folder) => RunFolder::open(folder)?,
            None if recorded.is_empty() => {
                RunFolder::newest_for_survey(survey.frame.grid, survey.frame.box_size)?
            }
            None => RunFolder::open(Path::new(&recorded))
                .context("cannot open the samples' model; if it has moved, give it as --model")?,
        };
        let folder = self.data.as_ref().unwrap_or(&run.config.data.path);
        let mut check = check_catalogue(&survey, run.mocks()?, folder, progress)?;
        if let Some(count) = self.predictive {
            let compute = self.device.open(progress)?;
            check.prediction = Some(resimulate(
                &survey, count, &run, folder, &compute, progress,
            )?);
        }

        let scored = Scored::Catalogue(check);
        let default_path = survey.path.with_extension("report.html");
        self.write_report(scored.report(None), &default_path, progress);
        Ok(scored)
    }

    fn score_model(&self, folder: &Path, progress: &dyn Progress) -> Result<Scored> {
        let mut run = RunFolder::named(folder)?;
        ensure!(
            !run.is_ready_made(),
            "{}: a ready-made model comes without its test boxes; score it on a pair of your own, \
             by `sample --obs PAIR` and then `eval --samples samples.h5 --truth PAIR`",
            folder.display()
        );
        if run.is_survey() {
            self.check_survey_options(progress)?;
        }
        if let Some(path) = &self.data {
            relocate_data(&mut run, path, progress)?;
        }

        let compute = self.device.open(progress)?;
        let model = self
            .sampling
            .open_model(run, self.draws, false, &compute, progress)?;
        let scope = Scope {
            split: self.split,
            pairs: self.pairs,
            evolved: self.predictive.unwrap_or(0),
            grid: self.grid,
        };
        let scored = evaluate_model(&model, scope, progress)?;

        let report = scored.report(Some(model.run()));
        self.write_report(report, &report_path(folder), progress);
        Ok(scored)
    }

    fn score_file(&self, samples: &FieldAddress, progress: &dyn Progress) -> Result<Scored> {
        ensure!(
            self.model.is_none() && self.data.is_none(),
            "--model and --data cannot be used with --samples, except for a survey's samples \
             without --truth; leave them out"
        );
        let scored = if SurveyFile::is_one(&samples.path) {
            self.score_survey_file(&samples.path, progress)?
        } else {
            self.score_box_file(samples, progress)?
        };

        let default_path = samples.path.with_extension("report.html");
        self.write_report(scored.report(None), &default_path, progress);
        Ok(scored)
    }

    fn score_box_file(&self, samples: &FieldAddress, progress: &dyn Progress) -> Result<Scored> {
        let files = SampleFiles {
            samples,
            truth: self.truth.as_ref(),
            observation: self.obs.as_ref(),
            stated_box: self.box_size,
            cosmology: self.cosmology,
            grid: self.grid,
        };
        let is_predictive = self.truth.is_none() || self.obs.is_some();
        let default_evolved = if is_predictive { DEFAULT_EVOLVED } else { 0 };
        let evolved = self.predictive.unwrap_or(default_evolved);

        let compute = self.device.open(progress)?;
        Ok(files.evaluate(evolved, &compute, progress)?.into())
    }

    fn score_survey_file(&self, path: &Path, progress: &dyn Progress) -> Result<Scored> {
        self.check_survey_options(progress)?;
        let (Some(mock), None) = (&self.truth, &self.obs) else {
            bail!("a survey's samples hold their own observation, so they take no --obs");
        };

        let compute = self.device.open(progress)?;
        Ok(evaluate_reconstruction(path, &mock.path, &compute, progress)?.into())
    }

    fn check_survey_options(&self, progress: &dyn Progress) -> Result<()> {
        ensure!(
            self.cosmology.is_none() && self.box_size.is_none(),
            "--cosmology and --box-size are for periodic boxes, not surveys"
        );
        ensure!(
            self.predictive.is_none() || (self.samples.is_some() && self.truth.is_none()),
            "for a survey, --predictive needs --samples, and does not go with --truth"
        );
        ensure!(
            self.grid.is_none(),
            "--grid is for periodic boxes, not surveys"
        );
        if !self.metrics.is_empty() {
            progress.note("a survey's scores are all given, whatever --metrics asks");
        }
        Ok(())
    }

    /// A failure is only noted, since scores that took hours must not be lost to a folder that is
    /// someone else's.
    fn write_report(&self, report: Result<Report>, default_path: &Path, progress: &dyn Progress) {
        let path = self.report.as_deref().unwrap_or(default_path);
        match report.and_then(|report| report.write(path)) {
            Ok(()) => progress.note(&format!("report: {}", path.display())),
            Err(error) => progress.note(&format!(
                "no report ({error:#}); choose another place with --report"
            )),
        }
    }
}

/// Points a run at its data in another folder.
fn relocate_data(run: &mut RunFolder, path: &Path, progress: &dyn Progress) -> Result<()> {
    let moved = DataConfig {
        path: path.into(),
        ..run.config.data.clone()
    };
    // A box's pairs are recorded with their whole paths, and mocks by their place in the folder.
    if run.is_survey() {
        run.config.data = moved;
        return Ok(());
    }
    let splits = &mut run.pairs_mut()?.splits;
    splits
        .relocate(&moved, progress)
        .map_err(with_advice_on_data)
}

fn check_report_path(path: &Path) -> Result<()> {
    ensure!(
        path.extension().is_some_and(|ending| ending == "html"),
        "{}: the report's name must end in .html",
        path.display()
    );
    Report::check_place(path)
}
