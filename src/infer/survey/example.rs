//! Training examples, with a cell's channels side by side, and the turned cubes that are cut from them.

use rand::RngExt;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use crate::runtime::random::Stream;

/// The widths of an example's fields, in order: 1 for a scalar and 3 for a vector.
#[derive(Clone, Debug)]
pub struct Channels(pub Vec<usize>);

impl Channels {
    pub fn count(&self) -> usize {
        self.0.iter().sum()
    }
}

pub(super) fn interleaved(cubes: &[impl AsRef<[f32]> + Sync]) -> Vec<f32> {
    const CELLS: usize = 512;
    let mut values = vec![0.0; cubes.len() * cubes[0].as_ref().len()];
    values
        .par_chunks_mut(CELLS * cubes.len())
        .enumerate()
        .for_each(|(piece, values)| {
            for (channel, cube) in cubes.iter().enumerate() {
                let cells = values
                    .chunks_mut(cubes.len())
                    .zip(&cube.as_ref()[piece * CELLS..]);
                cells.for_each(|(cell, value)| cell[channel] = *value);
            }
        });
    values
}

/// A cube of a box, seen in one of its 48 orientations.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    grid: usize,
    pub side: usize,
    /// Along the box's axes.
    corner: [usize; 3],
    /// For each of the cut's axes: the box's, and whether it runs backwards.
    axes: [(usize, bool); 3],
}

impl Cut {
    /// As nearly round the `centre` as the box allows. A `stream` turns it at random.
    pub fn new(grid: usize, side: usize, centre: [usize; 3], stream: Option<Stream>) -> Self {
        let mut axes = [(0, false), (1, false), (2, false)];
        if let Some(mut rng) = stream.map(Stream::rng) {
            axes.shuffle(&mut rng);
            axes.iter_mut()
                .for_each(|(_, is_mirrored)| *is_mirrored = rng.random());
        }
        Self {
            grid,
            side,
            corner: centre.map(|middle| middle.saturating_sub(side / 2).min(grid - side)),
            axes,
        }
    }

    /// The fields from number `first` on that are as wide as `channels`, of an example with `stride` channels. Vectors
    /// turn with the cube.
    pub(super) fn apply(&self, example: &[f32], first: usize, channels: &Channels) -> Vec<f32> {
        let (Self { grid, side, .. }, mut sources) = (*self, Vec::new());
        for &width in &channels.0 {
            let start = first + sources.len();
            match width {
                3 => sources.extend(self.axes.map(|(axis, is_mirrored)| {
                    (start + axis, if is_mirrored { -1.0 } else { 1.0 })
                })),
                _ => sources.push((start, 1.0)),
            }
        }
        let stride = example.len() / grid.pow(3);
        let [xs, ys, zs] = self.axes.map(|(axis, is_mirrored)| {
            let place = |i: usize| self.corner[axis] + if is_mirrored { side - 1 - i } else { i };
            Vec::from_iter((0..side).map(|i| place(i) * grid.pow(2 - axis as u32) * stride))
        });
        let mut output = vec![0.0; side.pow(3) * sources.len()];
        output
            .par_chunks_mut(side * sources.len())
            .enumerate()
            .for_each(|(row, output)| {
                for (cell, z) in output.chunks_mut(sources.len()).zip(&zs) {
                    let from = &example[xs[row / side] + ys[row % side] + z..][..stride];
                    cell.iter_mut()
                        .zip(&sources)
                        .for_each(|(value, &(channel, sign))| *value = sign * from[channel]);
                }
            });
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{difference, tabulate};

    #[test]
    fn a_gradient_is_still_the_gradient_in_every_orientation() {
        let scalar = tabulate(6, |cell| {
            (100 * (cell / 36) + 10 * (cell / 6 % 6) + cell % 6) as f32
        });
        let [x, y, z] = [100.0, 10.0, 1.0].map(|slope| vec![slope; 216]);
        let (example, mut seen) = (
            interleaved(&[scalar, x, y, z]),
            std::collections::HashSet::new(),
        );
        for seed in 0..400 {
            let cut = Cut::new(6, 4, [5, 0, 3], Some(Stream::new(seed))).apply(
                &example,
                0,
                &Channels(vec![1, 3]),
            );
            let scalar: Vec<f32> = cut.iter().step_by(4).copied().collect();
            assert_eq!(
                [0, 1, 2].map(|axis| difference(&scalar, 4, 21, axis)),
                cut[4 * 21 + 1..][..3]
            );
            assert_eq!(scalar.iter().copied().reduce(f32::min), Some(201.0));
            seen.insert([1, 2, 3].map(|channel| cut[channel] as i32));
        }
        assert_eq!(seen.len(), 48);
    }
}
