//! The fields that a pattern such as `z0_{id}.npy` names, by simulation number.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::grid::BoxSize;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Role, dataset_names};

/// What stands for the simulation's number in a pattern.
pub(super) const ID: &str = "{id}";

type FieldsById = BTreeMap<u64, FieldAddress>;

/// Finds a pattern's fields. `{id}` stands in the path or in a dataset's name. Without it the file
/// is a stack, whose row i is simulation i.
pub(super) fn fields(folder: &Path, pattern: &str, role: Role) -> Result<FieldsById> {
    let relative = FieldAddress::parse(pattern);
    let in_folder = FieldAddress {
        path: folder.join(&relative.path),
        ..relative.clone()
    };

    let found = if relative.path.to_string_lossy().contains(ID) {
        in_numbered_files(folder, &relative)?
    } else if let Some(datasets) = &relative.dataset
        && datasets.contains(ID)
    {
        in_numbered_datasets(&in_folder, datasets)?
    } else {
        in_stack(&in_folder, role)?
    };
    ensure!(
        !found.is_empty(),
        "{in_folder}: no file matches this pattern"
    );
    Ok(found)
}

fn in_numbered_files(folder: &Path, pattern: &FieldAddress) -> Result<FieldsById> {
    let mut found = BTreeMap::new();
    for (id, path) in numbered(folder, &pattern.path.to_string_lossy())? {
        let dataset = pattern.dataset.as_ref();
        let address = FieldAddress {
            path,
            dataset: dataset.map(|name| name.replace(ID, &id.to_string())),
            index: pattern.index,
        };
        found.insert(id, address);
    }
    Ok(found)
}

fn in_numbered_datasets(file: &FieldAddress, pattern: &str) -> Result<FieldsById> {
    let names = dataset_names(&file.path)?;
    let mut found = BTreeMap::new();
    for (id, name) in by_number(names, pattern.trim_start_matches('/'))? {
        let address = FieldAddress {
            dataset: Some(name),
            ..file.clone()
        };
        found.insert(id, address);
    }
    Ok(found)
}

fn in_stack(stack: &FieldAddress, role: Role) -> Result<FieldsById> {
    // Only the count is wanted here, so any box size will do.
    let any_box = BoxRule::or(BoxSize::QUIJOTE);
    let count = FieldStack::open(stack, role.dataset(), any_box)?.count;
    ensure!(
        count > 1,
        "{stack}: this is one field, not a stack; put {ID} where the simulation's number goes"
    );

    let address = |row: usize| FieldAddress {
        index: Some(row),
        ..stack.clone()
    };
    Ok((0..count).map(|row| (row as u64, address(row))).collect())
}

/// Finds the paths under `folder` that match `pattern`, where each `{id}` is the same number,
/// padded or not.
pub fn numbered(folder: &Path, pattern: &str) -> Result<BTreeMap<u64, PathBuf>> {
    let absolute = std::path::absolute(folder.join(pattern))?;
    let tidied: PathBuf = absolute.components().collect();
    let pattern = tidied.to_string_lossy();

    let literals: Vec<String> = pattern.split(ID).map(glob::Pattern::escape).collect();
    let mut paths = Vec::new();
    for path in glob::glob(&literals.join("[0-9]*"))? {
        paths.push(path?.to_string_lossy().into_owned());
    }

    let found = by_number(paths, &pattern)?.into_iter();
    Ok(found.map(|(id, path)| (id, path.into())).collect())
}

/// Keeps the names that match `pattern`, no two of which may have the same number.
fn by_number(names: Vec<String>, pattern: &str) -> Result<BTreeMap<u64, String>> {
    let mut found = BTreeMap::new();
    for name in names {
        let Some(id) = number_in(&name, pattern) else {
            continue;
        };
        if let Some(other) = found.get(&id) {
            bail!("{other} and {name} are both simulation {id}");
        }
        found.insert(id, name);
    }
    Ok(found)
}

/// Returns the number that `name` has in the place of every `{id}`, if it matches `pattern`.
fn number_in(name: &str, pattern: &str) -> Option<u64> {
    let mut literals = pattern.split(ID);
    let mut rest = name.strip_prefix(literals.next()?)?;
    let mut id = None;
    for literal in literals {
        let after_digits = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = rest[..rest.len() - after_digits.len()].parse().ok()?;
        if id.is_some_and(|earlier| earlier != number) {
            return None;
        }
        id = Some(number);
        rest = after_digits.strip_prefix(literal)?;
    }
    id.filter(|_| rest.is_empty())
}
