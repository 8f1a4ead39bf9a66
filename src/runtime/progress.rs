//! How long jobs tell the front end what they are doing.

/// Receives a job's events, which the front end may draw as a bar and a log.
pub trait Progress: Sync {
    /// Ends the last task and starts one of `total` units, of which `done` were finished earlier.
    fn begin(&self, task: &str, done: usize, total: usize);

    /// Counts more units of the task as done.
    fn advance(&self, units: usize);

    /// Shows a short text beside the bar, such as the latest loss.
    fn status(&self, text: &str);

    /// Writes a line that stays in the log.
    fn note(&self, text: &str);
}

/// Ignores every event.
pub struct Silent;

impl Progress for Silent {
    fn begin(&self, _: &str, _: usize, _: usize) {}
    fn advance(&self, _: usize) {}
    fn status(&self, _: &str) {}
    fn note(&self, _: &str) {}
}
