//! Modes that share their filters. Windows and aliasing have the cube's symmetry, not the sphere's.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::grid::Field;
use crate::kernels::fft::{Complex32, Modes, frequency};

/// Each of a mode's |kₓ|, |k_y| and |k_z| goes to the nearest node, and the sorted three name its pool.
#[derive(Serialize, Deserialize)]
pub(super) struct Nodes {
    /// In h/Mpc.
    k: Vec<f64>,
    /// In redshift space, z is unlike the other two axes.
    z_is_apart: bool,
}

pub(super) struct Pools {
    /// In the order of [`Modes::values`].
    pub of_mode: Vec<u16>,
    pub count: usize,
}

impl Nodes {
    /// About 16 even steps, with more near zero, where S is steep, and one for the Nyquist plane alone.
    pub fn new(field: &Field, z_is_apart: bool) -> Self {
        let nyquist = field.grid() / 2;
        let is_node =
            |n: &usize| n.is_multiple_of(nyquist.div_ceil(16)) || *n <= 2 || n + 1 >= nyquist;
        let k = (0..=nyquist)
            .filter(is_node)
            .map(|n| n as f64 * field.box_size().k_fundamental())
            .collect();
        Self { k, z_is_apart }
    }

    /// The nodes of each pool, in lexical order.
    fn triples(&self) -> Vec<[usize; 3]> {
        let n = self.k.len();
        (0..n.pow(3))
            .map(|i| [i / n / n, i / n % n, i % n])
            .filter(|triple| self.sorted(*triple) == *triple)
            .collect()
    }

    fn sorted(&self, mut triple: [usize; 3]) -> [usize; 3] {
        triple[..if self.z_is_apart { 2 } else { 3 }].sort_unstable();
        triple
    }

    /// Each pool's wave vector over the Nyquist frequency.
    pub fn centres(&self) -> Vec<[f64; 3]> {
        self.triples()
            .into_iter()
            .map(|triple| triple.map(|node| self.k[node] / self.k[self.k.len() - 1]))
            .collect()
    }

    /// For a box of any size.
    pub fn pools(&self, field: &Field) -> Pools {
        let (grid, n, triples) = (field.grid(), self.k.len(), self.triples());
        let node = |index: usize| {
            // The factor settles a tie the same way whatever the rounding.
            let k =
                f64::from(frequency(index, grid).abs()) * field.box_size().k_fundamental() * 1.0003;
            let nearest = self
                .k
                .windows(2)
                .take_while(|pair| pair[0] + pair[1] < 2.0 * k)
                .count();
            // Some features all but vanish on the Nyquist plane, where their gains are huge. A larger box has modes
            // close to it that must not get those.
            if 2 * index == grid {
                nearest
            } else {
                nearest.min(n - 2)
            }
        };
        let nodes: Vec<usize> = (0..grid).map(node).collect();
        let pool = |i: usize| {
            triples.partition_point(|triple| *triple < self.sorted([i / n / n, i / n % n, i % n]))
        };
        let pool_of_nodes: Vec<u16> = (0..n.pow(3)).map(|i| pool(i) as u16).collect();
        let mut of_mode = Vec::with_capacity(grid * grid * (grid / 2 + 1));
        for row in 0..grid * grid {
            let pools = &pool_of_nodes[(nodes[row / grid] * n + nodes[row % grid]) * n..];
            of_mode.extend(nodes[..=grid / 2].iter().map(|z| pools[*z]));
        }
        Pools {
            of_mode,
            count: triples.len(),
        }
    }
}

impl Pools {
    /// The indices of each pool's modes, without k = 0.
    pub fn members(&self) -> Vec<Vec<usize>> {
        let mut members = vec![Vec::new(); self.count];
        self.of_mode
            .iter()
            .enumerate()
            .skip(1)
            .for_each(|(mode, &pool)| members[usize::from(pool)].push(mode));
        members
    }

    /// sum += gain × feature, except at k = 0.
    pub fn add_filtered(&self, sum: &mut Modes, feature: &Modes, gains: &[f32]) {
        let terms = (sum.values_mut(), feature.values(), &self.of_mode)
            .into_par_iter()
            .with_min_len(1 << 12);
        terms.for_each(|(sum, feature, &pool)| *sum += feature * gains[usize::from(pool)]);
        sum.values_mut()[0] = Complex32::ZERO;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::BoxSize;

    #[test]
    fn in_a_larger_box_the_nyquist_planes_pool_keeps_to_that_plane() {
        let cube = |grid: usize| {
            Field::new(
                vec![0.0; grid.pow(3)],
                grid,
                BoxSize::new(10.0 * grid as f64).unwrap(),
            )
            .unwrap()
        };
        let nodes = Nodes::new(&cube(8), false);
        let along_z = |grid: usize| nodes.pools(&cube(grid)).of_mode[..=grid / 2].to_vec();
        assert_eq!(along_z(8), [0, 1, 2, 3, 4]);
        assert_eq!(along_z(16), [0, 1, 1, 2, 2, 3, 3, 3, 4]);
    }
}
