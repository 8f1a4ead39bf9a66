//! Reads a column a run of rows at a time, so that a large one need not fit in memory.

use std::ops::Range;

use anyhow::{Result, bail};
use hdf5::{Dataset, Selection};

use crate::io::fields::npy;
use crate::io::h5;

/// A column with one number in each row, or several.
pub struct ColumnReader {
    layout: Layout,
    store: Store,
}

enum Store {
    Memory(Vec<f32>),
    Npy(npy::Array),
    Hdf5(Dataset),
}

/// How an array stands for a column.
#[derive(Clone, Copy)]
struct Layout {
    rows: usize,
    width: usize,
    /// Whether the store has every row's first number, then every row's second, and so on.
    is_transposed: bool,
}

impl Layout {
    /// Takes the longer axis to run along the rows, so that (n, 3) and (3, n) both serve.
    fn of(shape: &[usize]) -> Result<Self> {
        let (rows, width, is_transposed) = match *shape {
            [rows] => (rows, 1, false),
            [width, rows] if width >= 3 && width < rows => (rows, width, true),
            [rows, width] => (rows, width, false),
            _ => bail!("an array of shape {shape:?} is no column"),
        };
        Ok(Self {
            rows,
            width,
            is_transposed,
        })
    }
}

impl ColumnReader {
    /// Takes the `values` of so many `rows`, each row's together.
    pub(super) fn in_memory(values: Vec<f64>, rows: usize) -> Self {
        let layout = Layout {
            rows,
            width: values.len().checked_div(rows).unwrap_or(1),
            is_transposed: false,
        };
        let store = Store::Memory(values.into_iter().map(|value| value as f32).collect());
        Self { layout, store }
    }

    pub(super) fn of_array(array: &npy::Array) -> Result<Self> {
        let mut layout = Layout::of(&array.shape)?;
        let store = if array.is_compressed() {
            Store::Memory(array.read_all()?)
        } else {
            layout.is_transposed ^= array.is_fortran;
            Store::Npy(array.clone())
        };
        Ok(Self { layout, store })
    }

    pub(super) fn of_dataset(dataset: &Dataset) -> Result<Self> {
        h5::check_written(dataset)?;
        Ok(Self {
            layout: Layout::of(&dataset.shape())?,
            store: Store::Hdf5(dataset.clone()),
        })
    }

    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// Returns how many numbers each row has.
    pub fn width(&self) -> usize {
        self.layout.width
    }

    /// Reads the numbers at these `places` in each of some `rows`, a row's together.
    pub fn read(&self, rows: Range<usize>, places: &[usize]) -> Result<Vec<f32>> {
        if self.layout.is_transposed {
            let runs = places.iter().map(|&place| self.read_place(&rows, place));
            return Ok(interleaved(runs.collect::<Result<_>>()?));
        }

        let width = self.width();
        let values = self.read_whole_rows(&rows)?;
        if places.iter().copied().eq(0..width) {
            return Ok(values);
        }
        let mut chosen = Vec::with_capacity(rows.len() * places.len());
        for row in values.chunks_exact(width) {
            chosen.extend(places.iter().map(|&place| row[place]));
        }
        Ok(chosen)
    }

    fn read_whole_rows(&self, rows: &Range<usize>) -> Result<Vec<f32>> {
        let run = rows.start * self.width()..rows.end * self.width();
        match &self.store {
            Store::Memory(values) => Ok(values[run].to_vec()),
            Store::Npy(array) => array.read_run(run),
            Store::Hdf5(dataset) if dataset.ndim() == 1 => {
                h5::read_part(dataset, Selection::from(rows.clone()))
            }
            Store::Hdf5(dataset) => h5::read_part(dataset, Selection::from((rows.clone(), ..))),
        }
    }

    /// Reads one number of each row, from a transposed store.
    fn read_place(&self, rows: &Range<usize>, place: usize) -> Result<Vec<f32>> {
        let first = place * self.rows();
        let run = first + rows.start..first + rows.end;
        match &self.store {
            Store::Memory(values) => Ok(values[run].to_vec()),
            Store::Npy(array) => array.read_run(run),
            Store::Hdf5(dataset) => h5::read_part(dataset, Selection::from((place, rows.clone()))),
        }
    }
}

/// Joins runs of equal length into rows that have a number from each.
pub(super) fn interleaved(runs: Vec<Vec<f32>>) -> Vec<f32> {
    let rows = runs.first().map_or(0, Vec::len);
    let mut values = vec![0.0; rows * runs.len()];
    for (place, run) in runs.iter().enumerate() {
        for (row, &value) in values.chunks_exact_mut(runs.len()).zip(run) {
            row[place] = value;
        }
    }
    values
}
