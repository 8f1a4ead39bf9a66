//! Where a sampler's white noise comes from.

use super::{Grid, Lattice};
use crate::runtime::random::Stream;

/// A source of independent draws from N(0, 1), one for each cell. A stream always gives the same.
pub trait Noise: Sync {
    fn white(&self, lattice: &Lattice, stream: Stream) -> Grid;
}

/// The usual source, which draws on the lattice's own device.
pub struct DeviceNoise;

impl Noise for DeviceNoise {
    fn white(&self, lattice: &Lattice, stream: Stream) -> Grid {
        lattice.white_noise(stream)
    }
}
