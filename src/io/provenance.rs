//! How a field was made, as far as its file says.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Attribute;
use crate::cosmology::Cosmology;
use crate::grid::{Effects, Scheme, View};
use crate::runtime::progress::Progress;

pub const INFERRED_OMEGA_M: &str = "inferred_Omega_m";
/// The attribute `kind` of our files of a survey.
pub const SURVEY_KIND: &str = "survey";
pub const MIN_HALO_MASS: &str = "min_halo_mass";
pub(super) const EFFECT_NAMES: [&str; 3] = ["noise", "tracer_density", "redshift_space"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub redshift: Option<f64>,
    pub scheme: Option<Scheme>,
    /// What kind of simulation it comes from.
    pub origin: Option<String>,
    /// On the file's observation; initial conditions have none.
    pub effects: Option<Effects>,
    /// In M☉/h, if the field counts haloes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_halo_mass: Option<f64>,
    #[serde(skip)]
    pub cosmology: Option<Cosmology>,
    /// In a file of samples: the Ω_m whose growth the model inferred.
    #[serde(skip)]
    pub inferred_omega_m: Option<f64>,
    /// Then its box is not periodic, and its mean is what it is.
    #[serde(skip)]
    pub is_survey: bool,
    /// What reading it changed, which the user is to be told.
    #[serde(skip)]
    pub remarks: Vec<String>,
    /// Whether the redshift or the scheme is taken from the file's name.
    #[serde(skip)]
    pub is_by_name: bool,
    /// A logarithm so faint that a δ could have its mean by chance. It is read as δ.
    #[serde(skip)]
    pub might_hold: Option<&'static str>,
}

impl Provenance {
    /// Says what was converted, and refuses what could be either.
    pub fn tell(&self, address: &impl std::fmt::Display, progress: &dyn Progress) -> Result<()> {
        self.remarks
            .iter()
            .for_each(|remark| progress.note(&format!("{address}: {remark}")));
        let Some(held) = self.might_hold else {
            return Ok(());
        };
        bail!(
            "{address}: its mean is that of {held}, but it is too faint to be sure; save δ = ρ/ρ̄ − 1, with a mean of zero"
        )
    }

    /// For the end of a message that disputes the redshift or the scheme.
    pub fn caveat(&self) -> &'static str {
        if self.is_by_name {
            " (going by the file's name; if that misleads, rename it)"
        } else {
            ""
        }
    }

    /// With what is usual at `redshift` for whatever is not recorded.
    pub fn view(&self, redshift: f64) -> View {
        let usual = View::usual(self.redshift.unwrap_or(redshift));
        View {
            scheme: self.scheme.unwrap_or(usual.scheme),
            effects: self.effects.unwrap_or_default(),
            ..usual
        }
    }
}

pub fn effect_attributes(
    Effects {
        noise,
        tracer_density,
        redshift_space,
    }: Effects,
) -> Vec<(&'static str, Attribute)> {
    let values = [
        Attribute::Number(noise),
        Attribute::Number(tracer_density),
        Attribute::Count(redshift_space.into()),
    ];
    EFFECT_NAMES.into_iter().zip(values).collect()
}

pub fn cosmology_attributes(cosmology: Cosmology) -> Vec<(&'static str, Attribute)> {
    Cosmology::NAMES
        .into_iter()
        .zip(cosmology.values().map(Attribute::Number))
        .collect()
}
