//! A share of numbered work that needs no messages, such as one task's of a Slurm array.

use anyhow::{Context, Result, bail, ensure};

use super::launcher::number_in_environment;
use crate::runtime::choice::Choice;

const MAX_PARTS: usize = 1 << 24;

/// A share that holds every `count`th item, starting from `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    index: usize,
    count: usize,
}

impl Part {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    fn new(index: usize, count: usize) -> Option<Self> {
        (index < count && count <= MAX_PARTS).then_some(Self { index, count })
    }

    /// The part that falls to this task of a Slurm array.
    pub fn of_array() -> Result<Self> {
        let read = |name: &str| number_in_environment(&format!("SLURM_ARRAY_TASK_{name}"));
        let [Some(id), Some(first), Some(last), Some(count)] =
            ["ID", "MIN", "MAX", "COUNT"].map(read)
        else {
            bail!(
                "{} is for a task of `sbatch --array`, and this is not one; {} I/N works anywhere",
                Choice::Array,
                Choice::Part
            );
        };
        let step = read("STEP").unwrap_or(1).max(1);

        let uneven = format!(
            "the array's numbers are not evenly spaced; pass {} $SLURM_ARRAY_TASK_ID/N for N \
             parts in all",
            Choice::Part
        );
        let last_index = last.saturating_sub(first) / step;
        ensure!(last_index == count.saturating_sub(1), uneven);

        let index = id.saturating_sub(first) / step;
        Self::new(index, count).context(uneven)
    }

    /// Divides this part among the ranks, and returns this rank's share.
    pub fn of_this_rank(self) -> Self {
        Self {
            index: self.index + self.count * super::rank(),
            count: self.count * super::count(),
        }
    }

    pub fn index(self) -> usize {
        self.index
    }

    /// Counts the parts that the work is divided into.
    pub fn count(self) -> usize {
        self.count
    }

    /// Lists all those parts in order, this one included.
    pub fn fellows(self) -> impl Iterator<Item = Self> {
        (0..self.count).map(move |index| Self { index, ..self })
    }

    pub fn has(self, item: usize) -> bool {
        item % self.count == self.index
    }

    /// Returns the words that follow a result's description, to say which part it covers.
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
        parse(text).context("expected I/N, with I from 0 to N − 1, such as 0/8")
    }
}

fn parse(text: &str) -> Option<Part> {
    let (index, count) = text.split_once('/')?;
    let index = index.trim().parse().ok()?;
    let count = count.trim().parse().ok()?;
    Part::new(index, count)
}
