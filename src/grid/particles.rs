//! Particles that start on a lattice, and the fields that they read and make.

use std::f32::consts::TAU;

use anyhow::Result;
use burn::tensor::{Device, Tensor};

use super::{Grid, Lattice, Modes, Scheme};
use crate::kernels::fields::{self, Formula, PairKick, Push, Scatter, Splines, Stored, Weighted};
use crate::kernels::transfer::{to_device, to_host};

/// A vector for each point of a lattice, such as the position of the particle that started there.
///
/// So whatever is read at the particles is a [`Grid`] again, in Lagrangian coordinates.
pub struct Vectors {
    stored: Stored,
    lattice: Lattice,
}

impl Vectors {
    /// Computes and stores the three components.
    pub fn new(components: [Grid; 3]) -> Self {
        let lattice = components[0].lattice().clone();
        let lanes = components.map(|component| component.formula);
        Self {
            stored: fields::store([lattice.side(); 3], &lanes, lattice.device()),
            lattice,
        }
    }

    pub fn upload(vectors: Vec<[f32; 3]>, lattice: &Lattice) -> Self {
        let side = lattice.side();
        let shape = [side, side, side, 3];
        let tensor = to_device(vectors.into_flattened(), shape, lattice.device());
        Self::of_tensor(tensor, lattice)
    }

    fn of_tensor(tensor: Tensor<4>, lattice: &Lattice) -> Self {
        Self {
            stored: Stored::new(tensor),
            lattice: lattice.clone(),
        }
    }

    pub fn lattice(&self) -> &Lattice {
        &self.lattice
    }

    pub fn components(&self) -> [Grid; 3] {
        Formula::read_stored(&self.stored).map(|lane| Grid::new(lane, &self.lattice))
    }

    pub fn into_vec(self) -> Result<Vec<[f32; 3]>> {
        let values = to_host(self.stored.into_tensor())?;
        Ok(bytemuck::allocation::try_cast_vec(values)
            .unwrap_or_else(|(_, values)| values.as_chunks().0.to_vec()))
    }
}

/// Where a lattice's particles are, in its own cells and from 0 to its side.
pub struct Positions(Vectors);

impl Positions {
    /// Wraps coordinates into the box.
    pub fn new(coordinates: [Grid; 3]) -> Self {
        let side = coordinates[0].lattice().side() as f32;
        let wrapped = coordinates.map(|x| x.wrapped(side));
        Self(Vectors::new(wrapped))
    }

    /// Moves each particle from its lattice point, plus `offset` on every axis, by a displacement.
    pub fn displaced(offset: f32, displacement: [Grid; 3]) -> Self {
        let lattice = displacement[0].lattice().clone();
        let start = |axis: usize| lattice.along_axis(axis, |index| index as f32 + offset);
        let [x, y, z] = displacement;
        Self::new([start(0) + x, start(1) + y, start(2) + z])
    }

    pub fn lattice(&self) -> &Lattice {
        self.0.lattice()
    }

    pub fn coordinates(&self) -> [Grid; 3] {
        self.0.components()
    }

    pub fn into_vec(self) -> Result<Vec<[f32; 3]>> {
        self.0.into_vec()
    }

    /// Gives δ = ρ/ρ̄ − 1 of all these sets together, on a lattice of any side in the same box.
    pub fn overdensity(sets: &[&Self], onto: &Lattice, scheme: Scheme) -> Grid {
        let source = sets[0].lattice();
        let particles = sets.len() * source.cells();
        let how = Scatter {
            order: scheme as usize,
            side: onto.side(),
            box_length: source.side() as f64,
            scale: onto.cells() as f64 / particles as f64,
            offset: -1.0,
        };
        let unweighted = |set: &&Self| Weighted {
            positions: set.0.stored.tensor(),
            weights: None,
        };
        let sets: Vec<Weighted> = sets.iter().map(unweighted).collect();
        Grid::reading(fields::scatter(&sets, how), onto)
    }

    /// Spreads each particle's weight over the particles' own lattice.
    pub fn scatter(&self, weights: &Grid, scheme: Scheme) -> Grid {
        let lattice = self.lattice();
        let how = Scatter {
            order: scheme as usize,
            side: lattice.side(),
            box_length: lattice.side() as f64,
            scale: 1.0,
            offset: 0.0,
        };
        let set = Weighted {
            positions: self.0.stored.tensor(),
            weights: Some(weights.computed()),
        };
        Grid::reading(fields::scatter(&[set], how), lattice)
    }
}

/// Particles in motion.
pub struct Particles {
    pub positions: Positions,
    /// In cells for each unit of the time that the caller steps in.
    pub velocities: Vectors,
}

impl Particles {
    /// Kicks each particle by the force where it is, and then drifts it, in place.
    pub fn pushed(self, force: &Mesh, push: Push) -> Self {
        self.changed(|x, v| fields::kick_and_drift(&force.0, x, v, push))
    }

    /// Does the same by a potential's downward slope. The potential's lattice may be of any side,
    /// and the slope is taken for each of its own cells.
    pub fn pushed_downhill(self, potential: &Grid, push: Push) -> Self {
        let side = self.positions.lattice().side() as f32;
        let potential = potential.computed();
        self.changed(|x, v| fields::kick_downhill_and_drift(&potential, side, x, v, push))
    }

    /// Kicks each particle by its near neighbours. That sorts them by place, so a particle's index
    /// no longer tells where it started.
    pub fn kicked_by_pairs(self, kick: PairKick) -> Self {
        let side = self.positions.lattice().side() as f32;
        self.changed(|x, v| fields::sort_and_kick_by_pairs(side, x, v, kick))
    }

    /// Hands the positions and velocities to `change`, which may then reuse their memory.
    fn changed(self, change: impl FnOnce(Tensor<4>, Tensor<4>) -> [Tensor<4>; 2]) -> Self {
        let lattice = self.positions.0.lattice;
        let [positions, velocities] = change(
            self.positions.0.stored.into_tensor(),
            self.velocities.stored.into_tensor(),
        );
        Self {
            positions: Positions(Vectors::of_tensor(positions, &lattice)),
            velocities: Vectors::of_tensor(velocities, &lattice),
        }
    }
}

/// Up to four periodic fields, made ready to be read together between their grid points.
pub struct Mesh(Splines);

impl Mesh {
    /// Makes cubic splines that pass through the values of each field.
    pub fn through(fields: impl IntoIterator<Item = Modes>) -> Self {
        let coefficients = |modes: Modes| {
            let side = modes.lattice().side() as f32;
            let sharpening = modes
                .lattice()
                .separable(|n| 3.0 / (2.0 + (TAU * n as f32 / side).cos()));
            (modes * sharpening).grid()
        };
        let grids: Vec<Grid> = fields.into_iter().map(coefficients).collect();
        Self::smoothing(&grids, Scheme::Pcs)
    }

    /// Makes splines with the values as their coefficients. These smooth just as assignment by this
    /// scheme does, which must be CIC or PCS.
    pub fn smoothing(fields: &[Grid], scheme: Scheme) -> Self {
        let lattice = fields[0].lattice();
        let formulas: Vec<Formula> = fields.iter().map(|field| field.formula.clone()).collect();
        Self(Splines::new(
            lattice.side(),
            scheme as usize,
            &formulas,
            lattice.device(),
        ))
    }

    /// Reads each field where each particle is.
    pub fn read(&self, positions: &Positions) -> Vec<Grid> {
        self.read_at(&positions.0)
    }

    /// Does the same for a mesh that is known to have so many fields.
    pub fn read_each<const FIELDS: usize>(&self, positions: &Positions) -> [Grid; FIELDS] {
        let fields = self.read(positions);
        assert_eq!(fields.len(), FIELDS);
        std::array::from_fn(|index| fields[index].clone())
    }

    /// Reads each field at any points, given in the mesh's own cells and from 0 to its side.
    pub fn read_at(&self, points: &Vectors) -> Vec<Grid> {
        fields::gather(&self.0, &points.stored.tensor())
            .into_iter()
            .map(|values| Grid::reading(values, points.lattice()))
            .collect()
    }

    /// Does what [`Self::read_at`] does for any number of points on the host, and brings each
    /// field's values back. `device` is the mesh's.
    pub fn read_list(&self, points: Vec<[f32; 3]>, device: &Device) -> Result<Vec<Vec<f32>>> {
        let shape = [1, 1, points.len(), 3];
        let points = to_device(points.into_flattened(), shape, device);
        let fields = fields::gather(&self.0, &points);
        fields.into_iter().map(to_host).collect()
    }
}
