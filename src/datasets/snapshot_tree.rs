//! Grids a tree of snapshots, one folder for each simulation, into pair files that are then reused.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::patterns::{ID, numbered};
use super::{DataConfig, Gridding, detour};
use crate::grid::{BoxSize, Effects, View, is_start};
use crate::io::atomic::Output;
use crate::io::fields::{BoxRule, Entry, Role, first_difference, write_fields};
use crate::io::snapshot::{Piece, Request, Snapshot, sibling};
use crate::io::{Attribute, effect_attributes, in_file};
use crate::runtime::progress::{Progress, Silent};
use crate::runtime::random::Stream;
use crate::runtime::ranks::{self, Part};

/// Whether these numbered folders hold snapshots, or did when they were gridded.
pub(super) fn is_tree(config: &DataConfig, folders: &BTreeMap<u64, PathBuf>) -> Result<bool> {
    let has_snapshot = |folder: &PathBuf| {
        files_near(folder).is_ok_and(|files| files.iter().any(|path| Piece::seems_a_snapshot(path)))
    };
    Ok(!folders.is_empty()
        && (cache_folder(config)?.exists() || folders.values().take(8).any(has_snapshot)))
}

/// The pair files, which the ranks make between them.
pub(super) fn cached_pairs(
    config: &DataConfig,
    folders: &BTreeMap<u64, PathBuf>,
    progress: &dyn Progress,
) -> Result<BTreeMap<u64, PathBuf>> {
    let (cache, _) = grid_tree(config, Part::WHOLE, progress)?;
    Ok(folders
        .keys()
        .map(|&id| (id, cache.join(format!("{id}.h5"))))
        .collect())
}

pub(super) fn simulations(config: &DataConfig) -> Result<BTreeMap<u64, PathBuf>> {
    let mut folders = numbered(&config.path, ID)?;
    folders.retain(|_, path| path.is_dir());
    Ok(folders)
}

/// Grids this `part` of the simulations. Returns the folder of pair files, and how many the whole tree has.
pub fn grid_tree(
    config: &DataConfig,
    part: Part,
    progress: &dyn Progress,
) -> Result<(PathBuf, usize)> {
    let (folders, part) = (simulations(config)?, part.of_this_rank());
    ensure!(
        !folders.is_empty(),
        "{}: there are no numbered folders of snapshots here; set data.path to the one that holds 0/, 1/ and so on",
        config.path.display()
    );
    let own = Vec::from_iter(
        folders
            .iter()
            .enumerate()
            .filter(|(index, _)| part.has(*index))
            .map(|(_, own)| own),
    );
    let purged = ranks::apart(|| grid_simulations(config, &own, progress))?;
    let purged: usize = ranks::gather(ranks::count(), |_| Ok(purged))?.iter().sum();
    if purged > 0 {
        progress.note(&format!(
            "{purged} simulations no longer have whole snapshots, so their earlier grids are used"
        ));
    }
    Ok((cache_folder(config)?, folders.len()))
}

/// Returns how many have lost their snapshots.
fn grid_simulations(
    config: &DataConfig,
    folders: &[(&u64, &PathBuf)],
    progress: &dyn Progress,
) -> Result<usize> {
    let (tree, cache) = (config.path.canonicalize()?, cache_folder(config)?);
    let types = config.types.clone().unwrap_or_default();
    let request = Request {
        types,
        box_rule: BoxRule::or(config.box_size),
        ..Request::default()
    };
    let open = |name: &PathBuf| Snapshot::open(name, &request);

    let (mut missing, mut purged) = (Vec::new(), 0);
    for &(&id, folder) in folders {
        let (files, path) = (snapshot_files(folder)?, cache.join(format!("{id}.h5")));
        let settings = [
            (
                "origin",
                Attribute::text(format!("N-body snapshots in {}", tree.display())),
            ),
            ("fingerprint", Attribute::Count(fingerprint(&files)?)),
        ];
        let settings = [&settings[..], &effect_attributes(config.effects())].concat();
        // data.box_size can settle the unit of a snapshot that names none.
        let has_box = |size: BoxSize| {
            first_difference(&path, &[("box_size", Attribute::Number(size.mpc_per_h()))])
                .is_ok_and(|name| name.is_none())
        };
        let box_has_changed = || {
            let observed = || open(&find_snapshots(folder, &files, config.redshift).ok()?[1]).ok();
            !has_box(config.box_size)
                && observed().is_some_and(|snapshot| !has_box(snapshot.box_size))
        };
        if !path.exists() || first_difference(&path, &settings)?.is_some() || box_has_changed() {
            // Opening them all now finds a missing piece before hours of gridding.
            let found = find_snapshots(folder, &files, config.redshift);
            match found.and_then(|names| {
                names
                    .iter()
                    .try_for_each(|name| open(name).map(drop))
                    .map(|()| names)
            }) {
                Ok(names) => missing.push((id, names, path, settings)),
                // Snapshots are often deleted once they are gridded.
                Err(_) if path.exists() => purged += 1,
                Err(error) => return Err(error),
            }
        }
    }

    progress.note(&format!(
        "grids of these snapshots are kept in {}",
        cache.display()
    ));
    if !missing.is_empty() {
        progress.begin(
            "gridding snapshots",
            folders.len() - missing.len(),
            folders.len(),
        );
    }
    for (id, names, path, settings) in missing {
        let mut fields = Vec::new();
        let ways = [
            (Role::Target, config.target_mas, Effects::default()),
            (Role::Observation, config.mas, config.effects()),
        ];
        for (name, (role, scheme, effects)) in names.iter().zip(ways) {
            let snapshot = open(name)?;
            let usual = View::usual(snapshot.redshift);
            let (grid, view) = (
                config.grid,
                View {
                    scheme: scheme.unwrap_or(usual.scheme),
                    effects,
                    ..usual
                },
            );
            let gridding = Gridding {
                grid,
                view,
                through: detour(&snapshot, grid),
                stream: Stream::new(id),
            };
            fields.push((
                role.dataset(),
                in_file(name, || gridding.apply(&snapshot, &Silent))?,
                view,
            ));
        }
        let entries: Vec<_> = fields
            .iter()
            .map(|&(name, ref field, view)| Entry { name, field, view })
            .collect();
        write_fields(Output::new(&path, true), &entries, &settings)?;
        progress.advance(1);
    }
    Ok(purged)
}

/// The hash keeps apart trees whose folders share a name, and the different ways to see one tree.
fn cache_folder(config: &DataConfig) -> Result<PathBuf> {
    let tree = config.path.canonicalize()?;
    let choices = [
        Some(config.effects())
            .filter(|effects| *effects != Effects::default())
            .map(|effects| effects.to_string()),
        config.mas.map(|scheme| format!("mas {}", scheme.name())),
        config
            .target_mas
            .map(|scheme| format!("target {}", scheme.name())),
        config.types.clone().map(String::from),
    ];
    let hash = choices.iter().flatten().fold(
        Stream::new(0).named(&tree.to_string_lossy()),
        |hash, text| hash.named(text),
    );
    let name = tree.file_name().unwrap_or_default().to_string_lossy();
    Ok(config.cache.join(format!(
        "{name}-{:08x}-z{}-{}",
        hash.key(),
        config.redshift,
        config.grid
    )))
}

/// What lies in a folder and in the folders directly under it, without hidden files.
pub(super) fn files_near(folder: &Path) -> Result<Vec<PathBuf>> {
    let folder = glob::Pattern::escape(&std::path::absolute(folder)?.to_string_lossy());
    let paths = glob::glob(&format!("{folder}/[!.]*"))?
        .chain(glob::glob(&format!("{folder}/[!.]*/[!.]*"))?);
    Ok(paths.collect::<Result<_, _>>()?)
}

/// Every `.hdf5` file, and others by their content. One piece is looked at for all.
fn snapshot_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut files, mut verdicts) = (files_near(folder)?, HashMap::new());
    files.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "hdf5")
            || *verdicts
                .entry(sibling(path, 0).unwrap_or(path.clone()))
                .or_insert_with(|| Piece::seems_a_snapshot(path))
    });
    Ok(files)
}

/// Changes when any of the files is replaced.
fn fingerprint(files: &[PathBuf]) -> Result<u64> {
    let add = |stream: Stream, path: &PathBuf| {
        in_file(path, || {
            Ok(path.metadata().map(|file| {
                stream
                    .at(file.len())
                    .at(file.mtime() as u64)
                    .at(file.mtime_nsec() as u64)
            })?)
        })
    };
    Ok(files.iter().try_fold(Stream::new(0), add)?.key().into())
}

/// A piece of the start and one of the observation, told by their headers: a snapshot's number differs between suites.
fn find_snapshots(
    folder: &Path,
    files: &[PathBuf],
    observed_redshift: f64,
) -> Result<[PathBuf; 2]> {
    let (mut found, mut contents, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for path in files {
        if seen.contains(&sibling(path, 0)) {
            continue;
        }
        match Piece::open(path) {
            Ok(Piece { header, .. }) => {
                seen.extend(sibling(path, 0).filter(|_| !header.is_whole()).map(Some));
                contents.extend(
                    header
                        .redshift
                        .map(|z| format!("{} (z = {z:.2})", path.display())),
                );
                found.extend(header.redshift.map(|z| (z, path)));
            }
            // Other products may lie beside the snapshots; this matters only if a snapshot is lacking.
            Err(error) => contents.push(format!("{error:#}")),
        }
    }
    let lacking = |what: &str| {
        format!(
            "{}: there is no snapshot {what}. Found: [{}]",
            folder.display(),
            contents.join("; ")
        )
    };
    let start = found
        .iter()
        .filter(|(z, _)| is_start(*z))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let observed = found
        .iter()
        .find(|(z, _)| (z - observed_redshift).abs() < 0.01);
    Ok([
        start
            .with_context(|| lacking("of the initial conditions"))?
            .1
            .clone(),
        observed
            .with_context(|| lacking(&format!("at z = {observed_redshift}")))?
            .1
            .clone(),
    ])
}
