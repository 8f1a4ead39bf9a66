//! What our HDF5 readers and writers share.

use std::io::Read;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hdf5::dataset::Layout;
use hdf5::{Dataset, File, Hyperslab, Selection, SliceOrIndex};
use ndarray::IxDyn;

use super::atomic::Output;
use super::{Attribute, FORMAT_VERSION, PROGRAM, attribute, check_format_version};
use crate::grid::BoxSize;

pub(super) const SIGNATURE: [u8; 4] = *b"\x89HDF";
/// Links can form a circle, so groups are searched only this deep.
const MAX_DEPTH: usize = 5;

/// An array that a file holds.
pub(super) struct Listing {
    pub name: String,
    pub shape: Vec<usize>,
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
    let file = File::open(path).map_err(explain_failure_to_open)?;

    if attribute::text(&file, "program").is_some_and(|program| is_our_program(&program)) {
        let version = attribute::number(&file, "format_version").unwrap_or_default();
        check_format_version(version as u32)?;
    }
    Ok(file)
}

fn explain_failure_to_open(error: hdf5::Error) -> anyhow::Error {
    if error.to_string().contains("lock") {
        anyhow!("another program has it open for writing; close it there ({error})")
    } else {
        anyhow!("not a whole HDF5 file; if it is a truncated download, fetch it again ({error})")
    }
}

pub(super) fn is_our_program(program: &str) -> bool {
    program.starts_with("cosmoflow")
}

/// Lists a file's datasets, with those in groups.
pub(super) fn contents(file: &File) -> Result<Vec<Listing>> {
    let mut found = Vec::new();
    let mut groups = vec![String::new()];
    for _ in 0..MAX_DEPTH {
        for prefix in std::mem::take(&mut groups) {
            for member in file.group(&format!("/{prefix}"))?.member_names()? {
                let name = format!("{prefix}{member}");
                if let Ok(dataset) = file.dataset(&name) {
                    let shape = dataset.shape();
                    found.push(Listing { name, shape });
                } else if file.group(&name).is_ok() {
                    groups.push(name + "/");
                }
            }
        }
    }
    Ok(found)
}

/// Refuses a dataset with values that were never written, for which HDF5 silently gives zeros.
pub(super) fn check_written(dataset: &Dataset) -> Result<()> {
    ensure!(
        is_written(dataset),
        "{} has shape {:?}, but not all of it was ever written",
        dataset.name(),
        dataset.shape()
    );
    Ok(())
}

fn is_written(dataset: &Dataset) -> bool {
    if dataset.layout() == Layout::Virtual {
        return true;
    }
    let Some(chunk_shape) = dataset.chunk() else {
        return dataset.storage_size() > 0;
    };
    let chunks = std::iter::zip(dataset.shape(), chunk_shape)
        .map(|(side, chunk_side)| side.div_ceil(chunk_side))
        .product();
    dataset.num_chunks().is_none_or(|written| written >= chunks)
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
    output.write_with(|path| {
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
