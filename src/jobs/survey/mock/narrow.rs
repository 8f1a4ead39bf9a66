//! Cuts a survey down to a cone that fits a smaller grid of the same cells.
//!
//! The cone has the survey's whole depth, and so all its densities and biases. A model that is
//! trained on its mocks can sample the whole survey.

use std::f64::consts::PI;

use anyhow::{Result, ensure};

use crate::grid::BoxSize;
use crate::observe::survey::{Footprint, Frame, Survey};
use crate::runtime::choice::Choice;

/// The cone's radius is found to π over two to this power.
const BISECTIONS: usize = 9;
/// A cone whose radius at its far end is fewer cells than this would be nearly all edge.
const LEAST_RADIUS_IN_CELLS: f64 = 8.0;

/// Finds the widest cone of a survey that fits `grid`³ of its cells.
pub(super) fn narrowed(survey: &Survey, grid: usize) -> Result<Survey> {
    let flag = Choice::NarrowTo;
    let own_grid = survey.frame.grid;
    ensure!(
        grid < own_grid,
        "{flag} is {grid}, but the whole survey has only {own_grid}³ cells; leave it out"
    );
    let cell_size = survey.frame.cell_size();
    let reach = survey.selection.reach;

    // This is the side that a cone needs, in the survey's own cells.
    let side_for = |cone: &Footprint| -> Result<f64> {
        Ok(Frame::fit(cone, reach, grid, None)?.box_size.mpc_per_h() / cell_size)
    };

    let mut fits = LEAST_RADIUS_IN_CELLS * cell_size / reach[1];
    let mut footprint = survey.footprint.typical_cone(fits)?;
    let least_side = side_for(&footprint)?;
    ensure!(
        least_side <= grid as f64,
        "this survey is {:.0} cells deep, so no useful cone of it fits {grid}³ cells; raise {flag} \
         to {} or more",
        (reach[1] - reach[0]) / cell_size,
        (least_side.ceil() as usize).next_multiple_of(4)
    );

    let mut too_wide = PI;
    for _ in 0..BISECTIONS {
        let radius = fits.midpoint(too_wide);
        let cone = survey.footprint.typical_cone(radius)?;
        if side_for(&cone)? <= grid as f64 {
            fits = radius;
            footprint = cone;
        } else {
            too_wide = radius;
        }
    }

    let box_size = BoxSize::new(grid as f64 * cell_size)?;
    Ok(Survey {
        frame: Frame::fit(&footprint, reach, grid, Some(box_size))?,
        footprint,
        ..survey.clone()
    })
}
