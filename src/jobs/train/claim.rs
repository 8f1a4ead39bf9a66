//! Takes a run folder for one job, and checks that its ranks can train together.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::compute::Compute;
use crate::config::Config;
use crate::run::Run;
use crate::runtime::progress::Progress;
use crate::runtime::ranks;

pub(super) const UNSHARED: &str =
    "see different run folders; --out must be on a file system that all nodes share";

pub(super) struct Claim<'a> {
    folder: &'a Path,
    /// The leader's.
    lock: Option<File>,
}

impl<'a> Claim<'a> {
    /// A new folder is not made yet, since the data may fail its checks.
    pub fn new(
        config: &Config,
        folder: &'a Path,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (batch, ranks) = (config.train.batch, ranks::count());
        ranks::agree(&toml::to_string(config)?, "read different configs")?;
        ranks::agree(
            &(compute.is_gpu, compute.precision),
            "did not all find a GPU; --device cuda says why",
        )?;
        Run::check_usable(folder)?;
        ensure!(
            ranks <= batch
                || config.train.epochs == 0
                || crate::run::Checkpoints(folder).has_network(),
            "train.batch is {batch} over all ranks, and there are {ranks}; pass --set train.batch={ranks}, or a multiple"
        );
        let lock = (ranks::is_leader() && folder.exists())
            .then(|| Run::lock(folder, progress))
            .transpose()?;
        Ok(Self { folder, lock })
    }

    /// Makes the folder if need be. Returns whether it holds a run already.
    pub fn complete(&mut self, progress: &dyn Progress) -> Result<bool> {
        if ranks::is_leader() && self.lock.is_none() {
            self.lock = Some(Run::lock(self.folder, progress)?);
        }
        let is_resumed = Run::exists(self.folder);
        ranks::agree(&is_resumed, UNSHARED)?;
        Ok(is_resumed)
    }
}
