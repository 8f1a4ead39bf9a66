//! Finds which of a table's columns hold the positions, the velocities, the masses and the weights.

use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::bounds::{Bounds, extents_of};
use super::format::{ColumnRole, ColumnRoles};
use crate::grid::BoxSize;
use crate::io::columns::{Columns, POSITION, PlainRows, Scalar, VELOCITY, plain};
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
/// Gadget's and Arepo's groups have a times the peculiar velocity under this name.
pub(super) const GROUP_VELOCITY: &str = "GroupVel";
const WEIGHT: &[&str] = &["weight", "weights", "wt"];
/// An array with more numbers than this in each row is no list of points.
const MAX_UNNAMED_COLUMNS: usize = 100;

/// A table, with what the user says of its columns.
pub(super) struct Roles<'a> {
    pub table: Columns,
    given: &'a ColumnRoles,
    /// Every number of a row, if no names tell which are the positions.
    unnamed: Option<Vec<Scalar>>,
}

impl<'a> Roles<'a> {
    /// Opens the table that names its positions, or else rows of numbers without names.
    pub fn open(address: &Path, given: &'a ColumnRoles) -> Result<Self> {
        let given_name = given
            .given(ColumnRole::Position)
            .or(given.given(ColumnRole::X));
        let given_name = given_name.filter(|name| number_in(name).is_none());
        let telltale = given_name.map_or_else(|| POSITION.telltale(), |name| vec![name]);

        let table = match Columns::named(address, &[&telltale]) {
            Ok(table) => table,
            Err(error) if given_name.is_some() => return Err(error),
            Err(by_names) => {
                return match PlainRows::open(address) {
                    Ok(Some(rows)) => Self::without_names(rows, given),
                    Ok(None) => Err(explain_failure(&by_names, None)),
                    Err(as_rows) => Err(explain_failure(&by_names, Some(&as_rows))),
                };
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

    fn without_names(rows: PlainRows, given: &'a ColumnRoles) -> Result<Self> {
        let PlainRows { table, columns } = rows;
        let check_width = |width: usize, least: usize| {
            ensure!(
                (least..=MAX_UNNAMED_COLUMNS).contains(&width),
                "each row has {width} numbers, but a row must describe one point, with from 3 to \
                 {MAX_UNNAMED_COLUMNS} numbers"
            );
            Ok(())
        };
        // An array is one wide column.
        check_width(columns.len(), 1)?;
        let mut quantities = Vec::new();
        for column in columns {
            quantities.extend(Scalar::all_in(&table, column)?);
        }
        let width = quantities.len();
        check_width(width, 3)?;
        ensure!(quantities[0].rows() > 0, "it has no rows");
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
    pub fn positions(&self, size: BoxSize, unit: Option<f64>) -> Result<[Scalar; 3]> {
        let axes = self.given_or_usual_axes(size, unit)?;
        let [x, y, z] = &axes;
        ensure!(
            !(x.is(y) || y.is(z) || z.is(x)),
            "x, y and z would be {}, {} and {}, which repeats a column; give all three as {}",
            x.name,
            y.name,
            z.name,
            Choice::Columns
        );
        Ok(axes)
    }

    fn given_or_usual_axes(&self, size: BoxSize, unit: Option<f64>) -> Result<[Scalar; 3]> {
        if let Some(name) = self.given.given(ColumnRole::Position) {
            return Scalar::vector(&self.table, self.table.require(&[name])?);
        }
        let [x, y, z] = ColumnRole::AXES.map(|axis| self.given_scalar(axis));
        let given = [x?, y?, z?];
        if let [Some(x), Some(y), Some(z)] = given {
            return Ok([x, y, z]);
        }

        let mut axes = match &self.unnamed {
            Some(all) => self.in_named_order(three_that_fill(all, size, unit)?),
            None => POSITION.find(&self.table)?,
        };
        for (axis, given) in axes.iter_mut().zip(given) {
            if let Some(given) = given {
                *axis = given;
            }
        }
        Ok(axes)
    }

    /// Sorts three columns whose names differ only in an x, a y and a z, as `z_mpc` and `x_mpc` do.
    fn in_named_order(&self, mut axes: [Scalar; 3]) -> [Scalar; 3] {
        let name = |axis: &Scalar| self.table.names()[axis.column].to_lowercase();
        let stem = |axis: &Scalar| name(axis).replace(['y', 'z'], "x");
        if axes.iter().all(|axis| stem(axis) == stem(&axes[0])) {
            axes.sort_by_key(name);
        }
        axes
    }

    /// Finds the velocities along z. There are none if the user says that they have been applied.
    pub fn velocities(&self) -> Result<Option<Scalar>> {
        if self.given.declines(ColumnRole::Velocity) || self.given.declines(ColumnRole::VelocityZ) {
            return Ok(None);
        }
        if let Some(along_z) = self.given_scalar(ColumnRole::VelocityZ)? {
            return Ok(Some(along_z));
        }
        let whole = match self.given.given(ColumnRole::Velocity) {
            Some(name) => Some(self.table.require(&[name])?),
            None => self.find(VELOCITY.whole).or(self.find(&[GROUP_VELOCITY])),
        };
        if let Some(column) = whole {
            let [_, _, along_z] = Scalar::vector(&self.table, column)?;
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
        Scalar::single(&self.table, column).map(Some)
    }

    pub fn masses(&self) -> Result<Option<Scalar>> {
        let logarithms = ["log", "log10", "lg"].into_iter().flat_map(|prefix| {
            let names = MASS.iter();
            names.map(move |name| format!("{prefix}{name}"))
        });
        let logarithms: Vec<String> = logarithms.collect();
        let mut names = MASS.to_vec();
        names.extend(logarithms.iter().map(String::as_str));
        self.given_or_usual(ColumnRole::Mass, &names)
    }

    /// Finds the weights, which are not among the `positions` unless the user says so.
    pub fn weights(&self, positions: &[Scalar]) -> Result<Option<Scalar>> {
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
        let weights = self.given_or_usual(ColumnRole::Weight, &names)?;
        // A title above the rows may pass for their names.
        let is_given = self.given.given(ColumnRole::Weight).is_some();
        Ok(weights.filter(|weights| is_given || !positions.iter().any(|axis| axis.is(weights))))
    }

    /// Tells whether the user said `weight=mass`, which stands for whatever the masses are called.
    fn is_weighted_by_mass(&self) -> bool {
        self.given
            .given(ColumnRole::Weight)
            .is_some_and(|name| plain(name) == "mass")
    }

    /// Tells of columns that might have been meant as weights.
    pub fn remark_on_unused(&self, used: usize) -> Option<String> {
        let choice = Choice::Columns;
        if self.given.declines(ColumnRole::Weight) || self.given.listed.is_some() {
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
        // The name of a lone array is not that of any of its numbers.
        self.table
            .find(synonyms)
            .filter(|_| self.table.names().len() > 1)
    }

    fn given_or_usual(&self, role: ColumnRole, usual: &[&str]) -> Result<Option<Scalar>> {
        if self.given.declines(role)
            || self.given.given(role).is_some()
            || self.given.listed.is_some()
        {
            return self.given_scalar(role);
        }
        let column = self.find(usual);
        column
            .map(|column| Scalar::single(&self.table, column))
            .transpose()
    }

    /// Finds the column that the user has named or numbered for a role.
    fn given_scalar(&self, role: ColumnRole) -> Result<Option<Scalar>> {
        let Some(name) = self.given.given(role) else {
            return Ok(None);
        };
        let (Some(all), Some(number)) = (&self.unnamed, number_in(name)) else {
            return Scalar::single(&self.table, self.table.require(&[name])?).map(Some);
        };
        let quantity = number.checked_sub(1).and_then(|index| all.get(index));
        let quantity = quantity.with_context(|| {
            format!(
                "there is no column `{name}`: its columns are numbered from 1 to {}",
                all.len()
            )
        })?;
        Ok(Some(quantity.clone()))
    }
}

/// Says why a file could be read neither `by_names` nor `as_rows` of numbers.
fn explain_failure(by_names: &Error, as_rows: Option<&Error>) -> Error {
    let by_names = format!("{by_names:#}");
    let cause = match as_rows.map(|error| format!("{error:#}")) {
        Some(as_rows) if as_rows != by_names => format!("{as_rows}; and by names, {by_names}"),
        _ => by_names,
    };
    anyhow!(
        "this is not a snapshot, a FoF catalogue or a table of positions: {cause}. A table's \
         columns can be named as {} x=A,y=B,z=C",
        Choice::Columns
    )
}

fn number_in(name: &str) -> Option<usize> {
    name.parse().ok()
}

fn three_that_fill(all: &[Scalar], size: BoxSize, unit: Option<f64>) -> Result<[Scalar; 3]> {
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
        "no column is named x, and {how_many} three neighbours fill a box of {size}: {}. \
         Check {}, or say what the columns are, as in {} id,x,y,z,mass",
        bounds.describe(),
        Choice::BoxSize,
        Choice::Columns
    )
}
