//! Keeps a job within a budget of memory, by moving the fields that are idle to disk.
//!
//! Before the [allocator](crate::kernels::Allocator) would pass the budget, the
//! [stored](super::Stored) tensor that has been idle longest is written to a file and freed. A
//! formula that needs it reads it back. So the physics is written once, for any size of box, and
//! gives the same bits with a swap as without.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use anyhow::Result;

use super::stored::Movable;
use crate::kernels::cpu::allocator::{Budget, set_budget};
use crate::runtime::ranks;
use crate::runtime::scratch_file::ScratchFile;

/// This spares every new tensor a lock when there is no swap.
static IS_OPEN: AtomicBool = AtomicBool::new(false);
static STATE: Mutex<State> = Mutex::new(State {
    folder: PathBuf::new(),
    tensors: BTreeMap::new(),
});

struct State {
    folder: PathBuf,
    /// These are keyed by their addresses. A tree asks for no block that the budget counts, as a
    /// growing vector would while this is locked.
    tensors: BTreeMap<usize, Weak<Movable>>,
}

/// The process's swap, which is open for as long as this is held. It must be the only one.
pub struct Swap(());

impl Swap {
    /// Keeps the process's arrays to so many `bytes`, as far as moving idle ones can. Their files
    /// go in `folder`, and have no names there.
    pub fn open(folder: &Path, bytes: usize) -> Self {
        locked().folder = folder.to_owned();
        IS_OPEN.store(true, Ordering::Relaxed);
        set_budget(Some(Budget {
            bytes,
            make_room: move_one_to_disk,
        }));
        Self(())
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        set_budget(None);
        IS_OPEN.store(false, Ordering::Relaxed);
    }
}

pub(super) fn is_open() -> bool {
    IS_OPEN.load(Ordering::Relaxed)
}

pub(super) fn register(tensor: &Arc<Movable>) {
    let mut state = locked();
    state.tensors.retain(|_, known| known.strong_count() > 0);
    let address = Arc::as_ptr(tensor).addr();
    state.tensors.insert(address, Arc::downgrade(tensor));
}

/// Moves the tensor that has been idle longest, and tells whether there was one.
pub(super) fn move_one_to_disk() -> bool {
    let state = locked();
    let alive = state.tensors.values().filter_map(Weak::upgrade);
    let idle = alive.filter_map(|tensor| Some((tensor.idle_since()?, tensor)));
    let Some((_, oldest)) = idle.min_by_key(|(last_use, _)| *last_use) else {
        return false;
    };
    let folder = state.folder.clone();
    drop(state);

    oldest.move_to_disk(|length| ScratchFile::new(&folder, length));
    true
}

/// Ends the process if the swap's disk has failed. Neither an allocator nor a formula can return an
/// error, and going on would give wrong fields. A job's finished samples are in its journal.
pub(super) fn or_exit<T>(outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error| {
        eprintln!(
            "error: cannot keep fields on disk in {}: {error:#}; make room there, and the same \
             command goes on",
            locked().folder.display()
        );
        ranks::abort();
        std::process::exit(1)
    })
}

fn locked() -> MutexGuard<'static, State> {
    STATE.lock().expect("no holder of the lock panics")
}
