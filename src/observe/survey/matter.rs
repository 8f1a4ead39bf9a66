//! The dark matter's fields on a survey's grid, as a mock knows them or a model estimates them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::grid::boxcar;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quantity {
    /// δ on the light cone.
    Density,
    /// Along the box's three axes, in km/s.
    Velocity,
    /// The linear δ at z = 127.
    Initial,
}

impl Quantity {
    pub const ALL: [Self; 3] = [Self::Density, Self::Velocity, Self::Initial];

    pub fn name(self) -> &'static str {
        ["density", "velocity", "initial"][self as usize]
    }

    pub fn components(self) -> usize {
        if self == Self::Velocity { 3 } else { 1 }
    }

    pub fn shape(self, grid: usize) -> Vec<usize> {
        (self == Self::Velocity)
            .then_some(3)
            .into_iter()
            .chain([grid; 3])
            .collect()
    }
}

/// Each quantity's components, end to end.
#[derive(Clone, Default)]
pub struct Matter(pub BTreeMap<Quantity, Vec<f32>>);

impl Matter {
    /// From one cube for each component of `quantities`.
    pub fn from_cubes(quantities: &[Quantity], cubes: impl IntoIterator<Item = Vec<f32>>) -> Self {
        let mut cubes = cubes.into_iter();
        let joined = |&quantity: &Quantity| {
            let mut values = cubes.next().expect("each component has a cube");
            cubes
                .by_ref()
                .take(quantity.components() - 1)
                .for_each(|cube| values.extend(cube));
            (quantity, values)
        };
        Self(quantities.iter().map(joined).collect())
    }

    pub fn get(&self, quantity: Quantity) -> Option<&[f32]> {
        self.0.get(&quantity).map(Vec::as_slice)
    }

    pub fn cubes(&self) -> impl Iterator<Item = &[f32]> {
        self.0
            .iter()
            .flat_map(|(quantity, values)| values.chunks(values.len() / quantity.components()))
    }

    /// Averaged over `width`³ cells. The initial conditions are not, since a simulation needs their small scales.
    pub fn smoothed(mut self, grid: usize, width: usize) -> Self {
        for (_, values) in self
            .0
            .iter_mut()
            .filter(|(quantity, _)| **quantity != Quantity::Initial)
        {
            values
                .chunks_mut(grid.pow(3))
                .for_each(|cube| boxcar(cube, grid, width));
        }
        self
    }
}
