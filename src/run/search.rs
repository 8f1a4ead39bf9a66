//! Finds a model, for a command that names none.
//!
//! A finished run comes before any that is unfinished, and a trial is never chosen. For a box, a
//! ready-made model comes after all of those, but for runs that would refuse the box or have wrong
//! error bars.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail};

use super::{Completion, PHYSICS, RUNS, RunFolder, WEIGHTS};
use crate::config::Config;
use crate::grid::{BoxSize, Scheme};
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Provenance, Role};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// What is known of a periodic box before its values are read.
#[derive(Clone, Copy, PartialEq)]
pub struct BoxKind {
    pub grid: usize,
    pub box_size: Option<BoxSize>,
    pub scheme: Option<Scheme>,
}

impl BoxKind {
    pub fn of(observation: &FieldAddress, stated_box: Option<BoxSize>) -> Result<Self> {
        // Any box will do to read the grid, but only one that is known may choose a user's run.
        let stack = open(observation, stated_box, Some(BoxSize::QUIJOTE))?;
        let with_known_box = open(observation, stated_box, None).ok();
        let provenance = stack.provenance.or_named(observation, Role::Observation);
        Ok(Self {
            grid: stack.grid,
            box_size: with_known_box.map(|stack| stack.box_size),
            scheme: provenance.scheme,
        })
    }
}

fn open(
    observation: &FieldAddress,
    stated: Option<BoxSize>,
    fallback: Option<BoxSize>,
) -> Result<FieldStack> {
    let rule = BoxRule { stated, fallback };
    FieldStack::open(observation, Role::Observation.dataset(), rule)
}

/// Says whether a run will do.
type Wish<'a> = &'a dyn Fn(&RunFolder) -> bool;

/// Finds the run with the latest weights among those that are `wanted`. The `description` puts that
/// wish in words, for the error.
pub fn newest(description: &str, wanted: impl Fn(&Config) -> bool) -> Result<PathBuf> {
    match find(&[&|run| wanted(&run.config)])? {
        Found::Run(run) => Ok(run.folder),
        Found::Trial(folder) => bail!(only_a_trial(description, &folder)),
        Found::Nothing => bail!(no_run(description)),
    }
}

enum Found {
    Run(Box<RunFolder>),
    Trial(PathBuf),
    Nothing,
}

/// Finds the best run for the first of the `wishes` that any meets.
fn find(wishes: &[Wish]) -> Result<Found> {
    let mut trial = None;
    for is_wanted in wishes {
        let mut unfinished = None;
        for folder in newest_first() {
            let run = RunFolder::open(&folder)?;
            let is_ready = run.config.train.epochs == 0 || folder.join(WEIGHTS).exists();
            if !is_ready || !is_wanted(&run) {
                continue;
            }
            match run.completion() {
                Completion::Finished => return Ok(Found::Run(run.into())),
                Completion::Unfinished { .. } | Completion::Unmatched => {
                    unfinished = unfinished.or(Some(run));
                }
                Completion::Trial { .. } => trial = trial.or(Some(folder)),
            }
        }
        if let Some(run) = unfinished {
            return Ok(Found::Run(run.into()));
        }
    }
    Ok(trial.map_or(Found::Nothing, Found::Trial))
}

fn only_a_trial(description: &str, folder: &Path) -> String {
    let folder = folder.to_string_lossy();
    format!(
        "there is no trained run{description} in {RUNS}/ but {folder}, a trial that \
         train.max_steps cuts short; pass {} {} to use it all the same, or train without \
         train.max_steps",
        Choice::Model,
        shell_words::quote(&folder)
    )
}

fn no_run(description: &str) -> String {
    format!(
        "there is no trained run{description} in {RUNS}/; pass {}, or make one with `cosmoflow \
         train` or `cosmoflow demo`. `cosmoflow models` lists the ready-made ones, each of which \
         is for one size of cell",
        Choice::Model
    )
}

impl RunFolder {
    /// Opens the newest run for a periodic box on its grid, or else for a smaller box that has
    /// cells of the same size, or else a ready-made model of those cells.
    pub fn for_box(
        observation: &FieldAddress,
        kind: BoxKind,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let BoxKind { grid, box_size, .. } = kind;
        let stack = open(observation, box_size, Some(BoxSize::QUIJOTE))?;
        let labels = stack.provenance.or_named(observation, Role::Observation);

        // A model of small boxes is for its full grid, unless the observation says otherwise.
        let has_grid = |Config { data, survey, .. }: &Config| {
            survey.is_none() && data.full_grid.unwrap_or(data.grid) == grid
        };
        let has_cells = |Config { data, .. }: &Config| {
            box_size.is_some_and(|size| data.box_size.has_cells_of(data.grid, size, grid))
        };
        let has_box = |Self { config, .. }: &Self| {
            has_grid(config) && (box_size.is_none() || has_cells(config))
        };
        let extends = |Self { config, .. }: &Self| {
            config.data.grid <= grid && has_cells(config) && config.takes_larger_boxes()
        };
        let suits = |run: &Self| run.takes(&labels) && !run.is_outdone_by_ready_made();
        let own = find(&[&|run| has_box(run) && suits(run), &|run| {
            extends(run) && suits(run)
        }])?;
        if let Found::Run(run) = own {
            return Ok(*run);
        }

        // If no model takes the field, the nearest one is left to say why.
        let nearest = find(&[&has_box, &extends])?;
        let ready_made = Self::ready_made_for_box(observation, kind, progress)?;
        let found = match (nearest, ready_made) {
            (Found::Run(own), Some(ready_made)) if ready_made.takes(&labels) => {
                progress.note(&own.why_passed_over(&labels));
                return Ok(ready_made);
            }
            (Found::Run(own), _) => return Ok(*own),
            (_, Some(ready_made)) => return Ok(ready_made),
            (found, None) => found,
        };

        let description = match box_size {
            Some(size) => format!(
                " for a {grid}³ grid with cells of {:.3} Mpc/h",
                size.mpc_per_h() / grid as f64
            ),
            None => format!(
                " for a {grid}³ grid (a larger box of a model's cells needs {})",
                Choice::BoxSize
            ),
        };
        let folder = match found {
            Found::Trial(folder) => Err(anyhow!(only_a_trial(&description, &folder))),
            // This model is of another box, as it will say when it is used.
            _ => newest(&description, has_grid),
        };
        Self::open(&folder.with_context(|| observation.to_string())?)
    }

    /// Tells whether this model is for boxes that were made as an observation's `labels` say.
    fn takes(&self, labels: &Provenance) -> bool {
        let pairs = self.pairs();
        pairs.is_ok_and(|pairs| pairs.summary.rules.check_observed_labels(labels).is_ok())
    }

    fn why_passed_over(&self, labels: &Provenance) -> String {
        let folder = self.folder.display();
        if !self.takes(labels) {
            return format!("{folder} is not taken, since that model is for another kind of field");
        }
        format!(
            "{folder} is not taken unless {} names it, since it has too few training boxes for a \
             model of many cosmologies",
            Choice::Model
        )
    }

    /// Opens the newest run for a survey in this box, or else for one that has the same cells.
    pub fn newest_for_survey(grid: usize, box_size: BoxSize) -> Result<Self> {
        let has_cells = |Config { data, survey, .. }: &Config| {
            survey.is_some() && data.box_size.has_cells_of(data.grid, box_size, grid)
        };
        let has_box = |config: &Config| has_cells(config) && config.data.grid == grid;
        let extends = |config: &Config| has_cells(config) && config.takes_other_survey_grids();
        let description = format!(" for a survey on {grid}³ cells in {box_size}");
        let folder = newest(&description, has_box).or_else(|_| newest(&description, extends))?;
        Self::open(&folder)
    }
}

/// Lists the folders under `runs/` that have been fitted or trained.
pub fn newest_first() -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(RUNS) else {
        return Vec::new();
    };
    let mut dated: Vec<_> = entries
        .flatten()
        .filter_map(|entry| Some((fitted_at(&entry.path())?, entry.path())))
        .collect();
    dated.sort();
    dated.into_iter().rev().map(|(_, folder)| folder).collect()
}

fn fitted_at(folder: &Path) -> Option<SystemTime> {
    [WEIGHTS, PHYSICS]
        .iter()
        .find_map(|name| folder.join(name).metadata().ok()?.modified().ok())
}
