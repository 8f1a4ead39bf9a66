//! Modes that share their filters. Windows and aliasing have the cube's symmetry, not the sphere's.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::grid::{Filter, Lattice};
use crate::kernels::fields::Members;

/// Wavenumbers that define the pools. Each of a mode's |kₓ|, |k_y| and |k_z| goes to the nearest
/// node, and the sorted three name its pool.
#[derive(Serialize, Deserialize)]
pub(super) struct Nodes {
    /// In h/Mpc.
    k: Vec<f64>,
    /// In redshift space, z is unlike the other two axes.
    z_is_apart: bool,
}

impl Nodes {
    /// Takes about 16 even steps, with more near zero, where S is steep, and one for the Nyquist
    /// plane alone.
    pub fn new(lattice: &Lattice, z_is_apart: bool) -> Self {
        let nyquist = lattice.side() / 2;
        let step = nyquist.div_ceil(16);
        let k = (0..=nyquist)
            .filter(|&n| n.is_multiple_of(step) || n <= 2 || n + 1 >= nyquist)
            .map(|n| n as f64 * lattice.box_size().k_fundamental())
            .collect();
        Self { k, z_is_apart }
    }

    /// Gives each pool's wave vector over the Nyquist frequency.
    pub fn centres(&self) -> Vec<[f64; 3]> {
        let nyquist = self.k[self.k.len() - 1];
        self.sorted_triples()
            .into_iter()
            .map(|triple| triple.map(|node| self.k[node] / nyquist))
            .collect()
    }

    /// Assigns the modes of a box of any size to the pools.
    pub fn pools(&self, lattice: &Lattice) -> Pools {
        let sorted = self.sorted_triples();
        let pool_of_triple: Vec<f32> = self
            .triples()
            .map(|triple| sorted.partition_point(|other| *other < self.sorted(triple)) as f32)
            .collect();

        let [x, y, z] = [0, 1, 2].map(|axis| {
            let stride = self.k.len().pow(2 - axis as u32);
            lattice.along_frequency(axis, |n| (self.nearest(n, lattice) * stride) as f32)
        });
        let pool = (x + y + z).look_up(pool_of_triple);
        Pools {
            of_mode: lattice.norm_squared().select(pool, sorted.len() as f32),
            count: sorted.len(),
        }
    }

    fn nearest(&self, frequency: i32, lattice: &Lattice) -> usize {
        // The factor settles a tie the same way whatever the rounding.
        let k = f64::from(frequency.abs()) * lattice.box_size().k_fundamental() * 1.0003;
        let nearest = self
            .k
            .windows(2)
            .take_while(|pair| pair[0] + pair[1] < 2.0 * k)
            .count();
        // Some features all but vanish on the Nyquist plane, where their gains are huge. A larger
        // box has modes close to it that must not get those.
        if 2 * frequency == lattice.side() as i32 {
            nearest
        } else {
            nearest.min(self.k.len() - 2)
        }
    }

    /// Lists every three nodes, in lexical order.
    fn triples(&self) -> impl Iterator<Item = [usize; 3]> {
        let n = self.k.len();
        (0..n.pow(3)).map(move |index| [index / n / n, index / n % n, index % n])
    }

    /// Lists the three nodes of each pool.
    fn sorted_triples(&self) -> Vec<[usize; 3]> {
        self.triples()
            .filter(|&triple| self.sorted(triple) == triple)
            .collect()
    }

    fn sorted(&self, mut triple: [usize; 3]) -> [usize; 3] {
        let alike_axes = if self.z_is_apart { 2 } else { 3 };
        triple[..alike_axes].sort_unstable();
        triple
    }
}

/// The pool of each mode of one lattice.
#[derive(Clone)]
pub(super) struct Pools {
    /// The mean, at k = 0, is known to be zero. It is in no pool, and has the index `count`.
    of_mode: Filter,
    count: usize,
}

impl Pools {
    /// Keeps each mode's pool in memory, which makes every filter a little faster.
    pub fn stored(&self) -> Self {
        Self {
            of_mode: self.of_mode.stored(),
            count: self.count,
        }
    }

    /// Makes the filter that has one gain for each pool, and zero at k = 0.
    pub fn filter(&self, mut gains: Vec<f32>) -> Filter {
        assert_eq!(gains.len(), self.count);
        gains.push(0.0);
        self.of_mode.look_up(gains)
    }

    pub fn members(&self) -> Result<Members> {
        let mut groups = vec![Vec::new(); self.count];
        for (mode, pool) in self.of_mode.to_vec()?.into_iter().enumerate() {
            if let Some(group) = groups.get_mut(pool as usize) {
                group.push(mode as u32);
            }
        }
        Ok(Members::new(&groups))
    }
}

/// A fit's pools, with their sizes and places.
pub(super) struct PoolMap {
    pub members: Members,
    /// See [`Nodes::centres`].
    pub centres: Vec<[f64; 3]>,
}

impl PoolMap {
    pub fn count(&self) -> usize {
        self.centres.len()
    }

    pub fn modes_in(&self, pool: usize) -> usize {
        self.members.of_group(pool).len()
    }

    /// Lists `pool` and, if it has fewer than `wanted` modes, the closest others that make them up.
    pub fn neighbourhood(&self, pool: usize, wanted: usize) -> Vec<usize> {
        if self.modes_in(pool) >= wanted {
            return vec![pool];
        }
        let square_distance = |other: usize| -> f64 {
            (0..3)
                .map(|axis| (self.centres[other][axis] - self.centres[pool][axis]).powi(2))
                .sum()
        };
        let mut by_distance: Vec<usize> = (0..self.count()).collect();
        by_distance.sort_by_cached_key(|&other| square_distance(other).to_bits());

        let mut neighbourhood = Vec::new();
        let mut modes = 0;
        for other in by_distance {
            if modes >= wanted {
                break;
            }
            neighbourhood.push(other);
            modes += self.modes_in(other);
        }
        neighbourhood
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::BoxSize;

    #[test]
    fn in_a_larger_box_the_nyquist_planes_pool_keeps_to_that_plane() {
        let cube = |side: usize| Lattice::on_host(side, BoxSize::new(10.0 * side as f64).unwrap());
        let nodes = Nodes::new(&cube(8), false);
        let along_z =
            |side: usize| nodes.pools(&cube(side)).of_mode.to_vec().unwrap()[1..=side / 2].to_vec();
        assert_eq!(along_z(8), [1.0, 2.0, 3.0, 4.0]);
        assert_eq!(along_z(16), [1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 3.0, 4.0]);
    }
}
