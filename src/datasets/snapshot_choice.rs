//! Picks a simulation's two snapshots from all that lies in its folder: other epochs, subsamples,
//! catalogues and backups. It goes by headers, since a snapshot's number differs between suites.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::DataConfig;
use super::gridding::{Gridding, intermediate_grid};
use crate::grid::{BoxSize, Field, View, is_start, mean_and_variance};
use crate::io::fields::BoxRule;
use crate::io::in_file;
use crate::io::snapshot::{Piece, Request, Snapshot, sibling};
use crate::runtime::progress::Silent;
use crate::runtime::random::Stream;

/// One of these words in a file's name, or in its own folder's, marks a backup.
const BACKUP_WORDS: [&str; 7] = ["bak", "backup", "backups", "bkp", "old", "orig", "copy"];
/// Gadget-4 puts this in the names of files that hold only the centres of haloes.
const MOST_BOUND: &str = "prevmostboundonly";
/// Redshifts this close are those of one output.
const SAME_REDSHIFT: f64 = 1e-4;
/// A snapshot with less than this share of its partner's particles is a subsample.
const LEAST_SHARE: f64 = 0.5;
/// A subsample of an observation serves if it has this many particles a cell.
const DENSE_ENOUGH: f64 = 100.0;
/// Copies of a snapshot are compared on a grid of this side.
const COMPARISON_GRID: usize = 16;
/// Copies differ by less than this share of δ's rms, which leaves room for lossy compression.
const COPY_TOLERANCE: f64 = 0.02;

/// The snapshots in a simulation's folder.
pub(super) struct Contents<'a> {
    config: &'a DataConfig,
    folder: &'a Path,
    snapshots: Vec<Candidate>,
    /// What the folder holds, in words, for the message if a snapshot is lacking.
    descriptions: Vec<String>,
}

/// A piece of a snapshot, with what its header says.
#[derive(Clone)]
struct Candidate {
    path: PathBuf,
    redshift: f64,
    /// How many particles of dark matter the whole snapshot has, or of any type if it has none.
    particles: u64,
    /// Its path from the simulation's folder.
    name: String,
}

/// A piece of each whole snapshot that could be the start, and of each that could be the observed
/// one. Neither list is empty, and more than one in either must turn out to be copies.
pub(super) struct Shortlist {
    pub starts: Vec<PathBuf>,
    pub observed: Vec<PathBuf>,
    /// The box of the observed snapshot.
    pub box_size: BoxSize,
}

impl<'a> Contents<'a> {
    /// Reads the headers of the `files` in a `folder`.
    pub fn read(config: &'a DataConfig, folder: &'a Path, files: &[PathBuf]) -> Result<Self> {
        let mut contents = Self {
            config,
            folder,
            snapshots: Vec::new(),
            descriptions: Vec::new(),
        };
        let mut first_pieces_seen = HashSet::new();
        for path in files {
            let first_piece = sibling(path, 0);
            if first_pieces_seen.contains(&first_piece) {
                continue;
            }
            let header = match Piece::open(path) {
                Ok(piece) => piece.header,
                // Other products may lie beside the snapshots.
                Err(error) => {
                    contents.descriptions.push(format!("{error:#}"));
                    continue;
                }
            };
            if first_piece.is_some() && !header.is_whole() {
                first_pieces_seen.insert(first_piece);
            }
            if let Some(redshift) = header.redshift {
                let description = format!("{} (z = {redshift:.2})", path.display());
                contents.descriptions.push(description);
                contents.snapshots.push(Candidate {
                    path: path.clone(),
                    redshift,
                    particles: header.dark_matter_or_all(),
                    name: name_within(folder, path)?,
                });
            }
        }
        Ok(contents)
    }

    /// Tells whether the redshifts alone leave a choice of the start or of the observed snapshot.
    pub fn has_rivals(&self) -> bool {
        let redshifts = || self.snapshots.iter().map(|candidate| candidate.redshift);
        let earliest = redshifts().fold(0.0, f64::max);
        let starts = redshifts().filter(|redshift| earliest - redshift < SAME_REDSHIFT);
        let observed = redshifts().filter(|&redshift| self.config.is_observed_at(redshift));
        starts.count() > 1 || observed.count() > 1
    }

    /// Finds the whole snapshots that could make the pair.
    pub fn shortlist(&self) -> Result<Shortlist> {
        let wanted = self.config.redshift;
        let starts = self.best(is_start, |redshift| -redshift);
        let observed = self.best(
            |redshift| self.config.is_observed_at(redshift),
            |redshift| (redshift - wanted).abs(),
        );
        ensure!(
            !starts.is_empty(),
            self.lacking("of the initial conditions")
        );
        ensure!(
            !observed.is_empty(),
            self.lacking(&format!("at z = {wanted}"))
        );
        self.check_neither_is_sparse(&starts[0], &observed[0])?;

        let observed = self.whole(observed, self.config.box_size)?;
        // A start often says less of its units than the run's own outputs do.
        let box_size = open(self.config, &observed[0], self.config.box_size)?.box_size;
        Ok(Shortlist {
            starts: self.whole(starts, box_size)?,
            observed,
            box_size,
        })
    }

    fn lacking(&self, what: &str) -> String {
        let folder = self.folder.display();
        let found = self.descriptions.join("; ");
        format!("{folder}: there is no snapshot {what}. Found: [{found}]")
    }

    /// Among the snapshots whose redshift `fits`, prefers those that are no backups, then those
    /// with the most particles, and then those with the least `distance`.
    fn best(&self, fits: impl Fn(f64) -> bool, distance: impl Fn(f64) -> f64) -> Vec<Candidate> {
        let mut best = self.snapshots.clone();
        best.retain(|candidate| fits(candidate.redshift) && !candidate.name.contains(MOST_BOUND));
        if best.iter().any(|candidate| !is_backup(&candidate.name)) {
            best.retain(|candidate| !is_backup(&candidate.name));
        }

        let most = best.iter().map(|candidate| candidate.particles).max();
        best.retain(|candidate| Some(candidate.particles) == most);

        let distances = best.iter().map(|candidate| distance(candidate.redshift));
        let least = distances.fold(f64::INFINITY, f64::min);
        best.retain(|candidate| distance(candidate.redshift) - least < SAME_REDSHIFT);
        best
    }

    /// A subsample is all that is left where the true snapshot has been deleted or is damaged.
    fn check_neither_is_sparse(&self, start: &Candidate, observed: &Candidate) -> Result<()> {
        let check = |candidate: &Candidate, partner: &Candidate, remedy: &str| {
            ensure!(
                candidate.particles as f64 >= LEAST_SHARE * partner.particles as f64,
                "{}: it has {} particles and {} has {}, so it is a subsample, whose shot noise \
                 would spoil the field; {remedy}. Found: [{}]",
                candidate.path.display(),
                candidate.particles,
                partner.name,
                partner.particles,
                self.descriptions.join("; ")
            );
            Ok(())
        };
        check(
            start,
            observed,
            "fetch the whole snapshot of the initial conditions",
        )?;

        let per_cell = observed.particles as f64 / (self.config.grid as f64).powi(3);
        if per_cell >= DENSE_ENOUGH || self.config.tracer_density > 0.0 {
            return Ok(());
        }
        check(
            observed,
            start,
            "fetch the whole snapshot, or set data.tracer_density",
        )
    }

    /// Keeps the snapshots that have all their pieces. If none has, the first one's fault is given.
    fn whole(&self, snapshots: Vec<Candidate>, box_size: BoxSize) -> Result<Vec<PathBuf>> {
        let mut whole = Vec::new();
        let mut first_fault = None;
        for Candidate { path, .. } in snapshots {
            match open(self.config, &path, box_size) {
                Ok(_) => whole.push(path),
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
        }
        match first_fault {
            Some(fault) if whole.is_empty() => Err(fault),
            _ => Ok(whole),
        }
    }
}

/// Opens a tree's snapshot, which has a box of `box_size` unless it records another.
pub(super) fn open(config: &DataConfig, path: &Path, box_size: BoxSize) -> Result<Snapshot> {
    let request = Request {
        types: config.types.clone().unwrap_or_default(),
        box_rule: BoxRule::or(box_size),
        ..Request::default()
    };
    Snapshot::open(path, &request)
}

/// Returns the first of some snapshots, once any others are seen to hold the same field.
pub(super) fn only_one<'a>(
    config: &DataConfig,
    paths: &'a [PathBuf],
    box_size: BoxSize,
) -> Result<&'a Path> {
    let (first, others) = paths.split_first().context("there is no snapshot")?;
    if others.is_empty() {
        return Ok(first);
    }
    let field = coarse_field(&open(config, first, box_size)?, first)?;
    for other in others {
        let other_field = coarse_field(&open(config, other, box_size)?, other)?;
        ensure!(
            are_copies(&field, &other_field),
            "{} and {} have the same redshift and as many particles, but not the same field; move \
             the one that is not wanted out of this simulation's folder",
            first.display(),
            other.display()
        );
    }
    Ok(first)
}

fn coarse_field(snapshot: &Snapshot, path: &Path) -> Result<Field> {
    let gridding = Gridding {
        grid: COMPARISON_GRID,
        view: View::usual(snapshot.redshift),
        through: intermediate_grid(snapshot, COMPARISON_GRID),
        is_interlaced: false,
        stream: Stream::new(0),
    };
    Ok(in_file(path, || gridding.apply(snapshot, &Silent))?.field)
}

fn are_copies(field: &Field, other: &Field) -> bool {
    let pairs = std::iter::zip(field.values(), other.values());
    let differences: Vec<f32> = pairs.map(|(delta, other)| delta - other).collect();
    let (_, variance) = mean_and_variance(field.values());
    let (_, variance_of_differences) = mean_and_variance(&differences);
    field.box_size().matches(other.box_size())
        && variance_of_differences <= COPY_TOLERANCE.powi(2) * variance
}

/// Returns the path of a file from its simulation's `folder`.
pub(super) fn name_within(folder: &Path, path: &Path) -> Result<String> {
    let name = path
        .strip_prefix(std::path::absolute(folder)?)
        .unwrap_or(path);
    Ok(name.display().to_string())
}

fn is_backup(name: &str) -> bool {
    let name = name.to_lowercase();
    let mut words = name.split(|letter: char| !letter.is_alphabetic());
    name.ends_with('~') || words.any(|word| BACKUP_WORDS.contains(&word))
}
