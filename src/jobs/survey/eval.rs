//! Scores a survey's model on held-out mocks, or a file of its reconstruction against the mock.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::model::{Reconstruction, SurveyModel};
use crate::datasets::survey::SurveyFile;
use crate::grid::{HostEnsemble, mean_of, tabulate};
use crate::infer::survey::Linear;
use crate::jobs::eval::Split;
use crate::jobs::footprint::check_scoring;
use crate::observe::survey::{Frame, Matter, Observed, Quantity};
use crate::report::{Picture, SurveyEvaluation};
use crate::runtime::progress::Progress;
use crate::score::survey::{Case, Method, Moments, Scorer};

#[derive(Default)]
struct Tallies {
    scorer: Scorer,
    /// Of the first mock.
    picture: Option<Picture>,
    mocks: usize,
    /// The mean number in a cell of the mask.
    galaxies: f64,
}

/// Scores one mock's estimates as they are made.
struct Sitting<'a> {
    tallies: &'a mut Tallies,
    case: Case<'a>,
    ensembles: BTreeMap<Quantity, HostEnsemble>,
}

impl Tallies {
    /// The truth is smoothed over `smoothing` cells already.
    fn begin<'a>(
        &'a mut self,
        observed: &'a Observed,
        truth: &'a Matter,
        smoothing: usize,
    ) -> Sitting<'a> {
        let (grid, mask) = (observed.survey.frame.grid, &observed.mask);
        self.picture
            .get_or_insert_with(|| Picture::new(observed, truth));
        self.mocks += 1;
        self.galaxies = mean_of(
            &tabulate(grid, |cell| mask[cell] * observed.expected[cell]),
            |count| count,
        ) / mean_of(mask, |mask| mask);
        let mut sitting = Sitting {
            tallies: self,
            case: Case::new(observed, truth),
            ensembles: BTreeMap::new(),
        };
        sitting.add(
            Method::Galaxies,
            &Matter::from_cubes(&[Quantity::Density], [observed.delta()]).smoothed(grid, smoothing),
        );
        sitting
    }

    fn finish(
        self,
        frame: Frame,
        smoothing: usize,
        samples: usize,
        [subject, origin]: [String; 2],
    ) -> SurveyEvaluation {
        let (scores, picture) = (
            self.scorer.finish(),
            self.picture.expect("a mock was scored"),
        );
        let galaxy_density = self.galaxies / frame.cell_size().powi(3);
        SurveyEvaluation {
            subject,
            origin,
            mocks: self.mocks,
            samples,
            frame,
            smoothing,
            galaxy_density,
            scores,
            picture,
        }
    }
}

impl Sitting<'_> {
    fn add(&mut self, method: Method, estimate: &Matter) {
        self.tallies.scorer.add(&self.case, method, estimate);
        self.tallies
            .picture
            .iter_mut()
            .for_each(|picture| picture.add(method, estimate));
    }

    fn add_samples(
        mut self,
        count: usize,
        draw: impl Fn(usize) -> Result<Matter>,
        progress: &dyn Progress,
    ) -> Result<()> {
        for number in 0..count {
            let sample = draw(number)?;
            self.add(Method::Sample, &sample);
            for (quantity, values) in sample.0 {
                self.ensembles
                    .entry(quantity)
                    .or_insert_with(|| HostEnsemble::new(values.len()))
                    .add(&values);
            }
            progress.advance(1);
        }
        self.tallies
            .scorer
            .add_ensembles(&self.case, &self.ensembles);
        progress.advance(1);
        Ok(())
    }
}

impl SurveyModel<'_> {
    /// Beside linear theory. `limit` takes only the first mocks.
    pub fn evaluate(
        &self,
        split: Split,
        limit: Option<usize>,
        progress: &dyn Progress,
    ) -> Result<SurveyEvaluation> {
        let (run, samples, mut tallies) = (self.run, self.sampling.samples, Tallies::default());
        let (name, entries) = if split == Split::Test {
            ("test", &run.mocks.test)
        } else {
            ("validation", &run.mocks.validation)
        };
        let (entries, quantities) = (
            &entries[..limit.unwrap_or(usize::MAX).min(entries.len())],
            run.survey().quantities(),
        );
        ensure!(
            !entries.is_empty(),
            "{}: this run has no {name} mocks",
            run.folder.display()
        );
        check_scoring(run.config.data.grid, run.survey().components())?;
        progress.begin("scoring", 0, entries.len() * (samples + 1));
        for (number, entry) in (0..).zip(entries) {
            let read = entry.read(&run.config.data.path, &quantities);
            let (observed, truth) =
                read.context("cannot read a held-out mock; if they have moved, pass --data")?;
            let truth = self.finished(truth)?;
            self.reconstruct(
                &observed,
                self.stream().at(number),
                |Reconstruction { mean, wiener, draw }| {
                    let kaiser =
                        self.finished(Linear::new(&self.prior, &observed).kaiser(&quantities))?;
                    let mut sitting = tallies.begin(&observed, &truth, run.survey().smoothing);
                    for (method, estimate) in [(Method::Kaiser, kaiser), (Method::Model, mean)] {
                        sitting.add(method, &estimate);
                    }
                    if let Some((linear, delta)) = wiener {
                        sitting.add(
                            Method::Wiener,
                            &self.finished(linear.matter(delta.to_vec(), &quantities))?,
                        );
                    }
                    sitting.add_samples(samples, draw, progress)
                },
            )?;
        }
        let subject = format!(
            "{}'s {name} mocks, with {}",
            run.folder.display(),
            self.describe()
        );
        Ok(tallies.finish(
            run.mocks.frame,
            run.survey().smoothing,
            samples,
            [subject, run.mocks.origin.clone()],
        ))
    }
}

pub fn evaluate_file(
    reconstruction: &Path,
    mock: &Path,
    progress: &dyn Progress,
) -> Result<SurveyEvaluation> {
    let (file, mock) = (SurveyFile::open(reconstruction)?, SurveyFile::open(mock)?);
    let (name, observed, known) = (
        reconstruction.display(),
        file.observed()?,
        mock.quantities(""),
    );
    let quantities: Vec<_> = file
        .quantities("/mean")
        .into_iter()
        .filter(|quantity| known.contains(quantity))
        .collect();
    ensure!(
        !known.is_empty(),
        "{}: this is no mock with true fields",
        mock.path.display()
    );
    ensure!(
        !quantities.is_empty(),
        "{name}: this is not a file from `cosmoflow sample`"
    );
    ensure!(
        file.frame.matches(&mock.frame),
        "{name}: its grid lies otherwise than the mock's; use `survey grid --like` the mock"
    );
    let mut moments = Moments::default();
    observed
        .delta()
        .into_iter()
        .zip(mock.observed()?.delta())
        .for_each(|(own, mocks)| moments.add(mocks, own));
    ensure!(
        moments.line().correlation > 0.3,
        "{name}: its galaxies are not those of {}",
        mock.path.display()
    );
    check_scoring(
        file.frame.grid,
        quantities
            .iter()
            .map(|quantity| quantity.components())
            .sum(),
    )?;
    let smoothing = file
        .number("smoothing")
        .map(|cells| cells as usize)
        .filter(|cells| cells % 2 == 1 && *cells < 100);
    let smoothing = smoothing
        .with_context(|| format!("{name}: its attribute smoothing is missing or damaged"))?;
    let samples = file
        .shape(&format!("{}/samples", quantities[0].name()))
        .and_then(|shape| shape.first().copied())
        .unwrap_or(0);
    let (truth, mut tallies) = (
        mock.matter(&quantities, "", None)?
            .smoothed(file.frame.grid, smoothing),
        Tallies::default(),
    );
    progress.begin("scoring", 0, samples + 1);
    let mut sitting = tallies.begin(&observed, &truth, smoothing);
    sitting.add(Method::Model, &file.matter(&quantities, "/mean", None)?);
    sitting.add_samples(
        samples,
        |number| file.matter(&quantities, "/samples", Some(number)),
        progress,
    )?;
    Ok(tallies.finish(
        file.frame,
        smoothing,
        samples,
        [
            format!("{name} against {}", mock.path.display()),
            mock.text("origin"),
        ],
    ))
}
