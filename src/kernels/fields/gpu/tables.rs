//! Keeps small tables on the GPU, by their content, so that a steady run uploads none.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use burn_cubecl::CubeDevice;

use crate::kernels::fields::Table;
use crate::kernels::gpu::cube::{Buffer, Gpu};
use crate::kernels::transfer::Traffic;

/// Past either limit, the half of the tables that have lain unused for longest are dropped.
const MAX_BYTES: usize = 64 << 20;
const MAX_TABLES: usize = 1 << 13;
/// A table's hash takes about this many of its entries, since every launch has to find it.
const HASHED_ENTRIES: usize = 64;

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

/// Finds the GPU's copy of a table, and uploads it if there is none.
pub(super) fn resident(table: &Table, gpu: &Gpu) -> Buffer {
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    cache.find_or_upload(table, gpu)
}

/// Does the same for a table that the kernel reads as `u32`.
pub(super) fn resident_words(words: impl IntoIterator<Item = u32>, gpu: &Gpu) -> Buffer {
    resident(&words.into_iter().map(f32::from_bits).collect(), gpu)
}

#[derive(Default)]
struct Cache {
    entries: HashMap<Key, Entry>,
    /// The bytes that have been uploaded and not dropped.
    bytes: usize,
    /// Counts the look-ups.
    clock: u64,
}

struct Entry {
    buffer: Buffer,
    last_use: u64,
    /// A graph reads its buffers without holding them, so such a table is never dropped.
    is_in_graph: bool,
}

impl Cache {
    fn find_or_upload(&mut self, table: &Table, gpu: &Gpu) -> Buffer {
        if self.bytes > MAX_BYTES || self.entries.len() > MAX_TABLES {
            self.drop_older_half();
        }

        let key = Key {
            device: gpu.device.clone(),
            table: table.clone(),
        };
        let entry = self.entries.entry(key).or_insert_with(|| {
            let bytes: &[u8] = bytemuck::cast_slice(table);
            Traffic::count_upload(bytes.len());
            self.bytes += bytes.len();
            Entry {
                buffer: Buffer::new(gpu.client.create_from_slice(bytes), table.len()),
                last_use: 0,
                is_in_graph: false,
            }
        });

        self.clock += 1;
        entry.last_use = self.clock;
        entry.is_in_graph |= gpu.client.is_capturing();
        entry.buffer.clone()
    }

    fn drop_older_half(&mut self) {
        let mut uses: Vec<u64> = self.entries.values().map(|entry| entry.last_use).collect();
        uses.sort_unstable();
        let median = uses[uses.len() / 2];
        self.entries
            .retain(|_, entry| entry.is_in_graph || entry.last_use > median);
        self.bytes = self.entries.keys().map(|key| key.bytes().len()).sum();
    }
}

struct Key {
    device: CubeDevice,
    table: Table,
}

impl Key {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.table)
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.device == other.device
            && (Arc::ptr_eq(&self.table, &other.table) || self.bytes() == other.bytes())
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.table.len());
        // An odd step does not fall in time with rows whose length is a power of two.
        let step = (self.table.len() / HASHED_ENTRIES) | 1;
        for entry in self.table.iter().step_by(step) {
            hasher.write_u32(entry.to_bits());
        }
    }
}
