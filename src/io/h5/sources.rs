//! Finds the other files that an HDF5 file draws on, through external links, virtual datasets and
//! external storage.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hdf5::dataset::Layout;
use hdf5::{Dataset, File};

use super::references::{external_link, virtual_sources};
use super::{Block, members, open};

/// A virtual dataset gives this name for its own file.
const SAME_FILE: &str = ".";

/// The ways in which one HDF5 file names another. Each has a variable that lists more folders.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Link,
    Virtual,
}

impl Route {
    /// Finds the file that `holder` calls `name`, in the places and the order that HDF5 tries.
    pub fn find(self, holder: &Path, name: &str) -> Option<PathBuf> {
        if name == SAME_FILE {
            return Some(holder.to_owned());
        }
        let mut name = Path::new(name);
        if name.is_absolute() {
            if name.is_file() {
                return Some(name.to_owned());
            }
            name = Path::new(name.file_name()?);
        }

        let beside = std::path::absolute(holder).ok()?.parent()?.to_owned();
        let listed = std::env::var(self.variable()).unwrap_or_default();
        let listed = listed.replace("${ORIGIN}", &beside.to_string_lossy());
        let mut folders: Vec<PathBuf> = listed.split_terminator(':').map(PathBuf::from).collect();
        folders.push(beside);
        folders.push(PathBuf::from("."));
        folders.push(holder.canonicalize().ok()?.parent()?.to_owned());

        let mut candidates = folders.iter().map(|folder| folder.join(name));
        candidates.find(|candidate| candidate.is_file())
    }

    fn variable(self) -> &'static str {
        match self {
            Self::Link => "HDF5_EXT_PREFIX",
            Self::Virtual => "HDF5_VDS_PREFIX",
        }
    }
}

/// A stretch of a plain file that holds some of a dataset's values.
pub(super) struct RawPiece {
    pub path: PathBuf,
    /// The length that the file must have, in bytes.
    pub end: u64,
}

/// Lists the pieces of a dataset that has external storage. Any other has none.
pub(super) fn raw_pieces(dataset: &Dataset) -> Result<Vec<RawPiece>> {
    let mut pieces = Vec::new();
    let mut bytes_left = dataset.size().saturating_mul(dataset.dtype()?.size());
    for external in dataset.dcpl()?.external() {
        // A piece that may grow without limit is reported with a size of zero.
        let bytes = match external.size {
            0 => bytes_left,
            size => size.min(bytes_left),
        };
        if bytes > 0 {
            pieces.push(RawPiece {
                path: Path::new(&dataset.dapl()?.efile_prefix()).join(external.name),
                end: external.offset.saturating_add(bytes) as u64,
            });
        }
        bytes_left -= bytes;
    }
    Ok(pieces)
}

/// Refuses a `name` that cannot be reached because an external link on its way leads nowhere.
pub(in crate::io) fn check_link(file: &File, name: &str) -> Result<()> {
    for link in Path::new(name).ancestors().filter_map(Path::to_str) {
        let Some(target) = external_link(file, link) else {
            continue;
        };
        if file.dataset(link).is_ok() || file.group(link).is_ok() {
            continue;
        }
        let Some(path) = Route::Link.find(Path::new(&file.filename()), &target.file) else {
            bail!(
                "{link} is a link into {}, which is missing; put that file beside this one",
                target.file
            );
        };
        crate::io::in_file(&path, || open(&path))?;
        bail!(
            "{link} is a link to {} in {}, which cannot be found there",
            target.object,
            target.file
        );
    }
    Ok(())
}

/// Lists the files that the one at `path` draws on, at any remove. It is in the list itself.
pub(in crate::io) fn files_behind(path: &Path) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    let mut waiting = vec![path.to_owned()];
    while let Some(path) = waiting.pop() {
        if let Ok(real_path) = path.canonicalize()
            && found.insert(real_path)
        {
            // What cannot be opened as HDF5 draws on nothing.
            waiting.extend(files_named_in(&path).unwrap_or_default());
        }
    }
    found
}

fn files_named_in(path: &Path) -> Result<Vec<PathBuf>> {
    // Looking into a pipe would use up what the command is about to read.
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let file = open(path)?;
    let mut named = Vec::new();
    for name in members(&file)? {
        if let Some(target) = external_link(&file, &name) {
            named.extend(Route::Link.find(path, &target.file));
        } else if let Ok(dataset) = file.dataset(&name) {
            named.extend(files_of(&dataset).unwrap_or_default());
        }
    }
    Ok(named)
}

fn files_of(dataset: &Dataset) -> Result<Vec<PathBuf>> {
    if dataset.layout() != Layout::Virtual {
        let pieces = raw_pieces(dataset)?.into_iter();
        return Ok(pieces.map(|piece| piece.path).collect());
    }
    let holder = PathBuf::from(dataset.filename());
    let sources = virtual_sources(dataset, &Block::whole(dataset))?;
    let names = sources.iter().map(|source| &source.reference.file);
    Ok(names
        .filter_map(|name| Route::Virtual.find(&holder, name))
        .collect())
}
