//! A box that is too large for the network at once, taken in overlapping cubes.
//!
//! A tile is a core and a halo round it. The halo holds all the cells that the core's outputs
//! depend on, so the result is the whole box's, with no seams.
//!
//! With periodic padding, a halo wraps round the box. With zero padding, the network treats the
//! faces of its input as walls, so a tile near a face of the box is shifted to end on that face.

use anyhow::Result;
use burn::tensor::{Device, Tensor};

use crate::grid::Grid;
use crate::kernels::Padding;
use crate::kernels::transfer::{moved, to_host};

/// This bounds a tile's memory, and keeps it within the sizes that the GPU kernels are used at.
const LARGEST_CORE: usize = 176;
/// With this many tiles along an axis, a tile's activations stay small beside the box's own fields.
const FEWEST_TILES: usize = 3;

/// The tiles for each half of the network. The stem sees less far than the U-Net.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub stem: Tiles,
    pub flow: Tiles,
}

#[derive(Clone, Copy, Debug)]
pub struct Tiles {
    grid: usize,
    core: usize,
    halo: usize,
}

/// Where one tile lies along one axis, in cells.
#[derive(Clone, Copy)]
struct Span {
    /// The tile's first cell in the box.
    start: usize,
    /// The core's first cell in the box.
    core_start: usize,
    /// The last core along an axis may be cut short by the end of the box.
    core_length: usize,
    /// The core's first cell in the tile.
    core_offset: usize,
}

impl Tiles {
    /// Cuts up a box for a network that sees `reach` cells each way, and whose coarsest cells are
    /// `alignment` across. A box that is no larger than a tile would be stays whole.
    pub fn new(grid: usize, reach: usize, alignment: usize) -> Self {
        let along_axis = grid.div_ceil(LARGEST_CORE).max(FEWEST_TILES);
        let core = grid.div_ceil(along_axis).next_multiple_of(alignment);
        let halo = reach.next_multiple_of(alignment);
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

    /// Counts the cells along a tile's side, its halo included.
    pub fn side(self) -> usize {
        self.core + 2 * self.halo
    }

    /// Applies `work` to each tile, and joins the cores of what it returns into whole grids.
    ///
    /// `work` is given a tile `[1, S, S, S]` of each of the stored `inputs` on `work_device`, and
    /// returns one for each output. The grids that result lie where the inputs do, so a box can stay
    /// on the host while a GPU takes its tiles. Where a `mask` is zero throughout a core, so are they.
    pub(super) fn map(
        self,
        inputs: &[Grid],
        mask: Option<&Grid>,
        padding: Padding,
        work_device: &Device,
        mut work: impl FnMut(Vec<Tensor<4>>) -> Vec<Tensor<4>>,
    ) -> Result<Vec<Grid>> {
        let home = inputs[0].lattice();
        let empty_cube = || Tensor::zeros([1, self.grid, self.grid, self.grid], home.device());

        let mut cubes: Vec<Tensor<4>> = Vec::new();
        for spans in self.places(padding) {
            let cut = |grid: &Grid| grid.cube_at(spans.map(|span| span.start), self.side());
            if let Some(mask) = mask
                && to_host(core_of(cut(mask), spans).max())? == [0.0]
            {
                continue;
            }
            let mut tiles = Vec::new();
            for input in inputs {
                tiles.push(moved(cut(input), work_device)?);
            }

            let outputs = work(tiles);
            cubes.resize_with(outputs.len(), empty_cube);
            let pairs = cubes.into_iter().zip(outputs);
            cubes = pairs
                .map(|(cube, tile)| paste_core(cube, tile, spans))
                .collect::<Result<_>>()?;
        }
        Ok(cubes
            .into_iter()
            .map(|cube| home.from_tensor(cube))
            .collect())
    }

    /// Lists each tile's spans along x, y and z.
    fn places(self, padding: Padding) -> Vec<[Span; 3]> {
        let spans: Vec<Span> = (0..self.grid)
            .step_by(self.core)
            .map(|core_start| self.span(core_start, padding))
            .collect();

        let mut places = Vec::new();
        for &x in &spans {
            for &y in &spans {
                for &z in &spans {
                    places.push([x, y, z]);
                }
            }
        }
        places
    }

    fn span(self, core_start: usize, padding: Padding) -> Span {
        let Self { grid, core, halo } = self;
        let start = match padding {
            Padding::Periodic => (core_start + grid - halo) % grid,
            Padding::Zero => core_start.saturating_sub(halo).min(grid - self.side()),
        };
        Span {
            start,
            core_start,
            core_length: core.min(grid - core_start),
            core_offset: (core_start + grid - start) % grid,
        }
    }
}

/// Copies a tile's core into the whole cube, which changes in place.
fn paste_core(cube: Tensor<4>, tile: Tensor<4>, spans: [Span; 3]) -> Result<Tensor<4>> {
    let core = moved(core_of(tile, spans), &cube.device())?;
    let [x, y, z] = spans.map(|span| span.core_start..span.core_start + span.core_length);
    Ok(cube.slice_assign([0..1, x, y, z], core))
}

fn core_of(tile: Tensor<4>, spans: [Span; 3]) -> Tensor<4> {
    let [x, y, z] = spans.map(|span| span.core_offset..span.core_offset + span.core_length);
    tile.slice([0..1, x, y, z])
}
