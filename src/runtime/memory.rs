//! Refuses work that cannot fit, which the system would otherwise kill without a word, perhaps hours in.

use std::sync::{LazyLock, OnceLock};

use anyhow::{Result, ensure};
use rlimit::Resource;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// From `--memory-gb`.
static STATED_BYTES: OnceLock<u64> = OnceLock::new();

/// What a computation spares. Both ways give the same result, to rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Economy {
    Time,
    Memory,
}

/// The most memory that a job can have, and what sets that.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub bytes: f64,
    pub source: &'static str,
}

impl Limit {
    /// Before any other use.
    pub fn state(gigabytes: f64) {
        STATED_BYTES.set((gigabytes * 1e9) as u64).ok();
    }

    /// The ranks of a node share its memory evenly. What others use is not subtracted, since it changes.
    pub fn of_host() -> Self {
        static LIMIT: LazyLock<Limit> = LazyLock::new(|| {
            let (mut system, id) = (System::new(), sysinfo::Pid::from_u32(std::process::id()));
            system.refresh_memory();
            system.refresh_processes_specifics(
                ProcessesToUpdate::Some(&[id]),
                false,
                ProcessRefreshKind::nothing(),
            );
            let cgroup = system
                .process(id)
                .and_then(|process| process.cgroup_limits());
            let [machine, job] = match crate::runtime::ranks::on_node().1 {
                1 => [
                    "this machine has",
                    "this job's cgroup (Slurm's --mem) allows",
                ],
                _ => [
                    "each rank's share of the node is",
                    "each rank's share of the cgroup (Slurm's --mem) is",
                ],
            };
            let share = |bytes: u64| bytes / crate::runtime::ranks::on_node().1 as u64;
            let limits = [
                (
                    Some(system.total_memory())
                        .filter(|&bytes| bytes > 0)
                        .map(share),
                    machine,
                ),
                (cgroup.map(|cgroup| share(cgroup.total_memory)), job),
                (STATED_BYTES.get().copied(), "--memory-gb allows"),
                (Resource::AS.get_soft().ok(), "ulimit -v allows"),
                (Resource::DATA.get_soft().ok(), "ulimit -d allows"),
            ];
            let known = limits.map(|(bytes, source)| (bytes.unwrap_or(u64::MAX), source));
            let (bytes, source) = known
                .into_iter()
                .min_by_key(|(bytes, _)| *bytes)
                .expect("there are five");
            Limit {
                bytes: bytes as f64,
                source,
            }
        });
        *LIMIT
    }

    pub fn check(self, bytes: f64, work: &str, remedy: &str) -> Result<()> {
        ensure!(
            bytes <= self.bytes,
            "{work} needs about {:.2} GB of memory, but {} {:.2} GB; {remedy}",
            bytes / 1e9,
            self.source,
            self.bytes / 1e9
        );
        Ok(())
    }
}

/// That work on `grid`³ cells fits on the host.
pub fn check_cube(grid: usize, bytes_per_cell: f64, work: &str, remedy: &str) -> Result<()> {
    Limit::of_host().check((grid as f64).powi(3) * bytes_per_cell, work, remedy)
}
