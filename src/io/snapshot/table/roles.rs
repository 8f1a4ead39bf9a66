//! Finds which of a table's columns hold the positions, the velocities, the masses and the weights.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::bounds::{Bounds, extents_of};
use super::format::{ColumnRoles, Role};
use crate::grid::BoxSize;
use crate::io::columns::{Columns, POSITION, Quantity, VELOCITY, plain};
use crate::runtime::choice::Choice;

// Each list holds the names that a column goes by, with the preferred ones first.
const MASS: &[&str] = &[
    "mass",
    "masses",
    "halo_mass",
    "mhalo",
    "mvir",
    "halo_mvir",
    "m200m",
    "m200b",
    "m200c",
    "m200",
    "group_mass",
    "subhalo_mass",
    "mpeak",
    "m",
];
const WEIGHT: &[&str] = &["weight", "weights", "wt"];
/// An array with more numbers than this in each row is no list of points.
const MAX_UNNAMED_COLUMNS: usize = 100;

/// A table, with what the user says of its columns.
pub(super) struct Roles<'a> {
    pub table: Columns,
    given: &'a ColumnRoles,
    /// Every number of a row, if the columns have no names.
    unnamed: Option<Vec<Quantity>>,
}

impl<'a> Roles<'a> {
    /// Opens the table that names its positions, or else rows of numbers without names.
    pub fn open(address: &Path, given: &'a ColumnRoles) -> Result<Self> {
        let given_name = given.given(Role::Position).or(given.given(Role::X));
        let given_name = given_name.filter(|name| number_in(name).is_none());
        let telltale = given_name.map_or_else(|| POSITION.telltale(), |name| vec![name]);

        let table = match Columns::named(address, &[&telltale]) {
            Ok(table) => table,
            Err(error) if given_name.is_some() => return Err(error),
            Err(error) => {
                let table = Columns::unnamed(address).map_err(|as_rows| {
                    anyhow!(
                        "it is no snapshot, FoF catalogue or table of positions. As rows of \
                         numbers, {as_rows:#}. As a table with names, {error:#}. {} names other \
                         columns, as x=A,y=B,z=C",
                        Choice::Columns
                    )
                })?;
                return Self::without_names(table, given);
            }
        };
        ensure!(
            given.listed.is_none(),
            "its columns have names, so give {} as pairs, such as x=A,y=B,z=C",
            Choice::Columns
        );
        Ok(Self {
            table,
            given,
            unnamed: None,
        })
    }

    fn without_names(table: Columns, given: &'a ColumnRoles) -> Result<Self> {
        let mut quantities = Vec::new();
        for column in 0..table.names().len().min(MAX_UNNAMED_COLUMNS + 1) {
            quantities.extend(Quantity::all_in(&table, column)?);
        }
        let width = quantities.len();
        ensure!(
            (3..=MAX_UNNAMED_COLUMNS).contains(&width),
            "a point needs from 3 to {MAX_UNNAMED_COLUMNS} numbers, and each row has {width}"
        );
        if let Some(listed) = given.listed {
            ensure!(
                listed == width,
                "it has {width} columns, but {} lists {listed}",
                Choice::Columns
            );
        }

        for (number, quantity) in (1..).zip(&mut quantities) {
            quantity.name = format!("column {number}");
        }
        Ok(Self {
            table,
            given,
            unnamed: Some(quantities),
        })
    }

    /// Finds x, y and z. If nothing names them, they are the only three neighbouring columns that
    /// fill the box.
    pub fn positions(&self, size: BoxSize, unit: Option<f64>) -> Result<[Quantity; 3]> {
        if let Some(name) = self.given.given(Role::Position) {
            return Quantity::vector(&self.table, self.table.require(&[name])?);
        }
        let [x, y, z] = Role::AXES.map(|axis| self.given_scalar(axis));
        let given = [x?, y?, z?];
        if let [Some(x), Some(y), Some(z)] = given {
            return Ok([x, y, z]);
        }

        let mut axes = match &self.unnamed {
            Some(all) => three_that_fill(all, size, unit)?,
            None => POSITION.find(&self.table)?,
        };
        for (axis, given) in axes.iter_mut().zip(given) {
            if let Some(given) = given {
                *axis = given;
            }
        }
        Ok(axes)
    }

    /// Finds the velocities along z. There are none if the user says that they have been applied.
    pub fn velocities(&self) -> Result<Option<Quantity>> {
        if self.given.declines(Role::Velocity) || self.given.declines(Role::VelocityZ) {
            return Ok(None);
        }
        if let Some(along_z) = self.given_scalar(Role::VelocityZ)? {
            return Ok(Some(along_z));
        }
        let whole = match self.given.given(Role::Velocity) {
            Some(name) => Some(self.table.require(&[name])?),
            None => self.find(VELOCITY.whole),
        };
        if let Some(column) = whole {
            let [_, _, along_z] = Quantity::vector(&self.table, column)?;
            return Ok(Some(along_z));
        }

        let choice = Choice::Columns;
        let Some(column) = self.find(VELOCITY.axes[2]) else {
            bail!(
                "redshift space needs velocities, and no column is named vz or velocity; name one \
                 as {choice} vz=NAME or by its number, or pass {choice} velocity=none if the \
                 positions are in redshift space already"
            );
        };
        Quantity::scalar(&self.table, column).map(Some)
    }

    pub fn masses(&self) -> Result<Option<Quantity>> {
        let logarithms = ["log", "log10", "lg"].into_iter().flat_map(|prefix| {
            let names = MASS.iter();
            names.map(move |name| format!("{prefix}{name}"))
        });
        let logarithms: Vec<String> = logarithms.collect();
        let mut names = MASS.to_vec();
        names.extend(logarithms.iter().map(String::as_str));
        self.given_or_usual(Role::Mass, &names)
    }

    pub fn weights(&self) -> Result<Option<Quantity>> {
        if self.is_weighted_by_mass() {
            return self
                .masses()?
                .context("weight=mass needs a column of masses")
                .map(Some);
        }
        let mut names = WEIGHT.to_vec();
        // Beside u and v, w is a velocity.
        if self.find(&["u"]).is_none() || self.find(&["v"]).is_none() {
            names.push("w");
        }
        self.given_or_usual(Role::Weight, &names)
    }

    /// Tells whether the user said `weight=mass`, which stands for whatever the masses are called.
    fn is_weighted_by_mass(&self) -> bool {
        self.given
            .given(Role::Weight)
            .is_some_and(|name| plain(name) == "mass")
    }

    /// Tells of columns that might have been meant as weights.
    pub fn remark_on_unused(&self, used: usize) -> Option<String> {
        let choice = Choice::Columns;
        if self.given.declines(Role::Weight) || self.given.listed.is_some() {
            return None;
        }
        if let Some(all) = &self.unnamed {
            let remark = format!("its other columns are not used; {choice} weight=N would use one");
            return (all.len() > used).then_some(remark);
        }
        let mut names = self.table.names().iter();
        let unused = names.find(|name| plain(name).contains("weight"))?;
        Some(format!(
            "`{unused}` is not used; {choice} weight=NAME would use it"
        ))
    }

    fn find(&self, synonyms: &[&str]) -> Option<usize> {
        self.table.find(synonyms).filter(|_| self.unnamed.is_none())
    }

    fn given_or_usual(&self, role: Role, usual: &[&str]) -> Result<Option<Quantity>> {
        if self.given.declines(role) || self.given.given(role).is_some() {
            return self.given_scalar(role);
        }
        let column = self.find(usual);
        column
            .map(|column| Quantity::scalar(&self.table, column))
            .transpose()
    }

    /// Finds the column that the user has named or numbered for a role.
    fn given_scalar(&self, role: Role) -> Result<Option<Quantity>> {
        let Some(name) = self.given.given(role) else {
            return Ok(None);
        };
        let Some(all) = &self.unnamed else {
            return Quantity::scalar(&self.table, self.table.require(&[name])?).map(Some);
        };
        let quantity = number_in(name).and_then(|number| all.get(number.checked_sub(1)?));
        let quantity = quantity.with_context(|| {
            format!(
                "there is no column `{name}`: its columns are numbered from 1 to {}",
                all.len()
            )
        })?;
        Ok(Some(quantity.clone()))
    }
}

fn number_in(name: &str) -> Option<usize> {
    name.parse().ok()
}

fn three_that_fill(all: &[Quantity], size: BoxSize, unit: Option<f64>) -> Result<[Quantity; 3]> {
    let from = |first: usize| std::array::from_fn(|axis| all[first + axis].clone());
    if all.len() == 3 {
        return Ok(from(0));
    }

    let extents = extents_of(all)?;
    let mut firsts = Vec::new();
    for first in 0..=all.len() - 3 {
        let bounds = Bounds {
            axes: &all[first..first + 3],
            extents: &extents[first..first + 3],
        };
        if bounds.place_in(size, unit)?.is_some() {
            firsts.push(first);
        }
    }
    if let [first] = firsts[..] {
        return Ok(from(first));
    }

    let how_many = if firsts.is_empty() {
        "no"
    } else {
        "more than one set of"
    };
    let bounds = Bounds {
        axes: all,
        extents: &extents,
    };
    bail!(
        "its columns have no names, and {how_many} three neighbours fill a box of {size}: {}. \
         Check {}, or say what the columns are, as in {} id,x,y,z,mass",
        bounds.describe(),
        Choice::BoxSize,
        Choice::Columns
    )
}
