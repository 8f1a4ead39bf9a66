//! Puts a survey's galaxies on its grid by cloud in cell, and works out what that gives on average.

use rayon::prelude::*;

use super::blocks::Blocks;
use super::{Galaxy, Survey};
use crate::cosmology::Distances;
use crate::grid::{mean_of, tabulate, weighted_counts};
use crate::sky::{Rotation, Vector};

/// A redshift in single precision may round to just beyond a limit that it set itself.
const REACH_TOLERANCE: f64 = 1e-6;
/// The selection is integrated at about this many points along the box's side.
const POINTS_ALONG_BOX: usize = 512;
const MIN_POINTS_ALONG_CELL: usize = 2;
const MAX_POINTS_ALONG_CELL: usize = 6;

/// A catalogue on a survey's grid.
pub struct GalaxyCounts {
    /// The sum of the weights in each cell, which are scaled so that the mean galaxy's is 1.
    pub counts: Vec<f32>,
    /// The number of galaxies on the grid.
    pub used: usize,
    pub left_out: LeftOut,
}

/// The numbers of galaxies that are not on the grid, by the first limit that they lie outside.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeftOut {
    pub redshift: usize,
    pub footprint: usize,
    pub outside_box: usize,
}

/// A limit of the survey that a galaxy lies outside.
#[derive(Clone, Copy)]
enum Outside {
    Redshifts,
    Footprint,
    Box,
}

impl Survey {
    /// Assigns the galaxies that lie in the survey to its grid.
    pub fn assign(&self, galaxies: &[Galaxy]) -> GalaxyCounts {
        let distances = self.distances();
        let to_box = self.frame.matrix();
        let located: Vec<_> = galaxies
            .par_iter()
            .map(|galaxy| self.locate(galaxy, &distances, &to_box))
            .collect();

        let mut places = Vec::with_capacity(galaxies.len());
        let mut weights = Vec::with_capacity(galaxies.len());
        let mut left_out = LeftOut::default();
        for (galaxy, location) in galaxies.iter().zip(located) {
            match location {
                Ok(place) => {
                    places.push(place);
                    weights.push(galaxy.weight);
                }
                Err(Outside::Redshifts) => left_out.redshift += 1,
                Err(Outside::Footprint) => left_out.footprint += 1,
                Err(Outside::Box) => left_out.outside_box += 1,
            }
        }

        let mean_weight = mean_of(&weights, |weight| weight) as f32;
        for weight in &mut weights {
            *weight /= mean_weight;
        }
        GalaxyCounts {
            counts: weighted_counts(&places, &weights, self.frame.grid),
            used: places.len(),
            left_out,
        }
    }

    /// Finds a galaxy's place, in cells.
    fn locate(
        &self,
        galaxy: &Galaxy,
        distances: &Distances,
        to_box: &Rotation,
    ) -> Result<[f32; 3], Outside> {
        let [near, far] = self.selection.reach;
        let reach = near * (1.0 - REACH_TOLERANCE)..=far * (1.0 + REACH_TOLERANCE);
        let distance = distances.comoving(galaxy.redshift.into());
        if !reach.contains(&distance) {
            return Err(Outside::Redshifts);
        }

        let direction = galaxy.direction();
        if self.footprint.at(direction) == 0.0 {
            return Err(Outside::Footprint);
        }

        let place = self.frame.place(to_box * direction * distance);
        if !self.frame.holds(place) {
            return Err(Outside::Box);
        }
        Ok(place.map(|x| x as f32))
    }

    /// Works out the counts that [`Self::assign`] gives on average. Each is the integral of the
    /// selection under a grid point's cloud-in-cell weight, by the midpoint rule.
    pub fn expected_counts(&self) -> Vec<f32> {
        let grid = self.frame.grid;
        let rule = MidpointRule::new(self);
        let slabs: Vec<Slab> = (0..grid - 1)
            .into_par_iter()
            .map(|x| rule.integrate_slab(x))
            .collect();

        let plane = grid * grid;
        tabulate(grid, |cell| {
            let x = cell / plane;
            let within = cell % plane;
            let mut count = 0.0;
            if x < slabs.len() {
                count += slabs[x].lower[within];
            }
            if x > 0 {
                count += slabs[x - 1].upper[within];
            }
            count
        })
    }

    /// Returns the galaxies' mean density at an offset from the observer, in (h/Mpc)³. `to_sky` is
    /// the frame's.
    pub(super) fn density_at(&self, offset: Vector, to_sky: &Rotation) -> f32 {
        let distance = offset.norm().max(1e-9);
        match self.selection.at(distance) {
            Some(density) => density * self.footprint.at(to_sky * offset / distance),
            None => 0.0,
        }
    }
}

/// Evenly spaced points in each cell, at which a survey's density is summed.
struct MidpointRule<'a> {
    survey: &'a Survey,
    to_sky: Rotation,
    blocks: Blocks,
    /// How far each point lies along a cell's side, from 0 to 1.
    fractions: Vec<f32>,
    /// The volume that a point stands for, in (Mpc/h)³.
    volume: f32,
}

/// The counts that the space between two neighbouring planes of grid points adds to each.
struct Slab {
    lower: Vec<f32>,
    upper: Vec<f32>,
}

impl<'a> MidpointRule<'a> {
    fn new(survey: &'a Survey) -> Self {
        let frame = &survey.frame;
        let points =
            (POINTS_ALONG_BOX / frame.grid).clamp(MIN_POINTS_ALONG_CELL, MAX_POINTS_ALONG_CELL);
        let fractions = (0..points).map(|point| (point as f32 + 0.5) / points as f32);
        Self {
            survey,
            to_sky: frame.to_sky(),
            blocks: Blocks::new(survey),
            fractions: fractions.collect(),
            volume: (frame.cell_size() / points as f64).powi(3) as f32,
        }
    }

    /// Integrates the slab between the planes `x` and `x + 1`.
    fn integrate_slab(&self, x: usize) -> Slab {
        let grid = self.survey.frame.grid;
        let mut slab = Slab {
            lower: vec![0.0; grid * grid],
            upper: vec![0.0; grid * grid],
        };
        for &dx in &self.fractions {
            for y in 0..grid - 1 {
                for &dy in &self.fractions {
                    let row = self.integrate_row(coordinate(x, dx), coordinate(y, dy));
                    let this_row = y * grid;
                    let next_row = this_row + grid;
                    add_scaled(&mut slab.lower[this_row..], &row, (1.0 - dx) * (1.0 - dy));
                    add_scaled(&mut slab.lower[next_row..], &row, (1.0 - dx) * dy);
                    add_scaled(&mut slab.upper[this_row..], &row, dx * (1.0 - dy));
                    add_scaled(&mut slab.upper[next_row..], &row, dx * dy);
                }
            }
        }
        slab
    }

    /// Integrates along z at a place in x and y, and shares the counts among the grid points in z.
    fn integrate_row(&self, x: f64, y: f64) -> Vec<f32> {
        let frame = &self.survey.frame;
        let mut row = vec![0.0; frame.grid];
        for z in 0..frame.grid - 1 {
            let known = self.blocks.completeness_round([x as usize, y as usize, z]);
            if known == Some(0.0) {
                continue;
            }
            for &dz in &self.fractions {
                let offset = frame.offset([x, y, coordinate(z, dz)]);
                let density = match known {
                    Some(share) => share * self.survey.selection.at(offset.norm()).unwrap_or(0.0),
                    None => self.survey.density_at(offset, &self.to_sky),
                };
                let count = self.volume * density;
                row[z] += (1.0 - dz) * count;
                row[z + 1] += dz * count;
            }
        }
        row
    }
}

fn coordinate(index: usize, fraction: f32) -> f64 {
    index as f64 + f64::from(fraction)
}

fn add_scaled(sums: &mut [f32], values: &[f32], weight: f32) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += weight * value;
    }
}
