//! Files that appear whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::runtime::interrupt;

const PREFIX: &str = ".partial-";

/// Where a file goes.
#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    pub path: &'a Path,
    pub existing: Existing,
}

/// What to do about a file that is there already, or that another job puts there meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Replace,
    /// Take the first free name of `name-2.ext`, `name-3.ext` and so on.
    Renumber,
}

impl<'a> Output<'a> {
    pub fn new(path: &'a Path, overwrite: bool) -> Self {
        Self {
            path,
            existing: if overwrite {
                Existing::Replace
            } else {
                Existing::Refuse
            },
        }
    }

    /// Finds out before a long job whether its result can be written. It leaves nothing behind.
    pub fn check(self) -> Result<Self> {
        ensure!(
            self.existing != Existing::Refuse || !self.path.exists(),
            "{}: {TAKEN}",
            self.path.display()
        );
        let probe = || {
            ensure!(!self.path.is_dir(), "it is a folder");
            let path = std::path::absolute(self.path)?;
            Ok(tempfile::tempfile_in(
                path.ancestors()
                    .skip(1)
                    .find(|folder| folder.exists())
                    .unwrap_or(&path),
            )?)
        };
        probe().with_context(|| self.cannot_write())?;
        Ok(self)
    }

    /// Refuses to replace what the result is made from.
    pub fn apart_from(self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let own = self.path.canonicalize().ok();
        let is_input = own.is_some()
            && inputs
                .into_iter()
                .any(|input| input.as_ref().canonicalize().ok() == own);
        ensure!(
            !is_input,
            "{}: this is one of the inputs; choose another --out",
            self.path.display()
        );
        Ok(self)
    }

    /// Has `fill` write a hidden file at the path that it is given, moves that into place, and says where.
    pub fn write_with(self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let write = || {
            let staged = stage(self.path)?;
            fill(staged.path())?;
            staged.as_file().sync_all()?;
            let folder = staged.path().parent().map(File::open);
            let path = self.commit(staged)?;
            // So that a crash of the node keeps renames in their order. Not every file system can.
            folder
                .into_iter()
                .flatten()
                .for_each(|folder| drop(folder.sync_all()));
            anyhow::Ok(path)
        };
        interrupt::deferred(|| write().with_context(|| self.cannot_write()))
    }

    fn commit(self, mut staged: NamedTempFile) -> Result<PathBuf> {
        let (mut path, stem) = (
            self.path.to_owned(),
            self.path.file_stem().unwrap_or_default().display(),
        );
        for number in (2..).take_while(|_| self.existing != Existing::Replace) {
            let Err(refusal) = staged.persist_noclobber(&path) else {
                return Ok(path);
            };
            staged = refusal.file;
            // Some file systems can only rename over whatever is there.
            if refusal.error.kind() != ErrorKind::AlreadyExists && !path.exists() {
                break;
            }
            ensure!(self.existing == Existing::Renumber, TAKEN);
            let extension = self.path.extension().unwrap_or_default();
            path = self
                .path
                .with_file_name(format!("{stem}-{number}"))
                .with_added_extension(extension);
        }
        staged.persist(&path)?;
        Ok(path)
    }

    fn cannot_write(self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

const TAKEN: &str = "this file exists; choose another name, or pass --overwrite";

/// Replaces a file that is ours to replace.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    Output::new(path, true)
        .write_with(|path| Ok(fs::write(path, contents)?))
        .map(drop)
}

/// Holds a file for this process until it is dropped. Some cluster file systems have no locks, and there
/// this returns false.
pub fn lock(file: &File, holder: &str) -> Result<bool> {
    match file.try_lock() {
        Err(fs::TryLockError::WouldBlock) => bail!("another process is {holder}"),
        outcome => Ok(outcome.is_ok()),
    }
}

/// A locked file beside `destination`, which is removed unless it is persisted.
fn stage(destination: &Path) -> Result<NamedTempFile> {
    let destination = std::path::absolute(destination)?;
    let folder = destination.parent().context("it has no folder")?;
    fs::create_dir_all(folder)?;
    let host = sysinfo::System::host_name().unwrap_or_default();
    let prefix = format!("{PREFIX}{:08x}-", crc32fast::hash(host.as_bytes()));
    static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if SWEPT
        .lock()
        .is_ok_and(|mut swept| swept.insert(folder.to_owned()))
    {
        sweep(folder, &prefix);
    }
    loop {
        // File::create_new honours the umask, where a temporary file would be private.
        let staged = tempfile::Builder::new()
            .prefix(&prefix)
            .make_in(folder, |path| File::create_new(path))?;
        // Another process may sweep it away just before the lock.
        if staged.as_file().lock().is_err() || staged.path().exists() {
            return Ok(staged);
        }
    }
}

/// Removes what killed processes left. Locks may not reach across nodes, so another's file must also be old.
fn sweep(folder: &Path, own_prefix: &str) {
    let remove_if_abandoned = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (host, _) = name.strip_prefix(PREFIX)?.split_once('-')?;
        u32::from_str_radix(host, 16)
            .ok()
            .filter(|_| host.len() == 8)?;
        let file = File::options().write(true).open(entry.path()).ok()?;
        let is_old = file
            .metadata()
            .ok()?
            .modified()
            .ok()?
            .elapsed()
            .is_ok_and(|age| age > Duration::from_secs(3600));
        ((is_old || name.starts_with(own_prefix)) && file.try_lock().is_ok())
            .then(|| fs::remove_file(entry.path()))
    };
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .for_each(|entry| drop(remove_if_abandoned(entry)));
}
