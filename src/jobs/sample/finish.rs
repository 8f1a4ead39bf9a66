//! Completes a file with its samples' mean and σ, and moves it into place.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::background::Background;
use super::{ObservationTask, Outcome, SampleJob};
use crate::grid::{Ensemble, Grid, Lattice};
use crate::io::journal::{Journal, Sums};
use crate::io::samples::{MEAN, STD, SampleLayout};
use crate::runtime::interrupt;
use crate::runtime::ranks::Part;

impl<'a> SampleJob<'a> {
    /// Has the other thread finish a file whose samples were all this job's.
    pub(super) fn finish_alone(
        &'a self,
        task: &'a ObservationTask,
        journal: Arc<Journal>,
        mut ensembles: ComponentEnsembles,
        background: &Background<'a>,
    ) -> Result<()> {
        if !task.sums_while_drawing(Part::WHOLE) {
            background.wait()?;
            ensembles = ComponentEnsembles::of_stored_samples(&journal, &task.lattice);
        }
        ensure!(
            ensembles.count() == task.layout.drawn,
            "{}: some samples can no longer be read; run this again",
            journal.folder().display()
        );

        let statistics = ensembles.into_statistics(&task.layout)?;
        background.queue(move || {
            // The earlier tasks are done, so none of them holds the journal any more.
            let journal = Arc::into_inner(journal).context("the journal is still in use")?;
            let path = self.publish(task, journal, statistics)?;
            task.conclude(Outcome::Written(path));
            Ok(())
        })
    }

    /// Finishes a file that several parts share, if this `part` was the last of them.
    pub(super) fn finish_shared(&self, task: &ObservationTask, part: Part) -> Result<Outcome> {
        let result = task.output.path;
        if let Some(journal) = Journal::claim(result, task.key, task.layout.clone())?
            && let Some(ensembles) = self.sum_parts(task, &journal, part)
        {
            let statistics = ensembles.into_statistics(&task.layout)?;
            return Ok(Outcome::Written(self.publish(task, journal, statistics)?));
        }

        ensure!(
            self.part != Part::WHOLE,
            "some ranks' samples did not arrive here; run the same command again to draw them"
        );
        for other in Journal::others(result, task.key, &task.layout) {
            self.progress.note(&format!(
                "warning: {} holds samples of another model, observation, seed, precision, grid, \
                 count or number kept, so they cannot be merged with this part's; give every part \
                 the same options",
                other.display()
            ));
        }
        Ok(Outcome::Awaited)
    }

    /// Sums the samples of all the parts, or says how many there are so far and returns `None`.
    fn sum_parts(
        &self,
        task: &ObservationTask,
        journal: &Journal,
        part: Part,
    ) -> Option<ComponentEnsembles> {
        let SampleLayout { drawn, kept, .. } = task.layout;
        let mut present = journal.samples_written();
        let mut ensembles = None;
        if kept < drawn {
            let merged = ComponentEnsembles::of_parts(journal, part, &task.lattice);
            let is_lost = |number: &usize| journal.read_sample(*number).is_none();
            present = merged.count();
            if present == drawn {
                present -= (0..kept).filter(is_lost).count();
            }
            ensembles = Some(merged);
        } else if present == drawn {
            let summed = ComponentEnsembles::of_stored_samples(journal, &task.lattice);
            present = summed.count();
            ensembles = Some(summed);
        }

        if present < drawn {
            let folder = journal.folder().display();
            let mut note = format!("{present} of {drawn} samples are in {folder} so far");
            if kept < drawn {
                note +=
                    "; as some samples are not kept, only parts I/N with the same N can be merged";
            }
            self.progress.note(&note);
            return None;
        }
        ensembles
    }

    fn publish(
        &self,
        task: &ObservationTask,
        journal: Journal,
        statistics: Statistics,
    ) -> Result<PathBuf> {
        if let Some(mean) = &statistics.mean {
            journal.write_statistic(MEAN, mean)?;
        }
        if let Some(std) = &statistics.std {
            journal.write_statistic(STD, std)?;
        }
        journal.sync()?;
        let path = interrupt::deferred(|| journal.publish(task.output))?;

        for other in Journal::abandoned(task.output.path) {
            self.progress.note(&format!(
                "{} holds an unfinished job's samples; delete it if unwanted",
                other.display()
            ));
        }
        Ok(path)
    }
}

/// What a file stores of all its samples, with a cube for each component.
struct Statistics {
    mean: Option<Vec<Vec<f32>>>,
    std: Option<Vec<Vec<f32>>>,
}

/// The running mean and variance of each component of the samples.
pub(super) struct ComponentEnsembles(Vec<Ensemble>);

impl ComponentEnsembles {
    pub fn new(components: usize) -> Self {
        Self(vec![Ensemble::default(); components])
    }

    pub fn upload(sums: Sums, lattice: &Lattice) -> Self {
        let mut ensembles = Vec::new();
        for (mean, squares) in sums.mean.into_iter().zip(sums.square_deviations) {
            let mean = lattice.upload(mean);
            let squares = lattice.upload(squares);
            ensembles.push(Ensemble::from_sums(sums.count, mean, squares));
        }
        Self(ensembles)
    }

    /// Sums the samples that a journal holds, in order.
    fn of_stored_samples(journal: &Journal, lattice: &Lattice) -> Self {
        let mut ensembles = Self::new(journal.layout().components());
        for number in 0..journal.layout().kept {
            if let Some(cubes) = journal.read_sample(number) {
                ensembles.add_from_host(cubes, lattice);
            }
        }
        ensembles
    }

    /// Merges the sums of `part` and its fellow parts, as far as they have been saved.
    fn of_parts(journal: &Journal, part: Part, lattice: &Lattice) -> Self {
        let layout = journal.layout();
        let mut merged = Self::new(layout.components());
        for fellow in part.fellows().take(layout.drawn) {
            if let Some(sums) = journal.read_sums(fellow) {
                let others = Self::upload(sums, lattice).0;
                for (ensemble, other) in merged.0.iter_mut().zip(others) {
                    ensemble.merge(other);
                }
            }
        }
        merged
    }

    pub fn count(&self) -> usize {
        self.0[0].count()
    }

    pub fn add(&mut self, sample: &[Grid]) {
        for (ensemble, component) in self.0.iter_mut().zip(sample) {
            ensemble.add(component);
        }
    }

    pub fn add_from_host(&mut self, cubes: Vec<Vec<f32>>, lattice: &Lattice) {
        for (ensemble, cube) in self.0.iter_mut().zip(cubes) {
            ensemble.add(&lattice.upload(cube));
        }
    }

    pub fn download(&self) -> Result<Sums> {
        Ok(Sums {
            count: self.count(),
            mean: self.cubes(|ensemble| ensemble.mean().to_vec())?,
            square_deviations: self.cubes(|ensemble| ensemble.square_deviations().to_vec())?,
        })
    }

    fn into_statistics(self, layout: &SampleLayout) -> Result<Statistics> {
        let mut statistics = Statistics {
            mean: None,
            std: None,
        };
        if layout.has_mean {
            statistics.mean = Some(self.cubes(|ensemble| ensemble.mean().to_vec())?);
        }
        if layout.has_std {
            statistics.std = Some(self.cubes(Ensemble::sigma_to_vec)?);
        }
        Ok(statistics)
    }

    fn cubes(&self, cube: impl Fn(&Ensemble) -> Result<Vec<f32>>) -> Result<Vec<Vec<f32>>> {
        self.0.iter().map(cube).collect()
    }
}
