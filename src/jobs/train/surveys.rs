//! What training does with mock surveys.

use std::path::Path;

use anyhow::{Context, Result, bail};
use burn::tensor::Device;

use super::Job;
use crate::baselines::pix2pix::Baseline;
use crate::compute::Compute;
use crate::config::Config;
use crate::datasets::survey::Mocks;
use crate::grid::{DeviceNoise, Grid};
use crate::infer::Conditioned;
use crate::infer::wiener::{self, LinearModel, Prior};
use crate::jobs::eval::{Scope, Split, evaluate_mocks};
use crate::kernels::transfer::moved;
use crate::model::footprint::check_training;
use crate::model::{Model, Options};
use crate::observe::survey::{Matter, Observed, Quantity};
use crate::report::SurveyEvaluation;
use crate::run::{Fit, RunFolder, TrainingData};
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::runtime::ranks;
use crate::train::{ExampleKind, Examples, FlowTask, Pix2PixTask, SurveyExamples};

/// Finds the mocks, and checks that they are of one survey.
pub(super) fn find_data(
    mut config: Config,
    folder: &Path,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<RunFolder> {
    check_training(&config, config.train.piece(ranks::count()), compute)?;
    let survey = config
        .survey
        .as_ref()
        .context("the config has no [survey]")?;
    let mocks = Mocks::find(&config.data, survey, progress)?;
    config.data.box_size = mocks.frame.box_size;
    Ok(RunFolder {
        folder: folder.to_owned(),
        config,
        data: TrainingData::Surveys(mocks),
    })
}

pub(super) fn fit(job: Job) -> Result<Prior> {
    let Job { run, plan, .. } = job;
    let mocks = &run.mocks()?.train;
    let mut quantities = vec![Quantity::Density, Quantity::Velocity];
    quantities.extend(run.survey()?.quantities());
    let read = |index: usize| mocks[index].read(&run.config.data.path, &quantities);
    let mut prior = Prior::fit(
        plan.training_pairs,
        read,
        &job.room.physics_device,
        job.progress,
    )?;
    prior.bias_error = run.mocks()?.bias_error as f32;
    if run.fits_survey_stages() {
        prior.fit_stages(
            run.survey()?.refinements,
            plan.training_pairs,
            read,
            &job.room.physics_device,
            job.progress,
        )?;
    }
    Ok(prior)
}

pub(super) fn flow_task(job: Job<'_>, prior: Prior) -> Result<FlowTask<'_>> {
    let Job { run, compute, .. } = job;
    let quantities = run.survey()?.quantities();
    let own_prior = prior.clone();
    let examples = prepare_examples(job, move |observed, truth, device| {
        let model = LinearModel::new(&own_prior, observed, device)?;
        model
            .posterior(&quantities)?
            .through_stages()?
            .example(truth)
    })?;
    Ok(FlowTask {
        examples,
        kind: ExampleKind::Survey(survey_domain(job, &prior)?),
        objective: run.config.objective(compute),
        config: &run.config.train,
    })
}

pub(super) fn pix2pix_task<'a>(
    job: Job<'a>,
    baseline: Baseline<'a>,
    fit: Fit,
) -> Result<Pix2PixTask<'a>> {
    let Job { run, compute, .. } = job;
    let survey = run.survey()?;
    let Fit::Surveys(prior) = fit else {
        bail!("pix2pix takes only surveys");
    };
    let examples = prepare_examples(job, move |observed, truth, device| {
        let mut filter = None;
        if survey.uses_wiener_filter() {
            let model = LinearModel::new(&prior, observed, device)?;
            filter = Some(model.posterior(&survey.quantities())?);
        }
        baseline.example(observed, filter.as_ref(), truth, device)
    })?;
    Ok(Pix2PixTask {
        examples,
        baseline,
        lattice: wiener::lattice_of(&run.mocks()?.frame, &compute.device),
        augments: run.config.train.augment,
        compute,
    })
}

fn prepare_examples<'a>(
    job: Job<'a>,
    example_of: impl Fn(&Observed, &Matter, &Device) -> Result<Vec<Grid>> + Sync + 'a,
) -> Result<Examples<'a>> {
    let Job { run, plan, .. } = job;
    let data = &run.config.data;
    let survey = run.survey()?;
    let Mocks {
        train, validation, ..
    } = run.mocks()?;
    let mocks: Vec<_> = train[..plan.training_pairs]
        .iter()
        .chain(validation)
        .collect();

    let budget = job
        .room
        .budget(survey.uses_wiener_filter().then_some(data.cache.as_path()));
    let workplace = job.room.workplace(survey.uses_wiener_filter());
    let make = move |index: usize| {
        let (observed, truth) = mocks[index].read(&data.path, &survey.quantities())?;
        Ok(Grid::stack(&example_of(&observed, &truth, &workplace)?))
    };
    Examples::prepare(
        plan,
        data.grid,
        &job.compute.device,
        budget,
        make,
        job.progress,
    )
}

/// Takes the mask and the noise from the first mock, since all are of one survey.
fn survey_domain(job: Job, prior: &Prior) -> Result<SurveyExamples> {
    let Job { run, progress, .. } = job;
    let quantities = run.survey()?.quantities();
    let (observed, _) = run.mocks()?.train[0].read(&run.config.data.path, &[])?;
    let model = LinearModel::new(prior, &observed, &job.room.physics_device)?;
    let posterior = model.posterior(&quantities)?.through_stages()?;

    let stream = Stream::new(run.config.train.seed).named("noise");
    let mut noise_pool = Vec::new();
    progress.begin(
        "drawing the Wiener filter's errors",
        0,
        SurveyExamples::POOL_SIZE,
    );
    for draw in 0..SurveyExamples::POOL_SIZE as u64 {
        let noise = posterior.noise(&DeviceNoise, stream.at(draw))?;
        noise_pool.push(moved(Grid::stack(&noise), &job.compute.device)?);
        progress.advance(1);
    }

    let cells = 0..observed.mask.len() as u32;
    Ok(SurveyExamples {
        centres: cells
            .filter(|&cell| observed.mask[cell as usize] > 0.0)
            .collect(),
        noise_pool,
        target_widths: wiener::target_widths(&quantities),
        context_widths: wiener::context_widths(prior.has_stages()),
    })
}

/// Draws two samples for one validation mock.
pub(super) fn score_validation(
    run: &RunFolder,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<SurveyEvaluation> {
    let options = Options {
        samples: Some(2),
        seed: Some(run.config.train.seed),
        batch: Some(1),
        ..Options::default()
    };
    let model = Model::new(run.clone(), options, compute)?;
    let scope = Scope {
        split: Split::Validation,
        pairs: Some(1),
        evolved: 0,
        grid: None,
    };
    evaluate_mocks(&model, scope, progress)
}
