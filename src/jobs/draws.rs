//! Draws a file's samples, alone or as one of several jobs, going on from whatever was drawn before.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::grid::HostEnsemble;
use crate::io::atomic::Output;
use crate::io::journal::Journal;
use crate::runtime::interrupt;
use crate::runtime::progress::Progress;
use crate::runtime::ranks::{self, Part};

pub struct Draws<'a> {
    pub output: Output<'a>,
    /// Stands for all that a sample depends on, but its number.
    pub key: u64,
    /// Values in a sample.
    pub length: usize,
    pub count: usize,
    pub part: Part,
    pub progress: &'a dyn Progress,
}

/// The numbers of the samples that are left for this job, and how many it had in all.
pub struct Wanted {
    pub numbers: Vec<usize>,
    pub share: usize,
}

impl Draws<'_> {
    /// Has `draw` put this job's samples in the journal. If that leaves none to be drawn by others, `write` makes the
    /// result from them and from what `draw` returned.
    pub fn complete<T>(
        &self,
        draw: impl FnOnce(Wanted, &mut Journal) -> Result<T>,
        write: impl FnOnce(T, &Journal, HostEnsemble) -> Result<PathBuf>,
    ) -> Result<Option<PathBuf>> {
        let Self {
            output,
            count,
            progress,
            ..
        } = *self;
        let own = self.part.of_this_rank();
        ranks::agree(
            &self.key,
            "read different models or observations, or did not all find a GPU",
        )?;
        let drawn = ranks::apart(|| {
            let mut numbers = Vec::from_iter((0..count).filter(|number| own.has(*number)));
            // A model that draws no samples still has a result, which falls to the first part.
            if numbers.is_empty() && !own.has(0) {
                return Ok(None);
            }
            let mut journal = Journal::open(
                output.path,
                self.key,
                self.length,
                own != Part::WHOLE && count > 0,
            )?;
            let share = numbers.len();
            numbers.retain(|number| journal.read(*number).is_err());
            if numbers.len() < share {
                let kept = share - numbers.len();
                progress.note(&format!(
                    "resuming after {kept} samples, from {}",
                    journal.path().display()
                ));
            }
            let value = draw(Wanted { numbers, share }, &mut journal)?;
            journal.release()?;
            Ok(Some((value, journal)))
        })?;
        ranks::dismiss();

        let Some((value, mut journal)) = drawn else {
            return Ok(None);
        };
        let ensemble = journal.claim()?.then(|| self.ensemble(&journal));
        let Some(ensemble) = ensemble.filter(|ensemble| self.is_whole(ensemble, &journal)) else {
            ensure!(
                self.part != Part::WHOLE,
                "some ranks' samples did not arrive here; the same command draws them"
            );
            for other in Journal::all_for(output.path)?
                .filter(|other| other.file_name() != journal.path().file_name())
            {
                progress.note(&format!(
                    "warning: {} holds samples of another model, observation, seed or precision, and parts that differ \
                     in those never complete each other",
                    other.display()
                ));
            }
            return Ok(None);
        };
        interrupt::deferred(|| {
            let path = write(value, &journal, ensemble)?;
            for other in (count > 0)
                .then(|| journal.remove(output.path, count))
                .transpose()?
                .into_iter()
                .flatten()
            {
                progress.note(&format!(
                    "{} holds an unfinished job's samples; delete it if unwanted",
                    other.display()
                ));
            }
            Ok(Some(path))
        })
    }

    /// Of the samples that are there.
    fn ensemble(&self, journal: &Journal) -> HostEnsemble {
        let mut ensemble = HostEnsemble::new(if self.count > 0 { self.length } else { 0 });
        (0..self.count)
            .flat_map(|number| journal.read(number))
            .for_each(|sample| ensemble.add(&sample));
        ensemble
    }

    fn is_whole(&self, ensemble: &HostEnsemble, journal: &Journal) -> bool {
        if ensemble.count() < self.count {
            let path = journal.path().display();
            self.progress.note(&format!(
                "{} of {} samples are in {path} so far",
                ensemble.count(),
                self.count
            ));
        }
        ensemble.count() == self.count
    }
}
