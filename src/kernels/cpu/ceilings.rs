//! The two limits that the processor sets on any kernel.

use std::hint::black_box;
use std::time::Instant;

use rayon::prelude::*;
use serde::Serialize;

use super::simd::{Isa, Vector, with_vector};

#[derive(Serialize)]
pub struct Ceilings {
    /// In f32, on all threads. A multiply-add counts as two.
    pub flops_per_s: f64,
    /// Read plus written, for arrays far larger than the caches.
    pub bytes_per_s: f64,
}

impl Ceilings {
    pub fn measure() -> Self {
        // SAFETY: `with_vector` picks a vector that the processor has.
        let multiply = || {
            rayon::broadcast(|_| unsafe { with_vector!(Isa::best(), multiply_adds()) })
                .iter()
                .sum()
        };
        let mut values = vec![1.0_f32; 1 << 26];
        let stream = || {
            values
                .par_chunks_mut(1 << 16)
                .for_each(|piece| piece.iter_mut().for_each(|value| *value += 1.0));
            2 * size_of_val(black_box(&values[..]))
        };
        Self {
            flops_per_s: best_rate(multiply),
            bytes_per_s: best_rate(stream),
        }
    }
}

fn best_rate(mut work: impl FnMut() -> usize) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        work() as f64 / start.elapsed().as_secs_f64()
    };
    (0..5).map(rate).fold(0.0, f64::max)
}

/// Twelve independent chains hide the instruction's latency. Returns the operations done.
#[inline(always)]
unsafe fn multiply_adds<V: Vector>() -> usize {
    const ROUNDS: usize = 1 << 23;
    unsafe {
        let (factor, mut sums) = (black_box(V::splat(0.5)), black_box([V::splat(1.0); 12]));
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
