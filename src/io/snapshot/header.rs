//! What one file of a snapshot says of itself, in terms that all formats share.

use anyhow::{Result, bail, ensure};

use crate::grid::BoxSize;

/// In 10¹⁰ M☉/h per (Mpc/h)³.
const CRITICAL_DENSITY: f64 = 27.7537;

#[derive(Clone, Debug)]
pub struct Header {
    /// Halo catalogues have none.
    pub redshift: Option<f64>,
    /// In the unit of the positions.
    pub(super) box_length: Option<f64>,
    /// By particle type, as are the next two.
    pub(super) counts: Vec<u64>,
    /// Of all the pieces. Only the low 32 bits can be trusted.
    pub(super) totals: Vec<u64>,
    /// Zero where each particle has its own.
    pub(super) masses: Vec<f64>,
    /// Zero if the header does not say.
    pub(super) pieces: usize,
    /// Mpc/h in a unit of length, if the file names its unit.
    pub(super) length_unit: Option<f64>,
    pub(super) velocity: Velocity,
    pub(super) omega_m: Option<f64>,
    pub(super) omega_lambda: Option<f64>,
    pub(super) h: Option<f64>,
}

/// A stored u is a peculiar velocity of u · `km_per_s` · a^`power`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Velocity {
    pub km_per_s: f64,
    pub power: f64,
}

impl Velocity {
    pub const GADGET: Self = Self {
        km_per_s: 1.0,
        power: 0.5,
    };
}

impl Header {
    /// Programs write zero for what they do not know.
    pub(super) fn checked(mut self) -> Result<Self> {
        for number in [&mut self.box_length, &mut self.omega_m, &mut self.h] {
            number.take_if(|number| *number == 0.0);
        }
        let within = |name: &str, value: Option<f64>, low: f64, high: f64| match value {
            Some(value) if !(low..=high).contains(&value) => {
                bail!("the header's {name} is {value:e}; is it damaged?")
            }
            _ => Ok(()),
        };
        within("redshift", self.redshift, -0.9, 1e4)?;
        within("BoxSize", self.box_length, 1e-6, 1e30)?;
        self.masses
            .iter()
            .try_for_each(|&mass| within("mass", Some(mass), 0.0, 1e30))?;
        self.counts
            .iter()
            .try_for_each(|&count| within("particle count", Some(count as f64), 0.0, 1e13))?;
        ensure!(
            self.counts.len() <= 64,
            "the header lists {} particle types",
            self.counts.len()
        );
        self.totals.resize(self.counts.len(), 0);
        self.masses.resize(self.counts.len(), 0.0);
        Ok(self)
    }

    /// Whether it holds every particle, as a merged file does whatever it says of pieces.
    pub fn is_whole(&self) -> bool {
        let has_totals = self.totals.iter().any(|&total| total > 0);
        if has_totals {
            self.counts == self.totals
        } else {
            self.pieces <= 1
        }
    }

    /// From the unit that the file names; or the one in which its masses make up Ω_m; or Gadget's kpc/h.
    pub(super) fn box_size(
        &self,
        totals: &[u64],
        expected: Option<BoxSize>,
    ) -> Result<Option<BoxSize>> {
        let Some(length) = self.box_length else {
            return Ok(None);
        };
        let by_mass = || {
            let mass: f64 = totals
                .iter()
                .zip(&self.masses)
                .map(|(&count, mass)| count as f64 * mass)
                .sum();
            let size = (mass / self.omega_m? / CRITICAL_DENSITY).cbrt();
            // Gas and stars, which may be a fifth of the mass, are often not in the table.
            [1e-3, 1.0]
                .into_iter()
                .find(|unit| (0.88..1.02).contains(&(size / (length * unit))))
        };
        let unit = match (self.length_unit, by_mass()) {
            // A copied header may name the wrong unit.
            (Some(named), Some(weighed)) if !(0.5..2.0).contains(&(named / weighed)) => None,
            (named, weighed) => named
                .or(weighed)
                .or(BoxSize::must_be_in_kpc(length, expected).then_some(1e-3)),
        };
        unit.map(|unit| BoxSize::new(length * unit)).transpose()
    }
}

/// Some starts give only the scale factor.
pub(super) fn redshift(recorded: Option<f64>, scale_factor: Option<f64>) -> Option<f64> {
    match (recorded, scale_factor) {
        (None, Some(a)) if a > 0.0 => Some(1.0 / a - 1.0),
        (Some(0.0), Some(a)) if a > 0.0 && a < 0.1 => Some(1.0 / a - 1.0),
        _ => recorded,
    }
}
