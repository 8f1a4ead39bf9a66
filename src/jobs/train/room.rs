//! How the memory that training leaves is spent, on examples and on a graph of the step.

use std::path::Path;

use anyhow::Result;

use super::piece_size;
use crate::compute::Compute;
use crate::config::Config;
use crate::model::footprint::check_training;
use crate::runtime::memory::Limit;
use crate::runtime::ranks;
use crate::train::{Budget, Plan};

/// The estimate of what training needs is rough, so examples take only this part of the rest.
const SHARE_OF_SPARE: f64 = 0.5;
/// A GPU that does not tell its memory is given at most this many bytes of examples.
const BYTES_ON_UNKNOWN_GPU: f64 = 1e9;
/// A graph holds its own copy of the step's memory, so it is recorded only if training needs at
/// most this share of the GPU.
const MAX_SHARE_WITH_GRAPH: f64 = 0.25;

#[derive(Clone, Copy)]
pub struct Room {
    device_bytes: f64,
    host_bytes: f64,
    pub has_room_for_graph: bool,
}

impl Room {
    /// Refuses training that cannot fit, and otherwise shares out what it leaves.
    pub fn for_training(config: &Config, plan: Plan, compute: &Compute) -> Result<Self> {
        let batch = piece_size(config, plan);
        let spare_on_host = check_training(config, batch, compute)?;
        let mut room = Self {
            device_bytes: 0.0,
            host_bytes: (1e9 * config.data.memory_gb).min(SHARE_OF_SPARE * spare_on_host),
            has_room_for_graph: compute.is_gpu,
        };
        if !compute.is_gpu {
            return Ok(room);
        }

        let sharers = ranks_on_this_gpu(compute)? as f64;
        let Some(memory) = compute.memory else {
            // Its memory may be the host's own.
            room.device_bytes = room.host_bytes.min(BYTES_ON_UNKNOWN_GPU / sharers);
            room.host_bytes -= room.device_bytes;
            return Ok(room);
        };
        let own_bytes = memory.bytes / sharers;
        let fits_in = |share: f64| {
            let bytes = share * own_bytes;
            let smaller = Compute {
                memory: Some(Limit { bytes, ..memory }),
                ..compute.clone()
            };
            check_training(config, batch, &smaller).is_ok()
        };
        let needed_share = [0.05, 0.1, 0.25, 0.5]
            .into_iter()
            .find(|&share| fits_in(share));
        let mut needed_share = needed_share.unwrap_or(1.0);
        room.has_room_for_graph = needed_share <= MAX_SHARE_WITH_GRAPH;
        if room.has_room_for_graph {
            needed_share *= 2.0;
        }
        room.device_bytes = SHARE_OF_SPARE * (1.0 - needed_share) * own_bytes;
        Ok(room)
    }

    /// Gives the examples' budget. Those that are costly to make may overflow into a `cache`.
    pub fn budget(self, cache: Option<&Path>) -> Budget<'_> {
        Budget {
            device_bytes: self.device_bytes,
            host_bytes: self.host_bytes,
            cache,
        }
    }
}

/// Counts the ranks whose GPU may be this one. Slurm can show different GPUs under one number,
/// which only makes the budget smaller than it might be.
fn ranks_on_this_gpu(compute: &Compute) -> Result<usize> {
    let own = (sysinfo::System::host_name(), compute.name.clone());
    let all = ranks::gather(ranks::count(), |_| Ok(own.clone()))?;
    Ok(all.iter().filter(|other| **other == own).count())
}
