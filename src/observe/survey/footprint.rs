//! The share of galaxies that a survey sees in each direction.

use std::f64::consts::PI;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use serde::Deserialize;

use super::outline::outline;
use crate::sky::{Healpix, SQUARE_DEGREES_PER_STERADIAN, TO_GALACTIC, Vector};

/// The radius of DESI's field of view, in radians.
pub const TILE_RADIUS: f64 = 1.605 * PI / 180.0;
/// The pixels of the footprints that we make, which are 14′ across.
const STANDARD_PIXELS: Healpix = Healpix { nside: 256 };
/// A finer map is sampled at this resolution, which is 16 points in each standard pixel.
const FINEST_NSIDE: usize = 4 * STANDARD_PIXELS.nside;

/// A survey's completeness, from 0 to 1, as a HEALPix map in ring order and equatorial axes.
#[derive(Clone)]
pub struct Footprint {
    healpix: Healpix,
    completeness: Vec<f32>,
}

/// A side of the Galactic plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cap {
    North,
    South,
    Both,
}

impl Footprint {
    /// Checks that `completeness` is a HEALPix map of shares, and that it is not empty.
    pub fn new(completeness: Vec<f32>) -> Result<Self> {
        let holds_shares = completeness.iter().all(|share| (0.0..=1.0).contains(share));
        let healpix = match Healpix::of_map(completeness.len()) {
            Some(healpix) if holds_shares => healpix,
            _ => bail!("the footprint is not a HEALPix map of values from 0 to 1"),
        };
        ensure!(
            completeness.iter().any(|&share| share > 0.0),
            "the footprint is empty"
        );
        Ok(Self {
            healpix,
            completeness,
        })
    }

    /// Makes a footprint that is complete in every direction.
    pub fn whole_sky() -> Self {
        Self {
            healpix: STANDARD_PIXELS,
            completeness: vec![1.0; STANDARD_PIXELS.pixels()],
        }
    }

    /// Makes the footprint that DESI tiles with these centres cover.
    pub fn of_tiles(centres: &[Vector]) -> Result<Self> {
        let mut completeness = vec![0.0; STANDARD_PIXELS.pixels()];
        for &centre in centres {
            for pixels in STANDARD_PIXELS.disc(centre, TILE_RADIUS) {
                completeness[pixels].fill(1.0);
            }
        }
        Self::new(completeness)
    }

    /// Averages a map of this `nside`, in any order and axes, onto the standard pixels. `value_at`
    /// reads the map in an equatorial direction.
    pub fn of_map(nside: usize, value_at: impl Fn(Vector) -> f32 + Sync) -> Result<Self> {
        let fine = Healpix {
            nside: nside
                .next_power_of_two()
                .clamp(STANDARD_PIXELS.nside, FINEST_NSIDE),
        };
        let sample = |fine_pixel| {
            let centre = fine.centre(fine_pixel);
            (STANDARD_PIXELS.pixel(centre) as u32, value_at(centre))
        };
        let samples: Vec<_> = (0..fine.pixels()).into_par_iter().map(sample).collect();

        let weight = STANDARD_PIXELS.pixels() as f32 / fine.pixels() as f32;
        let mut means = vec![0.0_f32; STANDARD_PIXELS.pixels()];
        for (pixel, value) in samples {
            means[pixel as usize] += value * weight;
        }
        Self::new(means.into_iter().map(|mean| mean.min(1.0)).collect())
    }

    /// Makes the footprint that objects in these directions fill.
    pub fn of_objects(directions: &[Vector]) -> Result<Self> {
        Self::new(outline(directions, STANDARD_PIXELS))
    }

    /// Removes the sky within `latitude` degrees of the Galactic plane, and any outside `cap`.
    pub fn cut(self, latitude: f64, cap: Cap) -> Result<Self> {
        if latitude == 0.0 && cap == Cap::Both {
            return Ok(self);
        }
        let least_sine = latitude.to_radians().sin();
        let remaining_share = |pixel| {
            let centre = STANDARD_PIXELS.centre(pixel);
            let sine = (TO_GALACTIC * centre).z;
            let is_kept = match cap {
                Cap::North => sine >= least_sine,
                Cap::South => sine <= -least_sine,
                Cap::Both => sine.abs() >= least_sine,
            };
            if is_kept { self.at(centre) } else { 0.0 }
        };
        let pixels = (0..STANDARD_PIXELS.pixels()).into_par_iter();
        Self::new(pixels.map(remaining_share).collect())
    }

    /// Keeps only a cone of this `radius` in radians. It covers as much of the survey as it can, and
    /// is about as complete as the survey is on average.
    pub fn typical_cone(&self, radius: f64) -> Result<Self> {
        /// The cone's centre is one of these pixels' centres, which are 2° apart.
        const CENTRES: Healpix = Healpix { nside: 32 };
        /// A cone whose completeness is 1% off counts as this many per cent smaller.
        const STRICTNESS: i32 = 4;

        let mut covered_before = vec![0.0];
        let mut shares_before = vec![0.0];
        for (pixel, &share) in self.completeness.iter().enumerate() {
            covered_before.push(covered_before[pixel] + f64::from(share > 0.0));
            shares_before.push(shares_before[pixel] + f64::from(share));
        }
        let pixels = self.completeness.len();
        let mean_share = shares_before[pixels] / covered_before[pixels];

        let runs_round = |centre: usize| self.healpix.disc(CENTRES.centre(centre), radius);
        let worth = |centre: &usize| {
            let mut covered = 0.0;
            let mut shares = 0.0;
            for run in runs_round(*centre) {
                covered += covered_before[run.end] - covered_before[run.start];
                shares += shares_before[run.end] - shares_before[run.start];
            }
            let ratio = shares / f64::max(covered, 1.0) / mean_share;
            (covered * ratio.min(ratio.recip()).powi(STRICTNESS)).ceil() as u64
        };
        let centres = (0..CENTRES.pixels()).into_par_iter();
        let best = centres.max_by_key(worth).unwrap_or_default();

        let mut completeness = vec![0.0; self.completeness.len()];
        for run in runs_round(best) {
            completeness[run.clone()].copy_from_slice(&self.completeness[run]);
        }
        Self::new(completeness)
    }

    /// Returns the completeness in an equatorial direction.
    pub fn at(&self, direction: Vector) -> f32 {
        self.completeness[self.healpix.pixel(direction)]
    }

    /// Returns the completeness within `radius` radians of a direction, if it is the same throughout.
    pub(super) fn constant_within(&self, centre: Vector, radius: f64) -> Option<f32> {
        let value = self.at(centre);
        let mut runs = self.healpix.disc(centre, radius + self.pixel_reach());
        let is_constant = runs.all(|run| self.completeness[run].iter().all(|&own| own == value));
        is_constant.then_some(value)
    }

    /// Returns every pixel's completeness, in ring order.
    pub fn values(&self) -> &[f32] {
        &self.completeness
    }

    /// Returns the area in steradians, counting each pixel by its completeness.
    pub fn solid_angle(&self) -> f64 {
        let pixels: f64 = self.completeness.iter().copied().map(f64::from).sum();
        pixels * self.healpix.pixel_area()
    }

    /// Returns the area in square degrees, counting each pixel by its completeness.
    pub fn square_degrees(&self) -> f64 {
        self.solid_angle() * SQUARE_DEGREES_PER_STERADIAN
    }

    /// Lists the centres of the pixels in which the survey sees anything.
    pub fn directions(&self) -> Vec<Vector> {
        (0..self.healpix.pixels())
            .filter(|&pixel| self.completeness[pixel] > 0.0)
            .map(|pixel| self.healpix.centre(pixel))
            .collect()
    }

    /// Returns how far a pixel reaches from its centre, in radians.
    pub fn pixel_reach(&self) -> f64 {
        self.healpix.pixel_reach()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The north is complete and the south a quarter complete, so the cone must lie on the equator.
    #[test]
    fn a_cone_is_as_complete_as_the_whole_survey() {
        let sky = Footprint::of_map(256, |direction| if direction.z > 0.0 { 1.0 } else { 0.25 });
        let radius: f64 = 0.3;
        let cone = sky.unwrap().typical_cone(radius).unwrap();
        let whole_cone = 2.0 * PI * (1.0 - radius.cos());
        assert!((cone.solid_angle() / whole_cone - 0.625).abs() < 0.02);
    }
}
