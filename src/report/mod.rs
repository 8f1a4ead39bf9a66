//! The self-contained HTML report.

mod charts;
mod figure;
mod slices;
mod survey;

use std::path::Path;

use anyhow::{Result, ensure};
use base64::prelude::*;
use html_escape::encode_safe;
pub use survey::{Picture, SurveyEvaluation};

use crate::config::Config;
use crate::grid::Field;
use crate::io::{PROGRAM, atomic};
use crate::run::{Checkpoints, Run};
use crate::score::{Metric, Scores};

pub struct Evaluation {
    /// Against the truth, if there is one.
    pub scores: Option<Scores>,
    pub prediction: Option<Prediction>,
    /// What was scored, in words.
    pub subject: String,
    /// Where the data came from, in words.
    pub origin: String,
    pub example: Example,
}

impl Evaluation {
    /// Accuracy and calibration in a few words.
    pub fn summary(&self) -> String {
        let shown = [
            Metric::Vrmse,
            Metric::SpreadSkill,
            Metric::Coverage68,
            Metric::Coverage95,
            Metric::Tk,
        ];
        let words = |scores: &Scores| {
            shown.map(|metric| format!("{} {}", metric.name(), scores.formatted(metric)))
        };
        self.scores
            .iter()
            .flat_map(words)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// The posterior predictive check: samples evolved forward, scored against the observation.
pub struct Prediction {
    pub scores: Scores,
    /// How they were evolved, in words.
    pub conditions: String,
}

impl Prediction {
    pub const METRICS: [Metric; 2] = [Metric::Ck, Metric::Tk];
}

/// The fields whose slices are drawn.
pub struct Example {
    pub observation: Option<Field>,
    pub truth: Option<Field>,
    pub sample: Field,
}

/// Sections of HTML, in order.
pub struct Report(Vec<String>);

impl Report {
    pub fn of_evaluation(evaluation: &Evaluation, run: Option<&Run>) -> Result<Self> {
        let Evaluation {
            scores,
            prediction,
            subject,
            origin,
            example,
        } = evaluation;
        let mut report = Self::titled("Reconstructed initial conditions");
        let counts = |scores: &Scores| {
            format!(
                " Pairs: {}. Samples of each: {}.",
                scores.pairs, scores.samples
            )
        };
        report.paragraph(&format!(
            "Scores of {subject}.{}",
            scores.as_ref().map(counts).unwrap_or_default()
        ));
        report.paragraph(&format!("Data: {origin}."));
        scores
            .iter()
            .for_each(|scores| report.table(scores, &Metric::ALL));
        report.figure(
            "Slices",
            "The middle plane in z of the first pair and its first sample.",
            &slices::draw(example)?,
        );
        if let Some(Scores {
            curves, samples, ..
        }) = scores
        {
            let caption = "Lines are means. Bands hold the central 95% of samples, over all pairs. No window is removed.";
            report.figure(
                "Spectra",
                caption,
                &charts::spectra(curves, ["truth", "samples"])?,
            );
            if *samples > 1 {
                let caption = "Right error bars make both flat. Ones that are too small lower the first and make a U of the second.";
                report.figure("Calibration", caption, &charts::calibration(curves)?);
            }
        }
        if let Some(Prediction { scores, conditions }) = prediction {
            let caption = format!(
                "Samples evolved {conditions}, against the observation. Samples: {}.",
                scores.samples
            );
            report.figure(
                "Predictive check",
                &caption,
                &charts::spectra(&scores.curves, ["observation", "evolved samples"])?,
            );
            report.table(scores, &Prediction::METRICS);
        }
        run.map_or(Ok(()), |run| {
            report.add_training(&run.config, run.checkpoints())
        })?;
        Ok(report)
    }

    fn titled(title: &'static str) -> Self {
        Self(vec![format!("<h1>{title}</h1>")])
    }

    fn table(&mut self, scores: &Scores, metrics: &[Metric]) {
        let row = |&metric: &Metric| {
            format!(
                "<tr><th>{}<td>{}<td>{}",
                metric.name(),
                scores.formatted(metric),
                encode_safe(metric.meaning())
            )
        };
        self.0.push(format!(
            "<table>{}</table>",
            metrics.iter().map(row).collect::<String>()
        ));
    }

    fn add_training(&mut self, config: &Config, files: Checkpoints) -> Result<()> {
        let history = files.history()?;
        if !history.is_empty() {
            let caption =
                "Validation uses the averaged weights, and its best epoch is the one kept.";
            self.figure("Training", caption, &charts::losses(&history)?);
        }
        self.0.push(format!(
            "<details><summary>Config</summary><pre>{}</pre></details>",
            encode_safe(&toml::to_string(config)?)
        ));
        Ok(())
    }

    fn paragraph(&mut self, text: &str) {
        self.0.push(format!("<p>{}</p>", encode_safe(text)));
    }

    fn figure(&mut self, title: &'static str, caption: &str, png: &[u8]) {
        self.0.push(format!(
            "<h2>{title}</h2><img alt=\"{title}\" src=\"data:image/png;base64,{}\">",
            BASE64_STANDARD.encode(png)
        ));
        self.paragraph(caption);
    }

    /// A report replaces an earlier one, but no other page.
    pub fn check_place(path: &Path) -> Result<()> {
        let is_report = || {
            std::fs::read_to_string(path)
                .is_ok_and(|page| page.contains("<title>cosmoflow report<"))
        };
        ensure!(
            !path.exists() || is_report(),
            "{}: this file exists, and is not one of our reports",
            path.display()
        );
        Ok(())
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        Self::check_place(path)?;
        atomic::write(
            path,
            format!(
                include_str!("page.html"),
                body = self.0.join("\n"),
                program = PROGRAM
            ),
        )
    }
}
