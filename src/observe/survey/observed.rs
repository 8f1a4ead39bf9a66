//! Galaxies on a survey's grid, beside the number that each cell would have without clustering.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::{Footprint, Galaxy, Selection, ShotNoise, Survey};
use crate::grid::{mean_of, tabulate};
use crate::runtime::choice::Choice;
use crate::sky::{Healpix, Vector};

/// About the galaxies' power on the largest scales, in (Mpc/h)³.
const LARGE_SCALE_POWER: f64 = 1e4;
/// About their power at k = 0.2 h/Mpc, where gravity stops being linear.
pub const NONLINEAR_POWER: f64 = 3000.0;
/// This keeps the overdensity finite if the mask holds no galaxy.
const LEAST_NORMALISATION: f64 = 0.1;

/// A survey and its galaxies, assigned to its grid by cloud in cell.
#[derive(Clone)]
pub struct Observed {
    pub survey: Survey,
    /// The sum of the weights in each cell, which are scaled so that the mean galaxy's is 1.
    pub counts: Vec<f32>,
    /// The counts without clustering, which have the same total.
    pub expected: Vec<f32>,
    /// This is 1 where a grid point lies in the survey, and otherwise 0.
    pub mask: Vec<f32>,
    /// What the weights add to the noise. There is none if they are all equal.
    pub shot_noise: Option<ShotNoise>,
}

impl Observed {
    /// Scales `expected` to the total of `counts`, and works out the mask.
    pub fn new(survey: &Survey, counts: Vec<f32>, mut expected: Vec<f32>) -> Result<Self> {
        let scale = mean_of(&counts, |count| count) / mean_of(&expected, |count| count);
        ensure!(
            scale.is_normal(),
            "no galaxy lies in the survey's footprint, redshifts and box"
        );
        expected
            .par_iter_mut()
            .for_each(|count| *count *= scale as f32);

        let frame = &survey.frame;
        let to_sky = frame.to_sky();
        let mask = tabulate(frame.grid, |cell| {
            let offset = frame.offset_of_cell(cell);
            f32::from(expected[cell] > 0.0 && survey.density_at(offset, &to_sky) > 0.0)
        });
        ensure!(
            mask.contains(&1.0),
            "the survey is too thin to hold a point of this grid; use a finer {}",
            Choice::Grid
        );

        Ok(Self {
            survey: survey.clone(),
            counts,
            expected,
            mask,
            shot_noise: None,
        })
    }

    /// Measures what the weights of the `galaxies` that were counted add to the noise.
    pub fn measure_shot_noise(&mut self, galaxies: &[Galaxy]) -> Result<()> {
        if galaxies.iter().any(|own| own.weight != galaxies[0].weight) {
            let sightings = self.survey.sightings(galaxies);
            self.shot_noise = ShotNoise::measure(&sightings, self.survey.selection.reach)?;
        }
        Ok(())
    }

    /// Gives the observation that has another selection of the same reach, and the same counts.
    pub fn with_selection(self, selection: Selection) -> Result<Self> {
        let frame = &self.survey.frame;
        let expected = tabulate(frame.grid, |cell| {
            let distance = frame.offset_of_cell(cell).norm();
            let before = self.survey.selection.nearest(distance);
            if before > 0.0 {
                self.expected[cell] * (selection.nearest(distance) / before)
            } else {
                self.expected[cell]
            }
        });
        let survey = Survey {
            selection,
            ..self.survey
        };
        Ok(Self {
            shot_noise: self.shot_noise,
            ..Self::new(&survey, self.counts, expected)?
        })
    }

    /// Keeps only the cells that lie in a smaller `footprint`.
    pub fn within(mut self, footprint: &Footprint) -> Result<Self> {
        let frame = self.survey.frame;
        let to_sky = frame.to_sky();
        let cells = (&mut self.counts, &mut self.expected).into_par_iter();
        cells.enumerate().for_each(|(cell, (count, expected))| {
            let (direction, _) = frame.line_of_sight(cell);
            let direction = to_sky * Vector::from(direction.map(f64::from));
            if *expected == 0.0 || footprint.at(direction) == 0.0 {
                *count = 0.0;
                *expected = 0.0;
            }
        });

        let survey = Survey {
            footprint: footprint.clone(),
            ..self.survey
        };
        Ok(Self {
            shot_noise: self.shot_noise,
            ..Self::new(&survey, self.counts, self.expected)?
        })
    }

    /// Gives the counts of unweighted galaxies that would have this survey's shot noise. The
    /// overdensity's variance in a cell is one over them.
    pub fn effective_expected(&self) -> Vec<f32> {
        let Some(noise) = &self.shot_noise else {
            return self.expected.clone();
        };
        let frame = &self.survey.frame;
        let to_sky = frame.to_sky();
        tabulate(frame.grid, |cell| {
            if self.expected[cell] == 0.0 {
                return 0.0;
            }
            let (direction, distance) = frame.line_of_sight(cell);
            let direction = to_sky * Vector::from(direction.map(f64::from));
            let radial = noise.at_distance(distance, self.survey.selection.reach);
            self.expected[cell] / (radial * noise.towards(direction))
        })
    }

    /// Gives each cell of the mask the weight nP/(1 + nP), which is the best for the overdensity of
    /// galaxies that have this `power` in (Mpc/h)³ (Feldman, Kaiser and Peacock 1994).
    pub fn fkp_weights(&self, power: f64) -> Vec<f32> {
        let power_in_cells = (power / self.survey.frame.cell_size().powi(3)) as f32;
        let effective = self.effective_expected();
        tabulate(self.survey.frame.grid, |cell| {
            let signal_to_noise = effective[cell] * power_in_cells;
            self.mask[cell] * signal_to_noise / (1.0 + signal_to_noise)
        })
    }

    /// Gives the best estimate of the galaxies' true mean density, over the one in `expected`.
    ///
    /// That one has the total count, which in a flux-limited survey is mostly that of a small
    /// volume nearby. [`Self::fkp_weights`] count all well-sampled places alike (Davis and
    /// Huchra 1982).
    pub fn best_normalisation(&self) -> f64 {
        let weights = self.fkp_weights(LARGE_SCALE_POWER);
        let weighted = tabulate(self.survey.frame.grid, |cell| {
            weights[cell] * self.contrast(cell)
        });
        let offset = mean_of(&weighted, |term| term) / mean_of(&weights, |weight| weight);
        (1.0 + offset).max(LEAST_NORMALISATION)
    }

    /// Thins a `survey` of this one's reach, so that its unweighted galaxies have the shot noise
    /// that these weighted ones have.
    pub fn thin_to_same_noise(&self, survey: &mut Survey) -> Result<()> {
        let Some(noise) = &self.shot_noise else {
            return Ok(());
        };
        // A footprint holds shares of at most 1, so the selection takes the rest of the factor.
        let least = noise
            .by_direction()
            .iter()
            .copied()
            .fold(f32::MAX, f32::min);
        let shares = survey.footprint.values();
        let pixels = Healpix::of_map(shares.len()).expect("a footprint is a whole map");
        let thinned =
            |(pixel, share): (usize, &f32)| share * (least / noise.towards(pixels.centre(pixel)));
        survey.footprint = Footprint::new(shares.par_iter().enumerate().map(thinned).collect())?;

        let reach = survey.selection.reach;
        let share_at = |distance| f64::from(1.0 / (least * noise.at_distance(distance, reach)));
        survey.selection = survey.selection.scaled(share_at);
        Ok(())
    }

    /// Returns the galaxies' overdensity in redshift space, which is zero outside the mask.
    pub fn delta(&self) -> Vec<f32> {
        tabulate(self.survey.frame.grid, |cell| {
            self.mask[cell] * self.contrast(cell)
        })
    }

    /// Returns the galaxies' overdensity in a cell where any are expected, and zero in others.
    /// Unlike the mask, this includes the cells that the survey only touches.
    pub fn contrast(&self, cell: usize) -> f32 {
        if self.expected[cell] > 0.0 {
            self.counts[cell] / self.expected[cell] - 1.0
        } else {
            0.0
        }
    }
}
