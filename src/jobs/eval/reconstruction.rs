//! Scores a file of a survey's reconstruction against the mock that it was made from.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;

use super::survey_tally::SurveyTally;
use super::unseen::check_unseen_mock;
use crate::compute::Compute;
use crate::datasets::survey::SurveyFile;
use crate::infer::wiener::lattice_of;
use crate::jobs::swap;
use crate::model::footprint::plan_scoring;
use crate::observe::survey::{Observed, Quantity};
use crate::report::SurveyEvaluation;
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
use crate::score::survey::{Fields, Method, Moments};

/// Two griddings of the same galaxies are correlated by more than this.
const LEAST_CORRELATION: f64 = 0.3;
/// A file that claims to be smoothed over more cells than this is damaged.
const WIDEST_SMOOTHING: usize = 99;

/// Scores the file's mean, and whatever samples it stores.
pub fn evaluate_reconstruction(
    reconstruction: &Path,
    mock: &Path,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<SurveyEvaluation> {
    let file = SurveyFile::open(reconstruction)?;
    let mock = SurveyFile::open(mock)?;
    let observed = file.observed()?;
    let quantities = shared_quantities(&file, &mock)?;
    check_same_survey(&file, &observed, &mock)?;
    check_unseen_mock(&file, &mock, progress)?;

    let frame = file.frame;
    let components = quantities.iter().map(|quantity| quantity.components());
    let mut device = compute.device.clone();
    let mut _swap = None;
    if let Some(plan) = plan_scoring(frame.grid, components.sum())? {
        // The file's own folder may be another user's, so the working folder is taken.
        let folder = std::env::current_dir()?;
        _swap = Some(swap::open_near(&folder, plan, progress)?);
        device = Device::flex();
    }
    let smoothing = smoothing_of(&file)?;
    let samples = stored_samples(&file, quantities[0]);
    let lattice = lattice_of(&frame, &device);
    let read = |suffix: &str, index: Option<usize>| -> Result<Fields> {
        let matter = file.matter(&quantities, suffix, index)?;
        Ok(Fields::upload(matter, &lattice))
    };

    let truth = mock.matter(&quantities, "", None)?;
    progress.begin("scoring", 0, samples + 1);
    let gaussian_smoothing = file.number("gaussian_smoothing").unwrap_or(0.0);
    let mut tally = SurveyTally::new(frame, smoothing, gaussian_smoothing);
    let mut scoring = tally.begin_mock(&observed, truth, &lattice)?;
    drop(observed);
    scoring.add(Method::Model, &read("/mean", None)?)?;
    progress.advance(1);
    for index in 0..samples {
        scoring.add_sample(&read("/samples", Some(index))?)?;
        progress.advance(1);
    }
    scoring.finish()?;

    let subject = format!("{} against {}", file.path.display(), mock.path.display());
    Ok(tally.finish(samples, subject, mock.text("origin")))
}

/// Lists the quantities that were reconstructed and that the mock knows. There is at least one.
fn shared_quantities(file: &SurveyFile, mock: &SurveyFile) -> Result<Vec<Quantity>> {
    let known = mock.quantities("");
    ensure!(
        !known.is_empty(),
        "{}: this is not a mock with true fields; give a file from `cosmoflow survey mock`",
        mock.path.display()
    );

    let mut quantities = file.quantities("/mean");
    quantities.retain(|quantity| known.contains(quantity));
    ensure!(
        !quantities.is_empty(),
        "{}: this is not a file from `cosmoflow sample`",
        file.path.display()
    );
    Ok(quantities)
}

fn check_same_survey(file: &SurveyFile, observed: &Observed, mock: &SurveyFile) -> Result<()> {
    ensure!(
        file.frame.matches(&mock.frame),
        "{}: its box differs from the mock's in size, grid or position; grid the catalogue again \
         with `survey grid {} MOCK`",
        file.path.display(),
        Choice::Like
    );

    let mut moments = Moments::default();
    for (of_mock, own) in mock.observed()?.delta().into_iter().zip(observed.delta()) {
        moments.add(of_mock, own);
    }
    ensure!(
        moments.line().correlation > LEAST_CORRELATION,
        "{}: its galaxies are not those of {}; the truth must be the mock that was sampled",
        file.path.display(),
        mock.path.display()
    );
    Ok(())
}

/// Reads the odd number of cells that the file's fields were averaged over along each axis.
fn smoothing_of(file: &SurveyFile) -> Result<usize> {
    let width = file.number("smoothing").map(|cells| cells as usize);
    width
        .filter(|&cells| cells % 2 == 1 && cells <= WIDEST_SMOOTHING)
        .with_context(|| {
            let name = file.path.display();
            format!("{name}: its attribute smoothing is missing or damaged")
        })
}

fn stored_samples(file: &SurveyFile, quantity: Quantity) -> usize {
    let shape = file.shape(&format!("{}/samples", quantity.name()));
    shape.and_then(|shape| shape.first().copied()).unwrap_or(0)
}
