//! Refuses work that cannot fit in memory. The system would otherwise kill it without a word,
//! perhaps hours in.

use std::fmt;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Result, ensure};
use rlimit::Resource;
use sysinfo::System;

use super::choice::Choice;
use super::{cgroup, ranks};

pub const BYTES_PER_GB: f64 = 1e9;

/// The limit that the user has stated, if any.
static STATED_BYTES: OnceLock<u64> = OnceLock::new();

/// The most memory that a job can have, and what sets that.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub bytes: f64,
    pub source: LimitSource,
}

impl Limit {
    /// Records the user's own limit. It counts only if [`Self::of_host`] has not been called yet.
    pub fn state(gigabytes: f64) {
        STATED_BYTES.set((gigabytes * BYTES_PER_GB) as u64).ok();
    }

    /// The tightest limit on this process's memory.
    ///
    /// The ranks of a node share its memory evenly. What other programs use is not subtracted,
    /// since it changes.
    pub fn of_host() -> Self {
        static LIMIT: LazyLock<Limit> = LazyLock::new(tightest_host_limit);
        *LIMIT
    }

    /// The limit of a GPU that has this many bytes.
    pub fn of_gpu(bytes: f64) -> Self {
        Self {
            bytes,
            source: LimitSource::Gpu,
        }
    }

    /// The limit on any one buffer of a GPU.
    pub fn of_gpu_buffer(bytes: f64) -> Self {
        Self {
            bytes,
            source: LimitSource::GpuBuffer,
        }
    }

    /// Fails if `work` needs more `bytes` than the limit, and suggests the `remedy`.
    pub fn check(self, bytes: f64, work: &str, remedy: &str) -> Result<()> {
        ensure!(
            bytes <= self.bytes,
            "{work} needs about {:.2} GB of memory, but {} {:.2} GB; {remedy}",
            bytes / BYTES_PER_GB,
            self.source,
            self.bytes / BYTES_PER_GB
        );
        Ok(())
    }
}

/// Checks that work on `grid`³ cells fits on the host.
pub fn check_cube(grid: usize, bytes_per_cell: f64, work: &str, remedy: &str) -> Result<()> {
    let bytes = (grid as f64).powi(3) * bytes_per_cell;
    Limit::of_host().check(bytes, work, remedy)
}

/// What sets a limit. It is displayed as the words before the amount, such as "the GPU has".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitSource {
    Machine,
    ShareOfMachine,
    Cgroup,
    ShareOfCgroup,
    Stated,
    AddressSpace,
    DataSegment,
    Gpu,
    GpuBuffer,
}

impl fmt::Display for LimitSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self {
            Self::Machine => "this machine has",
            Self::ShareOfMachine => "each rank's share of the node is",
            Self::Cgroup => "this job's cgroup (Slurm's --mem, or a container's limit) allows",
            Self::ShareOfCgroup => "each rank's share of the cgroup (Slurm's --mem) is",
            Self::Stated => return write!(formatter, "{} allows", Choice::MemoryGb),
            Self::AddressSpace => "ulimit -v allows",
            Self::DataSegment => "ulimit -d allows",
            Self::Gpu => "the GPU has",
            Self::GpuBuffer => "one buffer on this GPU holds at most",
        };
        formatter.write_str(words)
    }
}

/// How freely a computation uses memory. Both ways give the same result, to rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryUse {
    /// It keeps whatever saves time.
    Ample,
    /// It makes things again, and takes fields one at a time.
    Lean,
}

fn tightest_host_limit() -> Limit {
    let mut system = System::new();
    system.refresh_memory();
    let machine_bytes = Some(system.total_memory()).filter(|&bytes| bytes > 0);
    let cgroup_bytes = cgroup::memory_limit();

    let sharers = ranks::on_node().count as u64;
    let (machine, cgroup) = match sharers {
        1 => (LimitSource::Machine, LimitSource::Cgroup),
        _ => (LimitSource::ShareOfMachine, LimitSource::ShareOfCgroup),
    };
    let limits = [
        (machine, machine_bytes.map(|bytes| bytes / sharers)),
        (cgroup, cgroup_bytes.map(|bytes| bytes / sharers)),
        (LimitSource::Stated, STATED_BYTES.get().copied()),
        (LimitSource::AddressSpace, Resource::AS.get_soft().ok()),
        (LimitSource::DataSegment, Resource::DATA.get_soft().ok()),
    ];

    let mut tightest = Limit {
        bytes: u64::MAX as f64,
        source: machine,
    };
    for (source, bytes) in limits {
        if let Some(bytes) = bytes
            && (bytes as f64) < tightest.bytes
        {
            tightest = Limit {
                bytes: bytes as f64,
                source,
            };
        }
    }
    tightest
}
