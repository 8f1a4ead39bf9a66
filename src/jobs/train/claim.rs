//! Takes a run folder for one job, and checks that its ranks can train together.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::compute::Compute;
use crate::config::Config;
use crate::run::{Checkpoints, RunFolder};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
use crate::runtime::ranks;

pub(super) struct Claim<'a> {
    folder: &'a Path,
    /// Only the leading rank holds the lock.
    lock: Option<File>,
}

impl<'a> Claim<'a> {
    /// Locks the folder if it exists. A new one is not made yet, as the data may fail its checks.
    pub fn new(
        config: &Config,
        folder: &'a Path,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<Self> {
        ranks::agree(&toml::to_string(config)?, "read different configs")?;
        ranks::agree(
            &(compute.is_gpu, compute.precision),
            &format!(
                "did not all find a GPU; run with {} cuda to see why",
                Choice::Device
            ),
        )?;
        RunFolder::check_usable(folder)?;

        // The batch of a run that has begun cannot change, so there some ranks may be idle.
        let begins_network = config.train.epochs > 0 && !Checkpoints(folder).has_network();
        let batch = config.train.batch;
        let rank_count = ranks::count();
        ensure!(
            rank_count <= batch || !begins_network,
            "train.batch is {batch} over all ranks, and there are {rank_count}; pass {} \
             train.batch={rank_count}, or a multiple",
            Choice::Set
        );

        let mut claim = Self { folder, lock: None };
        if folder.exists() {
            claim.make_folder(progress)?;
        }
        Ok(claim)
    }

    /// Makes the folder and locks it, unless that has been done.
    pub fn make_folder(&mut self, progress: &dyn Progress) -> Result<()> {
        if ranks::is_leader() && self.lock.is_none() {
            self.lock = Some(RunFolder::lock(self.folder, progress)?);
        }
        Ok(())
    }

    /// Returns whether the folder holds a run already.
    pub fn holds_run(&self) -> Result<bool> {
        let holds_run = RunFolder::exists(self.folder);
        agree_on_folder(&holds_run)?;
        Ok(holds_run)
    }
}

/// Checks that all ranks have found the same thing in the run folder.
pub(super) fn agree_on_folder(found: &impl Serialize) -> Result<()> {
    let otherwise = format!(
        "see different run folders; {} must be on a file system that all nodes share",
        Choice::Out
    );
    ranks::agree(found, &otherwise)
}
