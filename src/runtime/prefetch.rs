//! Overlaps loading with compute.

use std::sync::mpsc::{IntoIter, sync_channel};

/// How many finished items may wait for the consumer.
const QUEUE_LENGTH: usize = 2;

/// Runs `items` on its own thread, a few items ahead of `consume`, which may stop early.
pub fn prefetch<T: Send, R>(
    items: impl Iterator<Item = T> + Send,
    consume: impl FnOnce(IntoIter<T>) -> R,
) -> R {
    std::thread::scope(|scope| {
        let (sender, receiver) = sync_channel(QUEUE_LENGTH);
        scope.spawn(move || {
            for item in items {
                let has_consumer_stopped = sender.send(item).is_err();
                if has_consumer_stopped {
                    break;
                }
            }
        });
        consume(receiver.into_iter())
    })
}
