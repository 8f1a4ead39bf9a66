//! Grids a tree of snapshots, one folder for each simulation, into pair files that are then reused.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::DataConfig;
use super::gridding::{Gridding, intermediate_grid};
use super::patterns::{ID, numbered};
use super::snapshot_choice::{Contents, Shortlist, name_within, only_one, open};
use crate::grid::{BoxSize, Field, View};
use crate::io::atomic::Output;
use crate::io::fields::{Entry, Role, first_difference, write_fields};
use crate::io::snapshot::{Piece, Snapshot, sibling};
use crate::io::{Attribute, effect_attributes, in_file};
use crate::runtime::progress::{Progress, Silent};
use crate::runtime::random::Stream;
use crate::runtime::ranks::{self, Part};

/// This many simulations are looked at to tell whether a folder is a tree of snapshots.
const FOLDERS_PROBED: usize = 8;

/// The attribute that counts the particles of the observed snapshot.
const PARTICLE_COUNT: &str = "particle_count";

/// Folders or files, by the number of their simulation.
type PathsById = BTreeMap<u64, PathBuf>;

/// Grids this `part` of the simulations. Returns the folder of pair files, and how many simulations
/// the whole tree has.
pub fn grid_tree(
    config: &DataConfig,
    part: Part,
    progress: &dyn Progress,
) -> Result<(PathBuf, usize)> {
    let folders = simulations(config)?;
    let total = folders.len();
    ensure!(
        total > 0,
        "{}: there are no numbered folders of snapshots here; set data.path to the one that holds \
         0/, 1/ and so on",
        config.path.display()
    );

    let part = part.of_this_rank();
    let own_folders: PathsById = folders
        .into_iter()
        .enumerate()
        .filter(|(index, _)| part.has(*index))
        .map(|(_, folder)| folder)
        .collect();
    let purged_here = ranks::apart(|| grid_simulations(config, &own_folders, progress))?;

    let purged_by_rank = ranks::gather(ranks::count(), |_| Ok(purged_here))?;
    let purged: usize = purged_by_rank.iter().sum();
    if purged > 0 {
        progress.note(&format!(
            "{purged} simulations no longer have whole snapshots, so their earlier grids are used"
        ));
    }
    Ok((cache_folder(config)?, total))
}

/// Finds the numbered folders in the config's folder.
pub(super) fn simulations(config: &DataConfig) -> Result<PathsById> {
    let mut folders = numbered(&config.path, ID)?;
    folders.retain(|_, path| path.is_dir());
    Ok(folders)
}

/// Tells whether these numbered folders hold snapshots, or did when they were gridded.
pub(super) fn is_tree(config: &DataConfig, folders: &PathsById) -> Result<bool> {
    if folders.is_empty() {
        return Ok(false);
    }
    let has_snapshot = |folder: &PathBuf| {
        let files = files_near(folder).unwrap_or_default();
        files.iter().any(|path| Piece::seems_a_snapshot(path))
    };
    Ok(cache_folder(config)?.exists() || folders.values().take(FOLDERS_PROBED).any(has_snapshot))
}

/// Returns the pair files, once the ranks have between them made any that are lacking.
pub(super) fn cached_pairs(
    config: &DataConfig,
    folders: &PathsById,
    progress: &dyn Progress,
) -> Result<PathsById> {
    let (cache, _) = grid_tree(config, Part::WHOLE, progress)?;
    let files = folders.keys().map(|&id| (id, pair_file(&cache, id)));
    Ok(files.collect())
}

fn pair_file(cache: &Path, id: u64) -> PathBuf {
    cache.join(format!("{id}.h5"))
}

/// Grids the simulations whose pair files are missing or stale. Returns how many of those have lost
/// their snapshots, and so keep their files.
fn grid_simulations(
    config: &DataConfig,
    folders: &PathsById,
    progress: &dyn Progress,
) -> Result<usize> {
    let cache = cache_folder(config)?;
    let tree = config.path.canonicalize()?;
    let origin = format!("N-body snapshots in {}", tree.display());

    let mut pending = Vec::new();
    let mut purged = 0;
    for (&id, folder) in folders {
        let simulation = Simulation::new(config, id, folder, &cache, &origin)?;
        if simulation.is_gridded()? {
            continue;
        }
        // Opening every snapshot now finds a missing piece before hours of gridding.
        match simulation.contents()?.shortlist() {
            Ok(shortlist) => pending.push((simulation, shortlist)),
            // Snapshots are often deleted once they are gridded.
            Err(_) if simulation.pair_file.exists() => purged += 1,
            Err(error) => return Err(error),
        }
    }

    progress.note(&format!(
        "grids of these snapshots are kept in {}",
        cache.display()
    ));
    if !pending.is_empty() {
        let done = folders.len() - pending.len();
        progress.begin("gridding snapshots", done, folders.len());
    }
    // A suite's folders are alike, so their snapshots are named only where the names change.
    let mut last_names = String::new();
    for (simulation, shortlist) in pending {
        let snapshots = simulation.choose(&shortlist)?;
        let names = simulation.describe(&snapshots)?;
        if names != last_names {
            progress.note(&format!("from simulation {} on, {names}", simulation.id));
            last_names = names;
        }
        simulation.write_pair(&snapshots)?;
        progress.advance(1);
    }
    Ok(purged)
}

/// One folder of a tree, and the pair file that is made from it.
struct Simulation<'a> {
    config: &'a DataConfig,
    id: u64,
    folder: &'a Path,
    /// The files that may be pieces of snapshots.
    files: Vec<PathBuf>,
    pair_file: PathBuf,
    /// What the pair file records if it is up to date.
    settings: Vec<(&'static str, Attribute)>,
}

/// A piece of each of the two snapshots that make a pair.
struct SnapshotPaths<'a> {
    start: &'a Path,
    observed: &'a Path,
    box_size: BoxSize,
}

impl<'a> Simulation<'a> {
    fn new(
        config: &'a DataConfig,
        id: u64,
        folder: &'a Path,
        cache: &Path,
        origin: &str,
    ) -> Result<Self> {
        let files = snapshot_files(folder)?;
        let mut settings = vec![
            ("origin", Attribute::text(origin)),
            ("fingerprint", Attribute::Count(fingerprint(&files)?)),
        ];
        settings.extend(effect_attributes(config.effects()));
        Ok(Self {
            config,
            id,
            folder,
            files,
            pair_file: pair_file(cache, id),
            settings,
        })
    }

    fn is_gridded(&self) -> Result<bool> {
        Ok(self.pair_file.exists()
            && first_difference(&self.pair_file, &self.settings)?.is_none()
            && !self.has_box_changed()
            && !self.may_be_of_wrong_snapshot()?)
    }

    /// Tells whether the pair file could be of a subsample or a backup. One without a count of its
    /// particles is from a release that chose snapshots by their redshifts alone.
    fn may_be_of_wrong_snapshot(&self) -> Result<bool> {
        // A missing count reads as zero.
        let no_count = (PARTICLE_COUNT, Attribute::Count(0));
        let lacks_count = first_difference(&self.pair_file, &[no_count])?.is_none();
        Ok(lacks_count && self.contents()?.has_rivals())
    }

    /// A change of data.box_size can change the box of a snapshot that names no unit.
    fn has_box_changed(&self) -> bool {
        if self.records_box(self.config.box_size) {
            return false;
        }
        self.contents()
            .and_then(|contents| contents.shortlist())
            .is_ok_and(|shortlist| !self.records_box(shortlist.box_size))
    }

    fn records_box(&self, size: BoxSize) -> bool {
        let setting = ("box_size", Attribute::Number(size.mpc_per_h()));
        matches!(first_difference(&self.pair_file, &[setting]), Ok(None))
    }

    fn contents(&self) -> Result<Contents<'a>> {
        Contents::read(self.config, self.folder, &self.files)
    }

    fn choose<'b>(&self, shortlist: &'b Shortlist) -> Result<SnapshotPaths<'b>> {
        let box_size = shortlist.box_size;
        Ok(SnapshotPaths {
            start: only_one(self.config, &shortlist.starts, box_size)?,
            observed: only_one(self.config, &shortlist.observed, box_size)?,
            box_size,
        })
    }

    fn describe(&self, snapshots: &SnapshotPaths) -> Result<String> {
        Ok(format!(
            "the start is {} and the observation is {}, in a box of {}",
            name_within(self.folder, snapshots.start)?,
            name_within(self.folder, snapshots.observed)?,
            snapshots.box_size
        ))
    }

    fn write_pair(&self, snapshots: &SnapshotPaths) -> Result<()> {
        let start = open(self.config, snapshots.start, snapshots.box_size)?;
        let observed = open(self.config, snapshots.observed, snapshots.box_size)?;
        let (target, target_view) = in_file(snapshots.start, || self.grid(&start, Role::Target))?;
        let (observation, view) = in_file(snapshots.observed, || {
            self.grid(&observed, Role::Observation)
        })?;
        let entries = [
            Entry {
                name: Role::Target.dataset(),
                field: &target,
                view: target_view,
            },
            Entry {
                name: Role::Observation.dataset(),
                field: &observation,
                view,
            },
        ];

        let mut attributes = self.settings.clone();
        attributes.push((PARTICLE_COUNT, Attribute::Count(observed.particles as u64)));
        let output = Output::new(&self.pair_file, true).apart_from(&self.files)?;
        write_fields(output, &entries, &attributes)
    }

    fn grid(&self, snapshot: &Snapshot, role: Role) -> Result<(Field, View)> {
        let mut view = View::usual(snapshot.redshift);
        if let Some(scheme) = self.config.scheme(role) {
            view.scheme = scheme;
        }
        if role == Role::Observation {
            view.effects = self.config.effects();
        }

        let gridding = Gridding {
            grid: self.config.grid,
            view,
            through: intermediate_grid(snapshot, self.config.grid),
            is_interlaced: false,
            stream: Stream::new(self.id),
        };
        Ok((gridding.apply(snapshot, &Silent)?.field, view))
    }
}

/// Names the folder of a tree's pair files. The hash in the name keeps apart trees whose folders
/// share a name, and the different ways to see one tree.
fn cache_folder(config: &DataConfig) -> Result<PathBuf> {
    let tree = config.path.canonicalize()?;
    let mut hash = Stream::new(0).named(&tree.to_string_lossy());
    if let Some(effects) = config.declared_effects() {
        hash = hash.named(&effects.to_string());
    }
    if let Some(scheme) = config.mas {
        hash = hash.named(&format!("mas {}", scheme.name()));
    }
    if let Some(scheme) = config.target_mas {
        hash = hash.named(&format!("target {}", scheme.name()));
    }
    if let Some(types) = config.types.clone() {
        hash = hash.named(&String::from(types));
    }

    let name = tree.file_name().unwrap_or_default().to_string_lossy();
    let DataConfig { redshift, grid, .. } = config;
    let folder = format!("{name}-{:08x}-z{redshift}-{grid}", hash.key());
    Ok(config.cache.join(folder))
}

/// Lists what lies in a folder and in the folders directly under it, without hidden files.
pub(super) fn files_near(folder: &Path) -> Result<Vec<PathBuf>> {
    let folder = glob::Pattern::escape(&std::path::absolute(folder)?.to_string_lossy());
    let inside = glob::glob(&format!("{folder}/[!.]*"))?;
    let one_deeper = glob::glob(&format!("{folder}/[!.]*/[!.]*"))?;
    Ok(inside.chain(one_deeper).collect::<Result<_, _>>()?)
}

/// Lists every `.hdf5` file near a folder, and the other files that begin as snapshots do.
fn snapshot_files(folder: &Path) -> Result<Vec<PathBuf>> {
    // One piece is looked at for all those of its snapshot.
    let mut verdicts = HashMap::new();
    let mut files = files_near(folder)?;
    files.retain(|path| {
        if path.extension() == Some("hdf5".as_ref()) {
            return true;
        }
        let first_piece = sibling(path, 0).unwrap_or(path.clone());
        let verdict = verdicts.entry(first_piece);
        *verdict.or_insert_with(|| Piece::seems_a_snapshot(path))
    });
    Ok(files)
}

/// Returns a number that changes when any of the files is replaced.
fn fingerprint(files: &[PathBuf]) -> Result<u64> {
    let mut hash = Stream::new(0);
    for path in files {
        let file = in_file(path, || Ok(path.metadata()?))?;
        hash = hash
            .at(file.len())
            .at(file.mtime() as u64)
            .at(file.mtime_nsec() as u64);
    }
    Ok(hash.key().into())
}
