//! Grids a tree of snapshots, one folder for each simulation, into pair files that are then reused.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{DataConfig, check_lattice, grid_snapshot};
use crate::io::fields::{Entry, Role, first_difference, write_fields};
use crate::io::snapshot::{Header, Snapshot, piece_number};
use crate::io::{Attribute, effect_attributes, in_file};
use crate::mesh::{Effects, View, is_start};
use crate::progress::{Progress, Silent};
use crate::random::Stream;

pub(super) fn cached_pairs(
    config: &DataConfig,
    folders: &BTreeMap<u64, PathBuf>,
    progress: &dyn Progress,
) -> Result<BTreeMap<u64, PathBuf>> {
    let tree = config.path.canonicalize()?;
    // The hash keeps apart trees whose folders share a name, and one tree's different effects.
    let effects = config.effects();
    let seen_as = if effects == Effects::default() { String::new() } else { effects.to_string() };
    let hash = Stream::new(0).named(&tree.to_string_lossy()).named(&seen_as).key();
    let name = tree.file_name().unwrap_or_default().to_string_lossy();
    let cache = config.cache.join(format!("{name}-{hash:08x}-z{}-{}", config.redshift, config.grid));

    let (mut pairs, mut missing, mut purged) = (BTreeMap::new(), Vec::new(), 0);
    for (&id, folder) in folders {
        let (files, path) = (hdf5_files(folder)?, cache.join(format!("{id}.h5")));
        let settings = [
            ("origin", Attribute::text(format!("N-body snapshots in {}", tree.display()))),
            ("fingerprint", Attribute::Count(fingerprint(&files)?)),
        ];
        let settings = [&settings[..], &effect_attributes(effects)].concat();
        if !path.exists() || first_difference(&path, &settings)?.is_some() {
            match find_snapshots(folder, &files, config.redshift) {
                Ok(snapshots) => {
                    in_file(folder, || check_lattice(&snapshots[0].header, config.grid))?;
                    missing.push((id, snapshots, path.clone(), settings));
                }
                // Snapshots are often deleted once they are gridded.
                Err(_) if path.exists() => purged += 1,
                Err(error) => return Err(error),
            }
        }
        pairs.insert(id, path);
    }

    progress.note(&format!("grids of these snapshots are kept in {}", cache.display()));
    if purged > 0 {
        progress.note(&format!("{purged} simulations no longer have whole snapshots, so their earlier grids are used"));
    }
    if !missing.is_empty() {
        progress.begin("gridding snapshots", pairs.len() - missing.len(), pairs.len());
    }
    for (id, snapshots, path, settings) in missing {
        let mut fields = Vec::new();
        for (snapshot, role) in snapshots.iter().zip([Role::Target, Role::Observation]) {
            let box_size = (snapshot.header.box_size(Some(config.box_size)))
                .with_context(|| format!("{}: if its lengths are in Mpc/h, set data.box_size", tree.display()))?;
            let effects = if role == Role::Observation { effects } else { Effects::default() };
            let (view, stream) = (View { effects, ..View::usual(snapshot.header.redshift) }, Stream::new(id));
            fields.push((role.dataset(), grid_snapshot(snapshot, config.grid, view, box_size, stream, &Silent)?, view));
        }
        let entries: Vec<_> = fields.iter().map(|&(name, ref field, view)| Entry { name, field, view }).collect();
        write_fields(&path, &entries, &settings)?;
        progress.advance(1);
    }
    Ok(pairs)
}

/// Those in a simulation's folder and in the folders directly under it.
fn hdf5_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    let files = glob::glob(&format!("{folder}/*.hdf5"))?.chain(glob::glob(&format!("{folder}/*/*.hdf5"))?);
    Ok(files.collect::<Result<_, _>>()?)
}

/// Changes when any of the files is replaced.
fn fingerprint(files: &[PathBuf]) -> Result<u64> {
    let add = |stream: Stream, path: &PathBuf| {
        in_file(path, || {
            Ok(path
                .metadata()
                .map(|file| stream.at(file.len()).at(file.mtime() as u64).at(file.mtime_nsec() as u64))?)
        })
    };
    Ok(files.iter().try_fold(Stream::new(0), add)?.key().into())
}

/// The start and the observation, told by their headers: a snapshot's number differs between suites.
fn find_snapshots(folder: &Path, files: &[PathBuf], observed_redshift: f64) -> Result<[Snapshot; 2]> {
    let (mut found, mut contents) = (Vec::new(), Vec::new());
    let mut seen = std::collections::HashSet::new();
    for path in files
        .iter()
        .filter(|path| piece_number(path).is_none() || seen.insert(path.with_extension("").with_extension("")))
    {
        match Header::read(path) {
            Ok(header) => {
                contents.push(format!("{} (z = {:.2})", path.display(), header.redshift));
                found.push((header.redshift, path));
            }
            // Other products may lie beside the snapshots; this matters only if a snapshot is lacking.
            Err(error) => contents.push(format!("{error:#}")),
        }
    }
    let lacking = |what: &str| {
        format!("{}: there is no HDF5 snapshot {what}. Found: [{}]", folder.display(), contents.join("; "))
    };
    let start = found.iter().filter(|(z, _)| is_start(*z)).max_by(|a, b| a.0.total_cmp(&b.0));
    let observed = found.iter().find(|(z, _)| (z - observed_redshift).abs() < 0.01);
    Ok([
        Snapshot::open(start.with_context(|| lacking("of the initial conditions"))?.1)?,
        Snapshot::open(observed.with_context(|| lacking(&format!("at z = {observed_redshift}")))?.1)?,
    ])
}
