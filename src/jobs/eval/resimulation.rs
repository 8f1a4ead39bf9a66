//! The predictive check of a survey: a right sample, simulated and observed as the survey is, has
//! its galaxies where the catalogue's are.
//!
//! As for a box, the agreement is not perfect, since a sample fixes neither the finer modes nor
//! which galaxies form. What a right sample scores is the agreement between two runs of one sample.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::compute::Compute;
use crate::datasets::survey::SurveyFile;
use crate::gravity::Start;
use crate::jobs::survey::mock::RecordedRecipe;
use crate::mocks::{LuminosityFunction, MockMaker, Schechter};
use crate::observe::survey::{Galaxy, Observed};
use crate::run::RunFolder;
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::score::survey::{PredictionTally, SurveyPrediction};

/// Simulates the first `count` samples in a `file`, as the `run`'s mocks were. Those lie in
/// `mock_folder`.
pub fn resimulate(
    file: &SurveyFile,
    count: usize,
    run: &RunFolder,
    mock_folder: &Path,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<SurveyPrediction> {
    // A file that has none is refused here, with the reason.
    file.read_initial(0)?;
    let available = file.initial_conditions();
    ensure!(
        (1..=available).contains(&count),
        "{}: it has {available} samples, so {} must be from 1 to that",
        file.path.display(),
        Choice::Predictive
    );
    let catalogue = file.observed()?;
    let mut survey = catalogue.survey.clone();
    catalogue.thin_to_same_noise(&mut survey)?;

    let first_mock = mock_folder.join(&run.mocks()?.train[0].path);
    let recipe = RecordedRecipe::of(&SurveyFile::open(&first_mock)?)?;
    let resolution = recipe
        .resolution(&survey)
        .context("cannot evolve the samples")?;
    let device = resolution.announced_device(compute, progress);
    let maker = MockMaker {
        survey: &survey,
        flux_limit: None,
        luminosities: &LuminosityFunction::new(Schechter::BRIGHT_GALAXIES),
        bias: recipe.bias_model(&survey),
        fibres: None,
    };
    let expected = survey.expected_counts();

    let simulate = |index: usize, repeat: u64| -> Result<Observed> {
        let start = file.read_initial(index)?;
        let stream = Stream::new(start.checksum().into()).named("predictive");
        let whitened = Start::of_survey(&start).whiten(survey.cosmology, None)?;
        let noise = whitened.into_noise().into_host()?;
        let mock = maker.resimulate(&device, resolution, &noise, stream.at(repeat))?;
        progress.advance(1);

        let seen: Vec<Galaxy> = mock.galaxies.iter().map(|galaxy| galaxy.seen).collect();
        Observed::new(&survey, survey.assign(&seen).counts, expected.clone())
    };

    // The reference takes one more simulation.
    progress.begin("evolving samples forward", 0, count + 1);
    let mut tally = PredictionTally::new(&catalogue);
    for index in 0..count {
        let simulated = simulate(index, 0)?;
        tally.add_sample(&simulated)?;
        if index == 0 {
            tally.add_reference(&simulated, &simulate(index, 1)?)?;
        }
    }
    Ok(tally.finish())
}
