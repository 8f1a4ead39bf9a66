//! Progress on stderr: a bar on a terminal, and an occasional plain line in a batch job's log.

use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::runtime::progress::Progress;

const LOG_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Terminal(Mutex<Option<Task>>);

struct Task {
    bar: ProgressBar,
    last_logged: Instant,
}

impl Terminal {
    fn task(&self) -> std::sync::MutexGuard<'_, Option<Task>> {
        self.0
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// A log that cannot be written is no reason to stop a job.
fn log(text: &str) {
    writeln!(std::io::stderr(), "{text}").ok();
}

impl Progress for Terminal {
    fn begin(&self, task: &str, done: usize, total: usize) {
        self.task().take();
        let style =
            ProgressStyle::with_template("{prefix} {bar:25} {pos}/{len}, {eta} left  {wide_msg}")
                .expect("the template is valid");
        let bar = ProgressBar::new(total as u64)
            .with_style(style)
            .with_prefix(task.to_owned())
            .with_position(done as u64);
        bar.reset_eta();
        bar.tick();
        *self.task() = Some(Task {
            bar,
            last_logged: Instant::now(),
        });
    }

    fn advance(&self, units: usize) {
        let Some(Task { bar, last_logged }) = &mut *self.task() else {
            return;
        };
        bar.inc(units as u64);
        if !std::io::stderr().is_terminal() && last_logged.elapsed() > LOG_INTERVAL {
            *last_logged = Instant::now();
            let (done, total) = (bar.position(), bar.length().unwrap_or_default());
            log(format!(
                "{}: {done}/{total}, about {} left  {}",
                bar.prefix(),
                HumanDuration(bar.eta()),
                bar.message()
            )
            .trim_end());
        }
    }

    fn status(&self, text: &str) {
        self.task()
            .iter()
            .for_each(|task| task.bar.set_message(text.to_owned()));
    }

    fn note(&self, text: &str) {
        let mut task = self.task();
        task.take_if(|task| task.is_done());
        match &*task {
            Some(task) => task.bar.suspend(|| log(text)),
            None => log(text),
        }
    }
}

impl Task {
    fn is_done(&self) -> bool {
        Some(self.bar.position()) >= self.bar.length()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let is_done = self.is_done();
        self.bar.finish_and_clear();
        if is_done {
            log(&format!(
                "{}: done in {:.1} s",
                self.bar.prefix(),
                self.bar.elapsed().as_secs_f64()
            ));
        }
    }
}
