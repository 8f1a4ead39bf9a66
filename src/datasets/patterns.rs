//! The fields that a pattern names, by simulation number.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::grid::BoxSize;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Role, dataset_names};

pub(super) const ID: &str = "{id}";

/// `{id}` stands in the path or in a dataset's name. Without it the file is a stack, whose row i is simulation i.
pub(super) fn fields(
    folder: &Path,
    pattern: &str,
    role: Role,
) -> Result<BTreeMap<u64, FieldAddress>> {
    let address = FieldAddress::parse(pattern);
    let (files, whole) = (
        address.path.to_string_lossy(),
        FieldAddress {
            path: folder.join(&address.path),
            ..address.clone()
        },
    );
    let found: BTreeMap<_, _> = match &address.dataset {
        _ if files.contains(ID) => {
            let at = |(id, path): (u64, _)| {
                let dataset = address
                    .dataset
                    .as_ref()
                    .map(|name| name.replace(ID, &id.to_string()));
                (
                    id,
                    FieldAddress {
                        path,
                        dataset,
                        index: address.index,
                    },
                )
            };
            numbered(folder, &files)?.into_iter().map(at).collect()
        }
        Some(datasets) if datasets.contains(ID) => {
            let literals: Vec<&str> = datasets.trim_start_matches('/').split(ID).collect();
            let at = |(id, name): (u64, String)| {
                (
                    id,
                    FieldAddress {
                        dataset: Some(name),
                        ..whole.clone()
                    },
                )
            };
            by_number(dataset_names(&whole.path)?, &literals)?
                .into_iter()
                .map(at)
                .collect()
        }
        _ => {
            let count =
                FieldStack::open(&whole, role.dataset(), BoxRule::or(BoxSize::QUIJOTE))?.count;
            ensure!(
                count > 1,
                "{whole}: this is one field, not a stack; put {ID} where the simulation's number goes"
            );
            (0..count)
                .map(|row| {
                    (
                        row as u64,
                        FieldAddress {
                            index: Some(row),
                            ..whole.clone()
                        },
                    )
                })
                .collect()
        }
    };
    ensure!(!found.is_empty(), "{whole}: no file matches this pattern");
    Ok(found)
}

/// The paths under `folder` that match `pattern`, where each `{id}` is the same number, padded or not.
pub fn numbered(folder: &Path, pattern: &str) -> Result<BTreeMap<u64, PathBuf>> {
    let in_folder = std::path::absolute(folder.join(pattern))?
        .components()
        .collect::<PathBuf>();
    let in_folder = in_folder.to_string_lossy();
    let literals: Vec<&str> = in_folder.split(ID).collect();
    let wildcard = literals
        .iter()
        .map(|text| glob::Pattern::escape(text))
        .collect::<Vec<_>>()
        .join("[0-9]*");
    let paths = glob::glob(&wildcard)?.map(|path| Ok(path?.to_string_lossy().into_owned()));
    Ok(by_number(paths.collect::<Result<_>>()?, &literals)?
        .into_iter()
        .map(|(id, path)| (id, path.into()))
        .collect())
}

fn by_number(names: Vec<String>, literals: &[&str]) -> Result<BTreeMap<u64, String>> {
    let mut found = BTreeMap::new();
    for name in names {
        if let Some(id) = number_in(&name, literals)
            && let Some(other) = found.insert(id, name.clone())
        {
            bail!("{other} and {name} are both simulation {id}");
        }
    }
    Ok(found)
}

fn number_in(path: &str, literals: &[&str]) -> Option<u64> {
    let (mut rest, mut id) = (path.strip_prefix(literals[0])?, None);
    for literal in &literals[1..] {
        let (digits, after) = rest.split_at(
            rest.find(|c: char| !c.is_ascii_digit())
                .unwrap_or(rest.len()),
        );
        let number = digits.parse().ok()?;
        rest = after
            .strip_prefix(literal)
            .filter(|_| *id.get_or_insert(number) == number)?;
    }
    id.filter(|_| rest.is_empty())
}
