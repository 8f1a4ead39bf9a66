//! A share of numbered work that needs no messages, such as one task's of a Slurm array.

use anyhow::{Context, Result, ensure};

/// Every `count`th item, from `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    index: usize,
    count: usize,
}

impl Part {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    fn new(index: usize, count: usize) -> Option<Self> {
        (index < count && count <= 1 << 24).then_some(Self { index, count })
    }

    /// This task's, in a Slurm array.
    pub fn of_array() -> Result<Self> {
        let read = |name: &str| {
            std::env::var(format!("SLURM_ARRAY_TASK_{name}"))
                .ok()?
                .parse::<usize>()
                .ok()
        };
        let [Some(id), Some(first), Some(last), Some(count)] =
            ["ID", "MIN", "MAX", "COUNT"].map(read)
        else {
            anyhow::bail!(
                "--array is for a task of `sbatch --array`, and this is not one; --part I/N works anywhere"
            );
        };
        let step = read("STEP").unwrap_or(1).max(1);
        let uneven = "the array's numbers are not evenly spaced; pass --part $SLURM_ARRAY_TASK_ID/N for N parts in all";
        ensure!(
            last.saturating_sub(first) / step == count.saturating_sub(1),
            uneven
        );
        Self::new(id.saturating_sub(first) / step, count).context(uneven)
    }

    /// What is left of it for this rank.
    pub fn of_this_rank(self) -> Self {
        Self {
            index: self.index + self.count * super::rank(),
            count: self.count * super::count(),
        }
    }

    pub fn has(self, item: usize) -> bool {
        item % self.count == self.index
    }

    /// To put after a result's description.
    pub fn remark(self) -> String {
        if self == Self::WHOLE {
            String::new()
        } else {
            format!("; part {}/{} is done", self.index, self.count)
        }
    }
}

impl std::str::FromStr for Part {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let part = || {
            let (index, count) = text.split_once('/')?;
            Self::new(index.trim().parse().ok()?, count.trim().parse().ok()?)
        };
        part().context("expected I/N, with I from 0 to N − 1, such as 0/8")
    }
}
