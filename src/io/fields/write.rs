//! Our own files of fields.

use std::path::Path;

use anyhow::Result;

use crate::grid::{Field, View};
use crate::io::atomic::Output;
use crate::io::{Attribute, h5, in_file};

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

pub fn write_fields(
    output: Output,
    entries: &[Entry],
    settings: &[(&str, Attribute)],
) -> Result<()> {
    let fill = |file: &hdf5::File| entries.iter().try_for_each(|entry| entry.write(file));
    h5::write(output, entries[0].field.box_size(), settings, fill).map(drop)
}

/// The first of `settings` that the file does not record with that value.
pub fn first_difference<'a>(
    path: &Path,
    settings: &[(&'a str, Attribute)],
) -> Result<Option<&'a str>> {
    let file = in_file(path, || h5::open(path))?;
    Ok(settings
        .iter()
        .find(|(name, value)| !value.is_recorded(&file, name))
        .map(|(name, _)| *name))
}
