//! Blocks of a survey's cells in which the footprint has one value.
//!
//! Finding a direction's pixel takes most of the time in working out the expected counts, and only
//! the blocks on the footprint's edges need it.

use super::Survey;
use crate::grid::tabulate;

/// A block has this many cells along a side.
const BLOCK_SIDE: usize = 4;

pub(super) struct Blocks {
    along_axis: usize,
    /// This is zero too for a block that is nearer or further than the survey.
    completeness: Vec<Option<f32>>,
}

impl Blocks {
    pub fn new(survey: &Survey) -> Self {
        let frame = &survey.frame;
        let to_sky = frame.to_sky();
        let [near, far] = survey.selection.reach;
        let half_diagonal = 3.0_f64.sqrt() / 2.0 * BLOCK_SIDE as f64 * frame.cell_size();

        let along_axis = frame.grid.div_ceil(BLOCK_SIDE);
        let completeness = tabulate(along_axis, |block| {
            let indices = [
                block / along_axis / along_axis,
                block / along_axis % along_axis,
                block % along_axis,
            ];
            let middle = frame.offset(indices.map(|i| (i as f64 + 0.5) * BLOCK_SIDE as f64));
            let distance = middle.norm();
            if distance + half_diagonal < near || distance - half_diagonal > far {
                return Some(0.0);
            }
            if distance <= half_diagonal {
                return None;
            }
            let radius = (half_diagonal / distance).asin();
            survey
                .footprint
                .constant_within(to_sky * middle / distance, radius)
        });
        Self {
            along_axis,
            completeness,
        }
    }

    /// Gives the completeness throughout the block that holds this `cell`, if it has only one.
    pub fn completeness_round(&self, cell: [usize; 3]) -> Option<f32> {
        let [x, y, z] = cell.map(|index| index / BLOCK_SIDE);
        self.completeness[(x * self.along_axis + y) * self.along_axis + z]
    }
}
