//! The global allocator, which can keep freed memory for reuse, and can keep to a budget.
//!
//! Tensors come and go by the gigabyte, and a fresh page costs more than most work done on it.
//! mimalloc keeps small and middling blocks itself, but hands the largest straight back to the
//! system, so those are kept here.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use mimalloc::{MiMalloc, sys};

/// mimalloc keeps no block that is larger than this.
const HUGE_BYTES: usize = 224 << 20;
/// A kept block serves a request that is smaller by up to one part in this many.
const SLACK: usize = 8;
/// A budget counts the blocks of at least this size. The smaller ones add up to little.
const COUNTED_BYTES: usize = 64 << 10;

/// The bytes in the counted blocks that are in use.
static IN_USE: AtomicUsize = AtomicUsize::new(0);
/// Without a budget, this spares many threads from waiting on one lock.
static HAS_BUDGET: AtomicBool = AtomicBool::new(false);
static KEPT: Mutex<Kept> = Mutex::new(Kept {
    is_on: false,
    blocks: [null_mut(); 8],
    budget: None,
});

pub struct Allocator;

/// A limit on the blocks in use, with a way to stay under it.
#[derive(Clone, Copy)]
pub struct Budget {
    pub bytes: usize,
    /// This frees some block, and tells whether it could. It must not ask for a counted one.
    pub make_room: fn() -> bool,
}

/// Sets whether [`Allocator`] keeps freed memory for reuse, or hands it straight back.
pub fn keep_freed_memory(keeps: bool) {
    let mut kept = Kept::lock();
    kept.is_on = keeps;
    kept.apply_settings();
}

/// Sets or lifts [`Allocator`]'s budget. A block for which no room can be made is still given.
pub fn set_budget(budget: Option<Budget>) {
    let mut kept = Kept::lock();
    kept.budget = budget;
    HAS_BUDGET.store(budget.is_some(), Ordering::Relaxed);
    kept.apply_settings();
}

/// Hands back the huge blocks that are being kept, which only requests of their own size can reuse.
pub fn release_huge_blocks() {
    Kept::lock().release();
}

// SAFETY: every block is mimalloc's, and a kept one is handed out once, to a layout that it fits.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count_in(layout.size());
        if layout.size() > HUGE_BYTES
            && let Some(block) = Kept::lock().take_or_release(layout)
        {
            return block;
        }
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count_in(layout.size());
        if layout.size() > HUGE_BYTES
            && let Some(block) = Kept::lock().take_or_release(layout)
        {
            unsafe { block.write_bytes(0, layout.size()) };
            return block;
        }
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count_in(new_size);
        if new_size > HUGE_BYTES.max(layout.size()) {
            Kept::lock().release();
        }
        let moved = unsafe { MiMalloc.realloc(block, layout, new_size) };
        count_out(layout.size());
        moved
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count_out(layout.size());
        if layout.size() <= HUGE_BYTES || !Kept::lock().keep(block) {
            unsafe { sys::mi_free(block.cast()) };
        }
    }
}

/// Counts a block that is about to be given, and makes room for it if there is a budget.
#[inline]
fn count_in(bytes: usize) {
    if bytes >= COUNTED_BYTES {
        IN_USE.fetch_add(bytes, Ordering::Relaxed);
        if HAS_BUDGET.load(Ordering::Relaxed) {
            keep_to_budget(bytes);
        }
    }
}

#[inline]
fn count_out(bytes: usize) {
    if bytes >= COUNTED_BYTES {
        IN_USE.fetch_sub(bytes, Ordering::Relaxed);
    }
}

fn keep_to_budget(new_bytes: usize) {
    // The lock must be let go before any block is freed.
    let Some(budget) = Kept::lock().budget else {
        return;
    };
    while IN_USE.load(Ordering::Relaxed) > budget.bytes && (budget.make_room)() {}

    // A huge request takes a kept block or releases them all, but any other would come on top.
    let mut kept = Kept::lock();
    if new_bytes <= HUGE_BYTES && IN_USE.load(Ordering::Relaxed) + kept.bytes() > budget.bytes {
        kept.release();
    }
}

/// Huge blocks that have been freed. An empty place is null.
struct Kept {
    is_on: bool,
    blocks: [*mut u8; 8],
    budget: Option<Budget>,
}

// SAFETY: nothing else points into a kept block, and any thread may free it.
unsafe impl Send for Kept {}

impl Kept {
    fn lock() -> MutexGuard<'static, Self> {
        KEPT.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn apply_settings(&mut self) {
        self.release();

        // What mimalloc keeps could not be counted against a budget. It takes −1 for never.
        let keeps_all = self.is_on && self.budget.is_none();
        let purge_delay = if keeps_all { -1 } else { 0 };
        // SAFETY: this sets an integer option and returns free pages, which mimalloc allows at any
        // time.
        unsafe {
            sys::mi_option_set(sys::mi_option_purge_delay, purge_delay);
            sys::mi_collect(true);
        }
    }

    fn bytes(&self) -> usize {
        self.blocks.into_iter().map(size_of_kept).sum()
    }

    /// Tells whether the block was kept.
    fn keep(&mut self, block: *mut u8) -> bool {
        match self.blocks.iter_mut().find(|place| place.is_null()) {
            Some(place) if self.is_on => {
                *place = block;
                true
            }
            _ => false,
        }
    }

    /// Takes the smallest block that fits. If none does they all go, so that huge blocks never hold
    /// more memory than they have once needed together.
    fn take_or_release(&mut self, layout: Layout) -> Option<*mut u8> {
        let sizes = layout.size()..layout.size() + layout.size() / SLACK;
        let fits = |block: *mut u8| {
            sizes.contains(&size_of_kept(block)) && block.addr().is_multiple_of(layout.align())
        };

        let fitting = self.blocks.iter_mut().filter(|block| fits(**block));
        if let Some(place) = fitting.min_by_key(|block| size_of_kept(**block)) {
            return Some(std::mem::replace(place, null_mut()));
        }
        self.release();
        None
    }

    fn release(&mut self) {
        for place in &mut self.blocks {
            // SAFETY: a kept block is mimalloc's and not yet freed, and freeing null does nothing.
            unsafe { sys::mi_free(std::mem::replace(place, null_mut()).cast()) };
        }
    }
}

fn size_of_kept(block: *mut u8) -> usize {
    // SAFETY: a kept block is mimalloc's and not yet freed, and null has a size of zero.
    unsafe { sys::mi_usable_size(block.cast()) }
}
