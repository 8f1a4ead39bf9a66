//! A cosmology of which only some parameters are known.

use std::fmt::{self, Display};

use anyhow::Result;

use super::Cosmology;

/// Whichever of a [`Cosmology`]'s parameters a file records or a user states.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Parameters {
    pub omega_m: Option<f64>,
    pub omega_b: Option<f64>,
    pub h: Option<f64>,
    pub n_s: Option<f64>,
    pub sigma_8: Option<f64>,
    pub f_nl: Option<f64>,
}

impl Parameters {
    /// Returns the values in the order of [`Cosmology::NAMES`].
    pub fn values(&self) -> [Option<f64>; 6] {
        [
            self.omega_m,
            self.omega_b,
            self.h,
            self.n_s,
            self.sigma_8,
            self.f_nl,
        ]
    }

    /// Takes values in the order of [`Cosmology::NAMES`].
    pub fn from_values(values: [Option<f64>; 6]) -> Self {
        let [omega_m, omega_b, h, n_s, sigma_8, f_nl] = values;
        Self {
            omega_m,
            omega_b,
            h,
            n_s,
            sigma_8,
            f_nl,
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Lists the known parameters' names and values.
    pub fn known(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        let named = Cosmology::NAMES.into_iter().zip(self.values());
        named.filter_map(|(name, value)| Some((name, value?)))
    }

    /// Takes the unknown parameters from `others`, as far as they are known there.
    pub fn with(self, others: Self) -> Self {
        let own = self.values();
        let others = others.values();
        Self::from_values(std::array::from_fn(|index| own[index].or(others[index])))
    }

    /// Takes the unknown parameters from `base`, and checks that the whole is plausible.
    pub fn or(self, base: Cosmology) -> Result<Cosmology> {
        let all = self.with(base.into()).values();
        Cosmology::from_values(all.map(Option::unwrap_or_default))
    }

    /// Returns the fiducial values of the unknown parameters. An unknown f_NL is simply zero, and
    /// is not among them.
    pub fn fiducial_rest(&self) -> Self {
        let mut rest = Self::from(Cosmology::FIDUCIAL).values();
        for (fiducial, own) in rest.iter_mut().zip(self.values()) {
            if own.is_some() {
                *fiducial = None;
            }
        }
        Self {
            f_nl: None,
            ..Self::from_values(rest)
        }
    }

    /// Returns the cosmology if every parameter but f_NL is known, and the whole is plausible.
    pub fn whole(self) -> Result<Cosmology> {
        let missing: Vec<&str> = self.fiducial_rest().known().map(|(name, _)| name).collect();
        anyhow::ensure!(missing.is_empty(), "it lacks {}", missing.join(", "));
        self.or(Cosmology::FIDUCIAL)
    }

    /// Forgets each value that no universe could have, as a label may mean something else.
    pub fn plausible(self) -> Self {
        let mut values = self.values();
        for (value, range) in values.iter_mut().zip(Cosmology::RANGES) {
            *value = value.filter(|value| range.contains(value));
        }
        Self::from_values(values)
    }
}

impl From<Cosmology> for Parameters {
    fn from(cosmology: Cosmology) -> Self {
        Self::from_values(cosmology.values().map(Some))
    }
}

impl Display for Parameters {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<String> = self
            .known()
            .map(|(name, value)| format!("{name}={}", value as f32))
            .collect();
        formatter.write_str(&pairs.join(","))
    }
}
