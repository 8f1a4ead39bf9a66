//! A catalogue's comparison with its mocks, as text, as JSON and in a report.

use anyhow::Result;
use serde_json::{Value, json};

use super::Report;
use super::figure::short_number;
use super::page::Row;
use crate::score::survey::SurveyPrediction;
use crate::score::survey::against_mocks::{ComparedStatistic, Likeness, Verdict};

const COLUMNS: [&str; 6] = ["catalogue", "mocks", "scatter", "σ", "chance", "verdict"];
/// The widths of the columns of the table in text.
const NAME_WIDTH: usize = 42;
const CELL_WIDTH: usize = 11;

const KEY: &str = "k is in h/Mpc and power in (Mpc/h)³. The chance is that of one more mock lying \
    as many σ from the others, by Student's t. A statistic is doubtful below 1%, and differs below \
    1% over the number of statistics.";

const PREDICTION_COLUMNS: [&str; 3] = ["C(k)", "if right", "power"];
const PREDICTION_KEY: &str = "C(k) is the correlation of the simulated galaxies with the \
    catalogue's. A right sample gives that of two runs of one sample, which is the next column. The \
    last is the simulated galaxies' power over the catalogue's.";

/// How a survey's galaxies compare with those of a model's mocks.
pub struct CatalogueCheck {
    /// What was compared, in words.
    pub subject: String,
    /// Where the mocks came from, in words.
    pub origin: String,
    pub likeness: Likeness,
    /// The predictive check, if that was asked for.
    pub prediction: Option<SurveyPrediction>,
}

impl CatalogueCheck {
    /// Gives the verdict in one line.
    pub fn summary(&self) -> String {
        let Likeness { mocks, statistics } = &self.likeness;
        if self.likeness.agrees() {
            let count = statistics.len();
            let mut summary = format!(
                "the catalogue differs from its {mocks} mocks in none of {count} statistics"
            );
            let doubtful = self.likeness.names_with(Verdict::Doubtful);
            if !doubtful.is_empty() {
                summary += &format!(", but is doubtful in: {}", doubtful.join("; "));
            }
            return summary;
        }
        let names = self.likeness.names_with(Verdict::Differs).join("; ");
        format!("the catalogue differs from its {mocks} mocks in: {names}")
    }

    /// Lays the comparison out as a table for a terminal.
    pub fn to_text(&self) -> String {
        let line = |name: &str, cells: &[String]| {
            let cells = cells.iter().map(|cell| format!("{cell:>CELL_WIDTH$}"));
            format!("{name:<NAME_WIDTH$}{}", cells.collect::<String>())
        };
        let mut lines = vec![
            format!("Check of {}", self.subject),
            format!("data: {}\n", self.origin),
            line("", &COLUMNS.map(String::from)),
        ];
        for Row { name, cells } in self.rows() {
            lines.push(line(&name, &cells));
        }
        lines.push(format!("\n{KEY}\n\nverdict: {}", self.summary()));

        if let Some(prediction) = &self.prediction {
            lines.push(format!("\n{}\n", prediction_title(prediction)));
            lines.push(line("", &PREDICTION_COLUMNS.map(String::from)));
            for Row { name, cells } in prediction_rows(prediction) {
                lines.push(line(&name, &cells));
            }
            lines.push(format!("\n{PREDICTION_KEY}"));
        }
        lines.join("\n")
    }

    pub fn to_json(&self) -> Result<Value> {
        let mut object = serde_json::to_value(&self.likeness)?;
        object["subject"] = json!(self.subject);
        object["data"] = json!(self.origin);
        object["agrees"] = json!(self.likeness.agrees());
        if let Some(prediction) = &self.prediction {
            object["predictive"] = serde_json::to_value(prediction)?;
        }
        Ok(object)
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        self.likeness.statistics.iter().map(row_of)
    }
}

fn row_of(statistic: &ComparedStatistic) -> Row {
    Row {
        name: statistic.name.clone(),
        cells: vec![
            short_number(&statistic.catalogue),
            short_number(&statistic.mocks_mean),
            short_number(&statistic.mocks_scatter),
            format!("{:+.1}", statistic.difference),
            format!("{:.4}", statistic.chance),
            statistic.verdict.name().into(),
        ],
    }
}

fn prediction_title(prediction: &SurveyPrediction) -> String {
    let samples = match prediction.samples {
        1 => "one sample".to_owned(),
        count => format!("{count} samples"),
    };
    format!("The predictive check simulates {samples}, and observes the result as the survey does.")
}

fn prediction_rows(prediction: &SurveyPrediction) -> impl Iterator<Item = Row> {
    prediction.k.iter().enumerate().map(|(bin, k)| Row {
        name: format!("k = {k:.3}"),
        cells: vec![
            format!("{:.3}", prediction.correlation[bin]),
            format!("{:.3}", prediction.reference[bin]),
            format!("{:.2}", prediction.power_ratio[bin]),
        ],
    })
}

impl Report {
    /// Makes the report of a catalogue's check alone.
    pub fn of_catalogue(check: &CatalogueCheck) -> Self {
        let mut report = Self::titled("A catalogue and its mocks");
        report.paragraph(&format!("Check of {}.", check.subject));
        report.paragraph(&format!("Data: {}.", check.origin));
        report.add_catalogue_check(check);
        report
    }

    pub(super) fn add_catalogue_check(&mut self, check: &CatalogueCheck) {
        self.paragraph(&format!(
            "The error bars hold as far as the mocks are like the catalogue. Here {}.",
            check.summary()
        ));
        self.table(&COLUMNS, check.rows());
        self.paragraph(KEY);
        if let Some(prediction) = &check.prediction {
            self.paragraph(&prediction_title(prediction));
            self.table(&PREDICTION_COLUMNS, prediction_rows(prediction));
            self.paragraph(PREDICTION_KEY);
        }
    }
}
