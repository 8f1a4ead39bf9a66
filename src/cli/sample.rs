use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::options::{DeviceArgs, PartArgs, box_size, count_up_to, count_within, field_address};
use super::sampling::SamplingArgs;
use crate::cosmology::Parameters;
use crate::datasets::halo_catalogue::HaloCatalogue;
use crate::datasets::survey::SurveyFile;
use crate::grid::{BoxSize, MAX_GRID};
use crate::io::atomic::{Existing, Output};
use crate::io::fields::FieldAddress;
use crate::io::names_a_folder;
use crate::io::sample_cosmologies::Intervals;
use crate::io::tables::parse_parameters;
use crate::jobs::sample::{Outcome, SampleJob, Targets};
use crate::run::{BoxKind, RunFolder};
use crate::runtime::progress::Progress;

const DEFAULT_NAME: &str = "samples.h5";
const MAX_SAMPLES: usize = 100_000;

/// Draw samples of the initial conditions behind an observed field, or of the dark matter behind a
/// survey. Repeat the command to resume a killed job
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    cosmoflow sample --obs z0.h5 --samples 16\n  \
    cosmoflow sample --obs z0_256.h5 --grid 128\n  \
    cosmoflow sample --obs fields/*.h5 --samples 100 --keep 4 --out posteriors/")]
pub struct Args {
    /// The observed overdensity: a .npy, .npz or HDF5 file, or file.h5:dataset. Add [i] to pick
    /// field i of a stack. For a survey, a file from `survey grid` or `survey mock`. With several
    /// observations, --out must be a folder
    #[arg(long, value_name = "FIELD", value_parser = field_address)]
    #[arg(required = true, num_args = 1..)]
    obs: Vec<FieldAddress>,
    /// A run folder, or a name from `cosmoflow models` [default: the newest finished run in runs/
    /// that fits the observation's grid or cell size, or else a ready-made model]
    #[arg(long, value_name = "RUN")]
    model: Option<PathBuf>,
    /// The number of samples to draw [default: sample.samples in the model's config]
    #[arg(long, value_parser = count_up_to(MAX_SAMPLES))]
    samples: Option<usize>,
    /// Store only the first N samples, or none with 0. The mean and std still use every sample
    /// [default: store all]
    #[arg(long, value_name = "N", value_parser = count_within(0, MAX_SAMPLES))]
    keep: Option<usize>,
    /// Write the samples on a coarser grid, with N cells along a side. N must divide the
    /// observation's grid [default: the observation's grid]
    #[arg(long, value_name = "N", value_parser = count_up_to(MAX_GRID))]
    grid: Option<usize>,
    #[command(flatten)]
    sampling: SamplingArgs,
    /// The box's side in Mpc/h, if the file does not record it [default: the model's box, which is
    /// 1000 for a ready-made model]
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// The cosmological parameters that you know, as Omega_m=0.3,sigma_8=0.8. A model trained on
    /// many cosmologies draws the others [default: what the observation's file records]
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_parameters)]
    cosmology: Option<Parameters>,
    /// Sample even if the observation is unlike the model's training boxes or mocks. The error bars
    /// may then be far too small
    #[arg(long)]
    no_check: bool,
    /// The HDF5 file to write, or a folder, which gets NAME.h5 for each observation NAME [default:
    /// samples.h5, or samples-2.h5 and so on if that exists]
    #[arg(long)]
    out: Option<PathBuf>,
    /// Replace existing output files. When this resumes a job that was filling a folder, the files
    /// that the job had finished are kept
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    part: PartArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

/// What the choice of a run for an observation rests on.
#[derive(Clone, Copy, PartialEq)]
enum ObservationKind {
    Box(BoxKind),
    Survey { grid: usize, box_size: BoxSize },
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let observations = self.observations(progress)?;
        let run = self.choose_run(&observations, progress)?;
        let targets = self.targets(&observations)?;
        let targets = targets.apart_from(crate::run::files(&run.folder))?;
        let part = self.part.part()?;

        let compute = self.device.open(progress)?;
        let may_swap = true;
        let model = self
            .sampling
            .open_model(run, self.samples, may_swap, &compute, progress)?;
        let job = SampleJob {
            model: &model,
            box_size: self.box_size,
            cosmology: self.cosmology.unwrap_or_default(),
            skips_check: self.no_check,
            keep: self.keep,
            grid: self.grid,
            part,
            progress,
        };
        let outcomes = job.run(&targets)?;

        let mut contents = model.describe();
        if let Some(grid) = self.grid {
            contents += &format!(", on a grid of {grid}³");
        }
        if job.kept() < model.sampling().samples {
            contents += &format!("; {} stored, with the std of all", job.kept());
        }
        let finished = report(&outcomes, &contents);
        check_refusals(&outcomes, &finished, progress)?;
        if let [Outcome::Written(path)] = &outcomes[..] {
            progress.note(&format!(
                "`cosmoflow plot {}` draws a picture of the result",
                shell_words::quote(&path.to_string_lossy())
            ));
        }
        Ok(finished)
    }

    /// Leaves out the catalogues that lie beside a set's pairs, which `--obs set/*.h5` also names.
    fn observations(&self, progress: &dyn Progress) -> Result<Vec<FieldAddress>> {
        let mut observations = self.obs.clone();
        observations.retain(|one| !HaloCatalogue::is_at(&one.path));
        ensure!(
            !observations.is_empty(),
            "{}: this is a halo catalogue; make a field of it with `cosmoflow grid`",
            self.obs[0]
        );
        let catalogues = self.obs.len() - observations.len();
        if catalogues > 0 {
            progress.note(&format!(
                "leaving out the files that are halo catalogues, not fields: {catalogues} of {}",
                self.obs.len()
            ));
        }
        Ok(observations)
    }

    fn targets(&self, observations: &[FieldAddress]) -> Result<Targets> {
        let is_several = self.obs.len() > 1;
        let Some(out) = &self.out else {
            ensure!(
                !is_several,
                "several observations need a folder for their results; name one with --out"
            );
            let mut output = Output::new(Path::new(DEFAULT_NAME), self.overwrite);
            if !self.overwrite {
                output.existing = Existing::Renumber;
            }
            return Targets::file(&observations[0], output);
        };

        if !is_several && !names_a_folder(out) {
            return Targets::file(&observations[0], Output::new(out, self.overwrite));
        }
        Targets::folder(observations, out, self.overwrite)
    }

    /// Opens the run that was named, or else the one that each observation's own command would.
    fn choose_run(
        &self,
        observations: &[FieldAddress],
        progress: &dyn Progress,
    ) -> Result<RunFolder> {
        let first = &observations[0];
        if let Some(folder) = &self.model {
            let run = RunFolder::named(folder)?;
            if observations.iter().any(|obs| SurveyFile::is_one(&obs.path)) {
                run.mocks()?;
            }
            return Ok(run);
        }

        let mut kinds = vec![self.kind(first)?];
        let run = kinds[0].run_for(first, progress)?;
        for other in &observations[1..] {
            let kind = self.kind(other)?;
            // Among ready-made models, a field that records no scheme chooses by its own values.
            let lacks_scheme = matches!(kind, ObservationKind::Box(BoxKind { scheme: None, .. }));
            if kinds.contains(&kind) && !(lacks_scheme && run.is_ready_made()) {
                continue;
            }
            kinds.push(kind);
            let own = kind.run_for(other, progress)?;
            if own.folder != run.folder {
                bail!(
                    "{first} suits {}, but {other} suits {}; sample them in two commands, or pass \
                     --model",
                    run.folder.display(),
                    own.folder.display()
                );
            }
        }
        Ok(run)
    }

    fn kind(&self, observation: &FieldAddress) -> Result<ObservationKind> {
        if !SurveyFile::is_one(&observation.path) {
            return BoxKind::of(observation, self.box_size).map(ObservationKind::Box);
        }
        let frame = SurveyFile::open(&observation.path)?.frame;
        Ok(ObservationKind::Survey {
            grid: frame.grid,
            box_size: frame.box_size,
        })
    }
}

impl ObservationKind {
    fn run_for(self, observation: &FieldAddress, progress: &dyn Progress) -> Result<RunFolder> {
        match self {
            Self::Box(kind) => RunFolder::for_box(observation, kind, progress),
            Self::Survey { grid, box_size } => RunFolder::newest_for_survey(grid, box_size)
                .with_context(|| observation.to_string()),
        }
    }
}

/// Gives a line for each finished file, which holds these `contents`, and one for all the rest.
fn report(outcomes: &[Outcome], contents: &str) -> String {
    let mut lines = Vec::new();
    for outcome in outcomes {
        let (path, when) = match outcome {
            Outcome::Written(path) => (path, ""),
            Outcome::Found(path) => (path, " (finished earlier)"),
            Outcome::Awaited | Outcome::Refused(_) => continue,
        };
        lines.push(format!("{}: {contents}{when}", path.display()));
        if let Some(intervals) = Intervals::read(path) {
            lines.push(format!("  from the field alone: {intervals}"));
        }
    }
    if outcomes.contains(&Outcome::Awaited) {
        let advice = "this part is done, and the last part to finish writes the file; if no part \
                      does, run the command again without --array or --part";
        lines.push(advice.to_owned());
    }
    lines.join("\n")
}

/// Fails if any observation was refused, once the log has the lines of the `finished` ones.
fn check_refusals(outcomes: &[Outcome], finished: &str, progress: &dyn Progress) -> Result<()> {
    let mut reasons = Vec::new();
    for outcome in outcomes {
        if let Outcome::Refused(reason) = outcome {
            reasons.push(reason.as_str());
        }
    }
    if reasons.is_empty() {
        return Ok(());
    }
    if let [_] = outcomes {
        bail!("{}", reasons[0]);
    }
    for line in finished.lines() {
        progress.note(line);
    }
    bail!(
        "{} of {} observations were refused:\n{}",
        reasons.len(),
        outcomes.len(),
        reasons.join("\n")
    )
}
