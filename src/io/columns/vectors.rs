//! The positions and velocities in a table of haloes, galaxies or particles.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Columns;
use super::reader::{ColumnReader, interleaved};

/// The rms of peculiar velocities along an axis lies here, in km/s.
const PLAUSIBLE_SPEEDS: Range<f64> = 20.0..3000.0;

pub const POSITION: VectorNames = VectorNames {
    whole: &[
        "position",
        "positions",
        "pos",
        "coordinates",
        "subhalo_pos",
        "group_pos",
        "halo_pos",
        "coords",
        "xyz",
    ],
    axes: [
        &["x", "pos_x", "position_x", "x_pos", "halo_x", "xc"],
        &["y", "pos_y", "position_y", "y_pos", "halo_y", "yc"],
        &["z", "pos_z", "position_z", "z_pos", "halo_z", "zc"],
    ],
};
pub const VELOCITY: VectorNames = VectorNames {
    whole: &["velocity", "velocities", "vel", "subhalo_vel", "halo_vel"],
    axes: [
        &["vx", "vel_x", "velocity_x", "x_vel", "halo_vx", "vxc"],
        &["vy", "vel_y", "velocity_y", "y_vel", "halo_vy", "vyc"],
        &["vz", "vel_z", "velocity_z", "z_vel", "halo_vz", "vzc"],
    ],
};

/// The names that a vector goes by, as one column or as three.
pub struct VectorNames {
    pub whole: &'static [&'static str],
    pub axes: [&'static [&'static str]; 3],
}

impl VectorNames {
    /// Lists the names of which a table must have one if it has this vector.
    pub fn telltale(&self) -> Vec<&'static str> {
        [self.whole, self.axes[0]].concat()
    }

    /// Finds the vector's x, y and z in a table.
    pub fn find(&self, table: &Columns) -> Result<[Scalar; 3]> {
        if let Some(column) = table.find(self.whole) {
            return Scalar::vector(table, column);
        }
        let x = table.require(self.axes[0])?;
        let beside_x = |axis: usize, letter: &str| {
            // In a table with `X`, `Y`, `Z` and `z`, the last is a redshift.
            let like_x = table.names()[x].replace('x', letter);
            let like_x = like_x.replace('X', &letter.to_uppercase());
            let column = match table.names().iter().position(|name| *name == like_x) {
                Some(column) => column,
                None => table.require(self.axes[axis])?,
            };
            Scalar::single(table, column)
        };
        Ok([
            Scalar::single(table, x)?,
            beside_x(1, "y")?,
            beside_x(2, "z")?,
        ])
    }
}

/// One number of each row: a column, or a place in a column that has several.
#[derive(Clone)]
pub struct Scalar {
    /// What a message calls it.
    pub name: String,
    pub column: usize,
    reader: Arc<ColumnReader>,
    place: usize,
}

impl Scalar {
    /// Lists the numbers that a column has in each row.
    pub fn all_in(table: &Columns, column: usize) -> Result<Vec<Self>> {
        let reader = Arc::new(table.reader(column)?);
        let name = &table.names()[column];
        let quantity = |place: usize| Self {
            name: match reader.width() {
                1 => format!("`{name}`"),
                _ => format!("`{name}[{place}]`"),
            },
            column,
            reader: Arc::clone(&reader),
            place,
        };
        Ok((0..reader.width()).map(quantity).collect())
    }

    pub fn single(table: &Columns, column: usize) -> Result<Self> {
        let [quantity] = Self::exactly(table, column)?;
        Ok(quantity)
    }

    pub fn vector(table: &Columns, column: usize) -> Result<[Self; 3]> {
        Self::exactly(table, column)
    }

    fn exactly<const WIDTH: usize>(table: &Columns, column: usize) -> Result<[Self; WIDTH]> {
        let name = &table.names()[column];
        let quantities = Self::all_in(table, column)?.try_into().ok();
        quantities.with_context(|| {
            format!("the column `{name}` does not hold {WIDTH} number(s) in each row")
        })
    }

    /// Tells whether two quantities of one table are the same numbers.
    pub fn is(&self, other: &Self) -> bool {
        self.column == other.column && self.place == other.place
    }

    pub fn rows(&self) -> usize {
        self.reader.rows()
    }

    pub fn read(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        self.reader.read(rows, &[self.place])
    }

    /// Reads several quantities of some `rows`, a row's together.
    pub fn read_together(quantities: &[Self], rows: Range<usize>) -> Result<Vec<f32>> {
        let first = &quantities[0];
        for other in quantities {
            first.check_as_long(other)?;
        }
        if quantities
            .iter()
            .all(|other| Arc::ptr_eq(&other.reader, &first.reader))
        {
            let places: Vec<usize> = quantities.iter().map(|quantity| quantity.place).collect();
            return first.reader.read(rows, &places);
        }
        let runs = quantities
            .iter()
            .map(|quantity| quantity.read(rows.clone()));
        Ok(interleaved(runs.collect::<Result<_>>()?))
    }

    pub fn check_as_long(&self, other: &Self) -> Result<()> {
        ensure!(
            self.rows() == other.rows(),
            "{} has {} rows, but {} has {}",
            self.name,
            self.rows(),
            other.name,
            other.rows()
        );
        Ok(())
    }
}

/// Refuses velocities that cannot be in km/s.
pub fn check_speeds(components: &[f32]) -> Result<()> {
    let sum_of_squares: f64 = components.iter().map(|&v| f64::from(v).powi(2)).sum();
    let rms = (sum_of_squares / components.len() as f64).sqrt();
    ensure!(
        rms == 0.0 || PLAUSIBLE_SPEEDS.contains(&rms),
        "its velocities have an rms of {rms:.3}; give them in km/s"
    );
    Ok(())
}
