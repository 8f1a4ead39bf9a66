//! Sets a fit's features aside on disk, since reading them back is faster than making them again.
//!
//! It is only ever a saving. Features that find no room, or a slow or failing disk, are made again.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::features::{Feature, Hints};
use crate::grid::{Grid, Lattice, Modes};
use crate::kernels::fields::modes_shape;
use crate::kernels::transfer::HostArray;
use crate::runtime::ranks;
use crate::runtime::scratch_file::{ScratchFile, free_bytes};

/// A place on disk for what the memory cannot keep.
#[derive(Clone, Copy)]
pub struct Overflow<'a> {
    pub folder: &'a Path,
    /// At most this much is written, and never more than half of the disk's free space.
    pub bytes: f64,
}

/// The disk is given up once it has been slower than the features' making this many times running.
const MOST_SLOW_WRITES: usize = 2;

pub(super) struct Spill {
    lattice: Lattice,
    modes: ScratchFile,
    hints: ScratchFile,
    /// A pair's slot has room for this many features.
    slot_size: usize,
    most_slots: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A pair keeps its slot, so that each pass overwrites the last one's pages.
    slots: HashMap<usize, usize>,
    /// The features that each pair now has in its slot, in order.
    contents: HashMap<usize, Vec<Feature>>,
    slow_writes: usize,
}

impl Spill {
    /// Opens files for pairs of at most `slot_size` features.
    pub fn new(overflow: Overflow, lattice: &Lattice, slot_size: usize) -> Result<Self> {
        let modes_length = 2 * modes_shape(lattice.side()).iter().product::<usize>();
        let slot_bytes = (slot_size * modes_length + 2 * lattice.cells()) * size_of::<f32>();
        let own_share = free_bytes(overflow.folder)? / 2.0 / ranks::count() as f64;
        Ok(Self {
            lattice: lattice.clone(),
            modes: ScratchFile::new(overflow.folder, modes_length)?,
            hints: ScratchFile::new(overflow.folder, lattice.cells())?,
            slot_size,
            most_slots: (overflow.bytes.min(own_share) / slot_bytes as f64) as usize,
            state: Mutex::default(),
        })
    }

    /// Writes a pair's features, which took `making` to make, and tells whether it did.
    pub fn offer(
        &self,
        pair: usize,
        features: &[(Feature, Modes)],
        hints: &Hints,
        making: Duration,
    ) -> bool {
        let Some(slot) = self.slot_for(pair) else {
            return false;
        };
        let start = Instant::now();
        let is_written = self.write(slot, features, hints).is_ok();

        let mut state = self.locked();
        if !is_written {
            state.slow_writes = MOST_SLOW_WRITES;
            return false;
        }
        state.slow_writes = if start.elapsed() > making {
            state.slow_writes + 1
        } else {
            0
        };
        state
            .contents
            .insert(pair, features.iter().map(|(feature, _)| *feature).collect());
        true
    }

    /// Hands `take` each of a pair's features and returns its hints, if they are here.
    pub fn take(&self, pair: usize, mut take: impl FnMut(Feature, Modes)) -> Result<Option<Hints>> {
        let mut state = self.locked();
        let Some(features) = state.contents.remove(&pair) else {
            return Ok(None);
        };
        let slot = state.slots[&pair];
        drop(state);

        for (index, feature) in features.into_iter().enumerate() {
            let parts = self.modes.read(slot * self.slot_size + index)?;
            take(feature, Modes::upload(parts, &self.lattice));
        }
        let hint = |index| -> Result<Grid> { Ok(self.lattice.upload(self.hints.read(index)?)) };
        Ok(Some(Hints {
            density: hint(2 * slot)?,
            mismatch: hint(2 * slot + 1)?,
        }))
    }

    fn slot_for(&self, pair: usize) -> Option<usize> {
        let mut state = self.locked();
        let next = state.slots.len();
        let has_room = state.slots.contains_key(&pair) || next < self.most_slots;
        if !has_room || state.slow_writes >= MOST_SLOW_WRITES {
            return None;
        }
        Some(*state.slots.entry(pair).or_insert(next))
    }

    fn write(&self, slot: usize, features: &[(Feature, Modes)], hints: &Hints) -> Result<()> {
        for (index, (_, modes)) in features.iter().enumerate() {
            let parts = HostArray::of(modes.tensor())?;
            self.modes
                .write(slot * self.slot_size + index, parts.values())?;
        }
        for (index, hint) in [&hints.density, &hints.mismatch].into_iter().enumerate() {
            self.hints
                .write(2 * slot + index, HostArray::of(hint.tensor())?.values())?;
        }
        Ok(())
    }

    fn locked(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the lock panics")
    }
}
