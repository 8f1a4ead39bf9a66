//! Gives a network's velocities the divergence and the vorticity that mocks have.
//!
//! Real flows hardly turn, except in a few small places. The flow's remainders turn too much on
//! large scales, since its σ varies from cell to cell, and too little on small ones. So in each
//! band of k a remainder gets one gain along k, and another across it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::bands::{BANDS, band_table, bands};
use super::prediction::wave_direction;
use super::shell_table::ShellTable;
use crate::grid::{Grid, VelocityGradient};

const GREATEST_GAIN: f64 = 2.0;
/// A remainder that has less than about this share of a band's power gets too small a gain to make
/// up for the rest.
const LEAST_SHARE: f64 = 0.25;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct VelocityGain {
    pub along: ShellTable,
    pub across: ShellTable,
}

impl VelocityGain {
    /// Filters the components of a remainder.
    pub fn applied_to(&self, remainder: &[Grid]) -> Vec<Grid> {
        let lattice = remainder[0].lattice();
        let modes = [0, 1, 2].map(|axis| remainder[axis].modes());
        let direction = wave_direction(lattice);
        let [x, y, z] = [0, 1, 2].map(|axis| &modes[axis] * &direction[axis]);
        let across = self.across.filter(lattice);
        let change_along = ((x + y + z) * (self.along.filter(lattice) - &across)).stored();

        let filtered = |axis: usize| &modes[axis] * &across + &change_along * &direction[axis];
        (0..3).map(|axis| filtered(axis).grid()).collect()
    }
}

/// The gains in each band, while they are being found.
pub(super) struct VelocitySearch {
    along: [f64; BANDS],
    across: [f64; BANDS],
}

impl VelocitySearch {
    /// Starts with no corrections.
    pub fn new() -> Self {
        Self {
            along: [1.0; BANDS],
            across: [1.0; BANDS],
        }
    }

    /// Takes out what is still amiss in the `sums` of samples that had the present gains.
    pub fn improve(&mut self, sums: &VelocitySums) {
        improve(&mut self.along, sums, |powers| &powers.divergence);
        improve(&mut self.across, sums, |powers| &powers.vorticity);
    }

    pub fn gain(&self, side: usize) -> VelocityGain {
        VelocityGain {
            along: band_table(side, self.along),
            across: band_table(side, self.across),
        }
    }
}

/// Takes a damped Newton step in ln g. The power goes as g to twice the remainder's share of it.
fn improve(gains: &mut [f64; BANDS], sums: &VelocitySums, part: fn(&Powers) -> &[f64; BANDS]) {
    for (band, gain) in gains.iter_mut().enumerate() {
        let power = part(&sums.sample)[band];
        let shortfall = part(&sums.truth)[band] / power;
        let share = part(&sums.remainder)[band] / power;
        let exponent = 0.5 * share / (share.powi(2) + LEAST_SHARE.powi(2));
        // A small grid has no modes in some bands.
        if shortfall.is_normal() {
            *gain = (*gain * shortfall.powf(exponent)).min(GREATEST_GAIN);
        }
    }
}

/// The powers in each band, summed over mocks.
#[derive(Default)]
pub(super) struct VelocitySums {
    pub truth: Powers,
    pub sample: Powers,
    /// These are of the sample's remainder alone, in km/s.
    pub remainder: Powers,
}

#[derive(Default)]
pub(super) struct Powers {
    divergence: [f64; BANDS],
    vorticity: [f64; BANDS],
}

impl Powers {
    /// Adds a velocity's powers, in the cells that are in the `interior` of the survey.
    pub fn add(&mut self, velocity: &[Grid], interior: &Grid) -> Result<()> {
        let gradient = VelocityGradient::of(velocity);
        let power = |field: Grid| (interior * field).modes().power();
        let [x, y, z] = gradient.vorticity.map(power);
        let terms = [&power(gradient.divergence), &(x + y + z)];
        let [divergence, vorticity] = bands(interior.lattice()).sums(terms)?;
        for band in 0..BANDS {
            self.divergence[band] += divergence[band];
            self.vorticity[band] += vorticity[band];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;
    use crate::grid::{BoxSize, Lattice};

    /// A wave along x is a compression in v_x, and a shear in v_y.
    #[test]
    fn a_compression_and_a_shear_each_get_the_truths_power() {
        let lattice = Lattice::on_host(32, BoxSize::QUIJOTE);
        let interior = lattice.constant(1.0);
        let wave = lattice.along_axis(0, |x| (TAU * 12.0 * x as f32 / 32.0).sin());
        let velocity = |along: f32, across: f32| {
            [along, across, 0.0].map(|amplitude| (&wave * amplitude).stored())
        };
        let truth = velocity(1.5, 0.5);

        let mut search = VelocitySearch::new();
        let mut sample = Vec::new();
        for _ in 0..8 {
            sample = search.gain(32).applied_to(&velocity(1.0, 1.0));
            let mut sums = VelocitySums::default();
            sums.truth.add(&truth, &interior).unwrap();
            sums.sample.add(&sample, &interior).unwrap();
            sums.remainder.add(&sample, &interior).unwrap();
            search.improve(&sums);
        }
        for (found, exact) in sample.iter().zip(&truth) {
            assert!((found - exact).abs().mean().unwrap() < 0.01);
        }
    }
}
