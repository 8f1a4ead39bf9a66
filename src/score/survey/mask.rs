//! The cells that a survey sees, the regions that they are scored in, and their depth in the mask.

use anyhow::Result;

use crate::grid::{Grid, Lattice};
use crate::observe::survey::Observed;

/// Scores are given for the whole mask, for the nearest and the furthest third of the redshifts,
/// and for the central cube of half the box's side.
pub const REGIONS: [&str; 4] = ["all", "near", "far", "centre"];

/// A cell is inside the mask's edge if more than this share of the 3³ cells round it is in the
/// mask. Only rounding keeps it below 1.
const WHOLLY_INSIDE: f32 = 0.99;

pub(super) struct Mask {
    /// This is 1 in the mask and 0 outside it.
    pub inside: Grid,
    /// This is the mask less its edge, where a derivative needs no cell from outside.
    pub interior: Grid,
    /// This is the mask's share of the box.
    pub fill: f64,
    /// This lists the mask's cells, for the work on the host.
    pub cells: Vec<MaskCell>,
}

pub(super) struct MaskCell {
    index: u32,
    /// This says whether the cell lies in each of [`REGIONS`].
    pub is_in_region: [bool; REGIONS.len()],
}

impl MaskCell {
    /// Returns the cell's place in a cube in C order.
    pub fn index(&self) -> usize {
        self.index as usize
    }
}

impl Mask {
    pub fn new(observed: &Observed, lattice: &Lattice) -> Result<Self> {
        let inside = lattice.upload(observed.mask.clone());
        Ok(Self {
            interior: eroded(&inside),
            fill: inside.mean()?,
            cells: cells_of(observed),
            inside,
        })
    }

    /// Counts the layers of the mask that lie further out than each cell, up to `greatest`. Cells
    /// outside the mask get −1.
    pub fn depth(&self, greatest: usize) -> Grid {
        let mut inner = self.interior.clone();
        let mut depth = inner.clone();
        for _ in 1..greatest {
            inner = eroded(&inner);
            depth = (depth + &inner).stored();
        }
        self.inside.select(depth, -1.0).stored()
    }

    /// Gives the root mean square over the mask of the value at each cell's index.
    pub fn root_mean_square(&self, value: impl Fn(usize) -> f32) -> f64 {
        let values = self.cells.iter().map(|cell| f64::from(value(cell.index())));
        let sum_of_squares: f64 = values.map(|value| value * value).sum();
        (sum_of_squares / self.cells.len() as f64).sqrt()
    }
}

/// Takes away a mask's outermost layer of cells.
fn eroded(mask: &Grid) -> Grid {
    mask.boxcar(3).greater_than(WHOLLY_INSIDE).stored()
}

fn cells_of(observed: &Observed) -> Vec<MaskCell> {
    let frame = &observed.survey.frame;
    let distances = observed.survey.distances();
    let [lowest, highest] = observed.survey.redshifts();
    let near_limit = distances.comoving(lowest + (highest - lowest) / 3.0);
    let far_limit = distances.comoving(lowest + (highest - lowest) * 2.0 / 3.0);
    let is_in_middle_half = |index: usize| (frame.grid..3 * frame.grid).contains(&(4 * index));

    let mut cells = Vec::new();
    for index in (0..frame.cells()).filter(|&index| observed.mask[index] > 0.0) {
        let (_, distance) = frame.line_of_sight(index);
        let is_central = frame.indices(index).into_iter().all(is_in_middle_half);
        cells.push(MaskCell {
            index: index as u32,
            is_in_region: [
                true,
                distance < near_limit,
                distance > far_limit,
                is_central,
            ],
        });
    }
    cells
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::BoxSize;

    #[test]
    fn depth_grows_inwards_from_a_slabs_edges() {
        let lattice = Lattice::on_host(10, BoxSize::QUIJOTE);
        let inside = lattice.along_axis(2, |z| (1..8).contains(&z).into());
        let mask = Mask {
            interior: eroded(&inside),
            inside,
            fill: 0.7,
            cells: Vec::new(),
        };

        let depths = mask.depth(2).into_vec().unwrap();
        let exact = [-1.0, 0.0, 1.0, 2.0, 2.0, 2.0, 1.0, 0.0, -1.0, -1.0];
        assert!(depths.chunks(10).all(|row| row == exact));
    }
}
