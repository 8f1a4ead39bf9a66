//! The mean density of a survey's galaxies at each distance.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::cosmology::Distances;
use crate::sky::SQUARE_DEGREES_PER_STERADIAN;

const SHELLS: usize = 1024;
/// σ of the kernel that smooths a catalogue's own counts, over its depth. A narrower one would take walls
/// of galaxies for the selection.
const SMOOTHING: f64 = 0.08;

#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// The nearest and the furthest distance, in Mpc/h.
    pub reach: [f64; 2],
    /// In (h/Mpc)³, in shells of equal thickness, where the footprint is complete.
    density: Vec<f32>,
}

/// A row of a table of n(z).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CountBin {
    pub redshifts: [f64; 2],
    /// Galaxies per square degree per unit redshift.
    pub count: f64,
    pub bias: Option<f64>,
}

impl Selection {
    pub fn new(reach @ [near, far]: [f64; 2], density: Vec<f32>) -> Result<Self> {
        ensure!(
            0.0 <= near && near < far && far < 1e5,
            "the survey must have some depth, not {near} to {far} Mpc/h"
        );
        ensure!(
            density.iter().all(|n| (0.0..1e6).contains(n)) && density.iter().any(|&n| n > 0.0),
            "no galaxies are expected between {near:.0} and {far:.0} Mpc/h"
        );
        Ok(Self { reach, density })
    }

    /// `density` gets the distance to the middle of each shell.
    pub fn from_fn(reach: [f64; 2], density: impl Fn(f64) -> f64) -> Result<Self> {
        Self::new(
            reach,
            shells(reach)
                .map(|[near, far]| density((near + far) / 2.0) as f32)
                .collect(),
        )
    }

    /// dN/dz is constant in each bin. Near the observer that would make the density diverge, so a bin that
    /// ends three times as far away as it starts has a constant density instead.
    pub fn of_counts(bins: &[CountBin], reach: [f64; 2], distances: &Distances) -> Result<Self> {
        let density = |shell @ [near, far]: [f64; 2]| {
            let share = |&CountBin {
                             redshifts: [from, to],
                             count,
                             ..
                         }: &CountBin| {
                let (low, high) = (
                    distances.redshift(near).max(from),
                    distances.redshift(far).min(to),
                );
                let between =
                    |redshifts: [f64; 2]| volume(redshifts.map(|z| distances.comoving(z)));
                match high > low {
                    true if to > 3.0 * from => {
                        count * (to - from) * between([low, high]) / between([from, to])
                    }
                    true => count * (high - low),
                    false => 0.0,
                }
            };
            (bins.iter().map(share).sum::<f64>() * SQUARE_DEGREES_PER_STERADIAN / volume(shell))
                as f32
        };
        Self::new(reach, shells(reach).map(density).collect())
    }

    /// From objects' distances and weights over this solid angle: a smooth curve, or else a constant.
    pub fn of_objects(
        objects: &[(f64, f64)],
        reach: [f64; 2],
        solid_angle: f64,
        is_constant: bool,
    ) -> Result<Self> {
        let mut counts = vec![0.0; SHELLS];
        let inside = objects
            .iter()
            .filter_map(|&(distance, weight)| Some((shell_of(distance, reach, SHELLS)?, weight)));
        inside.for_each(|(shell, weight)| counts[shell] += weight);
        let volumes: Vec<f64> = shells(reach)
            .map(|shell| solid_angle * volume(shell))
            .collect();
        let mut density = vec![counts.iter().sum::<f64>() / volumes.iter().sum::<f64>(); SHELLS];
        let kernel: Vec<f64> = (0..SHELLS)
            .map(|i| (-0.5 * (i as f64 / SHELLS as f64 / SMOOTHING).powi(2)).exp())
            .collect();
        let smoothed = |values: &[f64], at: usize| {
            (0..SHELLS)
                .map(|i| kernel[i.abs_diff(at)] * values[i])
                .sum::<f64>()
        };
        // Smoothing flattens a steep slope, so each round corrects by what the last one left.
        for _ in 0..if is_constant { 0 } else { 4 } {
            let expected: Vec<f64> = density
                .iter()
                .zip(&volumes)
                .map(|(density, volume)| density * volume)
                .collect();
            (0..SHELLS).for_each(|at| {
                density[at] *= smoothed(&counts, at) / smoothed(&expected, at).max(1e-300)
            });
        }
        Self::new(
            reach,
            density.into_iter().map(|density| density as f32).collect(),
        )
    }

    /// None outside the survey.
    pub fn at(&self, distance: f64) -> Option<f32> {
        shell_of(distance, self.reach, self.density.len()).map(|shell| self.density[shell])
    }

    /// The highest density at these distances.
    pub fn most_within(&self, distances: Range<f64>) -> f64 {
        let middles = shells(self.reach)
            .filter(|[near, far]| *near < distances.end && distances.start < *far);
        middles
            .filter_map(|[near, far]| self.at((near + far) / 2.0))
            .fold(0.0, f32::max)
            .into()
    }

    pub fn values(&self) -> &[f32] {
        &self.density
    }

    pub fn scaled(&self, factor: f64) -> Self {
        Self {
            reach: self.reach,
            density: self
                .density
                .iter()
                .map(|&n| (f64::from(n) * factor) as f32)
                .collect(),
        }
    }

    pub fn galaxies_per_steradian(&self) -> f64 {
        shells(self.reach)
            .map(|[near, far]| {
                volume([near, far]) * f64::from(self.at((near + far) / 2.0).unwrap_or(0.0))
            })
            .sum()
    }
}

fn shells([near, far]: [f64; 2]) -> impl Iterator<Item = [f64; 2]> {
    (0..SHELLS).map(move |shell| {
        [shell, shell + 1].map(|edge| near + (far - near) * edge as f64 / SHELLS as f64)
    })
}

fn shell_of(distance: f64, [near, far]: [f64; 2], count: usize) -> Option<usize> {
    (near..=far)
        .contains(&distance)
        .then(|| (((distance - near) / (far - near) * count as f64) as usize).min(count - 1))
}

/// Per steradian.
fn volume([near, far]: [f64; 2]) -> f64 {
    (far.powi(3) - near.powi(3)) / 3.0
}
