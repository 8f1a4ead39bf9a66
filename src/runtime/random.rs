//! Random numbers addressed by name, so that no result depends on thread count or order of work.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

/// One node in a tree of independent random streams, such as seed → "noise" → step.
#[derive(Clone, Copy, Debug)]
pub struct Stream(u64);

impl Stream {
    /// The root of a seed's tree.
    pub fn new(seed: u64) -> Self {
        Self(0).at(seed)
    }

    /// The numbered child of this stream, by SplitMix64's mixing function.
    pub fn at(self, index: u64) -> Self {
        const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

        let offset = index.wrapping_add(1).wrapping_mul(GOLDEN_GAMMA);
        let mut z = self.0.wrapping_add(offset);
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(z ^ (z >> 31))
    }

    /// The child of this stream that has this name.
    pub fn named(self, name: &str) -> Self {
        name.bytes()
            .fold(self, |stream, byte| stream.at(byte.into()))
    }

    /// Returns 32 random bits that identify this stream.
    pub fn key(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Starts a generator of this stream's numbers.
    pub fn rng(self) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(self.0)
    }
}

/// Draws independent values from N(0, 1).
pub fn normal_values(stream: Stream, count: usize) -> Vec<f32> {
    let mut values = vec![0.0; count];
    fill_normal(stream, &mut values);
    values
}

/// Overwrites `values` with independent draws from N(0, 1).
pub fn fill_normal(stream: Stream, values: &mut [f32]) {
    // Each chunk has a stream of its own, so the values do not depend on the thread count.
    const CHUNK: usize = 1 << 14;

    values
        .par_chunks_mut(CHUNK)
        .enumerate()
        .for_each(|(index, chunk)| {
            let mut rng = stream.at(index as u64).rng();
            chunk.fill_with(|| rng.sample(StandardNormal));
        });
}
