//! The `train` command: the fit of the Gaussian posterior, then the flow, then its calibration.
//!
//! Boxes and surveys take the same steps here. `boxes` and `surveys` hold what differs: how their
//! data are found and fitted, and how examples are made from them.

mod boxes;
mod claim;
mod correctors;
mod head_start;
mod network;
mod resume;
mod room;
mod small_boxes;
mod spread;
mod surveys;

use std::path::Path;

use anyhow::Result;
use claim::Claim;
use head_start::HeadStart;
pub use room::{Room, example_bytes};

use crate::compute::Compute;
use crate::config::Config;
use crate::infer::stages::Estimates;
use crate::model::footprint::check_training;
use crate::report::{Evaluation, Report, SurveyEvaluation};
use crate::run::{Fit, RunFolder, report_path};
use crate::runtime::progress::Progress;
use crate::runtime::ranks;
use crate::score::Metric;
use crate::train::{Calibration, EpochMetrics, Plan};

pub struct Trained {
    pub run: RunFolder,
    /// The epoch whose weights were kept, if there is a network.
    pub best: Option<EpochMetrics>,
    pub validation: ValidationScores,
}

/// The scores of a few samples for the validation data, drawn with the saved weights.
pub enum ValidationScores {
    Boxes(Box<Evaluation>),
    Surveys(Box<SurveyEvaluation>),
}

/// A run whose data have been found and checked, with all that its remaining steps share.
#[derive(Clone, Copy)]
struct Job<'a> {
    run: &'a RunFolder,
    plan: Plan,
    room: &'a Room,
    head_start: Option<&'a HeadStart>,
    is_resumed: bool,
    compute: &'a Compute,
    progress: &'a dyn Progress,
}

/// Trains in `folder`, or carries on from its checkpoint.
pub fn train(
    config: Config,
    folder: &Path,
    compute: &Compute,
    progress: &dyn Progress,
) -> Result<Trained> {
    let head_start = HeadStart::of(&config)?;
    let mut claim = Claim::new(&config, folder, compute, progress)?;
    // Finding the data can take long, and work that can never fit is better refused before.
    check_training(&config, 1, compute)?;
    let mut run = if config.survey.is_some() {
        surveys::find_data(config, folder, compute, progress)?
    } else {
        boxes::find_data(config, folder, compute, progress)?
    };

    // A box's fit saves its stages as it goes. A survey's fit is the first to read the mocks, and
    // leaves no folder behind if they fail its checks.
    if !run.is_survey() {
        claim.make_folder(progress)?;
    }
    let mut is_resumed = claim.holds_run()?;
    if is_resumed {
        resume::check_resumable(&mut run)?;
        is_resumed = !resume::must_start_again(&run, progress)?;
    }
    let plan = run.plan();
    progress.note(&describe_data(&run, plan));

    let job = Job {
        run: &run,
        plan,
        room: &Room::for_training(&run.config, plan, compute)?,
        head_start: head_start.as_ref(),
        is_resumed,
        compute,
        progress,
    };
    let (fit, estimates) = if is_resumed {
        (run.fit(compute.precision)?, Estimates::default())
    } else if run.is_survey() {
        (Fit::Surveys(surveys::fit(job)?), Estimates::default())
    } else {
        let (encoding, estimates) = boxes::fit(job)?;
        (Fit::Boxes(encoding), estimates)
    };
    if let Fit::Surveys(prior) = &fit {
        progress.note(&format!(
            "on the mocks, the Wiener filter's linear bias is {:.3}",
            prior.mean_bias()
        ));
    }
    claim.make_folder(progress)?;

    let (best, validation) = job.complete(fit, estimates)?;
    Ok(Trained {
        run,
        best,
        validation,
    })
}

fn describe_data(run: &RunFolder, plan: Plan) -> String {
    let [training, validation, test] = run.data.split_sizes();
    let noun = if run.is_survey() { "mocks" } else { "pairs" };
    let mut used = format!("{} {noun} to train", plan.used_pairs());
    if plan.used_pairs() < training {
        used += &format!(" (of {training}; see train.max_pairs)");
    }
    format!(
        "data: {}; {used}, {validation} to validate, {test} to test",
        run.origin()
    )
}

impl ValidationScores {
    fn measure(run: &RunFolder, compute: &Compute, progress: &dyn Progress) -> Result<Self> {
        if run.is_survey() {
            Ok(Self::Surveys(
                surveys::score_validation(run, compute, progress)?.into(),
            ))
        } else {
            Ok(Self::Boxes(
                boxes::score_validation(run, compute, progress)?.into(),
            ))
        }
    }

    /// Says which data were scored.
    pub fn subject(&self) -> &str {
        match self {
            Self::Boxes(evaluation) => &evaluation.subject,
            Self::Surveys(evaluation) => &evaluation.subject,
        }
    }

    pub fn summary(&self) -> String {
        match self {
            Self::Boxes(evaluation) => evaluation.summary(),
            Self::Surveys(evaluation) => evaluation.summary(),
        }
    }

    fn calibration(&self) -> Calibration {
        let (vrmse, spread_skill) = match self {
            Self::Boxes(evaluation) => {
                let score = |metric| evaluation.scores.as_ref()?.get(metric);
                (score(Metric::Vrmse), score(Metric::SpreadSkill))
            }
            Self::Surveys(evaluation) => evaluation.vrmse_and_spread_skill().unzip(),
        };
        Calibration {
            vrmse,
            spread_skill,
            summary: self.summary(),
        }
    }

    fn write_report(&self, run: &RunFolder) -> Result<()> {
        let report = match self {
            Self::Boxes(evaluation) => Report::of_evaluation(evaluation, Some(run))?,
            Self::Surveys(evaluation) => Report::of_survey(evaluation, Some(run))?,
        };
        report.write(&report_path(&run.folder))?;
        Ok(())
    }
}

/// Counts the examples that one rank's network takes at once.
fn piece_size(config: &Config, plan: Plan) -> usize {
    config
        .train
        .piece(ranks::count())
        .min(plan.examples_per_epoch)
}
