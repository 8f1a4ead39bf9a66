//! The few numbers by which a survey is compared with a model's mocks.

use serde::{Deserialize, Serialize};

use crate::observe::survey::{Frame, Observed, cosmic_variance, shell_index};

/// An observation's density is compared with the mocks' in this many shells of depth.
const SHELLS: usize = 4;
/// In each shell the two densities may differ by this factor, or by this many σ of what structure
/// does to a density that is measured.
const MAX_DENSITY_RATIO: f64 = 1.3;
const MAX_SIGMAS: f64 = 4.0;
/// An observation's area and its depth may differ from the mocks' by this fraction.
const SIZE_TOLERANCE: f64 = 0.03;
const OMEGA_M_TOLERANCE: f64 = 0.005;

/// How a survey may differ from the mocks, and still suit their model.
#[derive(Clone, Copy)]
pub struct Adaptability {
    /// Whether it may have another footprint, and lie otherwise in its box.
    pub to_footprint: bool,
    /// Whether it may have more or fewer of the same cells.
    pub to_grid: bool,
    /// Whether weights may add to its noise. The Wiener filter allows for that, but a network knows
    /// only the noise that it was trained on.
    pub to_weights: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Profile {
    omega_m: f64,
    /// The nearest and the furthest distance, in Mpc/h.
    reach: [f64; 2],
    /// By shell, the unweighted galaxies that would give a cell of the mask its noise.
    expected: [f64; SHELLS],
    square_degrees: f64,
}

impl Profile {
    pub fn of(observed: &Observed) -> Self {
        let survey = &observed.survey;
        let shells = sum_by_shell(observed, &observed.effective_expected());
        Self {
            omega_m: survey.cosmology.omega_m,
            reach: survey.selection.reach,
            expected: shells.map(ShellSum::mean),
            square_degrees: survey.footprint.square_degrees(),
        }
    }

    /// Lists in words how an observation differs from this profile's mocks, which have this
    /// `frame`.
    pub fn differences(
        &self,
        frame: &Frame,
        observed: &Observed,
        adaptability: Adaptability,
    ) -> Vec<String> {
        let mut differences = Vec::new();
        // The density means little in another box or depth.
        let first = self
            .other_shape(frame, observed, adaptability)
            .or_else(|| self.other_density(observed, adaptability));
        differences.extend(first);

        let omega_m = observed.survey.cosmology.omega_m;
        if (omega_m - self.omega_m).abs() > OMEGA_M_TOLERANCE {
            differences.push(format!("its Omega_m is {omega_m}, not {}", self.omega_m));
        }
        differences
    }

    /// Compares the box, the footprint and the depth, and stops at the first that differs.
    fn other_shape(
        &self,
        frame: &Frame,
        observed: &Observed,
        adaptability: Adaptability,
    ) -> Option<String> {
        let survey = &observed.survey;
        let seen = &survey.frame;
        let has_same_cells = frame
            .box_size
            .has_cells_of(frame.grid, seen.box_size, seen.grid);
        if !has_same_cells && adaptability.to_grid {
            return Some(format!(
                "its cells are {:.3} Mpc/h ({} on {}³), not {:.3} ({} on {}³)",
                seen.cell_size(),
                seen.box_size,
                seen.grid,
                frame.cell_size(),
                frame.box_size,
                frame.grid
            ));
        }
        if !has_same_cells || (seen.grid != frame.grid && !adaptability.to_grid) {
            return Some(format!(
                "its box is {} on {}³ cells, not {} on {}³",
                seen.box_size, seen.grid, frame.box_size, frame.grid
            ));
        }

        let area_ratio = survey.footprint.square_degrees() / self.square_degrees;
        let has_other_area = (area_ratio - 1.0).abs() > SIZE_TOLERANCE;
        // Mocks of weighted galaxies have a footprint that is thinned to give their noise.
        let has_other_area = has_other_area && observed.shot_noise.is_none();
        if !adaptability.to_footprint && (has_other_area || !seen.matches(frame)) {
            return Some(
                "it has another footprint, or another position or orientation in its box".into(),
            );
        }

        let [near, far] = survey.selection.reach;
        let [mocks_near, mocks_far] = self.reach;
        let shift = f64::max((near - mocks_near).abs(), (far - mocks_far).abs());
        (shift > SIZE_TOLERANCE * mocks_far).then(|| {
            format!(
                "it reaches from {near:.0} to {far:.0} Mpc/h, not {mocks_near:.0} to {mocks_far:.0}"
            )
        })
    }

    fn other_density(&self, observed: &Observed, adaptability: Adaptability) -> Option<String> {
        let effective = self.odd_ratio(observed, &observed.effective_expected())?;
        match self.odd_ratio(observed, &observed.expected) {
            Some(ratio) => Some(format!(
                "at some depth it has {ratio:.2} times their density of galaxies"
            )),
            None if adaptability.to_weights => None,
            None => Some(format!(
                "its weights give it {:.1} times their shot noise",
                1.0 / effective
            )),
        }
    }

    /// Finds the ratio of `expected` counts to the mocks' that is furthest from 1, among the shells
    /// in which it is too far.
    fn odd_ratio(&self, observed: &Observed, expected: &[f32]) -> Option<f64> {
        let survey = &observed.survey;
        let shells = sum_by_shell(observed, expected);
        let all_cells: f64 = shells.iter().map(|shell| shell.cells).sum();

        let mut odd_ratios = Vec::new();
        for (shell, mocks) in shells.into_iter().zip(self.expected) {
            // A selection that is given has only its total measured.
            let cells = if survey.selection.source.is_measured() {
                shell.cells
            } else {
                all_cells
            };
            // The observation and the first mock each have their own structure and shot noise.
            let structure = cosmic_variance(cells * survey.frame.cell_size().powi(3));
            let poisson = 1.0 / shell.total.max(mocks * shell.cells);
            let variance = 2.0 * (structure + poisson);
            let allowed = MAX_DENSITY_RATIO.ln().max(MAX_SIGMAS * variance.sqrt());
            let ratio = shell.mean() / mocks;
            if shell.mean() * mocks > 0.0 && ratio.ln().abs() > allowed {
                odd_ratios.push(ratio);
            }
        }
        odd_ratios
            .into_iter()
            .max_by(|a, b| a.ln().abs().total_cmp(&b.ln().abs()))
    }
}

/// The cells of the mask in one shell, and the sum of some value over them.
#[derive(Clone, Copy, Default)]
struct ShellSum {
    cells: f64,
    total: f64,
}

impl ShellSum {
    fn mean(self) -> f64 {
        self.total / self.cells.max(1.0)
    }
}

fn sum_by_shell(observed: &Observed, values: &[f32]) -> [ShellSum; SHELLS] {
    let survey = &observed.survey;
    let mut shells = [ShellSum::default(); SHELLS];
    for cell in (0..survey.frame.cells()).filter(|&cell| observed.mask[cell] > 0.0) {
        let distance = survey.frame.offset_of_cell(cell).norm();
        let shell = &mut shells[shell_index(distance, survey.selection.reach, SHELLS)];
        shell.cells += 1.0;
        shell.total += f64::from(values[cell]);
    }
    shells
}
