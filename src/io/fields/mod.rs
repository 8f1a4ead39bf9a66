//! Density fields in `.npy`, `.npz` and HDF5 files. Every command reads them through here.

mod address;
mod file_name;
mod labels;
mod npy;
mod quantity;
mod store;
mod write;

use std::path::Path;

pub use address::{CONTAINERS, FieldAddress};
use anyhow::{Context, Result, ensure};
pub use file_name::{has_older_name, redshift_in, starts_as_a_decimal};
use store::Store;
pub use write::{Entry, first_difference, write_fields};

use super::in_file;
pub use super::provenance::Provenance;
use crate::grid::{BoxSize, Field};
use crate::runtime::memory::check_cube;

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

/// Where a file's box size comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct BoxRule {
    /// What the user said. A file that records another size is an error.
    pub stated: Option<BoxSize>,
    /// Used when neither the user nor the file gives one.
    pub fallback: Option<BoxSize>,
}

impl BoxRule {
    pub fn or(fallback: BoxSize) -> Self {
        Self {
            stated: None,
            fallback: Some(fallback),
        }
    }

    pub(super) fn hint(self) -> Option<BoxSize> {
        self.stated.or(self.fallback)
    }

    pub(super) fn apply(self, recorded: Option<BoxSize>) -> Result<BoxSize> {
        if let (Some(recorded), Some(stated)) = (recorded, self.stated) {
            ensure!(
                recorded.matches(stated),
                "the file records a box of {recorded}, but --box-size says {stated}"
            );
        }
        recorded
            .or(self.hint())
            .context("the file does not record its box size; pass --box-size, in Mpc/h")
    }
}

/// A cube, or a stack of cubes along a leading axis, which are read one at a time.
pub struct FieldStack {
    address: FieldAddress,
    store: Store,
    pub count: usize,
    pub grid: usize,
    pub box_size: BoxSize,
    pub provenance: Provenance,
}

impl FieldStack {
    /// `preferred` names the dataset to take when the address gives none and there are several.
    pub fn open(address: &FieldAddress, preferred: &str, box_rule: BoxRule) -> Result<Self> {
        in_file(&address.path, || {
            let (store, mut labels) =
                Store::open(&address.path, address.dataset.as_deref(), preferred)?;
            let (mut count, grid) = store.cubes()?;
            if let Some(index) = address.index {
                ensure!(
                    index < count,
                    "there is no field [{index}]: the file holds {count}, numbered from 0"
                );
                labels.keep_row(index, count);
                count = 1;
            }
            for role in [Role::Observation, Role::Target] {
                if store.is_named(role.dataset())
                    || preferred == role.dataset() && address.dataset.is_some()
                {
                    labels.drop_partners(role);
                }
            }
            let mut provenance = labels.provenance()?;
            let box_size = box_rule.apply(labels.box_size(
                grid,
                box_rule.hint(),
                &mut provenance.remarks,
            )?)?;
            Ok(Self {
                address: address.clone(),
                store,
                count,
                grid,
                box_size,
                provenance,
            })
        })
    }

    /// The values as they are stored.
    pub fn read(&self, index: usize) -> Result<Field> {
        let read = || {
            check_cube(self.grid, 4.0, "this field", "use a coarser grid")?;
            Field::new(
                self.store.read(self.address.index.unwrap_or(index))?,
                self.grid,
                self.box_size,
            )
        };
        read().with_context(|| self.address.to_string())
    }

    /// Its one field, as δ. The provenance's remarks tell of any conversion.
    pub fn into_overdensity(self) -> Result<(Field, Provenance)> {
        let (address, count) = (&self.address, self.count);
        ensure!(
            count == 1,
            "{address}: expected one field, but it holds a stack of {count}; pick one as {address}[0]"
        );
        let (mut values, mut provenance) = (self.read(0)?.into_values(), self.provenance);
        let field = quantity::make_overdensity(&mut values, &mut provenance)
            .and_then(|()| Field::new(values, self.grid, self.box_size));
        Ok((field.with_context(|| address.to_string())?, provenance))
    }
}

pub fn read_field(
    address: &FieldAddress,
    role: Role,
    box_rule: BoxRule,
) -> Result<(Field, Provenance)> {
    FieldStack::open(address, role.dataset(), box_rule)?.into_overdensity()
}

/// Of an HDF5 or `.npz` file.
pub fn dataset_names(path: &Path) -> Result<Vec<String>> {
    in_file(path, || Store::names(path))
}
