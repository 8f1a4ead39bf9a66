//! The symmetries of a periodic cube: 48 rotations and reflections, and all shifts.

use rand::RngExt;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::runtime::random::Stream;

/// For each output axis, the offset in the source of each index along it.
pub(super) struct Symmetry([Vec<usize>; 3]);

impl Symmetry {
    /// With `keep_z`, only the 16 orientations that leave the line of sight along z.
    pub fn random(grid: usize, keep_z: bool, stream: Stream) -> Self {
        let mut rng = stream.rng();
        let mut strides = [grid * grid, grid, 1];
        strides[..if keep_z { 2 } else { 3 }].shuffle(&mut rng);
        Self(strides.map(|stride| {
            let (shift, mirrored) = (rng.random_range(0..grid), rng.random::<bool>());
            (0..grid)
                .map(|i| (shift + if mirrored { grid - i } else { i }) % grid * stride)
                .collect()
        }))
    }

    /// A shift alone, and without a `stream` not even that.
    pub fn shift(grid: usize, stream: Option<Stream>) -> Self {
        Self([grid * grid, grid, 1].map(|stride| {
            let shift = stream.map_or(0, |stream| {
                stream.at(stride as u64).rng().random_range(0..grid)
            });
            (0..grid).map(|i| (shift + i) % grid * stride).collect()
        }))
    }

    /// The corner of the result with this side.
    pub fn cropped(mut self, side: usize) -> Self {
        self.0.iter_mut().for_each(|offsets| offsets.truncate(side));
        self
    }

    pub fn apply(&self, source: &[f32], output: &mut [f32]) {
        // Small bricks keep the reads in cache whichever source axis is the contiguous one.
        const BRICK: usize = 16;
        let [xs, ys, zs] = &self.0;
        let grid = xs.len();
        output
            .par_chunks_mut(BRICK * grid * grid)
            .zip(xs.par_chunks(BRICK))
            .for_each(|(slab, xs)| {
                for y0 in (0..grid).step_by(BRICK) {
                    for (z0, zs) in (0..).step_by(BRICK).zip(zs.chunks(BRICK)) {
                        for (i, x) in xs.iter().enumerate() {
                            for (j, y) in ys.iter().enumerate().skip(y0).take(BRICK) {
                                let row = &mut slab[(i * grid + j) * grid + z0..];
                                row.iter_mut()
                                    .zip(zs)
                                    .for_each(|(value, z)| *value = source[x + y + z]);
                            }
                        }
                    }
                }
            });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn draws_all_48_orientations_and_keeps_neighbours_together() {
        let grid = 18;
        let source: Vec<f32> = (0..grid * grid * grid).map(|i| i as f32).collect();
        let position =
            |value: f32| [grid * grid, grid, 1].map(|stride| value as usize / stride % grid);
        let mut orientations = HashSet::new();
        for seed in 0..500 {
            let mut output = vec![-1.0; source.len()];
            Symmetry::random(grid, false, Stream::new(seed)).apply(&source, &mut output);
            let offset = |cell: usize| {
                [0, 1, 2]
                    .map(|a| (grid + position(output[cell])[a] - position(output[0])[a]) % grid)
            };
            let axes = [grid * grid, grid, 1].map(offset);
            for cell in 0..output.len() {
                let steps = position(cell as f32);
                assert_eq!(
                    offset(cell),
                    [0, 1, 2].map(|a| (0..3).map(|b| steps[b] * axes[b][a]).sum::<usize>() % grid)
                );
            }
            orientations.insert(axes);
        }
        assert_eq!(orientations.len(), 48);
        let step_along_z = |seed| {
            Symmetry::random(grid, true, Stream::new(seed)).0[2]
                .iter()
                .max()
                .copied()
        };
        assert!((0..50).all(|seed| step_along_z(seed) == Some(grid - 1)));
    }
}
