//! Reports what each of a command's tasks asked of the GPU.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde::Serialize;

use crate::kernels::{Activity, Meter};
use crate::runtime::progress::Progress;

/// Passes progress on, and reads the GPU's meter at each step of it.
pub struct MeteredProgress<'a> {
    inner: &'a dyn Progress,
    meter: Meter,
    clock: Instant,
    tasks: Mutex<Vec<MeteredTask>>,
}

/// A task lasts until the next one begins, or the command ends.
struct MeteredTask {
    name: String,
    start_s: f64,
    /// The meter at the start, and after each step.
    readings: Vec<Activity>,
}

/// One line of the report.
#[derive(Serialize)]
struct TaskReport<'a> {
    task: &'a str,
    seconds: f64,
    total: Activity,
    steps: usize,
    /// Medians, which leave out the work of starting, of validating and of saving.
    #[serde(skip_serializing_if = "Option::is_none")]
    typical_step: Option<Activity>,
}

impl<'a> MeteredProgress<'a> {
    pub fn start(inner: &'a dyn Progress) -> Self {
        Self {
            inner,
            meter: Meter::start(),
            clock: Instant::now(),
            tasks: Mutex::default(),
        }
    }

    /// Notes a line of JSON for each task, and a last one for the whole command.
    pub fn report(&self) {
        let tasks = self.tasks();
        let end = self.task_starting_now("");
        for (index, task) in tasks.iter().enumerate() {
            self.note_task(task, tasks.get(index + 1).unwrap_or(&end));
        }

        let whole = MeteredTask {
            name: "the whole command".into(),
            start_s: 0.0,
            readings: vec![Activity::default()],
        };
        self.note_task(&whole, &end);
    }

    fn note_task(&self, task: &MeteredTask, next: &MeteredTask) {
        let pairs = task.readings.windows(2);
        let steps: Vec<Activity> = pairs.map(|pair| pair[1].since(pair[0])).collect();
        let report = TaskReport {
            task: &task.name,
            seconds: next.start_s - task.start_s,
            total: next.readings[0].since(task.readings[0]),
            steps: steps.len(),
            typical_step: medians(&steps),
        };
        let json = serde_json::to_string(&report).expect("the report is plain data");
        self.inner.note(&format!("activity: {json}"));
    }

    fn task_starting_now(&self, name: &str) -> MeteredTask {
        MeteredTask {
            name: name.into(),
            start_s: self.clock.elapsed().as_secs_f64(),
            readings: vec![self.meter.read()],
        }
    }

    fn tasks(&self) -> MutexGuard<'_, Vec<MeteredTask>> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for MeteredProgress<'_> {
    fn begin(&self, task: &str, done: usize, total: usize) {
        self.tasks().push(self.task_starting_now(task));
        self.inner.begin(task, done, total);
    }

    fn advance(&self, units: usize) {
        if let Some(task) = self.tasks().last_mut() {
            task.readings.push(self.meter.read());
        }
        self.inner.advance(units);
    }

    fn status(&self, text: &str) {
        self.inner.status(text);
    }

    fn note(&self, text: &str) {
        self.inner.note(text);
    }
}

fn medians(steps: &[Activity]) -> Option<Activity> {
    let median = |count: fn(&Activity) -> u64| {
        let mut counts: Vec<u64> = steps.iter().map(count).collect();
        counts.sort_unstable();
        counts.get(counts.len() / 2).copied()
    };
    Some(Activity {
        launches: median(|step| step.launches)?,
        uploaded: median(|step| step.uploaded)?,
        downloaded: median(|step| step.downloaded)?,
    })
}
