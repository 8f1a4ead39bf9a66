//! Tensors come and go by the gigabyte, and a fresh page costs more than most work done on it.

pub use mimalloc::MiMalloc as Allocator;

/// Has [`Allocator`] keep freed memory for reuse, where it would hand large blocks straight back.
pub fn keep_freed_memory() {
    // SAFETY: this sets an integer option, which mimalloc allows at any time.
    unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, -1) }
}
