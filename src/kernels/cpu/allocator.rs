//! Tensors come and go by the gigabyte, and a fresh page costs more than most work done on it.

pub use mimalloc::MiMalloc as Allocator;

/// Whether [`Allocator`] keeps freed memory for reuse, or hands it straight back.
pub fn keep_freed_memory(keeps: bool) {
    // SAFETY: this sets an integer option and returns free pages, which mimalloc allows at any time.
    unsafe {
        mimalloc::sys::mi_option_set(
            mimalloc::sys::mi_option_purge_delay,
            if keeps { -1 } else { 0 },
        );
        mimalloc::sys::mi_collect(true);
    }
}
