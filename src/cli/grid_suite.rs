//! `cosmoflow grid-suite`.

use anyhow::{Result, ensure};

use super::options::{ConfigArgs, PartArgs};
use crate::datasets::grid_tree;
use crate::runtime::progress::Progress;

/// Grid all the snapshots that a config trains on. Optional: `train` grids any that are left
#[derive(clap::Args)]
#[command(after_help = "Example:
  cosmoflow grid-suite --config lh128.toml --set data.path=Snapshots/latin_hypercube")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    part: PartArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let (config, _) = self.config.load()?;
        let part = self.part.part()?;
        ensure!(
            config.survey.is_none() && config.data.observation.is_none(),
            "this config's data are grids already, not a tree of snapshots"
        );

        let (folder, count) = grid_tree(&config.data, part, progress)?;
        Ok(format!(
            "{}: {count} pairs at {}³{}",
            folder.display(),
            config.data.grid,
            part.remark()
        ))
    }
}
