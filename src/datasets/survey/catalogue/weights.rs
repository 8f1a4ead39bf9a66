//! Finds the weights of a catalogue's galaxies, and those of its randoms.
//!
//! A weight for completeness makes up for galaxies that were missed. An FKP weight, 1/(1 + n̄P₀),
//! only sets how much each redshift counts, and cancels only if randoms carry it too.

use anyhow::{Context, Result, bail, ensure};

use super::format::{CatalogueFormat, Given, Role};
use super::formula::Formula;
use super::{check_only, read_column};
use crate::io::columns::{Columns, plain};
use crate::runtime::choice::Choice;

pub(super) const WEIGHT: &[&str] = &["weight", "weights", "weight_tot", "weight_total", "wt", "w"];
/// BOSS gives a lost galaxy's count to its neighbour, so its two counts add.
const BOSS: &str = "WEIGHT_SYSTOT*(WEIGHT_CP+WEIGHT_NOZ-1)";
/// eBOSS has the same columns, but they are factors.
const EBOSS: &str = "WEIGHT_SYSTOT*WEIGHT_CP*WEIGHT_NOZ";
/// Any of these beside `WEIGHT` marks one of DESI's clustering catalogues.
const DESI_COLUMNS: &[&str] = &[
    "frac_tlobs_tiles",
    "weight_comp",
    "weight_zfail",
    "prob_obs",
];
/// A weight has an FKP weight in it if the slope between their logarithms is this close to 1, and
/// is measured four times as well.
const SLOPE_TOLERANCE: f64 = 0.25;

/// The weight of each row of a table.
pub(super) struct Weights {
    values: Option<Vec<f64>>,
    pub description: String,
    /// What the user should know of a column that is left out.
    pub remark: Option<String>,
}

impl Weights {
    pub fn read(table: &Columns, format: &CatalogueFormat, role: Role) -> Result<Self> {
        let given = format.names.weight.as_ref();
        let is_weighted = matches!(role, Role::Galaxies | Role::Randoms);
        if !is_weighted || given.is_some_and(Given::is_declined) {
            return Ok(Self::none());
        }

        let recipe = match given {
            Some(given) if role == Role::Randoms => Recipe::for_randoms(table, given)?,
            Some(given) => Some(Recipe::given(table, given)?),
            None => Recipe::usual(table)?,
        };
        let Some(recipe) = recipe else {
            let remark = suggest_weight(table).filter(|_| role == Role::Galaxies);
            return Ok(Self {
                remark,
                ..Self::none()
            });
        };
        if role == Role::Galaxies && !format.has_randoms {
            recipe.without_randoms(table)
        } else {
            recipe.weights(table)
        }
    }

    fn none() -> Self {
        Self {
            values: None,
            description: "no weights".to_owned(),
            remark: None,
        }
    }

    pub fn at(&self, row: usize) -> f64 {
        self.values.as_ref().map_or(1.0, |values| values[row])
    }
}

/// How weights are made from a table's columns.
struct Recipe {
    text: String,
    formula: Formula,
    /// The formula's columns that count as 1.
    left_out: Vec<String>,
}

impl Recipe {
    /// Reads a column's name, or a formula.
    fn parse(table: &Columns, text: &str) -> Result<Self> {
        let is_a_name = table
            .names()
            .iter()
            .any(|name| name.eq_ignore_ascii_case(text));
        let formula = if is_a_name {
            Formula::Column(text.to_owned())
        } else {
            Formula::parse(text).with_context(|| format!("cannot read the weight `{text}`"))?
        };
        Ok(Self {
            text: text.to_owned(),
            formula,
            left_out: Vec::new(),
        })
    }

    fn given(table: &Columns, given: &Given) -> Result<Self> {
        let recipe = Self::parse(table, &given.name)?;
        for name in recipe.formula.columns() {
            check_only(table, table.require(&[name])?, Some(name))?;
        }
        Ok(recipe)
    }

    fn usual(table: &Columns) -> Result<Option<Self>> {
        if let Some(column) = table.find(WEIGHT) {
            check_only(table, column, None)?;
            return Self::parse(table, &table.names()[column]).map(Some);
        }

        let boss = Self::parse(table, BOSS)?;
        if !boss.missing_from(table).is_empty() {
            return Ok(None);
        }
        let failures = read_named(table, "WEIGHT_NOZ")?;
        if failures.iter().any(|weight| weight.fract() > 0.0) {
            return Self::parse(table, EBOSS).map(Some);
        }
        Ok(Some(boss))
    }

    /// Gives randoms the galaxies' weight. A column that they lack is one for completeness, as
    /// BOSS's are, and counts as 1.
    fn for_randoms(table: &Columns, given: &Given) -> Result<Option<Self>> {
        let mut recipe = Self::parse(table, &given.name)?;
        recipe.left_out = recipe.missing_from(table);
        if let Some(name) = recipe.left_out.iter().find(|name| is_fkp(name)) {
            bail!(
                "the galaxies are weighted by `{name}`, which these randoms lack, so the two would \
                 differ with redshift; leave that column out of the weight in {}",
                Choice::Columns
            );
        }
        if recipe.left_out.len() == recipe.formula.columns().len() {
            return Self::usual(table);
        }
        Ok(Some(recipe))
    }

    fn missing_from(&self, table: &Columns) -> Vec<String> {
        let names = self.formula.columns().into_iter();
        let missing = names.filter(|name| table.find(&[name]).is_none());
        missing.map(str::to_owned).collect()
    }

    fn weights(&self, table: &Columns) -> Result<Weights> {
        let read = |name: &str| {
            if self.left_out.iter().any(|other| other == name) {
                Ok(vec![1.0; table.rows()])
            } else {
                read_named(table, name)
            }
        };
        let mut description = format!("weights `{}`", self.text);
        if !self.left_out.is_empty() {
            description += &format!(", with 1 for `{}`", self.left_out.join("`, `"));
        }
        Ok(Weights {
            values: Some(self.formula.evaluate(table.rows(), &read)?),
            description,
            remark: None,
        })
    }

    /// Makes weights that are right with no randoms to match them, which is without any FKP weight.
    fn without_randoms(mut self, table: &Columns) -> Result<Weights> {
        let names = self.formula.columns();
        let is_desi = table.find(DESI_COLUMNS).is_some();
        ensure!(
            !(is_desi && names.iter().any(|name| plain(name) == "weight")),
            "this is a DESI clustering catalogue, whose WEIGHT leaves a part of the completeness \
             to its randoms; give them as {}, such as the matching *_0_clustering.ran.fits",
            Choice::Randoms
        );

        let fkp_names = names.into_iter().filter(|name| is_fkp(name));
        self.left_out = fkp_names.map(str::to_owned).collect();
        let mut weights = self.weights(table)?;
        let mut fkp_name = self.left_out.first().cloned();
        if fkp_name.is_none()
            && let Some(values) = &mut weights.values
        {
            fkp_name = divide_out_fkp(values, table);
        }
        weights.remark = fkp_name.map(|name| {
            format!(
                "`{name}` is taken out of the weights: without {} it would pass for a change of \
                 density with distance",
                Choice::Randoms
            )
        });
        Ok(weights)
    }
}

fn read_named(table: &Columns, name: &str) -> Result<Vec<f64>> {
    read_column(table, table.require(&[name])?)
}

fn is_fkp(name: &str) -> bool {
    plain(name).contains("fkp")
}

/// Divides `weights` by the table's FKP weight, if it is a factor of them, and returns its name.
fn divide_out_fkp(weights: &mut [f64], table: &Columns) -> Option<String> {
    let name = table.names().iter().find(|name| is_fkp(name))?;
    let fkp = read_named(table, name).ok()?;
    if !is_factor(&fkp, weights) {
        return None;
    }
    for (weight, fkp) in weights.iter_mut().zip(fkp) {
        *weight /= fkp;
    }
    Some(name.clone())
}

/// Tells whether ln(weight) rises with ln(factor) at a slope of 1.
fn is_factor(factors: &[f64], weights: &[f64]) -> bool {
    let logarithms: Vec<(f64, f64)> = std::iter::zip(factors, weights)
        .map(|(factor, weight)| (factor.ln(), weight.ln()))
        .filter(|(x, y)| x.is_finite() && y.is_finite())
        .collect();
    let count = logarithms.len() as f64;
    let mean = |of: &dyn Fn(f64, f64) -> f64| {
        logarithms.iter().map(|&(x, y)| of(x, y)).sum::<f64>() / count
    };

    let mean_x = mean(&|x, _| x);
    let mean_y = mean(&|_, y| y);
    let variance = mean(&|x, _| (x - mean_x).powi(2));
    let slope = mean(&|x, y| (x - mean_x) * (y - mean_y)) / variance;
    let scatter = mean(&|x, y| (y - mean_y - slope * (x - mean_x)).powi(2));
    let slope_error = (scatter / variance / count).sqrt();
    (slope - 1.0).abs() < SLOPE_TOLERANCE && 4.0 * slope_error < SLOPE_TOLERANCE
}

/// Points out a column that may be a weight for completeness.
fn suggest_weight(table: &Columns) -> Option<String> {
    let mut names = table.names().iter();
    let unused = names.find(|name| plain(name).starts_with("weight") && !is_fkp(name))?;
    Some(format!(
        "`{unused}` is not used; {} weight=NAME would use it",
        Choice::Columns
    ))
}
