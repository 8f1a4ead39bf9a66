//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

/// A hidden file beside its destination, which is removed unless it is committed.
pub struct Staged {
    temporary: TempPath,
    destination: PathBuf,
}

impl Staged {
    pub fn new(destination: &Path) -> Result<Self> {
        let stage = || {
            ensure!(!destination.is_dir(), "it is a folder");
            let destination = std::path::absolute(destination)?;
            let folder = destination.parent().context("it has no folder")?;
            fs::create_dir_all(folder)?;
            // File::create_new honours the umask, where a temporary file would be private.
            let file = tempfile::Builder::new().prefix(".partial-").make_in(folder, |path| File::create_new(path))?;
            Ok(Self { temporary: file.into_temp_path(), destination })
        };
        stage().with_context(|| cannot_write(destination))
    }

    pub fn path(&self) -> &Path {
        &self.temporary
    }

    pub fn commit(self) -> Result<()> {
        File::open(&self.temporary)
            .and_then(|file| file.sync_all())
            .with_context(|| cannot_write(&self.destination))?;
        self.temporary.persist(&self.destination).with_context(|| cannot_write(&self.destination))
    }
}

/// Has `fill` write the file at the path that it is given, then moves that into place.
pub fn write_with(destination: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let staged = Staged::new(destination)?;
    fill(staged.path()).with_context(|| cannot_write(destination))?;
    staged.commit()
}

pub fn write(destination: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(destination, |path| Ok(fs::write(path, contents)?))
}

fn cannot_write(destination: &Path) -> String {
    format!("cannot write {}", destination.display())
}
