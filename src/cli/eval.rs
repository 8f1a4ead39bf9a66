use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::options::{
    DeviceArgs, SamplingArgs, announce, box_size, count_up_to, field_address, one_of,
};
use crate::cosmology::Cosmology;
use crate::datasets::DataConfig;
use crate::datasets::survey::SurveyFile;
use crate::grid::BoxSize;
use crate::io::fields::FieldAddress;
use crate::io::tables::parse_cosmology;
use crate::jobs::eval::{SampleFiles, Scope, Split, evaluate_model};
use crate::jobs::survey::eval::evaluate_file;
use crate::report::{Evaluation, Prediction, Report};
use crate::run::{Run, SurveyRun, newest, report_path};
use crate::runtime::progress::Progress;
use crate::score::{Metric, Scores};

/// Score a model on its test split, or a file of samples against the truth or the observation
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  cosmoflow eval --metrics vrmse,ck,tk\n  cosmoflow eval --samples samples.h5 --truth z127.h5"
)]
pub struct Args {
    /// Scores to print; spread_skill always goes with vrmse, and pk adds a table of the spectra [default: all but pk]
    #[arg(long, value_delimiter = ',', ignore_case = true,
          value_parser = clap::builder::PossibleValuesParser::new(Metric::ALL.map(Metric::name).into_iter().chain(["pk"])))]
    metrics: Vec<String>,
    /// A run folder [default: the newest in runs/]
    #[arg(long, value_name = "RUN")]
    model: Option<PathBuf>,
    /// A file from `cosmoflow sample`, or any stack of cubes
    #[arg(long, value_name = "FILE", value_parser = field_address,
          conflicts_with_all = ["model", "data", "split", "pairs", "draws", "steps", "solver"])]
    samples: Option<FieldAddress>,
    /// The true initial conditions, or a survey's mock
    #[arg(long, value_name = "FIELD", value_parser = field_address, requires = "samples")]
    truth: Option<FieldAddress>,
    /// The observation, for the predictive check [default: the one in the samples' file]
    #[arg(long, value_name = "FIELD", value_parser = field_address, requires = "samples")]
    obs: Option<FieldAddress>,
    /// Evolve this many samples forward and compare them with the observation [default: 2 if there is no truth]
    #[arg(long, value_name = "COUNT", num_args = 0..=1, default_missing_value = "2", value_parser = count_up_to(1000))]
    predictive: Option<usize>,
    /// To evolve them in, written as for `sample` [default: the recorded one, or else Quijote's fiducial]
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_cosmology, requires = "samples")]
    cosmology: Option<Cosmology>,
    /// In Mpc/h, if no file records it
    #[arg(long, value_parser = box_size, requires = "samples")]
    box_size: Option<BoxSize>,
    /// Where the run's data.path is now, if it has moved
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// Choose settings on the validation split, and keep the test split for the result
    #[arg(long, default_value = "test", ignore_case = true, value_parser = one_of::<Split>(&["validation", "test"]))]
    split: Split,
    /// Score only the first pairs
    #[arg(long, value_parser = count_up_to(1_000_000))]
    pairs: Option<usize>,
    /// Samples for each pair [default: the model's sample.samples]
    #[arg(long, value_parser = count_up_to(100_000))]
    draws: Option<usize>,
    #[command(flatten)]
    sampling: SamplingArgs,
    /// The HTML report [default: report.html in the run folder, or <samples>.report.html]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print one JSON object, with the curves
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        if let Some(path) = &self.report {
            ensure!(
                path.extension()
                    .is_some_and(|extension| extension == "html"),
                "{}: the report's name must end in .html",
                path.display()
            );
            Report::check_place(path)?;
        }
        let folder = match (&self.samples, &self.model) {
            (None, None) => newest("", |_| true)?,
            (_, model) => model.clone().unwrap_or_default(),
        };
        if self.samples.as_ref().map_or_else(
            || SurveyRun::is_one(&folder),
            |samples| SurveyFile::is_one(&samples.path),
        ) {
            return self.score_survey(&folder, progress);
        }
        let (evaluation, run, default_report) = match &self.samples {
            Some(samples) => {
                let (truth, observation) = (self.truth.as_ref(), self.obs.as_ref());
                let files = SampleFiles {
                    samples,
                    truth,
                    observation,
                    stated_box: self.box_size,
                    cosmology: self.cosmology,
                };
                let evolved =
                    self.predictive
                        .unwrap_or(if truth.is_none() || observation.is_some() {
                            2
                        } else {
                            0
                        });
                (
                    files.evaluate(evolved, progress)?,
                    None,
                    samples.path.with_extension("report.html"),
                )
            }
            None => {
                let mut run = announce(Run::open(&folder)?, progress);
                if let Some(path) = self.data.clone() {
                    run.splits.relocate_held_out(
                        &DataConfig {
                            path,
                            ..run.config.data.clone()
                        },
                        progress,
                    )?;
                }
                let compute = self.device.open(progress)?;
                let scope = Scope {
                    split: self.split,
                    pairs: self.pairs,
                    evolved: self.predictive.unwrap_or(0),
                };
                let evaluation = evaluate_model(
                    &self.sampling.posterior(&run, self.draws, &compute),
                    scope,
                    progress,
                )?;
                (evaluation, Some(run), report_path(&folder))
            }
        };
        self.write_report(
            Report::of_evaluation(&evaluation, run.as_ref()),
            default_report,
            progress,
        );

        let asked = |name: &str| {
            self.metrics
                .iter()
                .any(|metric| metric.eq_ignore_ascii_case(name))
        };
        let is_companion = |metric| {
            Metric::ALL
                .iter()
                .any(|other| asked(other.name()) && other.companion() == Some(metric))
        };
        let shown = |metric: &Metric| {
            self.metrics.is_empty() || asked(metric.name()) || is_companion(*metric)
        };
        let metrics: Vec<Metric> = Metric::ALL.into_iter().filter(shown).collect();
        Ok(match (self.json, asked("pk")) {
            (true, _) => to_json(&evaluation, &metrics),
            (false, false) => score_table(&evaluation, &metrics),
            (false, true) => {
                score_table(&evaluation, &metrics) + "\n\n" + &curve_table(&evaluation)
            }
        })
    }

    /// Scores that took hours must not be lost to a folder that is someone else's.
    fn write_report(&self, page: Result<Report>, default: PathBuf, progress: &dyn Progress) {
        let report = self.report.clone().unwrap_or(default);
        match page.and_then(|page| page.write(&report)) {
            Ok(()) => progress.note(&format!("report: {}", report.display())),
            Err(error) => progress.note(&format!(
                "no report ({error:#}); choose another place with --report"
            )),
        }
    }

    fn score_survey(&self, folder: &Path, progress: &dyn Progress) -> Result<String> {
        ensure!(
            self.predictive.is_none()
                && self.obs.is_none()
                && self.cosmology.is_none()
                && self.box_size.is_none(),
            "--predictive, --obs, --cosmology and --box-size are for periodic boxes, not surveys"
        );
        if !self.metrics.is_empty() {
            progress.note("a survey's scores are all given, whatever --metrics asks");
        }
        let (evaluation, run, default_report) = match &self.samples {
            Some(samples) => {
                let truth = self.truth.as_ref().context(
                    "a survey's reconstruction is scored against its mock; give that as --truth",
                )?;
                (
                    evaluate_file(&samples.path, &truth.path, progress)?,
                    None,
                    samples.path.with_extension("report.html"),
                )
            }
            None => {
                let (mut run, compute) = (SurveyRun::open(folder)?, self.device.open(progress)?);
                run.config.data.path = self.data.clone().unwrap_or(run.config.data.path);
                let evaluation = self
                    .sampling
                    .survey_model(&run, self.draws, &compute, progress)?
                    .evaluate(self.split, self.pairs, progress)?;
                (evaluation, Some(run), report_path(folder))
            }
        };
        self.write_report(
            Report::of_survey(&evaluation, run.as_ref()),
            default_report,
            progress,
        );
        Ok(if self.json {
            evaluation.to_json()?.to_string()
        } else {
            evaluation.to_text()
        })
    }
}

pub(super) fn score_table(evaluation: &Evaluation, metrics: &[Metric]) -> String {
    let rows = |scores: &Scores, metrics: &[Metric]| -> String {
        let row = |&metric: &Metric| {
            format!(
                "\n{:<14} {:>7}   {}",
                metric.name(),
                scores.formatted(metric),
                metric.meaning()
            )
        };
        metrics.iter().map(row).collect()
    };
    let mut text = format!(
        "Scores of {}\ndata: {}",
        evaluation.subject, evaluation.origin
    );
    if let Some(scores) = &evaluation.scores {
        text += &format!(
            "\npairs: {}, samples of each: {}\n{}",
            scores.pairs,
            scores.samples,
            rows(scores, metrics)
        );
    }
    if let Some(Prediction { scores, conditions }) = &evaluation.prediction {
        let (count, rows) = (scores.samples, rows(scores, &Prediction::METRICS));
        text += &format!(
            "\n\nPredictive check against the observation\nsamples: {count}, evolved {conditions}\n{rows}"
        );
    }
    text
}

/// Against the truth, or without one, the predictive check's.
fn curve_table(evaluation: &Evaluation) -> String {
    let scores = evaluation.scores.as_ref().or(evaluation
        .prediction
        .as_ref()
        .map(|prediction| &prediction.scores));
    let curves = &scores.expect("something was scored").curves;
    let columns = [
        &curves.k,
        &curves.power_truth.mean,
        &curves.power_sample.mean,
        &curves.correlation.mean,
        &curves.transfer.mean,
    ];
    let row = |bin: usize| {
        format!(
            "\n{}",
            columns
                .map(|column| format!("{:>12.5e}", column[bin]))
                .concat()
        )
    };
    ["k", "P_truth", "P_sample", "C", "T"]
        .map(|name| format!("{name:>12}"))
        .concat()
        + &(0..curves.k.len()).map(row).collect::<String>()
}

fn to_json(evaluation: &Evaluation, metrics: &[Metric]) -> String {
    let of = |scores: &Scores, metrics: &[Metric]| {
        let mut object =
            json!({"pairs": scores.pairs, "samples": scores.samples, "curves": scores.curves});
        metrics
            .iter()
            .for_each(|&metric| object[metric.name()] = json!(scores.get(metric)));
        object
    };
    let mut object = evaluation
        .scores
        .as_ref()
        .map_or(json!({}), |scores| of(scores, metrics));
    (object["subject"], object["data"]) = (json!(evaluation.subject), json!(evaluation.origin));
    if let Some(Prediction { scores, conditions }) = &evaluation.prediction {
        object["predictive"] = of(scores, &Prediction::METRICS);
        object["predictive"]["conditions"] = json!(conditions);
    }
    object.to_string()
}
