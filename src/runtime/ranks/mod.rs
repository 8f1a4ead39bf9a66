//! The processes of one MPI job. Without a launcher there is one, and everything here is a plain call.
//!
//! All ranks run the same code, and must reach these functions in the same order. So a choice that leads to one of
//! them may not depend on a rank's own clock or signals, unless it has gone through [`max`].

#[cfg(feature = "mpi")]
mod mpi;
mod part;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
pub use part::Part;
use serde::{Serialize, de::DeserializeOwned};

/// Between the signs of life of ranks that work [`apart`].
const HEARTBEAT: Duration = Duration::from_millis(200);

static WORLD: OnceLock<World> = OnceLock::new();
/// While this holds, the process acts as if it had no others.
static IS_APART: AtomicBool = AtomicBool::new(false);

struct World {
    rank: usize,
    count: usize,
    /// This rank's number among those of its node, and how many they are.
    on_node: (usize, usize),
    link: Box<dyn Link>,
}

/// One thread at a time may call these.
trait Link: Send + Sync {
    fn sum(&self, values: &[f32]) -> Vec<f32>;
    fn max(&self, values: &[u64]) -> Vec<u64>;
    fn broadcast(&self, root: usize, bytes: &mut Vec<u8>);
    fn finish(&self);
    fn abort(&self);
}

/// How many tasks `mpirun` or `srun` started.
fn launched() -> usize {
    let count = |name: &str| std::env::var(name).ok()?.parse().ok();
    // What is typed into the shell of `srun --pty` runs in one task, however many that has.
    let is_typed = std::env::var_os("SLURM_PTY_PORT").is_some();
    let of_step = || {
        count("PMI_SIZE")
            .or_else(|| count("SLURM_STEP_NUM_TASKS"))
            .filter(|_| !is_typed)
    };
    count("OMPI_COMM_WORLD_SIZE").or_else(of_step).unwrap_or(1)
}

/// The MPI library that this build uses.
pub fn library() -> Option<String> {
    #[cfg(feature = "mpi")]
    return Some(mpi::library());
    #[cfg(not(feature = "mpi"))]
    None
}

/// Joins the launcher's other tasks. The process ends if it has to wait `timeout` for one. Returns any warning.
pub fn join(_timeout: Duration) -> Result<Option<String>> {
    let tasks = launched();
    if tasks > 1 {
        #[cfg(feature = "mpi")]
        WORLD.set(mpi::join(_timeout)?).ok();
    }
    if WORLD.get().is_none() {
        let lacking =
            format!("this build has no MPI, so each of the {tasks} tasks does all the work");
        return Ok(
            (tasks > 1).then(|| format!("warning: {lacking}; rebuild it with --features mpi"))
        );
    }
    ensure!(
        count() == tasks,
        "{tasks} tasks were started, but MPI joined {}; pass --mpi=pmix to srun, or use the mpirun of {}, or pass --alone if each is to do its own work",
        count(),
        library().unwrap_or_default()
    );
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    agree(
        &arguments,
        "were given different commands; pass --alone if each is to do its own",
    )?;
    Ok(None)
}

fn world() -> Option<&'static World> {
    WORLD.get().filter(|_| !IS_APART.load(SeqCst))
}

pub fn rank() -> usize {
    world().map_or(0, |world| world.rank)
}

pub fn count() -> usize {
    world().map_or(1, |world| world.count)
}

/// The leader alone logs, and writes what the ranks make together.
pub fn is_leader() -> bool {
    WORLD.get().is_none_or(|world| world.rank == 0)
}

/// This rank's number among those that share its node, and how many they are.
pub fn on_node() -> (usize, usize) {
    WORLD.get().map_or((0, 1), |world| world.on_node)
}

/// This rank's share of the cores that it may run on, which others may have too.
pub fn own_cores() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let own = (
        sysinfo::System::host_name(),
        status
            .lines()
            .find(|line| line.starts_with("Cpus_allowed:"))
            .map(String::from),
    );
    let sharers = gather(count(), |_| Ok(own.clone()))?
        .iter()
        .filter(|other| **other == own)
        .count();
    Ok((std::thread::available_parallelism()?.get() / sharers).max(1))
}

/// Of each value, over the ranks.
pub fn sum(values: Vec<f32>) -> Vec<f32> {
    world()
        .map(|world| world.link.sum(&values))
        .unwrap_or(values)
}

/// Of each value, over the ranks.
pub fn max<const N: usize>(values: [u64; N]) -> [u64; N] {
    world().map_or(values, |world| {
        world
            .link
            .max(&values)
            .try_into()
            .expect("the length is kept")
    })
}

pub fn any(holds: bool) -> bool {
    max([holds.into()]) == [1]
}

/// Fails on all ranks if their `value` differs. `otherwise` goes on from "the ranks".
pub fn agree(value: &impl Serialize, otherwise: &str) -> Result<()> {
    let own = u64::from(crc32fast::hash(&rmp_serde::to_vec(value)?));
    let [highest, lowest_complement] = max([own, u64::from(u32::MAX) - own]);
    ensure!(
        highest + lowest_complement == u64::from(u32::MAX),
        "the ranks {otherwise}"
    );
    Ok(())
}

/// Each rank does its own `work` as if alone, for however long, and then waits for the others.
pub fn apart<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(world) = world() else { return work() };
    let (working, signal) = channel::<()>();
    let is_working = move || signal.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout);
    let heartbeat =
        std::thread::spawn(move || while world.link.max(&[is_working().into()]) == [1] {});
    IS_APART.store(true, SeqCst);
    // After a failure the others must not go on, so this rank never reports that it is done.
    let working = std::mem::ManuallyDrop::new(working);
    let value = work()?;
    drop(std::mem::ManuallyDrop::into_inner(working));
    heartbeat.join().map_err(|_| anyhow!("MPI failed"))?;
    IS_APART.store(false, SeqCst);
    Ok(value)
}

/// The ranks `make` the items by turns, and every rank is given all of them in order. So what `take` adds up does not
/// depend on how many ranks there are.
pub fn in_turn<T: Serialize + DeserializeOwned>(
    items: usize,
    mut make: impl FnMut(usize) -> Result<T>,
    mut take: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    let Some(world) = world() else {
        return (0..items).try_for_each(|index| take(index, make(index)?));
    };
    for first in (0..items).step_by(world.count) {
        let mut own = apart(|| {
            (first + world.rank < items)
                .then(|| make(first + world.rank))
                .transpose()
        })?;
        for maker in 0..world.count.min(items - first) {
            let own = own.take_if(|_| maker == world.rank);
            let mut bytes = own
                .as_ref()
                .map_or(Ok(Vec::new()), rmp_serde::to_vec_named)?;
            world.link.broadcast(maker, &mut bytes);
            take(
                first + maker,
                own.map_or_else(|| rmp_serde::from_slice(&bytes), Ok)?,
            )?;
        }
    }
    Ok(())
}

/// The same, collected.
pub fn gather<T: Serialize + DeserializeOwned>(
    items: usize,
    make: impl FnMut(usize) -> Result<T>,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    in_turn(items, make, |_, item| {
        all.push(item);
        Ok(())
    })?;
    Ok(all)
}

/// The leader does `work` once all ranks are here, so none can see its files half changed. All get the result.
pub fn lead<T: Serialize + DeserializeOwned>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    max([0]);
    let mut work = Some(work);
    Ok(gather(1, |_| work.take().expect("there is one item")())?.remove(0))
}

/// Ends every rank but the leader, which goes on alone.
pub fn dismiss() {
    if let Some(world) = world() {
        world.link.finish();
        IS_APART.store(true, SeqCst);
        if world.rank > 0 {
            std::process::exit(0);
        }
    }
}

/// What to put before this rank's error. Most errors are every rank's, so the leader gets time to end the job first.
pub fn before_error() -> String {
    WORLD
        .get()
        .filter(|world| world.rank > 0)
        .map_or(String::new(), |world| {
            std::thread::sleep(Duration::from_secs(2));
            format!("rank {}: ", world.rank)
        })
}

/// Ends the whole job, since the others would wait for this rank.
pub fn abort() {
    WORLD.get().iter().for_each(|world| world.link.abort());
}
