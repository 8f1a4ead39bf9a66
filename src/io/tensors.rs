//! Named f32 arrays with a JSON note, in the safetensors format.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

use super::atomic::Output;
use super::{FORMAT_VERSION, PROGRAM, check_format_version, in_file};

pub struct NamedArray<'a> {
    pub name: String,
    pub shape: &'a [usize],
    pub values: &'a [f32],
}

pub fn write(path: &Path, arrays: &[NamedArray], note: &impl serde::Serialize) -> Result<()> {
    write_to(Output::new(path, true), arrays, note)
}

pub fn write_to(output: Output, arrays: &[NamedArray], note: &impl serde::Serialize) -> Result<()> {
    let views = arrays.iter().map(|array| {
        Ok((
            &array.name,
            TensorView::new(
                Dtype::F32,
                array.shape.to_vec(),
                bytemuck::cast_slice(array.values),
            )?,
        ))
    });
    let metadata = [
        ("format_version", FORMAT_VERSION.to_string()),
        ("program", PROGRAM.to_owned()),
        ("note", serde_json::to_string(note)?),
    ];
    let metadata = HashMap::from(metadata.map(|(key, value)| (key.to_owned(), value)));
    let bytes = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(metadata))?;
    output
        .write_with(|path| Ok(std::fs::write(path, bytes)?))
        .map(drop)
}

/// Copies an array out by its name and shape.
pub type Copier<'a> = &'a dyn Fn(&str, &[usize], &mut [f32]) -> Result<()>;

/// Lets `read` take the arrays that it needs, and returns the note as `read` leaves it.
pub fn read<Note: serde::de::DeserializeOwned>(
    path: &Path,
    read: impl FnOnce(&mut Note, Copier) -> Result<()>,
) -> Result<Note> {
    in_file(path, || {
        let bytes = std::fs::read(path)?;
        let (_, header) =
            SafeTensors::read_metadata(&bytes).context("the file is damaged or truncated")?;
        let entry = |key: &str| {
            header
                .metadata()
                .as_ref()
                .and_then(|entries| entries.get(key))
                .context("cosmoflow did not write this file")
        };
        check_format_version(entry("format_version")?.parse()?)?;
        let arrays = SafeTensors::deserialize(&bytes)?;
        let mut note = serde_json::from_str(entry("note")?)?;
        read(&mut note, &|name, shape, values| {
            let array = arrays.tensor(name)?;
            ensure!(
                array.dtype() == Dtype::F32 && array.shape() == shape,
                "{name} has shape {:?}, but the run's config needs {shape:?}",
                array.shape()
            );
            bytemuck::cast_slice_mut(values).copy_from_slice(array.data());
            Ok(())
        })?;
        Ok(note)
    })
}
