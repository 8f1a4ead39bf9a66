//! The table of a survey's scores, with a row for each score and a column for each method.

use std::collections::{BTreeMap, BTreeSet};

use super::{FieldScores, Line, Method, REGIONS, Scores};
use crate::grid::Web;
use crate::observe::survey::Quantity;
use crate::score::curves::{mean, quantile};

impl Scores {
    /// Returns every method that estimated anything.
    pub fn methods(&self) -> Vec<Method> {
        let by_quantity = self.fields.values();
        let methods: BTreeSet<Method> = by_quantity.flat_map(BTreeMap::keys).copied().collect();
        methods.into_iter().collect()
    }

    /// Returns each row's name, and its cell for each of [`Self::methods`].
    pub fn table(&self) -> Vec<(String, Vec<String>)> {
        let mut table = Vec::new();
        for (&quantity, by_method) in &self.fields {
            let mut rows = Rows {
                quantity,
                by_method,
                columns: self.methods(),
                table: &mut table,
            };
            rows.add_spectra();
            rows.add_errors(self.calibration.get(&quantity).map(|own| own.spread_skill));
            if quantity != Quantity::Initial {
                rows.add_lines();
            }
            rows.add_multipoles();
            rows.add_web();
        }
        table
    }
}

/// Adds one quantity's rows to the table.
struct Rows<'a> {
    quantity: Quantity,
    by_method: &'a BTreeMap<Method, FieldScores>,
    columns: Vec<Method>,
    table: &'a mut Vec<(String, Vec<String>)>,
}

impl Rows<'_> {
    fn add_spectra(&mut self) {
        let correlation = match self.quantity {
            Quantity::Velocity => "divergence's C(k) below 0.1 h/Mpc",
            _ => "C(k) below 0.1 h/Mpc",
        };
        self.add(&format!("{correlation}, mean"), 4, |_, scores| {
            Some(scores.ck)
        });
        self.add(&format!("{correlation}, least"), 4, |_, scores| {
            Some(scores.ck_least)
        });
        self.add("worst |P/P_true − 1| to half Nyquist", 3, |_, scores| {
            Some(scores.power_error)
        });
    }

    fn add_errors(&mut self, spread_skill: Option<f64>) {
        self.add("rms error over the truth's σ", 3, |_, scores| {
            mean_of_components(scores, "all", |line| line.rms_error / line.truth_sigma)
        });
        self.add("spread/skill", 3, |method, _| {
            spread_skill.filter(|_| method == Method::Sample)
        });
    }

    fn add_lines(&mut self) {
        let is_velocity = self.quantity == Quantity::Velocity;
        let unit = if is_velocity { ", km/s" } else { "" };
        let decimals = if is_velocity { 1 } else { 4 };

        for region in REGIONS {
            self.add(&format!("slope, {region}"), 3, |_, scores| {
                mean_of_components(scores, region, |line| line.slope)
            });
            self.add(
                &format!("scatter, {region}{unit}"),
                decimals,
                |_, scores| mean_of_components(scores, region, |line| line.scatter),
            );
        }
    }

    fn add_multipoles(&mut self) {
        for (order, multipole) in ["quadrupole", "hexadecapole"].into_iter().enumerate() {
            for (rank, share) in [("median", 0.5), ("largest", 1.0)] {
                self.add(
                    &format!("{multipole} ratio, {rank}"),
                    3,
                    |method, scores| {
                        // The galaxies are what the ratio is taken to.
                        if method == Method::Galaxies {
                            return None;
                        }
                        let ratios = &scores.structure.as_ref()?.multipole_ratios[order];
                        Some(quantile(ratios, share))
                    },
                );
            }
        }
    }

    fn add_web(&mut self) {
        for (class, name) in Web::CLASSES.into_iter().enumerate() {
            self.add(&format!("{name} recall, %"), 1, |_, scores| {
                Some(100.0 * scores.structure.as_ref()?.recall[class])
            });
        }
    }

    /// Adds a row, unless no method has a finite value for it.
    fn add(
        &mut self,
        name: &str,
        decimals: usize,
        value: impl Fn(Method, &FieldScores) -> Option<f64>,
    ) {
        let mut cells = Vec::new();
        for &method in &self.columns {
            let scores = self.by_method.get(&method);
            cells.push(match scores.and_then(|scores| value(method, scores)) {
                Some(value) if value.is_finite() => format!("{value:.decimals$}"),
                _ => String::new(),
            });
        }

        if cells.iter().any(|cell| !cell.is_empty()) {
            let name = format!("{}: {name}", self.quantity.name());
            self.table.push((name, cells));
        }
    }
}

fn mean_of_components(scores: &FieldScores, region: &str, value: fn(&Line) -> f64) -> Option<f64> {
    let lines = scores.relations.get(region)?;
    Some(mean(lines.iter().map(value)))
}
