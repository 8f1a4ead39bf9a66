//! Progress on stderr: a bar on a terminal, and an occasional plain line in a batch job's log.

use std::io::{IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::runtime::progress::Progress;

const BAR_TEMPLATE: &str = "{prefix} {bar:25} {pos}/{len}, {eta} left  {wide_msg}";
/// The time between lines of progress, where stderr is not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// Shows the progress of one task at a time.
#[derive(Default)]
pub struct Terminal {
    task: Mutex<Option<ShownTask>>,
}

impl Terminal {
    fn task(&self) -> MutexGuard<'_, Option<ShownTask>> {
        self.task.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Terminal {
    fn begin(&self, name: &str, done: usize, total: usize) {
        let mut task = self.task();
        // The last task clears its bar before the new one is drawn.
        *task = None;
        *task = Some(ShownTask::new(name, done, total));
    }

    fn advance(&self, units: usize) {
        if let Some(task) = self.task().as_mut() {
            task.advance(units);
        }
    }

    fn status(&self, text: &str) {
        if let Some(task) = self.task().as_ref() {
            task.bar.set_message(text.to_owned());
        }
    }

    fn note(&self, text: &str) {
        let mut task = self.task();
        if task.as_ref().is_some_and(ShownTask::is_done) {
            *task = None;
        }
        match task.as_ref() {
            Some(task) => task.bar.suspend(|| log(text)),
            None => log(text),
        }
    }
}

/// A task's bar. Dropping it clears the bar, and logs the time that a finished task took.
struct ShownTask {
    bar: ProgressBar,
    last_logged: Instant,
}

impl ShownTask {
    fn new(name: &str, done: usize, total: usize) -> Self {
        let style = ProgressStyle::with_template(BAR_TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::new(total as u64)
            .with_style(style)
            .with_prefix(name.to_owned())
            .with_position(done as u64);
        // Work that was done earlier says nothing of the present speed.
        bar.reset_eta();
        bar.tick();
        Self {
            bar,
            last_logged: Instant::now(),
        }
    }

    fn advance(&mut self, units: usize) {
        self.bar.inc(units as u64);
        if std::io::stderr().is_terminal() || self.last_logged.elapsed() <= LOG_INTERVAL {
            return;
        }

        self.last_logged = Instant::now();
        let line = format!(
            "{}: {}/{}, about {} left  {}",
            self.bar.prefix(),
            self.bar.position(),
            self.total(),
            HumanDuration(self.bar.eta()),
            self.bar.message()
        );
        log(line.trim_end());
    }

    fn total(&self) -> u64 {
        self.bar.length().unwrap_or_default()
    }

    fn is_done(&self) -> bool {
        self.bar.position() >= self.total()
    }
}

impl Drop for ShownTask {
    fn drop(&mut self) {
        // Finishing moves the bar to its end, so this is asked first.
        let is_done = self.is_done();
        self.bar.finish_and_clear();
        if is_done {
            let seconds = self.bar.elapsed().as_secs_f64();
            log(&format!("{}: done in {seconds:.1} s", self.bar.prefix()));
        }
    }
}

fn log(text: &str) {
    // A log that cannot be written is no reason to stop a job.
    writeln!(std::io::stderr(), "{text}").ok();
}
