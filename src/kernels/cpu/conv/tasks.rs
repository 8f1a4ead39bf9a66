//! How the convolutions cut up their work and share it among threads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use crate::kernels::cpu::output::collect_pieces;
use crate::kernels::cpu::volume::Storage;

/// Runs numbered tasks on all threads, each of which keeps one scratch.
///
/// A thread takes more tasks whenever it is free, so that none is left with a long share.
pub(super) fn for_each_task<S>(
    tasks: usize,
    new_scratch: impl Fn() -> S + Sync,
    work: impl Fn(&S, usize) + Sync,
) {
    const MAX_RUN: usize = 64;

    let threads = rayon::current_num_threads().min(tasks);
    let next = AtomicUsize::new(0);
    // Runs of neighbouring tasks share cache lines, and shorten as the work runs out.
    let end_of_run = |first: usize| first + ((tasks - first) / (4 * threads)).clamp(1, MAX_RUN);
    let advance = |first| (first < tasks).then(|| end_of_run(first));

    (0..threads).into_par_iter().for_each(|_| {
        let scratch = new_scratch();
        while let Ok(first) = next.fetch_update(Relaxed, Relaxed, advance) {
            for task in first..end_of_run(first) {
                work(&scratch, task);
            }
        }
    });
}

/// Cuts `0..length` into ranges of `piece` each. The last may be shorter.
pub(super) fn pieces(length: usize, piece: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length)
        .step_by(piece)
        .map(move |start| start..length.min(start + piece))
}

/// Returns one of several nearly equal `shares` of `0..blocks`.
pub(super) fn share_of(blocks: usize, share: usize, shares: usize) -> Range<usize> {
    blocks * share / shares..blocks * (share + 1) / shares
}

/// Adds up the shares' results, which lie one after another with this `length` each.
pub(super) fn add_shares(by_share: Vec<f32>, length: usize) -> Vec<f32> {
    const PIECE: usize = 1024;

    if by_share.len() == length {
        return by_share;
    }
    let add = |range: Range<usize>, totals: &mut [f32]| {
        totals.fill(0.0);
        for share in by_share.chunks(length) {
            for (total, sum) in totals.iter_mut().zip(&share[range.clone()]) {
                *total += sum;
            }
        }
    };
    collect_pieces(length, PIECE, Storage::F32, add).into_f32()
}
