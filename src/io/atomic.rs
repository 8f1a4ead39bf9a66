//! Files that appear whole or not at all.
//!
//! A file is first written under a hidden name beside its destination, which we call staging it,
//! and is then renamed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::{NamedTempFile, TempPath};

use super::inputs::Inputs;
use super::{Format, names_a_folder};
use crate::runtime::choice::Choice;
use crate::runtime::interrupt;

/// A staged file's name is this, a hash of the host's name, a hyphen and some random letters.
const PREFIX: &str = ".partial-";
const HOST_HASH_DIGITS: usize = 8;
/// Another node's staged file counts as abandoned once it has not changed for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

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
        let existing = if overwrite {
            Existing::Replace
        } else {
            Existing::Refuse
        };
        Self { path, existing }
    }

    /// Finds out before a long job whether its result can be written. It leaves nothing behind.
    pub fn check(self) -> Result<Self> {
        check_writable(self.path).with_context(|| self.cannot_write())?;
        // A link that leads nowhere takes the name too.
        if self.existing == Existing::Refuse && self.path.symlink_metadata().is_ok() {
            bail!("{}: {}", self.path.display(), name_is_taken());
        }
        Ok(self)
    }

    /// Refuses a name whose extension promises none of the `formats` that can be written.
    pub fn holding(self, formats: &[Format]) -> Result<Self> {
        Format::check(self.path, formats)?;
        Ok(self)
    }

    /// Refuses to replace what the result is made from.
    pub fn apart_from(self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        if self.existing != Existing::Renumber {
            Inputs::new(inputs).check_apart(self.path)?;
        }
        Ok(self)
    }

    /// Has `fill` write a hidden file at the path that it is given, moves that into place, and
    /// returns where it went.
    pub fn write_with(self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        interrupt::deferred(|| {
            self.stage_and_commit(fill)
                .with_context(|| self.cannot_write())
        })
    }

    /// Moves a finished file into place, and returns where it went. The file must be on the same
    /// file system, and synced already. If the move is refused, it stays where it is.
    pub fn move_from(self, finished: &Path) -> Result<PathBuf> {
        let move_file = || {
            let file = File::open(finished)?;
            let mut path = TempPath::try_from_path(finished)?;
            path.disable_cleanup(true);
            self.commit_durably(NamedTempFile::from_parts(file, path))
        };
        move_file().with_context(|| self.cannot_write())
    }

    fn stage_and_commit(self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let staged = stage(self.path)?;
        fill(staged.path())?;
        staged.as_file().sync_all()?;
        self.commit_durably(staged)
    }

    fn commit_durably(self, staged: NamedTempFile) -> Result<PathBuf> {
        let folder = std::path::absolute(self.path)?.parent().map(File::open);
        let path = self.commit(staged)?;
        // This keeps renames in their order if the node crashes. Not every file system can do it.
        if let Some(Ok(folder)) = folder {
            let _ = folder.sync_all();
        }
        Ok(path)
    }

    fn commit(self, mut staged: NamedTempFile) -> Result<PathBuf> {
        let mut path = self.path.to_owned();
        if self.existing != Existing::Replace {
            for number in 2.. {
                let Err(refusal) = staged.persist_noclobber(&path) else {
                    return Ok(path);
                };
                staged = refusal.file;
                // Some file systems can only rename over whatever is there.
                if refusal.error.kind() != ErrorKind::AlreadyExists && !path.exists() {
                    break;
                }
                ensure!(self.existing == Existing::Renumber, name_is_taken());
                path = self.renumbered(number);
            }
        }
        staged.persist(&path)?;
        Ok(path)
    }

    fn renumbered(self, number: usize) -> PathBuf {
        let stem = self.path.file_stem().unwrap_or_default().display();
        let extension = self.path.extension().unwrap_or_default();
        self.path
            .with_file_name(format!("{stem}-{number}"))
            .with_added_extension(extension)
    }

    fn cannot_write(self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

fn name_is_taken() -> String {
    format!(
        "this file exists; choose another name, or pass {}",
        Choice::Overwrite
    )
}

/// Makes a nameless file in the nearest folder above `path` that exists. Those between will be
/// made.
fn check_writable(path: &Path) -> Result<()> {
    ensure!(!names_a_folder(path), "it is a folder");
    match path.metadata() {
        // Renaming a file over a device or a pipe would remove it.
        Ok(metadata) => ensure!(metadata.is_file(), "it is not a plain file"),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error.into()),
    }

    let path = std::path::absolute(path)?;
    // A link that leads nowhere is there too, and no folder can be made in its place.
    let is_there = |folder: &&Path| folder.symlink_metadata().is_ok();
    let folder = path.ancestors().skip(1).find(is_there).unwrap_or(&path);
    if let Err(error) = tempfile::tempfile_in(folder) {
        bail!(
            "no file can be made in {} ({})",
            folder.display(),
            error.kind()
        );
    }
    Ok(())
}

/// Replaces a file that is ours to replace.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    Output::new(path, true).write_with(|path| Ok(fs::write(path, contents)?))?;
    Ok(())
}

/// Holds a file for this process until it is dropped. Some cluster file systems have no locks, and
/// there this returns false. `holder` says what another process that holds it would be doing.
pub fn lock(file: &File, holder: &str) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(fs::TryLockError::WouldBlock) => bail!("another process is {holder}"),
        Err(fs::TryLockError::Error(_)) => Ok(false),
    }
}

/// Makes a locked file beside `destination`, which is removed unless it is persisted.
fn stage(destination: &Path) -> Result<NamedTempFile> {
    let destination = std::path::absolute(destination)?;
    let folder = destination.parent().context("it has no folder")?;
    fs::create_dir_all(folder)?;

    let host = sysinfo::System::host_name().unwrap_or_default();
    let host_hash = crc32fast::hash(host.as_bytes());
    let prefix = format!("{PREFIX}{host_hash:0HOST_HASH_DIGITS$x}-");
    if is_first_visit(folder) {
        sweep(folder, &prefix);
    }

    loop {
        // File::create_new honours the umask, where a temporary file would be private.
        let staged = tempfile::Builder::new()
            .prefix(&prefix)
            .make_in(folder, |path| File::create_new(path))?;
        // Another process may sweep it away just before the lock.
        let is_locked = staged.as_file().lock().is_ok();
        if !is_locked || staged.path().exists() {
            return Ok(staged);
        }
    }
}

/// Returns true once for each folder that this process writes in.
fn is_first_visit(folder: &Path) -> bool {
    static VISITED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    VISITED
        .lock()
        .is_ok_and(|mut visited| visited.insert(folder.to_owned()))
}

/// Removes the staged files that killed processes left.
fn sweep(folder: &Path, own_prefix: &str) {
    let Ok(entries) = fs::read_dir(folder) else {
        return;
    };
    for entry in entries.flatten() {
        let name = entry.file_name().into_string().unwrap_or_default();
        if !is_staged_name(&name) {
            continue;
        }
        let Ok(file) = File::options().write(true).open(entry.path()) else {
            continue;
        };
        // Locks may not reach across nodes, so another node's file must also be old.
        let is_lock_trusted = name.starts_with(own_prefix) || is_old(&file);
        if is_lock_trusted && file.try_lock().is_ok() {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn is_staged_name(name: &str) -> bool {
    let parts = name
        .strip_prefix(PREFIX)
        .and_then(|rest| rest.split_once('-'));
    parts.is_some_and(|(hash, _)| {
        hash.len() == HOST_HASH_DIGITS && u32::from_str_radix(hash, 16).is_ok()
    })
}

fn is_old(file: &File) -> bool {
    let modified = file.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_file_stays_if_its_name_is_taken_and_moves_if_it_may_be_renumbered() {
        let folder = tempfile::tempdir().unwrap();
        let whole = folder.path().join("whole");
        let taken = folder.path().join("out.h5");
        fs::write(&whole, "new").unwrap();
        fs::write(&taken, "old").unwrap();

        let mut output = Output::new(&taken, false);
        assert!(output.move_from(&whole).is_err());
        assert!(whole.exists());

        output.existing = Existing::Renumber;
        let moved = output.move_from(&whole).unwrap();
        assert_eq!(moved, folder.path().join("out-2.h5"));
        assert_eq!(fs::read(moved).unwrap(), b"new");
        assert_eq!(fs::read(taken).unwrap(), b"old");
        assert!(!whole.exists());
    }
}
