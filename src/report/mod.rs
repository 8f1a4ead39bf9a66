//! The self-contained HTML report.

mod charts;
mod figure;
mod slices;

use std::path::Path;

use anyhow::Result;
use base64::prelude::*;
use html_escape::encode_safe;

use crate::field::Field;
use crate::io::{PROGRAM, atomic};
use crate::run::Run;
use crate::stats::{Metric, Scores};

pub struct Evaluation {
    pub scores: Scores,
    /// What was scored, in words.
    pub subject: String,
    /// Where the data came from, in words.
    pub origin: String,
    pub example: Example,
}

/// The fields whose slices are drawn.
pub struct Example {
    pub observation: Option<Field>,
    pub truth: Field,
    pub sample: Field,
}

/// Sections of HTML, in order.
#[derive(Default)]
pub struct Report(Vec<String>);

impl Report {
    pub fn of_evaluation(evaluation: &Evaluation, run: Option<&Run>) -> Result<Self> {
        let Evaluation { scores, subject, origin, example } = evaluation;
        let mut report = Self::default();
        report
            .paragraph(&format!("Scores of {subject}. Pairs: {}. Samples of each: {}.", scores.pairs, scores.samples));
        report.paragraph(&format!("Data: {origin}."));
        let row = |metric: Metric| {
            format!("<tr><th>{}<td>{}<td>{}", metric.name(), scores.formatted(metric), encode_safe(metric.meaning()))
        };
        report.0.push(format!("<table>{}</table>", Metric::ALL.map(row).concat()));
        report.figure(
            "Slices",
            "The middle plane in z of the first pair and its first sample.",
            &slices::draw(example)?,
        );
        let caption = "Lines are means. Bands hold the central 95% of samples, over all pairs. No window is removed.";
        report.figure("Spectra", caption, &charts::spectra(&scores.curves)?);
        run.map_or(Ok(()), |run| report.add_training(run))?;
        Ok(report)
    }

    pub fn of_training(run: &Run) -> Result<Self> {
        let mut report = Self::default();
        report
            .paragraph(&format!("Data: {}. Run “cosmoflow eval” to add scores, slices and spectra.", run.data.origin));
        report.add_training(run)?;
        Ok(report)
    }

    fn add_training(&mut self, run: &Run) -> Result<()> {
        let history = run.history()?;
        if !history.is_empty() {
            let caption = "Validation uses the averaged weights, and its best epoch is the one kept.";
            self.figure("Training", caption, &charts::losses(&history)?);
        }
        self.0.push(format!(
            "<details><summary>Config</summary><pre>{}</pre></details>",
            encode_safe(&toml::to_string(&run.config)?)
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

    pub fn write(&self, path: &Path) -> Result<()> {
        atomic::write(path, format!(include_str!("page.html"), body = self.0.join("\n"), program = PROGRAM))
    }
}
