//! What a user may say of a table of positions.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use crate::io::columns::{POSITION, VELOCITY, plain};

const EXPECTED: &str = "expected pairs such as x=X,y=Y,z=Z,mass=M200c, or a list of all the \
                        columns, such as id,x,y,z,mass";

/// Whatever is not said here is found from the table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableFormat {
    pub columns: ColumnRoles,
    /// The unit of the positions, in Mpc/h.
    pub length_unit: Option<f64>,
    /// The unit of the masses, in M☉/h.
    pub mass_unit: Option<f64>,
    /// Whether to take the box as it is stated, though the points do not fill it or overflow it.
    pub trusts_box: bool,
}

/// What a column is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ColumnRole {
    /// All three coordinates.
    Position,
    X,
    Y,
    Z,
    /// All three components of the velocity.
    Velocity,
    /// The velocity along the line of sight.
    VelocityZ,
    Mass,
    Weight,
}

impl ColumnRole {
    pub const AXES: [Self; 3] = [Self::X, Self::Y, Self::Z];

    fn named(word: &str) -> Option<Self> {
        let names: [(Self, &[&str]); 8] = [
            (Self::Position, POSITION.whole),
            (Self::X, POSITION.axes[0]),
            (Self::Y, POSITION.axes[1]),
            (Self::Z, POSITION.axes[2]),
            (Self::Velocity, VELOCITY.whole),
            (Self::VelocityZ, VELOCITY.axes[2]),
            (Self::Mass, &["mass", "masses", "m", "logm", "logmass"]),
            (Self::Weight, &["weight", "weights", "w"]),
        ];
        let is_word = |name: &&str| plain(name) == plain(word);
        let (role, _) = names
            .into_iter()
            .find(|(_, names)| names.iter().any(is_word))?;
        Some(role)
    }
}

/// The columns that the user names, as `x=X,mass=M200c`, as `x=2,y=3,z=4` or as `id,x,y,z`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnRoles {
    /// Each column's name, or its number from 1.
    by_role: BTreeMap<ColumnRole, String>,
    /// How many columns the table has, if the user listed them all.
    pub(super) listed: Option<usize>,
}

impl ColumnRoles {
    /// Returns the name or the number of the column for a role.
    pub(super) fn given(&self, role: ColumnRole) -> Option<&str> {
        let name = self.by_role.get(&role)?;
        (!self.declines(role)).then_some(name)
    }

    /// Tells whether the user said `none` for a role.
    pub(super) fn declines(&self, role: ColumnRole) -> bool {
        let name = self.by_role.get(&role);
        name.is_some_and(|name| name.eq_ignore_ascii_case("none"))
    }

    fn assign(&mut self, role: ColumnRole, word: &str, column: String) -> Result<()> {
        let earlier = self.by_role.insert(role, column);
        ensure!(earlier.is_none(), "`{word}` is given twice");
        Ok(())
    }

    fn of_list(words: &[&str]) -> Result<Self> {
        let mut roles = Self {
            listed: Some(words.len()),
            ..Self::default()
        };
        for (number, word) in (1_usize..).zip(words) {
            if let Some(role) = ColumnRole::named(word) {
                roles.assign(role, word, number.to_string())?;
            }
        }
        let has_axes = ColumnRole::AXES
            .iter()
            .all(|&axis| roles.given(axis).is_some());
        ensure!(has_axes, EXPECTED);
        Ok(roles)
    }
}

impl FromStr for ColumnRoles {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let items: Vec<&str> = text.split(',').map(str::trim).collect();
        if !text.contains('=') {
            return Self::of_list(&items);
        }

        let mut roles = Self::default();
        for item in items {
            let (word, column) = item.split_once('=').context(EXPECTED)?;
            match ColumnRole::named(word) {
                Some(role) => roles.assign(role, word, column.trim().to_owned())?,
                // The line of sight is z, so these are never needed.
                None if matches!(plain(word).as_str(), "vx" | "vy") => {}
                None => bail!("`{word}` is not x, y, z, position, vz, velocity, mass or weight"),
            }
        }
        Ok(roles)
    }
}
