//! Lets a config train on smaller boxes of its own cells.

use anyhow::{Context, Result, ensure};

use crate::config::Config;
use crate::datasets::Pair;
use crate::io::fields::{BoxRule, FieldStack, Role};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// Turns the config to the grid and the box of the `first` pair, if that is such a smaller box. The
/// config's own grid becomes `data.full_grid`.
pub(super) fn adopt_small_boxes(
    config: &mut Config,
    first: &Pair,
    progress: &dyn Progress,
) -> Result<()> {
    // Only a file that records its box opens so. The checks of the pairs say what else is wrong.
    let dataset = Role::Observation.dataset();
    let Ok(small) = FieldStack::open(&first.observation, dataset, BoxRule::default()) else {
        return Ok(());
    };
    let grid = config.data.grid;
    let box_size = config.data.box_size;
    if small.grid >= grid || !box_size.has_cells_of(grid, small.box_size, small.grid) {
        return Ok(());
    }

    let finding = format!(
        "the pairs are {}³ boxes of {}, with the cells of {grid}³ in {box_size}",
        small.grid, small.box_size
    );
    ensure!(
        config.takes_larger_boxes(),
        "{}: {finding}, but this recipe holds only for the box that it is trained on; simulate \
         with {} whole, or use a preset such as lh128.toml",
        first.observation,
        Choice::Boxes
    );
    config.data.full_grid = config.data.full_grid.or(Some(grid));
    config.data.grid = small.grid;
    config.data.box_size = small.box_size;
    config
        .validate()
        .with_context(|| format!("{}: {finding}", first.observation))?;
    progress.note(&format!(
        "{finding}; the model is trained and tested on the small boxes, and can sample boxes of \
         either size"
    ));
    Ok(())
}
