//! Density fields in `.npy` and HDF5 files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::npy::{self, Npy};
pub use super::provenance::Provenance;
use super::{Attribute, atomic, h5, in_file};
use crate::field::{BoxSize, Field, MAX_GRID};
use crate::mesh::View;

/// `file`, or `file.h5:dataset`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldAddress {
    pub path: PathBuf,
    pub dataset: Option<String>,
}

impl FieldAddress {
    pub fn whole_file(path: &Path) -> Self {
        Self { path: path.to_owned(), dataset: None }
    }

    /// A colon starts a dataset's name only straight after an HDF5 extension, so paths may hold colons.
    pub fn parse(text: &str) -> Self {
        let is_hdf5 = |path: &str| {
            [".h5", ".hdf5", ".hdf", ".he5"].iter().any(|extension| path.to_lowercase().ends_with(extension))
        };
        match text.rsplit_once(':').filter(|(path, _)| is_hdf5(path)) {
            Some((path, dataset)) => Self { path: path.into(), dataset: Some(dataset.to_owned()) },
            None => Self::whole_file(Path::new(text)),
        }
    }
}

impl std::fmt::Display for FieldAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.dataset.iter().try_for_each(|dataset| write!(f, ":{dataset}"))
    }
}

/// What a field is wanted for, which picks its dataset in our own pair files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Observation,
    Target,
    Any,
}

impl Role {
    pub fn dataset(self) -> &'static str {
        match self {
            Self::Observation => "z0",
            Self::Target => "z127",
            Self::Any => "delta",
        }
    }
}

/// Where a field's box size comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct BoxRule {
    /// What the user said. A file that records another size is an error.
    pub stated: Option<BoxSize>,
    /// Used when neither the user nor the file gives one.
    pub fallback: Option<BoxSize>,
}

impl BoxRule {
    pub fn or(fallback: BoxSize) -> Self {
        Self { stated: None, fallback: Some(fallback) }
    }

    fn apply(self, recorded: Option<f64>) -> Result<BoxSize> {
        let recorded = recorded.map(BoxSize::new).transpose()?;
        if let (Some(recorded), Some(stated)) = (recorded, self.stated) {
            ensure!(recorded.matches(stated), "the file records a box of {recorded}, but --box-size says {stated}");
        }
        recorded
            .or(self.stated)
            .or(self.fallback)
            .context("the file does not record its box size; pass --box-size, in Mpc/h")
    }
}

/// A cube, or a stack of cubes along a leading axis, of which HDF5 ones are read one at a time.
pub struct FieldStack {
    address: FieldAddress,
    store: Store,
    pub count: usize,
    pub grid: usize,
    pub box_size: BoxSize,
    pub provenance: Provenance,
}

enum Store {
    Memory(Vec<f32>),
    Hdf5(hdf5::Dataset),
}

impl FieldStack {
    /// `preferred` names the dataset to take when the address gives none and there are several.
    pub fn open(address: &FieldAddress, preferred: &str, box_rule: BoxRule) -> Result<Self> {
        let (path, address) = (&address.path, address.clone());
        in_file(path, || {
            let signature = h5::signature(path)?;
            if signature == npy::SIGNATURE {
                let array = Npy::inspect(path)?;
                let ((count, grid), box_size) = (cubes_in(&array.shape)?, box_rule.apply(None)?);
                let store = Store::Memory(array.read(path)?);
                return Ok(Self { address, store, count, grid, box_size, provenance: Provenance::default() });
            }
            ensure!(signature == h5::SIGNATURE, "a field must be a .npy or an HDF5 file, and this is neither");
            let file = h5::open(path)?;
            let dataset = choose_dataset(&file, address.dataset.as_deref(), preferred)?;
            let (count, grid) = cubes_in(&dataset.shape())?;
            let provenance = Provenance::read(&file, &dataset)?;
            let box_size =
                box_rule.apply(h5::number(&dataset, "box_size").or_else(|| h5::number(&file, "box_size")))?;
            Ok(Self { address, store: Store::Hdf5(dataset), count, grid, box_size, provenance })
        })
    }

    pub fn read(&self, index: usize) -> Result<Field> {
        let read = || {
            let cells = self.grid.pow(3);
            let values = match &self.store {
                Store::Memory(values) => values[index * cells..][..cells].to_vec(),
                Store::Hdf5(dataset) if self.count == 1 => dataset.read_raw()?,
                Store::Hdf5(dataset) => {
                    dataset.read_slice::<f32, _, ndarray::Ix3>((index, .., .., ..))?.into_raw_vec_and_offset().0
                }
            };
            Field::new(values, self.grid, self.box_size)
        };
        read().with_context(|| self.address.to_string())
    }
}

pub fn read_field(address: &FieldAddress, role: Role, box_rule: BoxRule) -> Result<(Field, Provenance)> {
    let stack = FieldStack::open(address, role.dataset(), box_rule)?;
    ensure!(stack.count == 1, "{address}: expected one field, but it holds a stack of {}", stack.count);
    Ok((stack.read(0)?, stack.provenance))
}

/// The number of cubes in an array of this shape, and their side.
fn cubes_in(shape: &[usize]) -> Result<(usize, usize)> {
    let (count, [nx, ny, nz]) = match *shape {
        [nx, ny, nz] => (1, [nx, ny, nz]),
        [count, nx, ny, nz] if count > 0 => (count, [nx, ny, nz]),
        _ => bail!("expected a cube with three axes, but the array's shape is {shape:?}"),
    };
    ensure!(nx == ny && ny == nz, "the field is not cubic: its shape is {shape:?}");
    ensure!((2..=MAX_GRID).contains(&nx), "the grid is {nx}³, and must be from 2³ to {MAX_GRID}³");
    Ok((count, nx))
}

fn choose_dataset(file: &hdf5::File, named: Option<&str>, preferred: &str) -> Result<hdf5::Dataset> {
    if let Ok(dataset) = file.dataset(named.unwrap_or(preferred)) {
        return Ok(dataset);
    }
    let mut datasets = file.datasets()?;
    let describe =
        |dataset: &hdf5::Dataset| format!("{} {:?}", dataset.name().trim_start_matches('/'), dataset.shape());
    let contents = datasets.iter().map(describe).collect::<Vec<_>>().join(", ");
    if let Some(name) = named {
        bail!("there is no dataset `{name}`; the file holds: {contents}");
    }
    ensure!(!file.link_exists("PartType1"), "this is a particle snapshot; make a field of it with `cosmoflow grid`");
    if datasets.len() > 1 {
        datasets.retain(|dataset| dataset.ndim() >= 3);
    }
    ensure!(
        datasets.len() == 1,
        "cannot tell which dataset is the field; name it as file.h5:dataset. The file holds: {contents}"
    );
    Ok(datasets.remove(0))
}

/// A field to be written as the dataset `name`.
pub struct Entry<'a> {
    pub name: &'a str,
    pub field: &'a Field,
    pub view: View,
}

impl Entry<'_> {
    pub(super) fn write(&self, file: &hdf5::File) -> Result<()> {
        let dataset = h5::write_cube(file, self.name, self.field.grid(), self.field.values())?;
        Attribute::Number(self.view.redshift).write(&dataset, "redshift")?;
        Attribute::text(self.view.scheme.name()).write(&dataset, "mas")
    }
}

pub fn write_fields(path: &Path, entries: &[Entry], settings: &[(&str, Attribute)]) -> Result<()> {
    atomic::write_with(path, |path| {
        let file = h5::create(path, entries[0].field.box_size(), settings)?;
        entries.iter().try_for_each(|entry| entry.write(&file))?;
        Ok(file.close()?)
    })
}

/// The first of `settings` that the file does not record with that value.
pub fn first_difference<'a>(path: &Path, settings: &[(&'a str, Attribute)]) -> Result<Option<&'a str>> {
    let file = in_file(path, || h5::open(path))?;
    Ok(settings.iter().find(|(name, value)| !value.is_recorded(&file, name)).map(|(name, _)| *name))
}
