//! The share of galaxies that a survey sees in each direction.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::Deserialize;

use crate::sky::{Healpix, SQUARE_DEGREES_PER_STERADIAN, TO_GALACTIC, Vector};

/// Of DESI's field of view, in radians.
pub const TILE_RADIUS: f64 = 1.605 * PI / 180.0;
/// Pixels 14′ across.
const GRID: Healpix = Healpix { nside: 256 };
/// A disc that would hold this many galaxies is never empty by chance, even in a void.
const GALAXIES_IN_A_DISC: f64 = 40.0;

/// A side of the Galactic plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cap {
    North,
    South,
    Both,
}

/// A HEALPix map in ring order and equatorial axes, from 0 to 1.
#[derive(Clone)]
pub struct Footprint {
    grid: Healpix,
    completeness: Vec<f32>,
}

impl Footprint {
    pub fn new(completeness: Vec<f32>) -> Result<Self> {
        let grid = Healpix::of_map(completeness.len())
            .filter(|_| completeness.iter().all(|c| (0.0..=1.0).contains(c)));
        let grid = grid.ok_or_else(|| {
            anyhow::anyhow!("the footprint is not a HEALPix map of values from 0 to 1")
        })?;
        ensure!(
            completeness.iter().any(|&share| share > 0.0),
            "the footprint is empty"
        );
        Ok(Self { grid, completeness })
    }

    pub fn whole_sky() -> Self {
        Self {
            grid: GRID,
            completeness: vec![1.0; GRID.pixels()],
        }
    }

    pub fn of_tiles(centres: &[Vector]) -> Result<Self> {
        let mut completeness = vec![0.0; GRID.pixels()];
        centres
            .iter()
            .flat_map(|&centre| GRID.disc(centre, TILE_RADIUS))
            .for_each(|run| completeness[run].fill(1.0));
        Self::new(completeness)
    }

    /// Averages a map of this `nside`, in any order and axes, onto ours.
    pub fn of_map(nside: usize, value: impl Fn(Vector) -> f32 + Sync) -> Result<Self> {
        let fine = Healpix {
            nside: nside.next_power_of_two().clamp(GRID.nside, 4 * GRID.nside),
        };
        let look_up = |pixel| {
            (
                GRID.pixel(fine.centre(pixel)) as u32,
                value(fine.centre(pixel)),
            )
        };
        let mut sums = vec![0.0; GRID.pixels()];
        for (pixel, value) in (0..fine.pixels())
            .into_par_iter()
            .map(look_up)
            .collect::<Vec<_>>()
        {
            sums[pixel as usize] += value * (GRID.pixels() as f32 / fine.pixels() as f32);
        }
        Self::new(sums.into_iter().map(|mean: f32| mean.min(1.0)).collect())
    }

    /// The sky less every disc that holds no object, or only a stray one or two.
    pub fn of_objects(directions: &[Vector]) -> Result<Self> {
        let radius = (GALAXIES_IN_A_DISC / PI / surface_density(directions))
            .sqrt()
            .clamp(GRID.pixel_reach(), 1.0);
        let grid = Healpix::resolving(radius / 5.0, GRID.nside);
        let mut counts = counts(grid, directions);
        let company = disc_sums(grid, &counts, radius);
        counts
            .iter_mut()
            .zip(company)
            .for_each(|(count, company)| *count *= u32::from(company > 2));
        let is_empty: Vec<u32> = disc_sums(grid, &counts, radius)
            .into_iter()
            .map(|sum| (sum == 0).into())
            .collect();
        Self::new(
            disc_sums(grid, &is_empty, radius)
                .into_iter()
                .map(|empty| f32::from(empty == 0))
                .collect(),
        )
    }

    /// Without the sky within `latitude` degrees of the Galactic plane, or on its other side.
    pub fn cut(self, latitude: f64, cap: Cap) -> Result<Self> {
        if latitude == 0.0 && cap == Cap::Both {
            return Ok(self);
        }
        let least = latitude.to_radians().sin();
        let kept = |direction: Vector| match (cap, (TO_GALACTIC * direction).z) {
            (Cap::North, sine) => sine >= least,
            (Cap::South, sine) => sine <= -least,
            (Cap::Both, sine) => sine.abs() >= least,
        };
        let share = |pixel| {
            Some(GRID.centre(pixel))
                .filter(|&centre| kept(centre))
                .map_or(0.0, |centre| self.at(centre))
        };
        Self::new((0..GRID.pixels()).into_par_iter().map(share).collect())
    }

    pub fn at(&self, direction: Vector) -> f32 {
        self.completeness[self.grid.pixel(direction)]
    }

    pub fn values(&self) -> &[f32] {
        &self.completeness
    }

    /// In steradians, counting each pixel by its completeness.
    pub fn solid_angle(&self) -> f64 {
        self.completeness
            .iter()
            .map(|&share| f64::from(share))
            .sum::<f64>()
            * self.grid.pixel_area()
    }

    pub fn square_degrees(&self) -> f64 {
        self.solid_angle() * SQUARE_DEGREES_PER_STERADIAN
    }

    pub fn directions(&self) -> Vec<Vector> {
        let seen = (0..self.grid.pixels()).filter(|&pixel| self.completeness[pixel] > 0.0);
        seen.map(|pixel| self.grid.centre(pixel)).collect()
    }

    pub fn pixel_reach(&self) -> f64 {
        self.grid.pixel_reach()
    }
}

fn counts(grid: Healpix, directions: &[Vector]) -> Vec<u32> {
    let mut counts = vec![0; grid.pixels()];
    let pixels: Vec<_> = directions
        .par_iter()
        .map(|&direction| grid.pixel(direction) as u32)
        .collect();
    pixels
        .into_iter()
        .for_each(|pixel| counts[pixel as usize] += 1);
    counts
}

/// Per steradian, round the median object, in the smallest pixels that hold enough to tell.
fn surface_density(directions: &[Vector]) -> f64 {
    let mut density = 0.0;
    for grid in (0..=GRID.nside.ilog2())
        .rev()
        .map(|level| Healpix { nside: 1 << level })
    {
        let (mut counts, mut passed) = (counts(grid, directions), 0);
        counts.par_sort_unstable();
        let median = counts.into_iter().find(|&count| {
            passed += count as usize;
            2 * passed >= directions.len()
        });
        density = f64::from(median.unwrap_or_default()) / grid.pixel_area();
        if density * grid.pixel_area() >= GALAXIES_IN_A_DISC {
            break;
        }
    }
    density
}

/// For each pixel, the sum of `values` within `radius` of it.
fn disc_sums(grid: Healpix, values: &[u32], radius: f64) -> Vec<u32> {
    let mut before = vec![0; values.len() + 1];
    (0..values.len()).for_each(|pixel| before[pixel + 1] = before[pixel] + values[pixel]);
    let sum = |pixel| {
        grid.disc(grid.centre(pixel), radius)
            .map(|run| before[run.end] - before[run.start])
            .sum()
    };
    (0..grid.pixels()).into_par_iter().map(sum).collect()
}
