//! A thread that writes while the next sample is made.

use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Result, anyhow};

type Work<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

/// Runs tasks one after another on a thread of its own, and stops at the first that fails.
pub(super) struct Background<'a> {
    tasks: SyncSender<Work<'a>>,
}

impl<'a> Background<'a> {
    /// Lends `work` a thread, and returns once all its tasks are done, even if `work` fails.
    ///
    /// At most `backlog` tasks wait their turn, which bounds the memory that they hold.
    pub fn during<T>(backlog: usize, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let (tasks, queue) = sync_channel::<Work<'a>>(backlog);
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, move || {
                for task in queue {
                    task()?;
                }
                anyhow::Ok(())
            })?;

            let background = Self { tasks };
            let outcome = work(&background);
            drop(background);

            // A task's error comes first, as it is the cause of any in `queue`.
            match thread.join() {
                Ok(tasks_outcome) => tasks_outcome.and(outcome),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        })
    }

    pub fn queue(&self, task: impl FnOnce() -> Result<()> + Send + 'a) -> Result<()> {
        self.tasks
            .send(Box::new(task))
            .map_err(|_| anyhow!("an earlier write failed"))
    }

    /// Waits until all the tasks that have been queued are done.
    pub fn wait(&self) -> Result<()> {
        let (done, signal) = sync_channel(1);
        self.queue(move || Ok(done.send(())?))?;
        Ok(signal.recv()?)
    }
}
