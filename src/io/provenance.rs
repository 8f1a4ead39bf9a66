//! How a field was made, in the attributes of its HDF5 file.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Attribute, h5};
use crate::cosmology::Cosmology;
use crate::mesh::{Effects, Scheme, View};

pub const INFERRED_OMEGA_M: &str = "inferred_Omega_m";
const EFFECT_NAMES: [&str; 3] = ["noise", "tracer_density", "redshift_space"];

/// As far as the file says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub redshift: Option<f64>,
    pub scheme: Option<Scheme>,
    /// What kind of simulation it comes from.
    pub origin: Option<String>,
    /// On the file's observation; initial conditions have none.
    pub effects: Option<Effects>,
    #[serde(skip)]
    pub cosmology: Option<Cosmology>,
    /// In a file of samples: the Ω_m whose growth the model inferred.
    #[serde(skip)]
    pub inferred_omega_m: Option<f64>,
}

impl Provenance {
    pub(super) fn read(file: &hdf5::File, dataset: &hdf5::Dataset) -> Result<Self> {
        let number = |name| h5::number(dataset, name).or_else(|| h5::number(file, name));
        let text = |name| h5::text(dataset, name).or_else(|| h5::text(file, name));
        let [noise, tracer_density, redshift_space] = EFFECT_NAMES.map(|name| number(name).unwrap_or_default());
        let effects = Effects { noise, tracer_density, redshift_space: redshift_space != 0.0 };
        let parameters =
            Cosmology::NAMES.map(|name| number(name).unwrap_or(if name == "f_NL" { 0.0 } else { f64::NAN }));
        Ok(Self {
            redshift: number("redshift"),
            scheme: text("mas").and_then(|name| Scheme::from_name(&name)),
            origin: text("origin"),
            // Another program's attributes of these names may mean something else.
            effects: h5::is_ours(file).then(|| effects.check()).transpose()?,
            cosmology: Cosmology::from_values(parameters).ok(),
            inferred_omega_m: number(INFERRED_OMEGA_M).filter(|omega_m| (0.05..=1.0).contains(omega_m)),
        })
    }

    /// With what is usual at `redshift` for whatever is not recorded.
    pub fn view(&self, redshift: f64) -> View {
        let usual = View::usual(self.redshift.unwrap_or(redshift));
        View { scheme: self.scheme.unwrap_or(usual.scheme), effects: self.effects.unwrap_or_default(), ..usual }
    }
}

pub fn effect_attributes(Effects { noise, tracer_density, redshift_space }: Effects) -> Vec<(&'static str, Attribute)> {
    let values = [Attribute::Number(noise), Attribute::Number(tracer_density), Attribute::Count(redshift_space.into())];
    EFFECT_NAMES.into_iter().zip(values).collect()
}

pub fn cosmology_attributes(cosmology: Cosmology) -> Vec<(&'static str, Attribute)> {
    Cosmology::NAMES.into_iter().zip(cosmology.values().map(Attribute::Number)).collect()
}
