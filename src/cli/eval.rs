use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::options::{DeviceArgs, SamplingArgs, announce, box_size, count_up_to, field_address};
use crate::data::DataConfig;
use crate::field::BoxSize;
use crate::io::fields::FieldAddress;
use crate::jobs::eval::{evaluate_model, evaluate_samples};
use crate::progress::Progress;
use crate::report::{Evaluation, Report};
use crate::run::Run;
use crate::stats::Metric;

/// Score a model on its test split, or a file of samples against the truth
#[derive(clap::Args)]
pub struct Args {
    /// Scores to print; spread_skill always goes with vrmse, and pk adds a table of the spectra
    #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "vrmse,spread_skill,ck,tk,r2",
          value_parser = ["vrmse", "spread_skill", "ck", "tk", "r2", "pk"])]
    metrics: Vec<String>,
    /// A run folder [default: the newest in runs/]
    #[arg(long, value_name = "RUN")]
    model: Option<PathBuf>,
    /// A file from `cosmoflow sample`, or any stack of cubes
    #[arg(long, value_name = "FILE", value_parser = field_address, requires = "truth",
          conflicts_with_all = ["model", "data", "pairs", "draws", "steps", "solver"])]
    samples: Option<FieldAddress>,
    /// The true initial conditions
    #[arg(long, value_name = "FIELD", value_parser = field_address, requires = "samples")]
    truth: Option<FieldAddress>,
    /// In Mpc/h, if neither file records it
    #[arg(long, value_parser = box_size, requires = "samples")]
    box_size: Option<BoxSize>,
    /// Where the run's data.path is now, if it has moved
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// Score only the first test pairs
    #[arg(long, value_parser = count_up_to(1_000_000))]
    pairs: Option<usize>,
    /// Samples for each test pair [default: the model's sample.samples]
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
                path.extension().is_some_and(|extension| extension == "html"),
                "{}: the report's name must end in .html",
                path.display()
            );
        }
        let (evaluation, run, default_report) = match self.samples.as_ref().zip(self.truth.as_ref()) {
            Some((samples, truth)) => {
                (evaluate_samples(samples, truth, self.box_size)?, None, samples.path.with_extension("report.html"))
            }
            None => {
                let mut run = announce(self.model.as_deref().map_or_else(|| Run::newest(None), Run::open)?, progress);
                if let Some(path) = self.data {
                    run.splits.relocate_test(&DataConfig { path, ..run.config.data.clone() }, progress)?;
                }
                let compute = self.device.open(progress)?;
                let evaluation =
                    evaluate_model(&self.sampling.posterior(&run, self.draws, &compute), self.pairs, progress)?;
                let report = run.report_path();
                (evaluation, Some(run), report)
            }
        };
        // Scores that took hours must not be lost to a folder that is someone else's.
        let report = self.report.unwrap_or(default_report);
        match Report::of_evaluation(&evaluation, run.as_ref()).and_then(|page| page.write(&report)) {
            Ok(()) => progress.note(&format!("report: {}", report.display())),
            Err(error) => progress.note(&format!("no report ({error:#}); choose another place with --report")),
        }

        let asked = |name: &str| self.metrics.iter().any(|metric| metric.eq_ignore_ascii_case(name));
        // VRMSE rewards a collapsed sampler, so it never stands alone.
        let shown =
            |metric: &Metric| asked(metric.name()) || *metric == Metric::SpreadSkill && asked(Metric::Vrmse.name());
        let metrics: Vec<Metric> = Metric::ALL.into_iter().filter(shown).collect();
        Ok(match (self.json, asked("pk")) {
            (true, _) => to_json(&evaluation, &metrics),
            (false, false) => score_table(&evaluation, &metrics),
            (false, true) => score_table(&evaluation, &metrics) + "\n\n" + &curve_table(&evaluation),
        })
    }
}

pub(super) fn score_table(evaluation: &Evaluation, metrics: &[Metric]) -> String {
    let Evaluation { scores, subject, origin, .. } = evaluation;
    let heading =
        format!("Scores of {subject}\ndata: {origin}\npairs: {}, samples of each: {}\n", scores.pairs, scores.samples);
    let row =
        |&metric: &Metric| format!("\n{:<13} {:>7}   {}", metric.name(), scores.formatted(metric), metric.meaning());
    heading + &metrics.iter().map(row).collect::<String>()
}

fn curve_table(evaluation: &Evaluation) -> String {
    let curves = &evaluation.scores.curves;
    let columns = [
        &curves.k,
        &curves.power_truth.mean,
        &curves.power_sample.mean,
        &curves.correlation.mean,
        &curves.transfer.mean,
    ];
    let row = |bin: usize| format!("\n{}", columns.map(|column| format!("{:>12.5e}", column[bin])).concat());
    ["k", "P_truth", "P_sample", "C", "T"].map(|name| format!("{name:>12}")).concat()
        + &(0..curves.k.len()).map(row).collect::<String>()
}

fn to_json(evaluation: &Evaluation, metrics: &[Metric]) -> String {
    let Evaluation { scores, subject, origin, .. } = evaluation;
    let mut object = json!({"subject": subject, "data": origin, "pairs": scores.pairs, "samples": scores.samples, "curves": scores.curves});
    for &metric in metrics {
        object[metric.name()] = json!(scores.get(metric));
    }
    object.to_string()
}
