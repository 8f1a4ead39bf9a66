//! How long jobs tell the front end what they are doing.

pub trait Progress: Sync {
    /// Starts a task of `total` units, of which `done` were finished earlier. It ends the last task.
    fn begin(&self, task: &str, done: usize, total: usize);
    fn advance(&self, units: usize);
    /// A short text beside the bar, such as the latest loss.
    fn status(&self, text: &str);
    /// A line that stays in the log.
    fn note(&self, text: &str);
}

pub struct Silent;

impl Progress for Silent {
    fn begin(&self, _: &str, _: usize, _: usize) {}
    fn advance(&self, _: usize) {}
    fn status(&self, _: &str) {}
    fn note(&self, _: &str) {}
}
