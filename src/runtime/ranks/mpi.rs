//! The calls to MPI, and the watchdog that ends the process when one of them never returns.

use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mpi::collective::SystemOperation;
use mpi::environment::{Threading, Universe};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use super::{Link, NodePlace, World};
use crate::runtime::choice::Choice;

/// The most bytes that go in one message, since MPI counts them in an i32.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// When the call to MPI that is now in progress began.
static WAITING_SINCE: Mutex<Option<Instant>> = Mutex::new(None);

/// Keeps MPI running. Dropping the universe finalises it.
struct Mpi(Mutex<Option<Universe>>);

/// Returns the first clause of the library's version, such as "Open MPI v4.1.6".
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
    let (universe, threading) = watched(|| mpi::initialize_with_threading(Threading::Serialized))
        .context("MPI did not start")?;
    ensure!(
        threading >= Threading::Serialized,
        "{} was built without MPI_THREAD_SERIALIZED",
        library()
    );

    let world = universe.world();
    let node = world.split_shared(0);
    Ok(World {
        rank: world.rank() as usize,
        count: world.size() as usize,
        on_node: NodePlace {
            rank: node.rank() as usize,
            count: node.size() as usize,
        },
        link: Box::new(Mpi(Mutex::new(Some(universe)))),
    })
}

/// Ends the process once a single call to MPI has lasted for `timeout`.
///
/// A launcher ends the job when a rank dies, but not when a node freezes, and `srun` does so only
/// if it is asked to.
fn watch(timeout: Duration) {
    // The wait is counted in looks, one a second, and not by the clock. A job that Slurm suspends
    // as a whole is then not taken for a lost rank.
    let mut last_seen = None;
    let mut looks = 0;
    while looks <= timeout.as_secs() {
        std::thread::sleep(Duration::from_secs(1));
        let since = *WAITING_SINCE.lock().expect("nothing panics with this lock");
        let is_same_call = since.is_some() && since == last_seen;
        looks = if is_same_call { looks + 1 } else { 0 };
        last_seen = since;
    }

    let cause = format!(
        "another rank has not answered for {} s ({})",
        timeout.as_secs(),
        Choice::RankTimeout
    );
    let remedy = if super::WORLD.get().is_some() {
        "the same command resumes".to_owned()
    } else {
        format!("if only this task runs cosmoflow, pass {}", Choice::Alone)
    };
    writeln!(std::io::stderr(), "error: {cause}; {remedy}").ok();
    signal_hook::low_level::exit(1);
}

/// Makes a call to MPI under the eye of [`watch`].
fn watched<T>(call: impl FnOnce() -> T) -> T {
    let mark = |since| *WAITING_SINCE.lock().expect("nothing panics with this lock") = since;
    mark(Some(Instant::now()));
    let value = call();
    mark(None);
    value
}

impl Link for Mpi {
    fn sum(&self, values: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; values.len()];
        let world = SimpleCommunicator::world();
        watched(|| world.all_reduce_into(values, &mut sums[..], SystemOperation::sum()));
        sums
    }

    fn max(&self, values: &[u64]) -> Vec<u64> {
        let mut largest = vec![0; values.len()];
        let world = SimpleCommunicator::world();
        watched(|| world.all_reduce_into(values, &mut largest[..], SystemOperation::max()));
        largest
    }

    fn broadcast(&self, root: usize, bytes: &mut Vec<u8>) {
        let world = SimpleCommunicator::world();
        let root = world.process_at_rank(root as i32);
        watched(|| {
            let mut length = bytes.len() as u64;
            root.broadcast_into(&mut length);
            bytes.resize(length as usize, 0);
            for message in bytes.chunks_mut(MAX_MESSAGE_BYTES) {
                root.broadcast_into(message);
            }
        });
    }

    fn finish(&self) {
        let universe = self.0.lock().expect("nothing panics with this lock").take();
        watched(|| drop(universe));
    }

    fn abort(&self) {
        if !mpi::environment::is_finalized() {
            SimpleCommunicator::world().abort(1);
        }
    }
}
