//! Finds a model under `runs/`, for a command that names none.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, bail};

use super::{PHYSICS, RUNS, RunFolder, WEIGHTS, read_config};
use crate::config::Config;
use crate::grid::BoxSize;
use crate::runtime::choice::Choice;

/// Finds the run with the latest weights among those that are `wanted`. The `description` puts that
/// wish in words, for the error.
pub fn newest(description: &str, wanted: impl Fn(&Config) -> bool) -> Result<PathBuf> {
    for folder in newest_first() {
        let config = read_config(&folder)?;
        let is_ready = config.train.epochs == 0 || folder.join(WEIGHTS).exists();
        if is_ready && wanted(&config) {
            return Ok(folder);
        }
    }
    bail!(
        "there is no trained run{description} in {RUNS}/; pass {}, or make one with `cosmoflow \
         train` or `cosmoflow demo`",
        Choice::Model
    )
}

impl RunFolder {
    /// Opens the newest run for a periodic box on this grid, or else for a smaller box that has
    /// cells of the same size.
    pub fn newest_for_box(grid: usize, box_size: Option<BoxSize>) -> Result<Self> {
        let mut description = format!(" for a {grid}³ grid");
        if box_size.is_none() {
            description += &format!(
                " (a larger box of a model's cells needs {})",
                Choice::BoxSize
            );
        }
        let find = |fits: &dyn Fn(&Config) -> bool| {
            newest(&description, |config| {
                config.survey.is_none() && fits(config)
            })
        };

        let has_grid = |config: &Config| config.data.grid == grid;
        let has_cells = |Config { data, .. }: &Config| {
            box_size.is_some_and(|size| data.box_size.has_cells_of(data.grid, size, grid))
        };
        let extends = |config: &Config| {
            config.data.grid < grid && config.has_stem() && config.model.is_local()
        };
        let folder = find(&|config| has_grid(config) && (box_size.is_none() || has_cells(config)))
            .or_else(|_| find(&|config| extends(config) && has_cells(config)))
            // This model is of another box, as it will say when it is used.
            .or_else(|_| find(&has_grid))?;
        Self::open(&folder)
    }
}

fn newest_first() -> Vec<PathBuf> {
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
