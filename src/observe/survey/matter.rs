//! The dark matter's fields on a survey's grid, as a mock knows them or a model estimates them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::grid::boxcar;

/// Some of the dark matter's fields. Each quantity's components lie end to end, a cube for each.
#[derive(Clone, Default)]
pub struct Matter(pub BTreeMap<Quantity, Vec<f32>>);

impl Matter {
    /// Joins one cube for each component of `quantities`, in their order.
    pub fn from_cubes(quantities: &[Quantity], cubes: impl IntoIterator<Item = Vec<f32>>) -> Self {
        let mut cubes = cubes.into_iter();
        let mut fields = BTreeMap::new();
        for &quantity in quantities {
            let mut values = cubes.next().expect("each component has a cube");
            for cube in cubes.by_ref().take(quantity.components() - 1) {
                values.extend(cube);
            }
            fields.insert(quantity, values);
        }
        Self(fields)
    }

    /// Returns all the components of one quantity, if it is here.
    pub fn get(&self, quantity: Quantity) -> Option<&[f32]> {
        self.0.get(&quantity).map(Vec::as_slice)
    }

    /// Visits each quantity that is here, with all its components.
    pub fn iter(&self) -> impl Iterator<Item = (Quantity, &[f32])> {
        self.0
            .iter()
            .map(|(&quantity, values)| (quantity, values.as_slice()))
    }

    /// Visits each component of each quantity.
    pub fn cubes(&self) -> impl Iterator<Item = &[f32]> {
        self.iter()
            .flat_map(|(quantity, values)| values.chunks(values.len() / quantity.components()))
    }

    /// Averages the fields that [are smoothed](Quantity::is_smoothed) over `width`³ cells.
    pub fn smoothed(mut self, grid: usize, width: usize) -> Self {
        for (quantity, values) in &mut self.0 {
            if quantity.is_smoothed() {
                for cube in values.chunks_mut(grid.pow(3)) {
                    cube.copy_from_slice(&boxcar(cube, grid, width));
                }
            }
        }
        self
    }
}

/// One of the dark matter's fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quantity {
    /// The overdensity δ on the light cone.
    Density,
    /// The velocity along the box's three axes, in km/s.
    Velocity,
    /// The linear δ at z = 127.
    Initial,
}

impl Quantity {
    /// The initial conditions are never smoothed, since a simulation needs their small scales.
    pub fn is_smoothed(self) -> bool {
        self != Self::Initial
    }

    pub const ALL: [Self; 3] = [Self::Density, Self::Velocity, Self::Initial];

    /// Returns the name that files and configs use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Density => "density",
            Self::Velocity => "velocity",
            Self::Initial => "initial",
        }
    }

    /// Counts the values that each cell has.
    pub fn components(self) -> usize {
        match self {
            Self::Density | Self::Initial => 1,
            Self::Velocity => 3,
        }
    }

    /// Returns the shape of this quantity's array in a file.
    pub fn shape(self, grid: usize) -> Vec<usize> {
        match self.components() {
            1 => vec![grid, grid, grid],
            components => vec![components, grid, grid, grid],
        }
    }
}
