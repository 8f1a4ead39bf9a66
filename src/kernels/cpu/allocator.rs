//! The global allocator, which can keep freed memory for reuse.
//!
//! Tensors come and go by the gigabyte, and a fresh page costs more than most work done on it.

pub use mimalloc::MiMalloc as Allocator;

/// Sets whether [`Allocator`] keeps freed memory for reuse, or hands it straight back.
pub fn keep_freed_memory(keeps: bool) {
    // mimalloc takes −1 for never.
    let purge_delay = if keeps { -1 } else { 0 };
    // SAFETY: this sets an integer option and returns free pages, which mimalloc allows at any
    // time.
    unsafe {
        mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, purge_delay);
        mimalloc::sys::mi_collect(true);
    }
}
