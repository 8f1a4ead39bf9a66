//! Clocks and memory gauges, and the noise that is timed in place of data.

use std::time::{Duration, Instant};

use anyhow::Result;
use burn::tensor::{Device, Tensor};

use crate::compute::Compute;
use crate::grid::{BoxSize, Grid, Lattice};
use crate::kernels::transfer::to_host;
use crate::runtime::random::Stream;

/// A GPU's round queues this many calls, as real work does, and then waits for the last.
const CALLS_IN_GPU_ROUND: usize = 8;
const MIN_ROUNDS: usize = 3;
const MIN_DURATION: Duration = Duration::from_secs(1);

/// Returns the median time of one call to `work`, after a round to warm up.
pub(super) fn median_seconds<const D: usize>(
    compute: &Compute,
    mut work: impl FnMut() -> Result<Tensor<D>>,
) -> Result<f64> {
    let calls = if compute.is_gpu {
        CALLS_IN_GPU_ROUND
    } else {
        1
    };
    let mut round = || {
        let start = Instant::now();
        for _ in 1..calls {
            work()?;
        }
        to_host(work()?.reshape([-1]).narrow(0, 0, 1))?;
        anyhow::Ok(start.elapsed().as_secs_f64() / calls as f64)
    };
    round()?;

    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < MIN_ROUNDS || start.elapsed() < MIN_DURATION {
        times.push(round()?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// Returns the size of the GPU's pool, or the most that the process has held, where the system
/// reports it.
pub(super) fn peak_bytes(compute: &Compute) -> Option<u64> {
    if compute.is_gpu {
        return Some(compute.device.memory_pool_usage()?.bytes_reserved);
    }
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kilobytes: u64 = peak.split_whitespace().next()?.parse().ok()?;
    Some(1024 * kilobytes)
}

/// Makes `count` grids of white noise, with `side`³ cells each.
pub(super) fn noise_grids(count: usize, side: usize, device: &Device) -> Vec<Grid> {
    let lattice = Lattice::new(side, BoxSize::QUIJOTE, device);
    let draw = |number: usize| lattice.white_noise(Stream::new(number as u64));
    (0..count).map(draw).collect()
}
