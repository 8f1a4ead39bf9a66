//! How finely a survey is reconstructed, and with how many mocks and samples, unless the user says.

use anyhow::Result;

use crate::grid::{BoxSize, is_quick_to_transform};
use crate::observe::survey::{Frame, Survey};

pub const DEFAULT_MOCKS: usize = 24;
/// Each test mock is scored with this many samples.
pub(super) const SCORED_SAMPLES: usize = 4;

/// The cell that is aimed for, in Mpc/h.
const CELL_SIZE: f64 = 4.5;
const SMALLEST_GRID: usize = 32;
const LARGEST_GRID: usize = 96;
/// The grid is a multiple of this, which suits the network and the FFT.
const GRID_STEP: usize = 16;
/// Finer cells than hold this many galaxies, round a typical galaxy, would show only shot noise.
const LEAST_GALAXIES_IN_CELL: f64 = 0.1;

/// A simulation that is larger than the survey's box has the flows that pull on it from outside.
const SIMULATION_OVER_SURVEY: f64 = 1.5;
/// The particles along a cell's side. A large simulation makes do with fewer, down to the least.
const PARTICLES_ALONG_CELL: f64 = 1.75;
const LEAST_PARTICLES_ALONG_CELL: f64 = 1.3;
const LARGE_SIMULATION: f64 = 384.0;
/// Particles are at most this far apart, in Mpc/h, unless that takes more than so many along a cell
/// or along the box.
const WIDEST_SPACING: f64 = 6.0;
const MOST_PARTICLES_ALONG_CELL: f64 = 3.0;
const QUICK_SIMULATION: f64 = 256.0;
const PARTICLE_STEP: usize = 8;

/// The epochs of training on the largest default grid, or any larger.
const EPOCHS: usize = 5;

/// Chooses the epochs of training. A small grid's are short, so it gets more.
pub(super) fn epochs(grid: usize) -> usize {
    EPOCHS * LARGEST_GRID / grid.clamp(SMALLEST_GRID, LARGEST_GRID)
}

/// Chooses the cells along a side, for a survey whose box has been fitted on any grid.
pub(super) fn default_grid(survey: &Survey) -> usize {
    let finest_useful = (LEAST_GALAXIES_IN_CELL / typical_density(survey)).cbrt();
    let cells = survey.frame.box_size.mpc_per_h() / CELL_SIZE.max(finest_useful);
    let steps = (cells / GRID_STEP as f64).round() as usize;
    (steps * GRID_STEP).clamp(SMALLEST_GRID, LARGEST_GRID)
}

/// Returns the selection's density averaged over the galaxies, ∫n̄² dV / ∫n̄ dV, in (h/Mpc)³.
fn typical_density(survey: &Survey) -> f64 {
    let selection = &survey.selection;
    let [near, far] = selection.reach;
    let shells = selection.values().len() as f64;

    let mut galaxies = 0.0;
    let mut sum = 0.0;
    for (shell, &density) in selection.values().iter().enumerate() {
        let distance = near + (far - near) * (shell as f64 + 0.5) / shells;
        let count = f64::from(density) * distance.powi(2);
        galaxies += count;
        sum += count * f64::from(density);
    }
    sum / galaxies
}

/// Chooses the side of each mock's simulation.
pub(super) fn simulation_box(survey_box: BoxSize) -> Result<BoxSize> {
    BoxSize::new((SIMULATION_OVER_SURVEY * survey_box.mpc_per_h()).round())
}

/// Chooses the particles along a side of that simulation, for a survey in this `frame`.
pub(super) fn particles(frame: &Frame) -> usize {
    let cells = SIMULATION_OVER_SURVEY * frame.grid as f64;
    let usual = (PARTICLES_ALONG_CELL * cells)
        .min(LARGE_SIMULATION)
        .max(LEAST_PARTICLES_ALONG_CELL * cells);
    // Galaxies lose their bias below the particles' spacing, so wide cells get more particles.
    let for_wide_cells = (cells * frame.cell_size() / WIDEST_SPACING)
        .min(MOST_PARTICLES_ALONG_CELL * cells)
        .min(QUICK_SIMULATION);

    let least = usual.max(for_wide_cells).round() as usize;
    let mut sides = (least.next_multiple_of(PARTICLE_STEP)..).step_by(PARTICLE_STEP);
    let found = sides.find(|&side| is_quick_to_transform(side));
    found.expect("a power of two will do")
}
