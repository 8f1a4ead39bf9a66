//! Tensors come and go by the gigabyte, and a fresh page costs more than most work done on it.

pub use mimalloc::MiMalloc as Allocator;

/// Has [`Allocator`] keep freed memory for reuse, where it would hand large blocks straight back.
pub fn keep_freed_memory() {
    // SAFETY: this sets an integer option, which mimalloc allows at any time.
    unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, -1) }
}

/// Hands back what [`keep_freed_memory`] has kept so far.
pub fn release_freed_memory() {
    // SAFETY: as above, and a collection touches only free memory.
    unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, 0) }
    rayon::broadcast(|_| unsafe { mimalloc::sys::mi_collect(true) });
    unsafe { mimalloc::sys::mi_collect(true) }
    keep_freed_memory();
}
