//! The samples drawn so far, kept beside their result so that a killed job can go on, and several can share the work.
//!
//! Each sample has its own place, for its values and then their CRC-32. So one that is missing or cut short is told.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{atomic, in_file};

const SUFFIX: &str = ".resume";

pub struct Journal {
    path: PathBuf,
    /// Made with the first sample, so that a job that fails before then leaves nothing.
    file: Option<File>,
    cells: usize,
    /// Whether other jobs are meant to write their samples here meanwhile.
    is_shared: bool,
}

impl Journal {
    /// `key` stands for all that the samples depend on.
    pub fn open(result: &Path, key: u64, cells: usize, is_shared: bool) -> Result<Self> {
        let path = result.with_file_name(format!("{}{key:016x}{SUFFIX}", prefix(result)));
        let mut journal = Self {
            path,
            file: None,
            cells,
            is_shared,
        };
        journal.file = journal
            .path
            .exists()
            .then(|| journal.locked())
            .transpose()?;
        Ok(journal)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&mut self, index: usize, sample: &[f32]) -> Result<()> {
        let file = self.file.take().map_or_else(|| self.locked(), Ok)?;
        let (bytes, start): (&[u8], _) = (bytemuck::cast_slice(sample), self.offset(index));
        let written = (file.write_all_at(bytes, start)).and_then(|()| {
            file.write_all_at(
                &crc32fast::hash(bytes).to_le_bytes(),
                start + bytes.len() as u64,
            )
        });
        self.file = Some(file);
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn read(&self, index: usize) -> Result<Vec<f32>> {
        let file = self.file.as_ref().context("no sample was kept")?;
        let mut values = vec![0.0_f32; self.cells + 1];
        file.read_exact_at(bytemuck::cast_slice_mut(&mut values), self.offset(index))?;
        let checksum = values.pop().map(f32::to_bits);
        ensure!(
            checksum == Some(crc32fast::hash(bytemuck::cast_slice(&values))),
            "sample {index} is damaged"
        );
        Ok(values)
    }

    /// Hands a shared journal's samples to the other nodes, and gives up this job's hold on it.
    pub fn release(&mut self) -> Result<()> {
        let file = self.file.take_if(|_| self.is_shared);
        file.iter()
            .try_for_each(File::sync_all)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Whether this job now has a released journal to itself. If not, another is drawing or has written the result.
    pub fn claim(&mut self) -> Result<bool> {
        if !self.is_shared {
            return Ok(true);
        }
        let file = match File::options().read(true).write(true).open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened.with_context(|| self.path.display().to_string())?,
        };
        self.file = (atomic::lock(&file, "").is_ok() && self.path.exists()).then_some(file);
        Ok(self.file.is_some())
    }

    /// Once the result of `count` samples is written. Returns the journals that other jobs for that result have left,
    /// which may include this one, if a longer job had drawn more.
    pub fn remove(mut self, result: &Path, count: usize) -> Result<Vec<PathBuf>> {
        if !self.reaches(count + 1) {
            in_file(&self.path, || Ok(fs::remove_file(&self.path)?))?;
        }
        self.file = None;
        let is_idle = |path: &PathBuf| File::open(path).is_ok_and(|file| file.try_lock().is_ok());
        Ok(Self::all_for(result)?.filter(is_idle).collect())
    }

    /// Of any key.
    pub fn all_for(result: &Path) -> Result<impl Iterator<Item = PathBuf>> {
        let start = glob::Pattern::escape(&result.with_file_name(prefix(result)).to_string_lossy());
        Ok(glob::glob(&format!("{start}{}{SUFFIX}", "?".repeat(16)))?.flatten())
    }

    fn reaches(&self, samples: usize) -> bool {
        self.file
            .iter()
            .flat_map(File::metadata)
            .any(|file| file.len() >= self.offset(samples))
    }

    fn offset(&self, index: usize) -> u64 {
        (index * (self.cells + 1) * size_of::<f32>()) as u64
    }

    fn locked(&self) -> Result<File> {
        in_file(&self.path, || {
            self.path.parent().map(fs::create_dir_all).transpose()?;
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(&self.path)?;
            match self.is_shared {
                // This waits for a job that is seeing whether all the samples are there. Some file systems have no locks.
                true => drop(file.lock_shared()),
                false => drop(atomic::lock(&file, "drawing these same samples")?),
            }
            Ok(file)
        })
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if !self.is_shared && self.file.is_some() && !self.reaches(1) {
            fs::remove_file(&self.path).ok();
        }
    }
}

fn prefix(result: &Path) -> String {
    let name: String = result
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .take(50)
        .collect();
    format!(".{name}.")
}
