//! What our HDF5 readers and writers share.

mod references;
mod sources;
mod written;

use std::fs::TryLockError;
use std::io::Read;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hdf5::{Dataset, File, Hyperslab, MinorErrorCode, Selection, SliceOrIndex};
use ndarray::IxDyn;
use sources::check_link;
pub(super) use sources::files_behind;
pub(super) use written::{check_written, read_layer};

use super::atomic::Output;
use super::{Attribute, FORMAT_VERSION, Format, PROGRAM, attribute, check_format_version};
use crate::grid::BoxSize;

pub(super) const SIGNATURE: [u8; 4] = *b"\x89HDF";
/// Links can form a circle, so groups are searched only this deep.
const MAX_DEPTH: usize = 5;

/// An array that a file holds.
pub(super) struct Listing {
    pub name: String,
    pub shape: Vec<usize>,
}

/// A part of a dataset, as its range of indices along each axis.
struct Block(Vec<Range<usize>>);

impl Block {
    fn whole(dataset: &Dataset) -> Self {
        Self(dataset.shape().into_iter().map(|side| 0..side).collect())
    }

    fn size(&self) -> usize {
        self.0.iter().map(Range::len).fold(1, usize::saturating_mul)
    }
}

/// Reads the first bytes of a file, by which we tell formats apart.
pub(super) fn signature(path: &Path) -> Result<[u8; 4]> {
    let mut bytes = [0; 4];
    std::fs::File::open(path)?
        .read_exact(&mut bytes)
        .context("the file is empty or truncated, or is a folder")?;
    Ok(bytes)
}

/// Opens any program's file for reading. One of ours must have a format version that we know.
pub(super) fn open(path: &Path) -> Result<File> {
    // This gives the system's plain message for a missing file.
    signature(path)?;
    // HDF5 gives up on a file system without locks, as many clusters have. So it takes none, and we
    // look for a writer's lock ourselves.
    let lock = std::fs::File::open(path)?.try_lock_shared();
    ensure!(
        !matches!(lock, Err(TryLockError::WouldBlock)),
        "another program has it open for writing; close it there"
    );
    let file = File::with_options()
        .with_fapl(|access| access.file_locking(false))
        .open(path)
        .map_err(explain_failure_to_open)?;

    if attribute::text(&file, "program").is_some_and(|program| is_our_program(&program)) {
        let version = attribute::number(&file, "format_version").unwrap_or_default();
        check_format_version(version as u32)?;
    }
    Ok(file)
}

fn explain_failure_to_open(error: hdf5::Error) -> anyhow::Error {
    if error.contains_minor(MinorErrorCode::Truncated) {
        anyhow!(
            "the file is cut short, as a truncated download or copy is; fetch it again ({error})"
        )
    } else if error.to_string().contains("already open for write") {
        anyhow!("another program has it open for writing, or died before closing it ({error})")
    } else {
        anyhow!("not a whole HDF5 file; if a download was cut short, fetch it again ({error})")
    }
}

pub(super) fn is_our_program(program: &str) -> bool {
    program.starts_with("cosmoflow")
}

/// Opens a dataset, if there is one of that name. A link that leads nowhere is an error.
pub(super) fn find_dataset(file: &File, name: &str) -> Result<Option<Dataset>> {
    let dataset = file.dataset(name).ok();
    if dataset.is_none() {
        check_link(file, name)?;
    }
    Ok(dataset)
}

/// Lists a file's datasets, with those in groups.
pub(super) fn contents(file: &File) -> Result<Vec<Listing>> {
    let mut found = Vec::new();
    for name in members(file)? {
        if let Ok(dataset) = file.dataset(&name) {
            let shape = dataset.shape();
            found.push(Listing { name, shape });
        }
    }
    Ok(found)
}

/// Refuses a file with a link that leads nowhere, whose [`contents`] are thus incomplete.
pub(super) fn check_links(file: &File) -> Result<()> {
    for name in members(file)? {
        check_link(file, &name)?;
    }
    Ok(())
}

/// Refuses a link that leads nowhere among the members of one `group`, if there is such a group.
pub(super) fn check_links_in(file: &File, group: &str) -> Result<()> {
    let Ok(opened) = file.group(&format!("/{group}")) else {
        return Ok(());
    };
    for member in opened.member_names()? {
        check_link(file, format!("{group}/{member}").trim_start_matches('/'))?;
    }
    Ok(())
}

/// Lists the names of everything in a file, the shallowest first.
fn members(file: &File) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let mut groups = vec![String::new()];
    for _ in 0..MAX_DEPTH {
        for prefix in std::mem::take(&mut groups) {
            for member in file.group(&format!("/{prefix}"))?.member_names()? {
                let name = format!("{prefix}{member}");
                if file.group(&name).is_ok() {
                    groups.push(format!("{name}/"));
                }
                names.push(name);
            }
        }
    }
    Ok(names)
}

/// Explains a failure to read a dataset's values.
pub(super) fn decoded<T>(dataset: &Dataset, values: hdf5::Result<T>) -> Result<T> {
    values.with_context(|| {
        format!(
            "{} is damaged, does not hold real numbers, or has a filter other than gzip, LZF or \
             Blosc (without Snappy)",
            dataset.name()
        )
    })
}

/// Selects one `index` along `axis` of a dataset, and the whole of its other axes.
pub(super) fn layer(dataset: &Dataset, axis: usize, index: usize) -> Selection {
    let mut along_axes = vec![SliceOrIndex::from(..); dataset.ndim()];
    if let Some(along_axis) = along_axes.get_mut(axis) {
        *along_axis = index.into();
    }
    Hyperslab::from(along_axes).into()
}

/// Reads a part of a dataset of any integer or float width, in C order.
pub(super) fn read_part(dataset: &Dataset, part: Selection) -> Result<Vec<f32>> {
    let array = decoded(dataset, dataset.read_slice::<f32, _, IxDyn>(part))?;
    Ok(array.into_raw_vec_and_offset().0)
}

/// Writes a new file that says what made it, with `settings` as attributes and `fill`'s datasets.
pub(super) fn write(
    output: Output,
    box_size: BoxSize,
    settings: &[(&str, Attribute)],
    fill: impl FnOnce(&File) -> Result<()>,
) -> Result<PathBuf> {
    output.holding(&[Format::Hdf5])?.write_with(|path| {
        // The staged file is locked already. HDF5 can crash as it closes what it has failed to
        // write, as on a full disk, so it buffers no values, and a file that fails stays open.
        let file = File::with_options()
            .with_fapl(|access| access.file_locking(false).sieve_buf_size(0))
            .create(path)?;
        let file = ManuallyDrop::new(file);

        write_attributes(&file, box_size, settings)?;
        fill(&file)?;
        file.flush()?;
        Ok(ManuallyDrop::into_inner(file).close()?)
    })
}

/// Writes the attributes that all our files have, and then the other `settings`.
fn write_attributes(file: &File, box_size: BoxSize, settings: &[(&str, Attribute)]) -> Result<()> {
    let stamp = [
        ("format_version", Attribute::Count(FORMAT_VERSION.into())),
        ("program", Attribute::text(PROGRAM)),
        ("box_size", Attribute::Number(box_size.mpc_per_h())),
    ];
    for (name, value) in &stamp {
        value.write(file, name)?;
    }
    for (name, value) in settings {
        if stamp.iter().all(|(stamped, _)| stamped != name) {
            value.write(file, name)?;
        }
    }
    Ok(())
}

pub(super) fn write_cube(file: &File, name: &str, grid: usize, values: &[f32]) -> Result<Dataset> {
    let dataset = file.new_dataset::<f32>().shape([grid; 3]).create(name)?;
    dataset.write_raw(values)?;
    Ok(dataset)
}
