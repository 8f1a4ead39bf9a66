//! Refuses values that are not there. HDF5 silently gives zeros for a chunk that was never written,
//! for a virtual dataset's missing source, and past the end of external storage.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hdf5::Dataset;
use hdf5::dataset::Layout;

use super::references::{Reference, virtual_sources};
use super::sources::{Route, raw_pieces};
use super::{Block, MAX_DEPTH, find_dataset, layer, open, read_part};

/// In a source's name, this stands for the number of each in a series that ends at its first gap.
const SERIES_PATTERN: &str = "%b";

/// Refuses a dataset any of whose values are not there.
pub(in crate::io) fn check_written(dataset: &Dataset) -> Result<()> {
    check_block(dataset, &Block::whole(dataset), MAX_DEPTH)
}

/// Reads one `index` along `axis`, and refuses it if any of its values are not there. The rest of a
/// stack may be unfinished.
pub(in crate::io) fn read_layer(dataset: &Dataset, axis: usize, index: usize) -> Result<Vec<f32>> {
    let mut block = Block::whole(dataset);
    if let Some(range) = block.0.get_mut(axis) {
        *range = index..index + 1;
    }
    if !dataset.is_chunked() {
        check_block(dataset, &block, MAX_DEPTH)?;
    }
    let values = read_part(dataset, layer(dataset, axis, index))?;

    // Going through a long stack's chunks is slow, and a missing one would have left its filling.
    if dataset.is_chunked() {
        let filling: f32 = dataset.dcpl()?.fill_value_as().unwrap_or_default();
        if filling.is_nan() || values.contains(&filling) {
            check_block(dataset, &block, MAX_DEPTH)?;
        }
    }
    Ok(values)
}

/// A virtual dataset's sources may be virtual too, up to `depth` times.
fn check_block(dataset: &Dataset, block: &Block, depth: usize) -> Result<()> {
    let is_written = if block.size() == 0 {
        true
    } else if dataset.layout() == Layout::Virtual {
        count_supplied(dataset, block, depth)? >= block.size()
    } else if let Some(chunk_shape) = dataset.chunk() {
        has_chunks(dataset, block, &chunk_shape)?
    } else {
        check_raw_pieces(dataset)?;
        dataset.storage_size() > 0
    };
    ensure!(
        is_written,
        "{} has shape {:?}, but not all of it was ever written",
        dataset.name(),
        dataset.shape()
    );
    Ok(())
}

/// Tells whether every chunk that overlaps `block` has been stored.
fn has_chunks(dataset: &Dataset, block: &Block, chunk_shape: &[usize]) -> Result<bool> {
    let mut needed = 1_usize;
    for (range, &side) in block.0.iter().zip(chunk_shape) {
        needed = needed.saturating_mul(range.end.div_ceil(side) - range.start / side);
    }

    let mut stored = 0;
    dataset.chunks_visit(|chunk| {
        let overlaps = block.0.iter().enumerate().all(|(axis, range)| {
            let start = chunk.offset[axis] as usize;
            start < range.end && range.start < start.saturating_add(chunk_shape[axis])
        });
        stored += usize::from(overlaps);
        // Any value but zero ends the visit.
        i32::from(stored == needed)
    })?;
    Ok(stored >= needed)
}

fn check_raw_pieces(dataset: &Dataset) -> Result<()> {
    for piece in raw_pieces(dataset)? {
        let kept_in = format!(
            "{} keeps its values in {}",
            dataset.name(),
            piece.path.display()
        );
        let Ok(metadata) = piece.path.metadata() else {
            bail!(
                "{kept_in}, which is missing; HDF5 looks for it from the current folder, or from \
                 HDF5_EXTFILE_PREFIX"
            );
        };
        ensure!(
            metadata.len() >= piece.end,
            "{kept_in}, which is cut short: it has {} of {} bytes",
            metadata.len(),
            piece.end
        );
    }
    Ok(())
}

/// Checks the sources of a `block` of a virtual dataset, and counts the values that they supply.
fn count_supplied(dataset: &Dataset, block: &Block, depth: usize) -> Result<usize> {
    let name = dataset.name();
    ensure!(depth > 0, "virtual datasets are nested too deep at {name}");

    let sources = virtual_sources(dataset, block)?;
    let mut checked = BTreeSet::new();
    let mut supplied = 0_usize;
    for source in &sources {
        let Reference { file, object } = &source.reference;
        let is_series = file.contains(SERIES_PATTERN) || object.contains(SERIES_PATTERN);
        if !is_series && checked.insert(&source.reference) {
            check_source(dataset, &source.reference, source.values, depth)
                .with_context(|| format!("{name} is virtual, and takes values from {file}"))?;
        }
        supplied = supplied.saturating_add(source.values);
    }
    Ok(supplied)
}

fn check_source(dataset: &Dataset, source: &Reference, values: usize, depth: usize) -> Result<()> {
    let path = Route::Virtual
        .find(Path::new(&dataset.filename()), &source.file)
        .context("that file is missing; put it beside this one")?;
    let object = &source.object;
    let found = find_dataset(&open(&path)?, object)?
        .with_context(|| format!("that file has no dataset {object}"))?;
    ensure!(
        found.size() >= values,
        "its {object} has shape {:?}, which is too small to supply {values} values",
        found.shape()
    );
    check_block(&found, &Block::whole(&found), depth - 1)
}
