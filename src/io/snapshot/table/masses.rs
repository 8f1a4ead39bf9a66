//! A table's masses, which may be in any unit, or logarithms.

use std::ops::{Range, RangeInclusive};

use anyhow::{Result, bail, ensure};

use super::bounds::extents_of;
use crate::io::columns::{Columns, Scalar, plain};
use crate::io::snapshot::extent::Extent;
use crate::runtime::choice::Choice;

/// The heaviest object in a simulation's box weighs this much, in M☉/h.
const HEAVIEST: RangeInclusive<f64> = 1e8..=1e17;
/// Values that all lie here are logarithms: no masses of haloes span so little.
const LOGARITHMS: Range<f32> = 6.0..17.0;

/// How a stored number stands for a mass.
#[derive(Clone, Copy)]
pub(super) struct MassScale {
    /// The unit of the mass, or of what the logarithm is taken of, in M☉/h.
    unit: f64,
    is_logarithm: bool,
}

impl MassScale {
    /// Works out the scale from a column's name and values, and any `stated` unit.
    pub fn of(table: &Columns, masses: &Scalar, stated: Option<f64>) -> Result<Self> {
        let Extent { low, high } = extents_of(std::slice::from_ref(masses))?[0];
        let is_plausible = |scale: Self| HEAVIEST.contains(&scale.mass(high));
        let mut scale = Self {
            unit: stated.unwrap_or(1.0),
            is_logarithm: true,
        };
        // A narrow range of masses in a large unit looks like logarithms, of impossible masses.
        scale.is_logarithm = Self::if_logarithms(table, masses)?.is_some() && is_plausible(scale);

        let label = table.unit(masses.column).unwrap_or_default();
        let choice = Choice::MassUnit;
        let is_solar = label.contains("sun") || label.contains("sol");
        if stated.is_none() && is_solar && !label.contains('h') {
            bail!(
                "{} is in {label}, with no h; pass that unit in M☉/h as {choice}, which is h for \
                 M☉, or 1 if the masses are in M☉/h after all",
                masses.name
            );
        }
        ensure!(
            is_plausible(scale),
            "{} runs from {low:e} to {high:e}, which are neither masses in units of {:e} M☉/h \
             nor their log₁₀; pass their unit in M☉/h as {choice}, such as 1e10",
            masses.name,
            scale.unit
        );
        Ok(scale)
    }

    /// Returns the scale of logarithms in M☉/h, if a column's name or its values show it to hold
    /// logarithms.
    pub fn if_logarithms(table: &Columns, masses: &Scalar) -> Result<Option<Self>> {
        let Extent { low, high } = extents_of(std::slice::from_ref(masses))?[0];
        let name = plain(&table.names()[masses.column]);
        let is_named_so = name.starts_with("log") || name.starts_with("lg");
        let looks_so = LOGARITHMS.contains(&low) && LOGARITHMS.contains(&high);
        let scale = Self {
            unit: 1.0,
            is_logarithm: true,
        };
        Ok((is_named_so || looks_so).then_some(scale))
    }

    /// Returns the mass in M☉/h that a stored number stands for.
    pub fn mass(self, stored: f32) -> f64 {
        if self.is_logarithm {
            self.unit * 10_f64.powf(stored.into())
        } else {
            self.unit * f64::from(stored)
        }
    }

    /// Returns the number that would be stored for a `mass` in M☉/h.
    pub fn stored(self, mass: f64) -> f32 {
        if self.is_logarithm {
            (mass / self.unit).log10() as f32
        } else {
            (mass / self.unit) as f32
        }
    }

    pub fn describe(self) -> String {
        let unit = match self.unit {
            1.0 => "M☉/h".to_owned(),
            unit => format!("{unit:e} M☉/h"),
        };
        if self.is_logarithm {
            format!("log₁₀ of the mass in {unit}")
        } else {
            format!("the mass in {unit}")
        }
    }
}
