//! What one file of a snapshot says of itself, in terms that all formats share.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use super::types::DARK_MATTER;
use crate::grid::BoxSize;

pub(super) const MPC_PER_KPC: f64 = 1e-3;
/// The critical density today, in 10¹⁰ M☉/h per (Mpc/h)³.
const CRITICAL_DENSITY: f64 = 27.7537;
pub(super) const MAX_TYPES: usize = 64;
/// A box whose length lies here is in Mpc/h, since in kpc/h it would hold no linear scale.
const LENGTHS_IN_MPC: RangeInclusive<f64> = 10.0..=1000.0;
/// A greater `Time` than this is no scale factor.
const MAX_SCALE_FACTOR: f64 = 10.0;

#[derive(Clone, Debug)]
pub struct Header {
    /// Whether the file lists haloes or other points, and not a simulation's particles.
    pub(super) is_catalogue: bool,
    pub redshift: Option<f64>,
    /// The box's side, in the unit of the positions.
    pub(super) box_length: Option<f64>,
    /// How many particles of each type this piece holds.
    pub(super) counts: Vec<u64>,
    /// How many of each type all the pieces hold. Only the low 32 bits can be trusted.
    pub(super) totals: Vec<u64>,
    /// The mass of each type, or zero where each particle has its own.
    pub(super) masses: Vec<f64>,
    /// How many pieces the snapshot has, or zero if the header does not say.
    pub(super) pieces: usize,
    /// The unit of length in Mpc/h, if the file names it.
    pub(super) length_unit: Option<f64>,
    /// The unit of length in Mpc, if the file names it so and does not record h.
    pub(super) unit_without_h: Option<f64>,
    pub(super) velocity_unit: VelocityUnit,
    pub(super) omega_m: Option<f64>,
    pub(super) omega_lambda: Option<f64>,
    pub(super) h: Option<f64>,
}

/// A stored u is a peculiar velocity of u · `km_per_s` · a^`power`, at scale factor a.
#[derive(Clone, Copy, Debug)]
pub(super) struct VelocityUnit {
    pub km_per_s: f64,
    pub power: f64,
}

impl VelocityUnit {
    pub const GADGET: Self = Self {
        km_per_s: 1.0,
        power: 0.5,
    };

    /// Gadget's catalogues of groups store a times the peculiar velocity.
    pub const OF_GROUPS: Self = Self {
        km_per_s: 1.0,
        power: -1.0,
    };

    pub const PECULIAR: Self = Self {
        km_per_s: 1.0,
        power: 0.0,
    };

    /// Returns the peculiar velocity in km/s that a stored 1 stands for.
    pub fn at(self, redshift: f64) -> f64 {
        self.km_per_s * (1.0 + redshift).powf(-self.power)
    }
}

impl Header {
    /// Refuses impossible values, and gives every type a total and a mass.
    pub(super) fn checked(mut self) -> Result<Self> {
        // Programs write zero for what they do not know.
        self.box_length = self.box_length.filter(|&length| length != 0.0);
        self.omega_m = self.omega_m.filter(|&omega_m| omega_m != 0.0);
        self.h = self.h.filter(|&h| h != 0.0);

        if let Some(redshift) = self.redshift {
            check_range("redshift", redshift, -0.9..=1e4)?;
        }
        if let Some(length) = self.box_length {
            check_range("BoxSize", length, 1e-6..=1e30)?;
        }
        for &mass in &self.masses {
            check_range("mass", mass, 0.0..=1e30)?;
        }
        for &count in &self.counts {
            check_range("particle count", count as f64, 0.0..=1e13)?;
        }

        let types = self.counts.len();
        ensure!(
            types <= MAX_TYPES,
            "the header lists {types} particle types"
        );
        self.totals.resize(types, 0);
        self.masses.resize(types, 0.0);
        Ok(self)
    }

    /// Tells whether the file holds every particle, as a merged one does whatever it says of
    /// pieces.
    pub fn is_whole(&self) -> bool {
        if self.has_totals() {
            self.counts == self.totals
        } else {
            self.pieces <= 1
        }
    }

    /// Counts the whole snapshot's particles of dark matter, which no physics makes or destroys. If
    /// there are none, it counts those of every type.
    pub fn dark_matter_or_all(&self) -> u64 {
        let mut totals = self.totals.clone();
        if !self.has_totals() {
            let in_all_pieces = |&count: &u64| count.saturating_mul(self.pieces.max(1) as u64);
            totals = self.counts.iter().map(in_all_pieces).collect();
        }
        match totals.get(DARK_MATTER) {
            Some(&count) if count > 0 => count,
            _ => totals.into_iter().fold(0, u64::saturating_add),
        }
    }

    pub(super) fn has_totals(&self) -> bool {
        self.totals.iter().any(|&total| total > 0)
    }

    /// Returns the box's size if its unit is clear: the one that the file names, or the one in
    /// which its masses make up Ω_m, or else Gadget's kpc/h for a length too great for Mpc/h.
    pub(super) fn box_size(
        &self,
        totals: &[u64],
        expected: Option<BoxSize>,
    ) -> Result<Option<BoxSize>> {
        let Some(length) = self.box_length else {
            return Ok(None);
        };
        let unit = match (self.length_unit, self.unit_by_mass(length, totals)) {
            // A copied header may name the wrong unit.
            (Some(named), Some(by_mass)) if !(0.5..2.0).contains(&(named / by_mass)) => {
                return Ok(None);
            }
            (Some(unit), _) | (None, Some(unit)) => unit,
            (None, None) if BoxSize::must_be_in_kpc(length, expected) => MPC_PER_KPC,
            (None, None) => return Ok(None),
        };
        BoxSize::new(length * unit).map(Some)
    }

    /// Returns the unit, kpc/h or Mpc/h, in which a box of `length` has the density of Ω_m.
    fn unit_by_mass(&self, length: f64, totals: &[u64]) -> Option<f64> {
        let mass: f64 = std::iter::zip(totals, &self.masses)
            .map(|(&count, mass)| count as f64 * mass)
            .sum();
        let side = (mass / self.omega_m? / CRITICAL_DENSITY).cbrt();
        // Gas and stars, which may be a fifth of the mass, are often not in the table.
        [MPC_PER_KPC, 1.0]
            .into_iter()
            .find(|unit| (0.88..1.02).contains(&(side / (length * unit))))
    }
}

/// Returns the unit, in Mpc/h, in which people give a box of this `length`, if there is only one.
pub(super) fn usual_unit(length: f64) -> Option<f64> {
    if BoxSize::must_be_in_kpc(length, None) {
        return Some(MPC_PER_KPC);
    }
    LENGTHS_IN_MPC.contains(&length).then_some(1.0)
}

/// Returns the side of a box that is recorded as one length, or as one for each axis.
pub(super) fn side_of_cube(sides: &[f64]) -> Result<Option<f64>> {
    let matches_first = |&side: &f64| side == 0.0 || (side / sides[0] - 1.0).abs() < 1e-6;
    ensure!(
        sides.iter().all(matches_first),
        "the box is not a cube: {sides:?}"
    );
    Ok(sides.first().copied())
}

fn check_range(name: &str, value: f64, range: RangeInclusive<f64>) -> Result<()> {
    ensure!(
        range.contains(&value),
        "the header's {name} is {value:e}; is it damaged?"
    );
    Ok(())
}

/// Returns the recorded redshift, or the scale factor's for the starts that give only that.
pub(super) fn redshift(recorded: Option<f64>, scale_factor: Option<f64>) -> Option<f64> {
    match (recorded, scale_factor) {
        (None, Some(a)) if a > 0.0 && a < MAX_SCALE_FACTOR => Some(1.0 / a - 1.0),
        (Some(0.0), Some(a)) if a > 0.0 && a < 0.1 => Some(1.0 / a - 1.0),
        _ => recorded,
    }
}
