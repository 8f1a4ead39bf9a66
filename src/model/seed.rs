//! The seed of an observation's samples.
//!
//! If all observations had one default seed, their samples would share their noise, and averaging
//! over observations would not beat it down. So the default seed is a hash of the observation's
//! values, which neither its file's name nor its format changes.

use rand::RngExt;
use rayon::prelude::*;

use super::Model;
use crate::grid::Field;
use crate::observe::survey::Observed;
use crate::runtime::random::Stream;

/// A seed of this many bits survives being read as an f64, as many programs read JSON's numbers.
const DEFAULT_SEED_BITS: u32 = 48;
/// Values are hashed in pieces of this length, so the hash does not depend on the thread count.
const VALUES_PER_PIECE: usize = 1 << 11;

/// The number that decides all the noise in an observation's samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed(pub u64);

impl Seed {
    /// Gives the random stream of this seed's samples.
    pub fn stream(self) -> Stream {
        Stream::new(self.0).named("samples")
    }

    fn from_values(cubes: &[&[f32]]) -> Self {
        let mut hash = Stream::new(0);
        for cube in cubes {
            let checksums: Vec<u32> = cube
                .par_chunks(VALUES_PER_PIECE)
                .map(|piece| crc32fast::hash(bytemuck::cast_slice(piece)))
                .collect();
            for checksum in checksums {
                hash = hash.at(checksum.into());
            }
        }
        Self(hash.rng().random::<u64>() >> (u64::BITS - DEFAULT_SEED_BITS))
    }
}

impl Model {
    /// Gives the seed that was asked for, or else this observed box's own.
    pub fn seed_for_box(&self, observation: &Field) -> Seed {
        match self.options.seed {
            Some(seed) => Seed(seed),
            None => Seed::from_values(&[observation.values()]),
        }
    }

    /// Gives the seed that was asked for, or else this survey's own.
    pub fn seed_for_survey(&self, observed: &Observed) -> Seed {
        match self.options.seed {
            Some(seed) => Seed(seed),
            None => Seed::from_values(&[&observed.counts, &observed.expected]),
        }
    }

    /// Gives the random stream for scoring the held-out box or mock of this `number`. The number
    /// already keeps their draws apart, so the default seed is 0.
    pub fn stream_for_scoring(&self, number: u64) -> Stream {
        Seed(self.options.seed.unwrap_or(0)).stream().at(number)
    }
}
