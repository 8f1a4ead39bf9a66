//! How a field was made, as far as its file says.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Attribute, h5};
use crate::cosmology::Cosmology;
use crate::field::BoxSize;
use crate::mesh::{Effects, Scheme, View};
use crate::progress::Progress;

pub const INFERRED_OMEGA_M: &str = "inferred_Omega_m";
pub const MIN_HALO_MASS: &str = "min_halo_mass";
const EFFECT_NAMES: [&str; 3] = ["noise", "tracer_density", "redshift_space"];
const BOX_NAMES: [&str; 3] = ["box_size", "BoxSize", "Lbox"];
const REDSHIFT_NAMES: [&str; 2] = ["redshift", "z"];
const SCHEME_NAMES: [&str; 3] = ["mas", "mass_assignment", "scheme"];
const CELL_SIZE: &str = "cell_size";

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
    /// What reading it changed, which the user is to be told.
    #[serde(skip)]
    pub remarks: Vec<String>,
    /// A logarithm so faint that a δ could have its mean by chance. It is read as δ.
    #[serde(skip)]
    pub might_hold: Option<&'static str>,
}

impl Provenance {
    pub(super) fn read(labels: &Labels) -> Result<Self> {
        let number = |name| labels.number(&[name]);
        let [noise, tracer_density, redshift_space] = EFFECT_NAMES.map(|name| number(name).unwrap_or_default());
        let effects = Effects { noise, tracer_density, redshift_space: redshift_space != 0.0 };
        let parameters =
            Cosmology::NAMES.map(|name| number(name).unwrap_or(if name == "f_NL" { 0.0 } else { f64::NAN }));
        Ok(Self {
            redshift: labels.number(&REDSHIFT_NAMES),
            scheme: labels.text(&SCHEME_NAMES).and_then(|name| Scheme::from_name(name.trim())),
            origin: labels.text(&["origin"]).map(str::to_owned),
            // Another program's attributes of these names may mean something else.
            effects: labels.is_ours().then(|| effects.check()).transpose()?,
            min_halo_mass: number(MIN_HALO_MASS),
            cosmology: Cosmology::from_values(parameters).ok(),
            inferred_omega_m: number(INFERRED_OMEGA_M).filter(|omega_m| (0.05..=1.0).contains(omega_m)),
            remarks: Vec::new(),
            might_hold: None,
        })
    }

    /// Quijote's grids record their scheme and redshift in their names alone, as in `df_m_128_PCS_z=0.5.npy`.
    pub fn or_named(self, path: &Path) -> Self {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let words = || name.strip_prefix("df_").unwrap_or_default().split('_');
        Self {
            redshift: self.redshift.or_else(|| words().find_map(|word| word.strip_prefix("z=")?.parse().ok())),
            scheme: self.scheme.or_else(|| words().find_map(Scheme::from_name)),
            ..self
        }
    }

    /// Says what was converted, and refuses what could be either.
    pub fn tell(&self, address: &impl std::fmt::Display, progress: &dyn Progress) -> Result<()> {
        self.remarks.iter().for_each(|remark| progress.note(&format!("{address}: {remark}")));
        let Some(held) = self.might_hold else { return Ok(()) };
        bail!(
            "{address}: its mean is that of {held}, but it is too faint to be sure; save δ = ρ/ρ̄ − 1, with a mean of zero"
        )
    }

    /// With what is usual at `redshift` for whatever is not recorded.
    pub fn view(&self, redshift: f64) -> View {
        let usual = View::usual(self.redshift.unwrap_or(redshift));
        View { scheme: self.scheme.unwrap_or(usual.scheme), effects: self.effects.unwrap_or_default(), ..usual }
    }
}

/// A field's attributes, by name, whatever their case and punctuation.
#[derive(Default)]
pub(super) struct Labels(BTreeMap<String, Attribute>);

impl Labels {
    /// The nearest wins: the dataset's attributes, those of each group round it, then a Gadget-like header's.
    pub fn of_dataset(file: &hdf5::File, dataset: &hdf5::Dataset) -> Self {
        let (mut labels, name) = (Self::default(), dataset.name());
        let places = Path::new(&name).ancestors().skip(1).filter_map(Path::to_str).chain(["Header"]);
        let groups: Vec<_> = places.filter_map(|place| file.group(place).ok()).collect();
        for location in std::iter::once(&***dataset).chain(groups.iter().map(|group| &**group)) {
            for name in location.attr_names().unwrap_or_default() {
                labels.add(&name, location.attr(&name).ok().and_then(|attribute| Attribute::read(&attribute)));
            }
        }
        for name in [&BOX_NAMES[..], &REDSHIFT_NAMES, &[CELL_SIZE]].concat() {
            let beside = groups.iter().find(|group| group.link_exists(name)).and_then(|group| group.dataset(name).ok());
            labels.add(name, beside.and_then(|dataset| Attribute::read(&dataset)));
        }
        labels
    }

    /// Whether an array of this name beside a field is a label.
    pub fn is_read(name: &str) -> bool {
        let known = [&BOX_NAMES[..], &REDSHIFT_NAMES, &SCHEME_NAMES, &[CELL_SIZE], &Cosmology::NAMES].concat();
        known.into_iter().any(|known| plain(known) == plain(name))
    }

    pub fn add(&mut self, name: &str, value: Option<Attribute>) {
        if let Some(value) = value {
            self.0.entry(plain(name)).or_insert(value);
        }
    }

    /// Another program's box of 10⁴ or more is in Gadget's kpc/h, unless it is the `expected` one in Mpc/h.
    pub fn box_size(
        &self,
        grid: usize,
        expected: Option<BoxSize>,
        remarks: &mut Vec<String>,
    ) -> Result<Option<BoxSize>> {
        let length = self.number(&BOX_NAMES).or_else(|| Some(self.number(&[CELL_SIZE])? * grid as f64));
        let size = |length: f64| {
            if self.is_ours() && length <= BoxSize::MAX || !BoxSize::must_be_in_kpc(length, expected) {
                return BoxSize::new(length);
            }
            remarks.push(format!("its box size of {length} is taken to be in kpc/h"));
            BoxSize::new(length / 1e3)
        };
        length.map(size).transpose()
    }

    fn is_ours(&self) -> bool {
        self.text(&["program"]).is_some_and(h5::is_our_program)
    }

    fn number(&self, names: &[&str]) -> Option<f64> {
        names.iter().find_map(|name| match self.0.get(&plain(name))? {
            Attribute::Number(number) => Some(*number),
            Attribute::Count(count) => Some(*count as f64),
            Attribute::Text(text) => text.trim().parse().ok(),
        })
    }

    fn text(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| match self.0.get(&plain(name))? {
            Attribute::Text(text) => Some(&**text),
            _ => None,
        })
    }
}

fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn effect_attributes(Effects { noise, tracer_density, redshift_space }: Effects) -> Vec<(&'static str, Attribute)> {
    let values = [Attribute::Number(noise), Attribute::Number(tracer_density), Attribute::Count(redshift_space.into())];
    EFFECT_NAMES.into_iter().zip(values).collect()
}

pub fn cosmology_attributes(cosmology: Cosmology) -> Vec<(&'static str, Attribute)> {
    Cosmology::NAMES.into_iter().zip(cosmology.values().map(Attribute::Number)).collect()
}
