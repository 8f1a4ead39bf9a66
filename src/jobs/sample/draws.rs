//! Draws one part's samples of one observation, going on from whatever was drawn before.
//!
//! Samples are summed in the order of their numbers, whether they are new or read back, so a job
//! that resumes gets the bits of an unbroken one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::background::Background;
use super::finish::ComponentEnsembles;
use super::input::{Header, Input};
use super::{ObservationTask, SampleJob};
use crate::grid::{DeviceNoise, Grid};
use crate::io::journal::Journal;
use crate::runtime::interrupt;
use crate::runtime::ranks::Part;

/// Samples that are not kept live on only in the sums, which are saved this often.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Draws<'a, 'b> {
    job: &'a SampleJob<'a>,
    task: &'a ObservationTask<'a>,
    part: Part,
    background: &'b Background<'a>,
    journal: Arc<Journal>,
    /// Journals of longer or shorter jobs, whose samples need not be drawn again.
    relatives: Vec<Journal>,
    /// The start of the file, until there is something to store in it.
    header: Option<Header<'a>>,
    /// How many samples fall to this part.
    share: usize,
    /// The samples that are still wanted, in order.
    wanted: VecDeque<Wanted>,
    ensembles: ComponentEnsembles,
    last_checkpoint: Instant,
}

/// What is left to do with one sample.
#[derive(Clone, Copy)]
struct Wanted {
    number: usize,
    needs_summing: bool,
    needs_storing: bool,
    /// Whether it can be read back, and so need not be drawn.
    is_on_disk: bool,
}

impl<'a, 'b> Draws<'a, 'b> {
    /// Finds out which of this part's samples are still wanted.
    pub fn plan(
        job: &'a SampleJob<'a>,
        task: &'a ObservationTask<'a>,
        journal: &Arc<Journal>,
        part: Part,
        background: &'b Background<'a>,
    ) -> Result<Self> {
        let ensembles = match journal.read_sums(part) {
            Some(sums) if journal.is_begun() => ComponentEnsembles::upload(sums, &task.lattice),
            _ => ComponentEnsembles::new(task.layout.components()),
        };
        let relatives = journal.relatives();
        let is_in_relative = |number| {
            let mut relatives = relatives.iter();
            relatives.any(|relative| relative.read_sample(number).is_some())
        };

        let numbers: Vec<usize> = (0..task.layout.drawn).filter(|&n| part.has(n)).collect();
        let mut wanted = VecDeque::new();
        for (position, &number) in numbers.iter().enumerate() {
            let is_stored = journal.read_sample(number).is_some();
            let needs_storing = number < task.layout.kept && !is_stored;
            let needs_summing = task.sums_while_drawing(part) && position >= ensembles.count();
            if needs_storing || needs_summing {
                wanted.push_back(Wanted {
                    number,
                    needs_summing,
                    needs_storing,
                    is_on_disk: is_stored || is_in_relative(number),
                });
            }
        }

        Ok(Self {
            job,
            task,
            part,
            background,
            journal: journal.clone(),
            relatives,
            header: None,
            share: numbers.len(),
            wanted,
            ensembles,
            last_checkpoint: Instant::now(),
        })
    }

    /// Stores and sums all the wanted samples, and returns the sums. Writes may still be queued.
    pub fn run(mut self, input: Input, label: &str) -> Result<ComponentEnsembles> {
        let SampleJob {
            model, progress, ..
        } = *self.job;
        let undrawn = self.wanted.iter().filter(|wanted| !wanted.is_on_disk);
        let numbers: Vec<usize> = undrawn.map(|wanted| wanted.number).collect();
        self.announce(self.share - numbers.len(), label);

        if !numbers.is_empty() || !self.journal.is_begun() {
            let posterior = input.condition(model)?;
            if !self.journal.is_begun() {
                self.header = Some(Header::new(model, self.task, input, &posterior)?);
            } else {
                drop(input);
            }
            if self.task.spares_memory {
                // The header holds the observation and a survey's mean until it is written.
                self.begin_journal()?;
                self.background.wait()?;
            }
            posterior.draw(
                &DeviceNoise,
                self.task.seed.stream(),
                &numbers,
                progress,
                |_, sample| self.take_drawn(&sample),
            )?;
        }
        self.recall()?;

        self.begin_journal()?;
        if self.part != Part::WHOLE && self.drops_samples() {
            self.save_sums()?;
        }
        Ok(self.ensembles)
    }

    fn announce(&self, done: usize, label: &str) {
        let progress = self.job.progress;
        if done > 0 {
            let source = match self.relatives.first() {
                Some(relative) if !self.journal.is_begun() => relative,
                _ => &self.journal,
            };
            let source = source.folder().display();
            progress.note(&format!("resuming after {done} samples, from {source}"));
        }
        let sampling = self.job.model.sampling();
        progress.begin(label, sampling.passes(done), sampling.passes(self.share));
    }

    /// Takes the next sample that had to be drawn.
    fn take_drawn(&mut self, sample: &[Grid]) -> Result<()> {
        // A signal that comes while the other thread is moving a file is held back.
        interrupt::check()?;
        self.recall()?;
        let wanted = self.wanted.pop_front().context("no sample is wanted")?;
        let coarsen = |field| self.task.coarsening.apply(field);
        let sample: Vec<Grid> = sample.iter().map(coarsen).collect();

        if wanted.needs_summing {
            self.ensembles.add(&sample);
        }
        if wanted.needs_storing {
            let cubes = sample.iter().map(Grid::to_vec).collect::<Result<_>>()?;
            self.store(wanted.number, cubes)?;
        }
        if self.drops_samples() && self.last_checkpoint.elapsed() > CHECKPOINT_INTERVAL {
            self.save_sums()?;
        }
        if self.task.spares_memory {
            self.background.wait()?;
        }
        Ok(())
    }

    /// Reads back the wanted samples, as far as the next one that has to be drawn.
    fn recall(&mut self) -> Result<()> {
        while let Some(wanted) = self.wanted.pop_front_if(|wanted| wanted.is_on_disk) {
            let number = wanted.number;
            let cubes = self.read_back(number)?;
            if wanted.needs_storing {
                self.store(number, cubes.clone())?;
            }
            if wanted.needs_summing {
                self.ensembles.add_from_host(cubes, &self.task.lattice);
            }
        }
        Ok(())
    }

    fn read_back(&self, number: usize) -> Result<Vec<Vec<f32>>> {
        let mut journals = [&*self.journal].into_iter().chain(&self.relatives);
        let cubes = journals.find_map(|journal| journal.read_sample(number));
        cubes.with_context(|| {
            let folder = self.journal.folder().display();
            format!("{folder}: sample {number} can no longer be read; run this again")
        })
    }

    fn store(&mut self, number: usize, cubes: Vec<Vec<f32>>) -> Result<()> {
        self.begin_journal()?;
        let journal = self.journal.clone();
        self.background
            .queue(move || journal.write_sample(number, &cubes))
    }

    fn save_sums(&mut self) -> Result<()> {
        self.begin_journal()?;
        let journal = self.journal.clone();
        let part = self.part;
        let sums = self.ensembles.download()?;
        self.background
            .queue(move || journal.write_sums(part, &sums))?;
        self.last_checkpoint = Instant::now();
        Ok(())
    }

    /// Has the file laid out, if that is still to be done.
    fn begin_journal(&mut self) -> Result<()> {
        let Some(header) = self.header.take() else {
            return Ok(());
        };
        let journal = self.journal.clone();
        self.background
            .queue(move || journal.begin(|output| header.write(output)))
    }

    fn drops_samples(&self) -> bool {
        self.task.layout.kept < self.task.layout.drawn
    }
}
