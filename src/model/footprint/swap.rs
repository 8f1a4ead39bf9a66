//! How a survey's fields are shared between the memory and the disk, if they do not all fit.

use super::needs::cells;
use crate::runtime::memory::Limit;

/// A swap keeps the arrays to this share of the memory. The rest is for all that it cannot count.
pub(super) const SWAP_SHARE: f64 = 0.85;
/// The program itself takes about this many bytes more.
const PROGRAM_BYTES: f64 = 40e6;

/// The bytes that a [`Swap`](crate::kernels::fields::Swap) is to keep in each place.
#[derive(Clone, Copy, Debug)]
pub struct SwapPlan {
    pub in_memory: f64,
    pub on_disk: f64,
}

impl SwapPlan {
    pub(super) fn new(grid: usize, swapped_bytes_per_cell: f64) -> Self {
        Self {
            in_memory: (SWAP_SHARE * Limit::of_host().bytes - PROGRAM_BYTES).max(0.0),
            on_disk: cells(grid) * swapped_bytes_per_cell,
        }
    }
}
