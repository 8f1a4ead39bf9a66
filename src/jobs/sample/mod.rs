//! Writes a model's samples for one observation or several, of periodic boxes or of surveys.
//!
//! Every input's labels and every output are checked before any sample is drawn. Whether a box is
//! of the model's kind shows only in its reconstruction. The job may be one part of several, and it
//! goes on from whatever a killed job had drawn.

mod background;
mod draws;
mod finish;
mod input;
mod targets;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use background::Background;
use draws::Draws;
use input::{Input, Inputs};
use rayon::prelude::*;
use targets::Target;
pub use targets::Targets;

use super::swap;
use crate::cosmology::Parameters;
use crate::grid::{BoxSize, Lattice};
use crate::infer::likeness::Unlike;
use crate::io::Attribute;
use crate::io::atomic::{Existing, Output};
use crate::io::fields::first_difference;
use crate::io::journal::{Journal, Sharing};
use crate::io::samples::SampleLayout;
use crate::kernels::fields::Swap;
use crate::model::{Coarsening, Model, Seed};
use crate::runtime::prefetch::prefetch;
use crate::runtime::progress::Progress;
use crate::runtime::ranks::{self, Part};

/// The attribute by which a command knows a file that it has finished before.
const FINGERPRINT: &str = "fingerprint";
/// The attribute that marks the result of an observation that was not checked.
const UNCHECKED: &str = "unchecked";
/// Observations are checked side by side, up to about this many cells at a time.
const CELLS_CHECKED_TOGETHER: usize = 1 << 24;
/// Samples are made in batches, and this many writes may wait so that the next batch need not.
const MOST_BACKLOG: usize = 8;
/// On the CPU the waiting samples hold at most this many values, so only small ones wait.
const CPU_BACKLOG_VALUES: usize = 1 << 18;

pub struct SampleJob<'a> {
    pub model: &'a Model,
    /// The box of any file that does not record its own.
    pub box_size: Option<BoxSize>,
    /// These replace the same parameters in each file.
    pub cosmology: Parameters,
    /// Whether to sample a box even if it is unlike the model's own.
    pub skips_check: bool,
    /// How many samples to store, if not all. The mean and σ are of all in any case.
    pub keep: Option<usize>,
    /// The side of a box's samples, if they are to be on a coarser grid than its observation.
    pub grid: Option<usize>,
    pub part: Part,
    pub progress: &'a dyn Progress,
}

/// What became of one observation.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Written(PathBuf),
    /// An earlier run of the same command had finished the file.
    Found(PathBuf),
    /// This part is done, but other parts have yet to finish the file.
    Awaited,
    /// The observation is not of the model's kind, for this reason. Any others were still sampled.
    Refused(String),
}

/// An observation that has passed its checks, and the file that is to be made from it.
struct ObservationTask<'a> {
    target: &'a Target,
    output: Output<'a>,
    /// This stands for all that a sample depends on, but its number.
    key: u64,
    seed: Seed,
    layout: SampleLayout,
    /// This takes each sample from the observation's grid to the file's.
    coarsening: Coarsening,
    /// Where the samples are summed, on the file's grid.
    lattice: Lattice,
    /// Whether the network takes tiles, or idle fields go to disk.
    spares_memory: bool,
    is_checked: bool,
    outcome: OnceLock<Outcome>,
}

impl SampleJob<'_> {
    /// Does the work, and returns an outcome for each target in order.
    pub fn run(&self, targets: &Targets) -> Result<Vec<Outcome>> {
        let inputs = Inputs::new(self)?;
        let mut largest_side = 1;
        for target in targets.all() {
            let side = inputs.side(&target.observation)?;
            self.model.plan(side)?;
            largest_side = largest_side.max(side);
        }
        let _swap = self.open_swap(largest_side, targets)?;

        let (tasks, first_input) = self.check_inputs(&inputs, targets, largest_side)?;
        if targets.is_folder() {
            self.check_results(&tasks)?;
        }
        let state = |task: &ObservationTask| (task.key, task.outcome.get().is_some());
        ranks::agree(
            &tasks.iter().map(state).collect::<Vec<_>>(),
            "read different models or observations, or did not all find a GPU",
        )?;

        let part = self.part.of_this_rank();
        // A model that draws no samples still has a result, which falls to the first part.
        let has_work = part.index() < self.drawn().max(1);
        ranks::apart(|| {
            if has_work {
                self.draw_all(&inputs, &tasks, first_input, part)?;
            }
            Ok(())
        })?;
        ranks::dismiss();

        let mut outcomes = Vec::new();
        for mut task in tasks {
            let outcome = match task.outcome.take() {
                Some(outcome) => outcome,
                None if has_work => self.finish_shared(&task, part)?,
                None => Outcome::Awaited,
            };
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }

    fn drawn(&self) -> usize {
        self.model.sampling().samples
    }

    /// Counts the samples that each file stores.
    pub fn kept(&self) -> usize {
        self.keep.unwrap_or(usize::MAX).min(self.drawn())
    }

    /// Opens a swap, if an observation of this `side` needs one.
    fn open_swap(&self, side: usize, targets: &Targets) -> Result<Option<Swap>> {
        let Some(plan) = self.model.plan(side)?.swap else {
            return Ok(None);
        };
        let result = targets.output(&targets.all()[0]).path;
        swap::open_near(result, plan, self.progress).map(Some)
    }

    /// Reads and checks every observation. Only the first stays in memory.
    fn check_inputs<'a>(
        &self,
        inputs: &Inputs,
        targets: &'a Targets,
        largest_side: usize,
    ) -> Result<(Vec<ObservationTask<'a>>, Option<Input>)> {
        let mut tasks = Vec::new();
        let mut first_input = None;
        let together = (CELLS_CHECKED_TOGETHER / largest_side.pow(3)).clamp(1, 16);
        for group in targets.all().chunks(together) {
            let read = |target: &Target| inputs.read_checked(&target.observation);
            // Collected in order, so that an error names the first bad file.
            let group_inputs: Vec<_> = group.par_iter().map(read).collect();
            for (target, input) in group.iter().zip(group_inputs) {
                let input = input?;
                tasks.push(self.task(target, targets.output(target), &input)?);
                first_input.get_or_insert(input);
            }
        }
        Ok((tasks, first_input))
    }

    fn task<'a>(
        &self,
        target: &'a Target,
        output: Output<'a>,
        input: &Input,
    ) -> Result<ObservationTask<'a>> {
        let plan = self.model.plan(input.side())?;
        let coarsening = input.coarsening;
        Ok(ObservationTask {
            target,
            output,
            key: input.key,
            seed: input.seed,
            layout: input.layout(self.model, self.drawn(), self.kept()),
            coarsening,
            lattice: Lattice::new(coarsening.side(), input.box_size(), &plan.field_device),
            spares_memory: plan.tiling.is_some() || plan.swap.is_some(),
            is_checked: !self.skips_check,
            outcome: OnceLock::new(),
        })
    }

    /// Marks the files that this same command has finished, and checks that the rest can be
    /// written.
    fn check_results(&self, tasks: &[ObservationTask]) -> Result<()> {
        let mut is_finished: Vec<bool> = tasks.iter().map(ObservationTask::is_finished).collect();
        // With nothing left to resume, a request to replace the files can only mean all of them.
        let replaces = |task: &ObservationTask| task.output.existing == Existing::Replace;
        if !is_finished.contains(&false) && tasks.iter().all(replaces) {
            is_finished.fill(false);
        }

        for (task, is_finished) in tasks.iter().zip(&is_finished) {
            if *is_finished {
                Journal::remove_if_spent(task.output.path, task.key, task.layout.clone());
                task.conclude(Outcome::Found(task.output.path.to_owned()));
            } else {
                task.output.check()?;
            }
        }
        let finished = is_finished.iter().filter(|&&is| is).count();
        if finished > 0 {
            let all = tasks.len();
            let note = format!("resuming after {finished} of {all} observations");
            self.progress.note(&note);
        }
        Ok(())
    }

    /// Draws this part's samples of each observation in turn.
    fn draw_all(
        &self,
        inputs: &Inputs,
        tasks: &[ObservationTask],
        mut first_input: Option<Input>,
        part: Part,
    ) -> Result<()> {
        if tasks[0].outcome.get().is_some() {
            first_input = None;
        }
        if tasks.iter().any(|task| task.spares_memory) {
            let progress = self.progress;
            progress
                .note("to spare memory, fields are taken one at a time and the network in tiles");
            progress.note("preparing the observation takes far longer than a step");
        }

        let unfinished: Vec<&ObservationTask> = tasks
            .iter()
            .filter(|task| task.outcome.get().is_none())
            .collect();
        let read = unfinished.iter().map(move |task| match first_input.take() {
            Some(input) => Ok(input),
            None => inputs.read_again(&task.target.observation, task.key),
        });

        let is_gpu = self.model.compute().is_gpu;
        let spares_memory = unfinished.iter().any(|task| task.spares_memory);
        // The CPU is busy enough without reading ahead, and large boxes have no memory to spare.
        let works_ahead = is_gpu && !spares_memory;
        let backlog = if works_ahead {
            MOST_BACKLOG
        } else {
            let largest = tasks
                .iter()
                .map(|task| task.layout.cells() * task.layout.components())
                .max();
            (CPU_BACKLOG_VALUES / largest.unwrap_or(1)).min(MOST_BACKLOG)
        };
        Background::during(backlog, |background| {
            let draw_each = |inputs: &mut dyn Iterator<Item = Result<Input>>| {
                for (task, input) in unfinished.iter().zip(inputs) {
                    let label = match tasks.len() {
                        1 => "sampling".to_owned(),
                        _ => format!("sampling {}", task.target.observation),
                    };
                    self.draw(task, input?, part, &label, background)?;
                }
                Ok(())
            };
            if works_ahead {
                prefetch(read, |mut inputs| draw_each(&mut inputs))
            } else {
                draw_each(&mut { read })
            }
        })
    }

    /// Draws this part's samples of one observation, and finishes the file if no other part shares
    /// it.
    fn draw<'a>(
        &'a self,
        task: &'a ObservationTask,
        input: Input,
        part: Part,
        label: &str,
        background: &Background<'a>,
    ) -> Result<()> {
        let sharing = if part == Part::WHOLE || self.drawn() == 0 {
            Sharing::Alone
        } else {
            Sharing::Shared
        };
        let journal = Journal::open(task.output.path, task.key, task.layout.clone(), sharing)?;
        let journal = Arc::new(journal);

        let draws = Draws::plan(self, task, &journal, part, background)?;
        let ensembles = match draws.run(input, label) {
            Err(error) if error.is::<Unlike>() => {
                let observation = &task.target.observation;
                task.conclude(Outcome::Refused(format!("{observation}: {error}")));
                return Ok(());
            }
            other => other?,
        };
        match sharing {
            Sharing::Shared => background.queue(move || journal.sync()),
            Sharing::Alone => self.finish_alone(task, journal, ensembles, background),
        }
    }
}

impl ObservationTask<'_> {
    fn fingerprint(&self) -> (&'static str, Attribute) {
        let SampleLayout { drawn, kept, .. } = self.layout;
        let text = format!("{:016x}-{drawn}-{kept}", self.key);
        (FINGERPRINT, Attribute::Text(text))
    }

    /// Whether the result exists, and is what this task would make.
    fn is_finished(&self) -> bool {
        let mut expected = vec![self.fingerprint()];
        if self.is_checked {
            expected.push((UNCHECKED, Attribute::Count(0)));
        }
        let difference = first_difference(self.output.path, &expected);
        matches!(difference, Ok(None))
    }

    fn conclude(&self, outcome: Outcome) {
        self.outcome.get_or_init(|| outcome);
    }

    /// Whether the samples are summed as they are drawn, or else read back to be summed afterwards.
    ///
    /// Parts leave that to the last of them, which takes the samples in order and so gets the bits
    /// that one job would. Tiles need the memory that the sums would take.
    fn sums_while_drawing(&self, part: Part) -> bool {
        let keeps_all = self.layout.kept == self.layout.drawn;
        !keeps_all || (part == Part::WHOLE && !self.spares_memory)
    }
}
