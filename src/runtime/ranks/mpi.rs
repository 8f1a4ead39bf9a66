//! The calls to MPI.

use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mpi::collective::SystemOperation;
use mpi::environment::{Threading, Universe};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use super::{Link, World};

/// MPI counts in an i32.
const MOST_BYTES: usize = 1 << 30;

static WAITING_SINCE: Mutex<Option<Instant>> = Mutex::new(None);

struct Mpi(Mutex<Option<Universe>>);

pub(super) fn library() -> String {
    let version = mpi::environment::library_version().unwrap_or_default();
    version
        .split([',', '\n', '\0'])
        .next()
        .unwrap_or_default()
        .to_owned()
}

pub(super) fn join(timeout: Duration) -> Result<World> {
    std::thread::spawn(move || watch(timeout));
    let (universe, threading) = waiting(|| mpi::initialize_with_threading(Threading::Serialized))
        .context("MPI did not start")?;
    ensure!(
        threading >= Threading::Serialized,
        "{} was built without MPI_THREAD_SERIALIZED",
        library()
    );
    let world = universe.world();
    let (rank, node) = (world.rank() as usize, world.split_shared(0));
    Ok(World {
        rank,
        count: world.size() as usize,
        on_node: (node.rank() as usize, node.size() as usize),
        link: Box::new(Mpi(Mutex::new(Some(universe)))),
    })
}

/// A launcher ends the job when a rank dies, but not when a node freezes, and `srun` only if it is asked to.
fn watch(timeout: Duration) {
    // Counted in looks, so that a job which Slurm suspends as a whole is not taken for a lost rank.
    let (mut last, mut looks) = (None, 0);
    while looks <= timeout.as_secs() {
        std::thread::sleep(Duration::from_secs(1));
        let since = *WAITING_SINCE.lock().expect("nothing panics with this lock");
        looks = if since.is_some() && std::mem::replace(&mut last, since) == since {
            looks + 1
        } else {
            0
        };
    }
    let cause = format!(
        "another rank has not answered for {} s (--rank-timeout)",
        timeout.as_secs()
    );
    let remedy = if super::WORLD.get().is_some() {
        "the same command resumes"
    } else {
        "if only this task runs cosmoflow, pass --alone"
    };
    writeln!(std::io::stderr(), "error: {cause}; {remedy}").ok();
    signal_hook::low_level::exit(1);
}

fn watched<T>(exchange: impl FnOnce(SimpleCommunicator) -> T) -> T {
    waiting(|| exchange(SimpleCommunicator::world()))
}

fn waiting<T>(call: impl FnOnce() -> T) -> T {
    let mark = |since| *WAITING_SINCE.lock().expect("nothing panics with this lock") = since;
    mark(Some(Instant::now()));
    let value = call();
    mark(None);
    value
}

impl Link for Mpi {
    fn sum(&self, values: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; values.len()];
        watched(|world| world.all_reduce_into(values, &mut sums[..], SystemOperation::sum()));
        sums
    }

    fn max(&self, values: &[u64]) -> Vec<u64> {
        let mut largest = vec![0; values.len()];
        watched(|world| world.all_reduce_into(values, &mut largest[..], SystemOperation::max()));
        largest
    }

    fn broadcast(&self, root: usize, bytes: &mut Vec<u8>) {
        watched(|world| {
            let (root, mut length) = (world.process_at_rank(root as i32), bytes.len() as u64);
            root.broadcast_into(&mut length);
            bytes.resize(length as usize, 0);
            bytes
                .chunks_mut(MOST_BYTES)
                .for_each(|chunk| root.broadcast_into(chunk));
        });
    }

    fn finish(&self) {
        let universe = self.0.lock().expect("nothing panics with this lock").take();
        waiting(|| drop(universe));
    }

    fn abort(&self) {
        if !mpi::environment::is_finalized() {
            SimpleCommunicator::world().abort(1);
        }
    }
}
