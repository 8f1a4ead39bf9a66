//! A result that is still being drawn, kept so that a killed job can go on and several jobs can
//! share the work.
//!
//! A journal is a hidden folder beside the result, `.NAME.KEY-DRAWN-KEPT.resume`. It holds:
//!
//! - `result`: the finished file's own bytes, with room for what is still to come. Each sample is
//!   written once, straight into its place, and at the end the file is only renamed.
//! - `checksums`: a CRC-32 for each sample, which tells one that is missing or cut short. Jobs take
//!   their locks on this file.
//! - `sums-I-of-N`: a part's running mean and variance, if some samples are not kept.

mod files;
mod names;
mod sums;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use files::{Files, RESULT, open_checksums};
use names::JournalName;
pub use sums::Sums;

use super::atomic::{self, Output};
use super::in_file;
use super::samples::SampleLayout;
use crate::runtime::ranks::Part;

pub struct Journal {
    /// Where the finished file goes.
    result: PathBuf,
    key: u64,
    layout: SampleLayout,
    folder: PathBuf,
    sharing: Sharing,
    /// These are made only when there is something to keep, so a job that fails before then leaves
    /// nothing behind.
    files: OnceLock<Files>,
}

/// Whether other jobs are meant to write their samples into a journal at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Alone,
    Shared,
}

impl Journal {
    /// Takes up the journal of a `result`, or gets ready to make it.
    ///
    /// The `key` stands for all that a sample depends on, but its number.
    pub fn open(result: &Path, key: u64, layout: SampleLayout, sharing: Sharing) -> Result<Self> {
        let journal = Self::unopened(result, key, layout, sharing);
        if journal.folder.join(RESULT).exists() {
            let checksums = journal.lock()?;
            journal.open_files(checksums)?;
        }
        Ok(journal)
    }

    /// Takes a shared journal for this job alone, to finish it.
    ///
    /// Returns `None` if another job is still drawing into it, or has finished it.
    pub fn claim(result: &Path, key: u64, layout: SampleLayout) -> Result<Option<Self>> {
        let journal = Self::unopened(result, key, layout, Sharing::Shared);
        let is_begun = || journal.folder.join(RESULT).exists();
        let checksums = match open_checksums(&journal.folder) {
            Err(_) if !is_begun() => return Ok(None),
            opened => opened?,
        };
        if atomic::lock(&checksums, "").is_err() || !is_begun() {
            return Ok(None);
        }
        journal.open_files(checksums)?;
        Ok(Some(journal))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn layout(&self) -> &SampleLayout {
        &self.layout
    }

    /// Whether the file has been laid out, which must come before anything else is written.
    pub fn is_begun(&self) -> bool {
        self.files.get().is_some()
    }

    /// Has `lay_out` write the file with room for the samples, unless another job has done so.
    pub fn begin(&self, lay_out: impl FnOnce(Output) -> Result<PathBuf>) -> Result<()> {
        fs::create_dir_all(&self.folder).with_context(|| self.cannot_write())?;
        let checksums = self.lock()?;

        let path = self.folder.join(RESULT);
        if !path.exists()
            && let Err(error) = lay_out(Output::new(&path, false))
            && !path.exists()
        {
            if self.sharing == Sharing::Alone {
                drop(checksums);
                fs::remove_dir_all(&self.folder).ok();
            }
            return Err(error);
        }
        self.open_files(checksums)
    }

    /// Stores a sample, which has a cube for each component.
    pub fn write_sample(&self, number: usize, cubes: &[Vec<f32>]) -> Result<()> {
        self.files()?
            .write_sample(number, cubes)
            .with_context(|| self.cannot_write())
    }

    /// Reads a sample, or returns `None` if it is missing or damaged.
    pub fn read_sample(&self, number: usize) -> Option<Vec<Vec<f32>>> {
        self.files.get()?.read_sample(number)
    }

    /// Counts the samples that have been stored, without checking them.
    pub fn samples_written(&self) -> usize {
        self.numbers_written().len()
    }

    /// Stores a part's running sums, in place of its earlier ones.
    pub fn write_sums(&self, part: Part, sums: &Sums) -> Result<()> {
        sums.write(&sums::path(&self.folder, part))
    }

    /// Reads a part's running sums, or returns `None` if they are missing or damaged.
    pub fn read_sums(&self, part: Part) -> Option<Sums> {
        Sums::read(&sums::path(&self.folder, part), &self.layout)
    }

    /// Stores the samples' `MEAN` or `STD`, as a cube for each component.
    pub fn write_statistic(&self, kind: &str, cubes: &[Vec<f32>]) -> Result<()> {
        self.files()?
            .write_cubes(kind, 0, cubes)
            .with_context(|| self.cannot_write())
    }

    /// Waits until all that was written is on the disk, where other nodes can see it.
    pub fn sync(&self) -> Result<()> {
        self.files()?.sync().with_context(|| self.cannot_write())
    }

    /// Moves the whole file to its place, removes the journal, and says where the file is.
    ///
    /// This must follow a [`sync`](Self::sync).
    pub fn publish(self, output: Output) -> Result<PathBuf> {
        let path = output.move_from(&self.folder.join(RESULT))?;

        for relative in self.relatives() {
            if self.supersedes(&relative) {
                relative.remove();
            }
        }
        self.remove();
        Ok(path)
    }

    /// Removes what a job left if it was killed just after it moved its file into place.
    pub fn remove_if_spent(result: &Path, key: u64, layout: SampleLayout) {
        let journal = Self::unopened(result, key, layout, Sharing::Alone);
        if !journal.folder.join(RESULT).exists() {
            journal.remove();
        }
    }

    /// Opens, for reading, the journals of jobs that differ from this one only in how many samples
    /// they draw or keep. Their samples are this job's too.
    pub fn relatives(&self) -> Vec<Self> {
        let mut relatives = Vec::new();
        for (folder, name) in JournalName::all_for(&self.result) {
            if name.key != self.key || folder.file_name() == self.folder.file_name() {
                continue;
            }
            // Only the samples are read, so the other datasets need not be found.
            let layout = SampleLayout {
                drawn: name.drawn,
                kept: name.kept,
                has_mean: false,
                has_std: false,
                ..self.layout.clone()
            };
            let relative = Self::unopened(&self.result, self.key, layout, Sharing::Shared);
            let opened = open_checksums(&folder).and_then(|file| relative.open_files(file));
            if opened.is_ok() {
                relatives.push(relative);
            }
        }
        relatives
    }

    /// Lists the folders of a result's journals, but for the one with this key and layout.
    pub fn others(result: &Path, key: u64, layout: &SampleLayout) -> Vec<PathBuf> {
        let own = Self::unopened(result, key, layout.clone(), Sharing::Shared).folder;
        let mut folders = Self::all_for(result);
        folders.retain(|folder| folder.file_name() != own.file_name());
        folders
    }

    /// Lists the folders of the journals for a result that no job is using.
    pub fn abandoned(result: &Path) -> Vec<PathBuf> {
        let mut folders = Self::all_for(result);
        folders.retain(|folder| files::is_idle(folder));
        folders
    }

    fn all_for(result: &Path) -> Vec<PathBuf> {
        let journals = JournalName::all_for(result).into_iter();
        journals.map(|(folder, _)| folder).collect()
    }

    fn unopened(result: &Path, key: u64, layout: SampleLayout, sharing: Sharing) -> Self {
        let name = JournalName {
            key,
            drawn: layout.drawn,
            kept: layout.kept,
        };
        Self {
            result: result.to_owned(),
            key,
            layout,
            folder: name.folder(result),
            sharing,
            files: OnceLock::new(),
        }
    }

    /// Opens the checksums, and holds them for as long as the file stays open.
    fn lock(&self) -> Result<File> {
        let checksums = open_checksums(&self.folder)?;
        match self.sharing {
            Sharing::Alone => {
                in_file(&self.folder, || {
                    atomic::lock(&checksums, "drawing these same samples")
                })?;
            }
            // This waits for a job that is seeing whether all the samples are there. It fails on
            // file systems that have no locks, which is no reason to stop.
            Sharing::Shared => {
                checksums.lock_shared().ok();
            }
        }
        Ok(checksums)
    }

    fn open_files(&self, checksums: File) -> Result<()> {
        let files = Files::open(&self.folder, checksums, &self.layout).with_context(|| {
            format!(
                "{}: this unfinished job's files are damaged; delete the folder to start afresh",
                self.folder.display()
            )
        })?;
        self.files.get_or_init(|| files);
        Ok(())
    }

    fn files(&self) -> Result<&Files> {
        self.files.get().context("the journal has not been begun")
    }

    fn numbers_written(&self) -> Vec<usize> {
        let files = self.files.get();
        files.map(Files::numbers_written).unwrap_or_default()
    }

    /// Whether a relative holds nothing that this journal's finished file lacks.
    fn supersedes(&self, relative: &Self) -> bool {
        let is_kept = |number: &usize| *number < self.layout.kept;
        relative.numbers_written().iter().all(is_kept)
            && !sums::any_in(&relative.folder)
            && files::is_idle(&relative.folder)
    }

    /// The result is safe by now, so a folder that cannot be removed is no error.
    fn remove(self) {
        // NFS cannot remove a folder while a file in it is open.
        drop(self.files);
        fs::remove_dir_all(&self.folder).ok();
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.folder.display())
    }
}
