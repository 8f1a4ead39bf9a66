//! The two limits that the processor sets on any kernel.

use std::hint::black_box;
use std::time::Instant;

use rayon::prelude::*;
use serde::Serialize;

use super::simd::{Isa, Vector, with_vector};

/// The best rates of arithmetic and of memory traffic that all threads reach together.
#[derive(Serialize)]
pub struct Ceilings {
    /// Operations in f32, of which a multiply-add counts as two.
    pub flops_per_s: f64,
    /// Bytes read plus bytes written, for arrays far larger than the caches.
    pub bytes_per_s: f64,
}

impl Ceilings {
    pub fn measure() -> Self {
        const STREAMED_VALUES: usize = 1 << 26;

        let mut values = vec![1.0_f32; STREAMED_VALUES];
        Self {
            flops_per_s: best_rate(multiply_on_all_threads),
            bytes_per_s: best_rate(|| stream_through(&mut values)),
        }
    }
}

/// Times `work`, which returns how much it did, and gives its best rate for each second.
fn best_rate(mut work: impl FnMut() -> usize) -> f64 {
    const TRIALS: usize = 5;

    let mut best = 0.0_f64;
    for _ in 0..TRIALS {
        let start = Instant::now();
        let amount = work() as f64;
        best = best.max(amount / start.elapsed().as_secs_f64());
    }
    best
}

/// Reads and writes every value once, and returns the bytes moved.
fn stream_through(values: &mut [f32]) -> usize {
    const PIECE: usize = 1 << 16;

    values.par_chunks_mut(PIECE).for_each(|piece| {
        for value in piece {
            *value += 1.0;
        }
    });
    2 * size_of_val(black_box(&*values))
}

fn multiply_on_all_threads() -> usize {
    // SAFETY: `with_vector` picks a vector that the processor has.
    let by_thread = rayon::broadcast(|_| unsafe { with_vector!(Isa::best(), multiply_adds()) });
    by_thread.iter().sum()
}

/// Does nothing but multiply-adds in registers, and returns the number of operations.
#[inline(always)]
unsafe fn multiply_adds<V: Vector>() -> usize {
    const ROUNDS: usize = 1 << 23;
    /// This many independent chains hide the instruction's latency.
    const CHAINS: usize = 12;

    unsafe {
        let factor = black_box(V::splat(0.5));
        let mut sums = black_box([V::splat(1.0); CHAINS]);
        // What `black_box` has seen must stay in memory, so the loop works on a copy.
        let mut held = sums;
        for _ in 0..ROUNDS {
            for sum in &mut held {
                *sum = sum.mul_add(factor, factor);
            }
        }
        sums = held;
        2 * ROUNDS * size_of_val(&black_box(sums)) / size_of::<f32>()
    }
}
