//! The names under which other programs give a cosmology, and how their values become ours.
//!
//! CLASS and CAMB take the physical densities ω = Ωh², and CLASS tells ω from Ω only by the case of
//! `omega`. Many people write Ω in lower case too, so there the values must decide.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::letters_of;
use crate::cosmology::Parameters;

/// A Hubble constant above this is in km/s/Mpc, and one below it is h.
const MAX_H: f64 = 2.0;
/// Densities that should agree may differ by this much in Ω, which leaves room for neutrinos.
const DENSITY_TOLERANCE: f64 = 0.005;
/// The values of ω_b and ω_c that lie near the measured ones.
const MEASURED_BARYONS: Range<f64> = 0.02..0.025;
const MEASURED_COLD: Range<f64> = 0.1..0.14;

/// Something that a table's column, a label or an item of text says about a cosmology.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Quantity {
    Density(Species, Convention),
    H,
    /// H₀ in km/s/Mpc, although some write h under its name.
    HubbleConstant,
    SpectralIndex,
    Sigma8,
    FNl,
    DarkEnergy,
    /// An amplitude other than σ₈, such as A_s.
    OtherAmplitude,
    /// A parameter that is zero in flat ΛCDM with massless neutrinos.
    Extension,
    /// Dark energy's w, which is −1 in ΛCDM.
    EquationOfState,
    /// A parameter that does not affect the matter, such as the optical depth.
    Irrelevant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Species {
    Matter,
    Baryons,
    ColdDarkMatter,
}

/// What a density's name says it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Convention {
    /// Ω, a fraction of the critical density.
    Fraction,
    /// ω = Ωh².
    Physical,
    /// `omega` in a single case, which may be either.
    Unclear,
}

impl Quantity {
    pub fn named(name: &str) -> Option<Self> {
        // A unit in brackets is no part of the name.
        let name = name.split('[').next().unwrap_or_default();
        let letters = letters_of(name);
        let letters = letters
            .replace('₀', "0")
            .replace('²', "2")
            .replace('₈', "8");
        Some(match letters.as_str() {
            "h" | "hubbleparam" | "h100" | "littleh" => Self::H,
            "h0" | "h0kmsmpc" => Self::HubbleConstant,
            "ns" | "nspec" | "primordialindex" => Self::SpectralIndex,
            "sigma8" | "σ8" | "sig8" => Self::Sigma8,
            "fnl" | "fnllocal" | "fnlloc" => Self::FNl,
            "omegalambda" | "omegal" | "omegade" | "ode0" | "ωλ" => Self::DarkEnergy,
            "as" | "loga" | "logas" | "lnas" | "ln1010as" | "lnas1e10" | "1e9as" | "109as"
            | "s8" => Self::OtherAmplitude,
            "mnu" | "mncdm" | "omeganu" | "omnuh2" | "omegancdm" | "omegak" | "omk" | "wa"
            | "wafld" | "alphas" | "nrun" => Self::Extension,
            "w" | "w0" | "w0fld" => Self::EquationOfState,
            "tau" | "taureio" | "zreio" => Self::Irrelevant,
            letters => return Self::density_named(name, letters),
        })
    }

    fn density_named(name: &str, letters: &str) -> Option<Self> {
        let (letters, has_h_squared) = match letters.strip_suffix("h2") {
            Some(rest) => (rest, true),
            None => (letters, false),
        };
        let species_after = |symbol: &&str| Species::named(letters.strip_prefix(symbol)?);
        let species = match letters {
            "omega0" | "ω0" => Species::Matter,
            _ => ["omega", "ω", "om", "o"].iter().find_map(species_after)?,
        };

        let convention = if has_h_squared || name.contains('ω') {
            Convention::Physical
        } else if name.contains("omega") || name.contains("OMEGA") {
            Convention::Unclear
        } else {
            Convention::Fraction
        };
        Some(Self::Density(species, convention))
    }

    /// Tells whether any of our six parameters can be worked out from this quantity.
    pub fn gives_a_parameter(self) -> bool {
        matches!(
            self,
            Self::Density(..)
                | Self::H
                | Self::HubbleConstant
                | Self::SpectralIndex
                | Self::Sigma8
                | Self::FNl
        )
    }

    /// Tells whether this is one of our parameters as it stands, whatever else is given.
    pub fn is_plain(self) -> bool {
        match self {
            Self::Density(species, convention) => {
                species != Species::ColdDarkMatter && convention == Convention::Fraction
            }
            other => other.gives_a_parameter() && other != Self::HubbleConstant,
        }
    }
}

impl Species {
    fn named(subscript: &str) -> Option<Self> {
        // A zero stands for today.
        match subscript.trim_matches('0') {
            "m" | "matter" => Some(Self::Matter),
            "b" | "baryon" | "baryons" => Some(Self::Baryons),
            "c" | "cdm" | "dm" => Some(Self::ColdDarkMatter),
            _ => None,
        }
    }

    /// Returns a value between the usual ω and the usual Ω.
    fn watershed(self) -> f64 {
        match self {
            Self::Matter => 0.19,
            Self::Baryons => 0.03,
            Self::ColdDarkMatter => 0.17,
        }
    }
}

/// One quantity's values, with a row for each of some cosmologies.
pub(super) struct Series {
    /// The name as the user wrote it.
    pub name: String,
    pub quantity: Quantity,
    pub values: Vec<f64>,
}

/// All that is given about some cosmologies, with each density's convention settled.
pub(super) struct Given {
    series: Vec<Series>,
}

impl Given {
    /// Takes series of equal length, and refuses names whose meaning cannot be told.
    pub fn new(mut series: Vec<Series>) -> Result<Self> {
        let convention = convention_of_unclear(&series)?;
        for one in &mut series {
            if let Quantity::Density(species, Convention::Unclear) = one.quantity {
                one.quantity = Quantity::Density(species, convention);
            }
        }

        let has_sigma_8 = series.iter().any(|one| one.quantity == Quantity::Sigma8);
        for Series { name, quantity, .. } in &series {
            ensure!(
                has_sigma_8 || *quantity != Quantity::OtherAmplitude,
                "{name} is given, but the amplitude must be sigma_8; add that, as CLASS or CAMB \
                 prints it"
            );
        }
        Ok(Self { series })
    }

    /// Says which densities are divided by h², if any are.
    pub fn remark(&self) -> Option<String> {
        let is_physical =
            |one: &&Series| matches!(one.quantity, Quantity::Density(_, Convention::Physical));
        let physical = self.series.iter().filter(is_physical);
        let names: Vec<&str> = physical.map(|one| one.name.as_str()).collect();
        (!names.is_empty()).then(|| format!("{}: read as Ωh²", names.join(", ")))
    }

    /// Works out whichever of our parameters one row gives.
    pub fn parameters(&self, row: usize) -> Result<Parameters> {
        let h = self.only(row, "h", |quantity, value| match quantity {
            Quantity::HubbleConstant if value > MAX_H => Some(value / 100.0),
            Quantity::H | Quantity::HubbleConstant => Some(value),
            _ => None,
        })?;
        let plain = |wanted: Quantity, name: &str| {
            self.only(row, name, |quantity, value| {
                (quantity == wanted).then_some(value)
            })
        };

        let fractions = self.fractions(row, h)?;
        let parameters = Parameters {
            omega_m: fractions.get(&Species::Matter).copied(),
            omega_b: fractions.get(&Species::Baryons).copied(),
            h,
            n_s: plain(Quantity::SpectralIndex, "n_s")?,
            sigma_8: plain(Quantity::Sigma8, "sigma_8")?,
            f_nl: plain(Quantity::FNl, "f_NL")?,
        };
        self.check_flat_lambda_cdm(row, parameters.omega_m)?;
        Ok(parameters)
    }

    /// Returns the value that `convert` finds in a row. Several must agree.
    fn only(
        &self,
        row: usize,
        name: &str,
        convert: impl Fn(Quantity, f64) -> Option<f64>,
    ) -> Result<Option<f64>> {
        let series = self.series.iter();
        let mut values = series.filter_map(|one| convert(one.quantity, one.values[row]));
        let Some(first) = values.next() else {
            return Ok(None);
        };
        ensure!(
            values.all(|other| (other - first).abs() <= 0.005 * first.abs()),
            "{name} is given twice, with different values"
        );
        Ok(Some(first))
    }

    /// Returns each species' Ω. That of matter is the sum of the others', unless it is given.
    fn fractions(&self, row: usize, h: Option<f64>) -> Result<BTreeMap<Species, f64>> {
        let mut fractions = BTreeMap::new();
        for Series {
            name,
            quantity,
            values,
        } in &self.series
        {
            let Quantity::Density(species, convention) = *quantity else {
                continue;
            };
            let mut fraction = values[row];
            if convention == Convention::Physical {
                let h =
                    h.with_context(|| format!("{name} is Ωh², so h or H0 must be given too"))?;
                fraction /= h * h;
            }
            let earlier = *fractions.entry(species).or_insert(fraction);
            ensure!(
                (earlier / fraction - 1.0).abs() < 0.01 || earlier == fraction,
                "{name} gives Ω = {fraction:.4}, but that is given twice, also as {earlier:.4}"
            );
        }

        let cold = fractions.get(&Species::ColdDarkMatter).copied();
        let baryons = fractions.get(&Species::Baryons).copied();
        match (cold, baryons) {
            (Some(cold), Some(baryons)) => {
                let sum = cold + baryons;
                let looks_physical =
                    MEASURED_COLD.contains(&cold) && MEASURED_BARYONS.contains(&baryons);
                ensure!(
                    !looks_physical || fractions.contains_key(&Species::Matter),
                    "Ω is {baryons} for baryons and {cold} for cold dark matter, which are the \
                     usual values of Ωh²; call them ombh2 and omch2, or add Omega_m if Ω is meant"
                );
                let matter = *fractions.entry(Species::Matter).or_insert(sum);
                ensure!(
                    (matter - sum).abs() < DENSITY_TOLERANCE,
                    "Omega_m is {matter:.4}, but baryons and cold dark matter add up to {sum:.4}"
                );
            }
            (Some(cold), None) => {
                let matter = fractions
                    .get(&Species::Matter)
                    .context("the cold dark matter is given without the baryons; add Omega_b")?;
                fractions.insert(Species::Baryons, matter - cold);
            }
            (None, _) => {}
        }
        Ok(fractions)
    }

    fn check_flat_lambda_cdm(&self, row: usize, omega_m: Option<f64>) -> Result<()> {
        for one in &self.series {
            let value = one.values[row];
            let is_allowed = match one.quantity {
                Quantity::Extension => value == 0.0,
                Quantity::EquationOfState => value == -1.0,
                Quantity::DarkEnergy => {
                    let omega_m = omega_m
                        .with_context(|| format!("{} is given without Omega_m", one.name))?;
                    (omega_m + value - 1.0).abs() < DENSITY_TOLERANCE
                }
                _ => true,
            };
            ensure!(
                is_allowed,
                "{} is {value}, but only flat ΛCDM with massless neutrinos is modelled; leave it \
                 out to do without it",
                one.name
            );
        }
        Ok(())
    }
}

/// Decides whether the densities called `omega` are Ω or ω. One set of names has one convention.
fn convention_of_unclear(series: &[Series]) -> Result<Convention> {
    let mut low = Vec::new();
    let mut high = Vec::new();
    // CLASS has both cases, and nobody else would mix them.
    let mut is_spelt_as_in_class = false;
    for one in series {
        match one.quantity {
            Quantity::Density(species, Convention::Unclear) => {
                is_spelt_as_in_class |= one.name.to_lowercase().contains("cdm");
                let mean = one.values.iter().sum::<f64>() / one.values.len() as f64;
                if mean < species.watershed() {
                    low.push(one);
                } else {
                    high.push(one);
                }
            }
            Quantity::Density(_, Convention::Fraction) => is_spelt_as_in_class = true,
            _ => {}
        }
    }

    let Some(doubtful) = low.first() else {
        return Ok(Convention::Fraction);
    };
    if high.is_empty() && (low.len() > 1 || is_spelt_as_in_class) {
        return Ok(Convention::Physical);
    }
    // Ω_m is often varied down to ω_m's usual value, but ω_b is too well known to pass for Ω_b.
    let is_baryons = |one: &&Series| matches!(one.quantity, Quantity::Density(Species::Baryons, _));
    if high.iter().any(is_baryons) && !is_spelt_as_in_class {
        return Ok(Convention::Fraction);
    }
    let name = &doubtful.name;
    bail!(
        "{name} = {} could be Ω or CLASS's ω = Ωh²; write {} for Ω, or {name}_h2 for Ωh²",
        doubtful.values[0],
        name.to_lowercase().replacen("omega", "Omega", 1)
    )
}
