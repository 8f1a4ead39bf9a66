//! A box that is too large for the network at once, taken in overlapping cubes.
//!
//! A tile brings all the cells that its core's outputs depend on, so the result is the whole box's, with no seams.

use anyhow::Result;
use rayon::prelude::*;

/// Bounds a tile's memory, and keeps it within the sizes that the GPU kernels are used at.
const MOST_CORE: usize = 176;
/// Along an axis, so that a tile's activations stay small beside the box's own fields.
const LEAST_TILES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Tiles {
    grid: usize,
    core: usize,
    halo: usize,
}

impl Tiles {
    /// For a network that sees `reach` cells each way, and whose coarsest cells are `alignment` across.
    pub fn new(grid: usize, reach: usize, alignment: usize) -> Self {
        let along_axis = grid.div_ceil(MOST_CORE).max(LEAST_TILES);
        let [core, halo] =
            [grid.div_ceil(along_axis), reach].map(|cells| cells.next_multiple_of(alignment));
        if core + 2 * halo < grid {
            Self { grid, core, halo }
        } else {
            Self {
                grid,
                core: grid,
                halo: 0,
            }
        }
    }

    pub fn side(self) -> usize {
        self.core + 2 * self.halo
    }

    /// `work` turns a tile of each input into a tile of each output. Several cubes lie end to end.
    pub(super) fn map<const INPUTS: usize>(
        self,
        inputs: [&[f32]; INPUTS],
        outputs: usize,
        mut work: impl FnMut([Vec<f32>; INPUTS]) -> Result<Vec<f32>>,
    ) -> Result<Vec<f32>> {
        let (along_axis, cells) = (self.grid.div_ceil(self.core), self.grid.pow(3));
        let mut result = vec![0.0; outputs * cells];
        for tile in 0..along_axis.pow(3) {
            let corner = [tile / along_axis / along_axis, tile / along_axis, tile]
                .map(|i| i % along_axis * self.core);
            let found = work(inputs.map(|cubes| self.cut(cubes, corner)))?;
            for (cube, tile) in result
                .chunks_mut(cells)
                .zip(found.chunks(self.side().pow(3)))
            {
                self.paste(tile, corner, cube);
            }
        }
        Ok(result)
    }

    fn cut(self, cubes: &[f32], corner: [usize; 3]) -> Vec<f32> {
        let (Self { grid, halo, .. }, side) = (self, self.side());
        let [xs, ys, zs] =
            corner.map(|start| Vec::from_iter((0..side).map(|i| (start + grid + i - halo) % grid)));
        let mut tiles = vec![0.0; cubes.len() / grid.pow(3) * side.pow(3)];
        tiles
            .par_chunks_mut(side)
            .enumerate()
            .for_each(|(row, values)| {
                let (cube, x, y) = (row / side / side, xs[row / side % side], ys[row % side]);
                let source = &cubes[((cube * grid + x) * grid + y) * grid..];
                values
                    .iter_mut()
                    .zip(&zs)
                    .for_each(|(value, z)| *value = source[*z]);
            });
        tiles
    }

    /// The last core along an axis may overhang the box.
    fn paste(self, tile: &[f32], corner @ [x0, y0, z0]: [usize; 3], cube: &mut [f32]) {
        let (Self { grid, core, halo }, side) = (self, self.side());
        let [planes, rows, length] = corner.map(|start| core.min(grid - start));
        cube.par_chunks_mut(grid * grid)
            .skip(x0)
            .take(planes)
            .enumerate()
            .for_each(|(x, plane)| {
                for (y, row) in plane.chunks_mut(grid).skip(y0).take(rows).enumerate() {
                    row[z0..][..length].copy_from_slice(
                        &tile[((x + halo) * side + y + halo) * side + halo..][..length],
                    );
                }
            });
    }
}
