//! A survey's scores as text, as JSON and as a report with the DarkAI paper's figures.

mod curves;
mod picture;
mod relations;

use anyhow::Result;
use html_escape::encode_safe;
pub use picture::Picture;
use serde_json::{Value, json};

use super::Report;
use crate::grid::Web;
use crate::observe::survey::{Frame, Quantity};
use crate::run::SurveyRun;
use crate::score::survey::{FieldScores, Method, Scores};

pub struct SurveyEvaluation {
    /// What was scored, and where the data came from, in words.
    pub subject: String,
    pub origin: String,
    pub mocks: usize,
    /// Of each mock.
    pub samples: usize,
    pub frame: Frame,
    /// In cells.
    pub smoothing: usize,
    /// The mean in the mask, in (h/Mpc)³.
    pub galaxy_density: f64,
    pub scores: Scores,
    pub picture: Picture,
}

impl SurveyEvaluation {
    fn of(&self, quantity: Quantity, method: Method) -> Option<&FieldScores> {
        self.scores.fields.get(&quantity)?.get(&method)
    }

    /// Of the density's samples.
    pub fn vrmse_and_spread_skill(&self) -> Option<(f64, f64)> {
        let line = self.of(Quantity::Density, Method::Sample)?.relations["all"][0];
        Some((
            line.rms_error / line.truth_sigma,
            self.scores
                .calibration
                .get(&Quantity::Density)?
                .spread_skill,
        ))
    }

    /// Accuracy and calibration in a few words.
    pub fn summary(&self) -> String {
        let density = self
            .of(Quantity::Density, Method::Model)
            .map(|scores| format!("density C(k) {:.4}", scores.ck));
        let velocity = self.of(Quantity::Velocity, Method::Model).map(|scores| {
            let lines = &scores.relations["all"];
            let (slope, scatter) = lines.iter().fold((0.0, 0.0), |(slope, scatter), line| {
                (slope + line.slope / 3.0, scatter + line.scatter / 3.0)
            });
            format!("velocity slope {slope:.3} and scatter {scatter:.0} km/s")
        });
        let calibration = self.scores.calibration.iter().map(|(quantity, own)| {
            format!("{} spread/skill {:.3}", quantity.name(), own.spread_skill)
        });
        density
            .into_iter()
            .chain(velocity)
            .chain(calibration)
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn conditions(&self) -> String {
        let Self {
            mocks,
            smoothing,
            galaxy_density,
            ..
        } = self;
        format!(
            "mocks: {mocks}, with {galaxy_density:.2e} galaxies per (Mpc/h)³, in cells of {:.2} Mpc/h averaged over {smoothing}³",
            self.frame.cell_size()
        )
    }

    pub fn to_text(&self) -> String {
        let row = |name: &str, cells: &[String]| {
            format!(
                "\n{name:<54}{}",
                cells
                    .iter()
                    .map(|cell| format!("{cell:>10}"))
                    .collect::<String>()
            )
        };
        let header: Vec<String> = self
            .scores
            .methods()
            .iter()
            .map(|method| method.name().into())
            .collect();
        let rows: String = self
            .scores
            .table()
            .iter()
            .map(|(name, cells)| row(name, cells).trim_end().to_owned())
            .collect();
        format!(
            "Scores of {}\ndata: {}\n{}\n{}{rows}",
            self.subject,
            self.origin,
            self.conditions(),
            row("", &header)
        )
    }

    pub fn to_json(&self) -> Result<Value> {
        let (mut object, (vrmse, spread_skill)) = (
            serde_json::to_value(&self.scores)?,
            self.vrmse_and_spread_skill().unzip(),
        );
        let others = json!({
            "subject": self.subject, "data": self.origin, "mocks": self.mocks, "samples": self.samples,
            "cell_size": self.frame.cell_size(), "smoothing": self.smoothing, "galaxy_density": self.galaxy_density,
            "ck": self.of(Quantity::Density, Method::Model).map(|scores| scores.ck), "vrmse": vrmse, "spread_skill": spread_skill,
        });
        others
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| object[key] = value.clone());
        Ok(object)
    }
}

impl Report {
    pub fn of_survey(evaluation: &SurveyEvaluation, run: Option<&SurveyRun>) -> Result<Self> {
        let (
            SurveyEvaluation {
                scores, picture, ..
            },
            mut report,
        ) = (evaluation, Self::titled("Dark matter from a galaxy survey"));
        report.paragraph(&format!(
            "Scores of {}, inside the mask; {}.",
            evaluation.subject,
            evaluation.conditions()
        ));
        report.paragraph(&format!("Data: {}.", evaluation.origin));
        report.grid_of_cells(
            scores.methods().iter().map(|method| method.name()),
            scores.table(),
        );
        let slices = "The plane in z that holds the most of the first mock.";
        let contours = "The shades hold 67, 95 and 99% of the cells, and the line is y = x.";
        if let Some(
            model @ FieldScores {
                structure: Some(structure),
                ..
            },
        ) = evaluation.of(Quantity::Density, Method::Model)
        {
            report.figure("Density", slices, &picture.field(Quantity::Density)?);
            let caption = "The band round the truth is one mock's cosmic variance, and those round a ratio are its σ among the estimates.";
            report.figure(
                "Density spectra",
                caption,
                &curves::spectra(scores, Quantity::Density, "density")?,
            );
            let caption = "A ratio is what is left of the galaxies' excess over the true multipole; 0 is perfect.";
            report.figure(
                "Multipoles and distribution",
                caption,
                &curves::multipoles_and_pdf(scores)?,
            );
            report.figure(
                "Density, cell by cell",
                contours,
                &relations::by_region(model, "log₁₀(1 + δ)")?,
            );
            report.figure(
                "The cosmic web",
                "Voids, sheets, filaments and clusters, from dark to light.",
                &picture.web()?,
            );
            report.figure(
                "Tidal eigenvalues",
                contours,
                &relations::eigenvalues(structure)?,
            );
            report.paragraph("The share of each true class, by column, that the model gives each class, by row, in %:");
            let row = |(name, shares): (&str, [f64; 4])| {
                (
                    name.to_owned(),
                    shares.map(|share| format!("{:.1}", 100.0 * share)).into(),
                )
            };
            report.grid_of_cells(
                Web::CLASSES,
                Web::CLASSES
                    .into_iter()
                    .zip(structure.confusion)
                    .map(row)
                    .collect(),
            );
        }
        if let Some(model) = evaluation.of(Quantity::Velocity, Method::Model) {
            report.figure("Velocity", slices, &picture.field(Quantity::Velocity)?);
            report.figure(
                "Velocity, cell by cell",
                contours,
                &relations::by_component(model)?,
            );
            report.figure(
                "Velocity errors",
                "The model's, by component and region.",
                &curves::velocity_errors(model)?,
            );
            for (title, name) in [
                ("Speed", "magnitude"),
                ("Divergence", "divergence"),
                ("Vorticity", "vorticity"),
            ] {
                report.figure(
                    title,
                    "Spectra, as for the density.",
                    &curves::spectra(scores, Quantity::Velocity, name)?,
                );
            }
        }
        if evaluation.of(Quantity::Initial, Method::Model).is_some() {
            report.figure(
                "Initial conditions",
                slices,
                &picture.field(Quantity::Initial)?,
            );
            report.figure(
                "Their spectra",
                "These fields are not averaged over cells.",
                &curves::spectra(scores, Quantity::Initial, "initial")?,
            );
        }
        if !scores.calibration.is_empty() {
            report.figure(
                "Calibration",
                "Right error bars make the two lines one.",
                &curves::calibration(scores)?,
            );
        }
        run.map_or(Ok(()), |run| {
            report.add_training(&run.config, run.checkpoints())
        })?;
        Ok(report)
    }

    fn grid_of_cells(
        &mut self,
        header: impl IntoIterator<Item = &'static str>,
        rows: Vec<(String, Vec<String>)>,
    ) {
        let header: String = header
            .into_iter()
            .map(|name| format!("<th>{name}"))
            .collect();
        let row = |(name, cells): (String, Vec<String>)| {
            format!("<tr><th>{}<td>{}", encode_safe(&name), cells.join("<td>"))
        };
        self.0.push(format!(
            "<table><tr><th>{header}{}</table>",
            rows.into_iter().map(row).collect::<String>()
        ));
    }
}
