//! Clocks and memory gauges.

use std::time::{Duration, Instant};

use anyhow::Result;
use burn::tensor::Tensor;

use crate::compute::{Compute, to_host};

/// The median over at least three rounds, after a warm-up. A GPU round queues several calls, as real
/// work does, and then waits for the last.
pub(super) fn median_seconds(
    compute: &Compute,
    mut work: impl FnMut() -> Result<Tensor<1>>,
) -> Result<f64> {
    let calls = if compute.is_gpu { 8 } else { 1 };
    let mut round = || {
        let start = Instant::now();
        (1..calls).try_for_each(|_| work().map(drop))?;
        to_host(work()?.narrow(0, 0, 1)).map(|_| start.elapsed().as_secs_f64() / calls as f64)
    };
    round()?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < Duration::from_secs(1) {
        times.push(round()?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// The GPU's pool, or the most that the process has held, where the system reports it.
pub(super) fn peak_bytes(compute: &Compute) -> Option<u64> {
    if compute.is_gpu {
        return compute
            .device
            .memory_pool_usage()
            .map(|usage| usage.bytes_reserved);
    }
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .split_whitespace()
        .next()?;
    Some(1024 * kilobytes.parse::<u64>().ok()?)
}
