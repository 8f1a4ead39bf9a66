//! Overlaps loading with compute.

use std::sync::mpsc::{IntoIter, sync_channel};

/// Runs `items` on its own thread, a few items ahead of `consume`, which may stop early.
pub fn prefetch<T: Send, R>(
    items: impl Iterator<Item = T> + Send,
    consume: impl FnOnce(IntoIter<T>) -> R,
) -> R {
    std::thread::scope(|scope| {
        let (sender, receiver) = sync_channel(2);
        scope.spawn(move || {
            items
                .map(|item| sender.send(item))
                .any(|sent| sent.is_err())
        });
        consume(receiver.into_iter())
    })
}
