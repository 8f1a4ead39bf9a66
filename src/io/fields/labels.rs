//! What a file records beside a field, by name, whatever the case and punctuation.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Provenance, Role};
use crate::cosmology::Cosmology;
use crate::grid::{BoxSize, Effects, Scheme, is_start};
use crate::io::h5;
use crate::io::provenance::{EFFECT_NAMES, INFERRED_OMEGA_M, MIN_HALO_MASS, SURVEY_KIND};

const BOX: &[&str] = &["box_size", "Lbox"];
const CELL: &[&str] = &["cell_size"];
const UNIT: &[&str] = &["units", "unit", "length_unit"];
const REDSHIFT: &[&str] = &["redshift", "z"];
const SCHEME: &[&str] = &["mas", "mass_assignment", "scheme"];
/// Enough for a number for each field of a stack.
pub(super) const MAX_NUMBERS: usize = 1 << 16;
/// A larger group is one of simulations, which it would be slow to list for each of them.
const MAX_MEMBERS: u64 = 100;

pub(super) enum Label {
    Texts(Vec<String>),
    Numbers(Vec<f64>),
}

#[derive(Default)]
pub(super) struct Labels {
    by_name: BTreeMap<String, Label>,
    /// Those of the array itself. The others may be about another array in its file.
    own: Vec<String>,
}

impl Labels {
    /// The nearest wins: the dataset's, those of each group round it, then a Gadget-like header's.
    pub fn of_dataset(file: &hdf5::File, dataset: &hdf5::Dataset) -> Self {
        let read = |stored: &hdf5::Container| match stored.size() {
            1..=MAX_NUMBERS => stored
                .read_raw()
                .ok()
                .map(Label::Numbers)
                .or_else(|| h5::texts_in(stored).map(Label::Texts)),
            _ => None,
        };
        let (mut labels, name) = (Self::default(), dataset.name());
        let places = Path::new(&name)
            .ancestors()
            .skip(1)
            .filter_map(Path::to_str)
            .chain(["Header"]);
        let groups: Vec<_> = places.filter_map(|place| file.group(place).ok()).collect();
        for (depth, location) in std::iter::once(&***dataset)
            .chain(groups.iter().map(|group| &**group))
            .enumerate()
        {
            for name in location.attr_names().unwrap_or_default() {
                labels.add(
                    &name,
                    location
                        .attr(&name)
                        .ok()
                        .and_then(|attribute| read(&attribute)),
                );
            }
            if depth == 0 {
                labels.own = labels.by_name.keys().cloned().collect();
            }
        }
        for group in groups.iter().filter(|group| group.len() <= MAX_MEMBERS) {
            for name in group
                .member_names()
                .unwrap_or_default()
                .iter()
                .filter(|name| Self::is_read(name))
            {
                labels.add(
                    name,
                    group
                        .dataset(name)
                        .ok()
                        .filter(|beside| beside.ndim() < 2)
                        .and_then(|beside| read(&beside)),
                );
            }
        }
        labels
    }

    /// Whether an array of this name beside a field is a label.
    pub fn is_read(name: &str) -> bool {
        [BOX, CELL, UNIT, REDSHIFT, SCHEME, &Cosmology::NAMES]
            .concat()
            .into_iter()
            .any(|known| plain(known) == plain(name))
    }

    /// The first of a name, or of its synonyms, stays.
    pub fn add(&mut self, name: &str, label: Option<Label>) {
        let synonyms = [BOX, UNIT, REDSHIFT, SCHEME]
            .into_iter()
            .find(|names| names.iter().any(|known| plain(known) == plain(name)));
        // A row of z is an axis.
        let is_axis = |label: &Label| {
            plain(name) == "z" && matches!(label, Label::Numbers(numbers) if numbers.len() > 1)
        };
        if let Some(label) = label.filter(|label| !is_axis(label)) {
            self.by_name
                .entry(plain(synonyms.map_or(name, |names| names[0])))
                .or_insert(label);
        }
    }

    /// A file of both fields of a pair may record the redshift and the scheme of only one.
    pub fn drop_partners(&mut self, role: Role) {
        let inherited = |names: &[&str]| !self.own.contains(&plain(names[0]));
        let is_partners = |redshift| {
            role == if is_start(redshift) {
                Role::Observation
            } else {
                Role::Target
            }
        };
        if inherited(REDSHIFT) && self.number(REDSHIFT).is_some_and(is_partners) {
            for names in [REDSHIFT, SCHEME]
                .into_iter()
                .filter(|names| inherited(names))
            {
                self.by_name.remove(names[0]);
            }
        }
    }

    /// Of each label that has a value for every field of a stack, keeps one field's.
    pub fn keep_row(&mut self, row: usize, count: usize) {
        for label in self.by_name.values_mut() {
            match label {
                Label::Numbers(numbers) if numbers.len() == count => *numbers = vec![numbers[row]],
                Label::Texts(texts) if texts.len() == count => {
                    *texts = vec![texts.swap_remove(row)]
                }
                _ => {}
            }
        }
    }

    pub fn provenance(&self) -> Result<Provenance> {
        let number = |name| self.number(&[name]);
        let [noise, tracer_density, redshift_space] =
            EFFECT_NAMES.map(|name| number(name).unwrap_or_default());
        let effects = Effects {
            noise,
            tracer_density,
            redshift_space: redshift_space != 0.0,
        };
        let parameters = Cosmology::NAMES
            .map(|name| number(name).unwrap_or(if name == "f_NL" { 0.0 } else { f64::NAN }));
        Ok(Provenance {
            redshift: self.number(REDSHIFT),
            scheme: self
                .text(SCHEME)
                .and_then(|name| Scheme::from_name(name.trim())),
            origin: self.text(&["origin"]).map(str::to_owned),
            // Another program's attributes of these names may mean something else.
            effects: self.is_ours().then(|| effects.check()).transpose()?,
            min_halo_mass: number(MIN_HALO_MASS),
            cosmology: Cosmology::from_values(parameters).ok(),
            inferred_omega_m: number(INFERRED_OMEGA_M)
                .filter(|omega_m| (0.05..=1.0).contains(omega_m)),
            is_survey: self.is_ours() && self.text(&["kind"]) == Some(SURVEY_KIND),
            ..Provenance::default()
        })
    }

    /// Another program's box of 10⁴ or more is in Gadget's kpc/h, unless it is the `expected` one in Mpc/h.
    pub fn box_size(
        &self,
        grid: usize,
        expected: Option<BoxSize>,
        remarks: &mut Vec<String>,
    ) -> Result<Option<BoxSize>> {
        if let Some(Label::Numbers(sides)) = self.find(BOX) {
            ensure!(
                self.number(BOX).is_some(),
                "the box is not a cube: its sides are {:?}",
                &sides[..sides.len().min(3)]
            );
        }
        let names_kpc = self
            .text(UNIT)
            .is_some_and(|unit| unit.to_lowercase().starts_with("kpc"));
        let in_kpc = |length: f64| {
            names_kpc
                || length > BoxSize::MAX
                || !self.is_ours() && BoxSize::must_be_in_kpc(length, expected)
        };
        let mut size = |length: f64| {
            remarks.extend(
                in_kpc(length).then(|| format!("its box size of {length} is taken to be in kpc/h")),
            );
            BoxSize::new(if in_kpc(length) { length / 1e3 } else { length })
        };
        let by_cells = self.number(CELL).map(|cell| cell * grid as f64);
        if let (Some(length), Some(by_cells)) = (self.number(BOX), by_cells) {
            // The cell may be in kpc, or without h.
            let ratios = [1e-3, 1.0, 1e3].map(|unit| by_cells * unit / length);
            let agree = ratios
                .iter()
                .any(|ratio| (ratio - 1.0).abs() < 0.01 || (1.3..1.55).contains(ratio));
            ensure!(
                agree,
                "it records a box of {length}, but its cell size makes that {by_cells}"
            );
        }
        self.number(BOX).or(by_cells).map(&mut size).transpose()
    }

    fn is_ours(&self) -> bool {
        self.text(&["program"]).is_some_and(h5::is_our_program)
    }

    fn find(&self, names: &[&str]) -> Option<&Label> {
        self.by_name.get(&plain(names[0]))
    }

    /// Several count as one if they are equal.
    fn number(&self, names: &[&str]) -> Option<f64> {
        match self.find(names)? {
            Label::Numbers(numbers) => numbers.first().copied().filter(|first| {
                numbers
                    .iter()
                    .all(|other| (other - first).abs() <= 1e-6 * first.abs())
            }),
            Label::Texts(_) => self.text(names)?.trim().parse().ok(),
        }
    }

    fn text(&self, names: &[&str]) -> Option<&str> {
        let Label::Texts(texts) = self.find(names)? else {
            return None;
        };
        texts
            .first()
            .filter(|first| texts.iter().all(|other| other == *first))
            .map(String::as_str)
    }
}

fn plain(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}
