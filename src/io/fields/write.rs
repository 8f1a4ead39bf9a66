//! Our own files of fields.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use anyhow::Result;
use ndarray::ArrayView3;
use ndarray_npy::WriteNpyExt;

use crate::grid::{Field, View};
use crate::io::atomic::Output;
use crate::io::{Attribute, Format, h5, in_file};

/// Writes fields of one box to one file, with `settings` as its attributes. A single field may
/// go to a `.npy` file, which has no place for them.
pub fn write_fields(
    output: Output,
    entries: &[Entry],
    settings: &[(&str, Attribute)],
) -> Result<()> {
    if let [entry] = entries
        && Format::of(output.path) == Some(Format::Npy)
    {
        return write_npy(output, entry.field);
    }
    h5::write(output, entries[0].field.box_size(), settings, |file| {
        for entry in entries {
            entry.write(file)?;
        }
        Ok(())
    })?;
    Ok(())
}

/// Writes a field's values as a NumPy cube of float32.
pub fn write_npy(output: Output, field: &Field) -> Result<()> {
    let cube = ArrayView3::from_shape([field.grid(); 3], field.values())?;
    let write = |path: &Path| Ok(cube.write_npy(BufWriter::new(File::create(path)?))?);
    output.holding(&[Format::Npy])?.write_with(write)?;
    Ok(())
}

/// A field to be written as the dataset `name`.
pub struct Entry<'a> {
    pub name: &'a str,
    pub field: &'a Field,
    pub view: View,
}

impl Entry<'_> {
    pub(in crate::io) fn write(&self, file: &hdf5::File) -> Result<()> {
        let dataset = h5::write_cube(file, self.name, self.field.grid(), self.field.values())?;
        Attribute::Number(self.view.redshift).write(&dataset, "redshift")?;
        Attribute::text(self.view.scheme.name()).write(&dataset, "mas")
    }
}

/// Returns the name of the first of `settings` that the file does not record with that value.
pub fn first_difference<'a>(
    path: &Path,
    settings: &[(&'a str, Attribute)],
) -> Result<Option<&'a str>> {
    let file = in_file(path, || h5::open(path))?;
    for (name, value) in settings {
        if !value.is_recorded(&file, name) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
