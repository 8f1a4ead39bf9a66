//! What only a [`Grid`] can do: read neighbouring cells, and become modes, a tensor or a field.

use std::ops::Range;

use anyhow::Result;
use burn::tensor::Tensor;

use super::{Crop, Field, Grid, Modes};
use crate::kernels::fields::{self, Formula};
use crate::kernels::transfer::{HostArray, to_device, to_host};

impl Grid {
    /// Takes the Fourier transform F(n) = Σⱼ f(j) exp(−2πi n·j/N), with no prefactor.
    pub fn modes(&self) -> Modes {
        let lattice = self.lattice();
        let tensor = fields::transform(lattice.side(), &self.formula, lattice.device());
        Modes::reading(tensor, lattice)
    }

    /// Gives each cell the value of the one `offset` further on, round the box. Noise must have
    /// been stored first.
    pub fn neighbour(&self, offset: [i32; 3]) -> Self {
        self.with(self.formula.neighbour(offset))
    }

    /// Averages over the box. It waits for the device.
    pub fn mean(&self) -> Result<f64> {
        Ok(self.sum()? / self.lattice().cells() as f64)
    }

    /// Gives the population variance of a field whose mean is not far larger than its σ.
    pub fn variance(&self) -> Result<f64> {
        let cells = self.lattice().cells() as f64;
        let [sum, squares] = Self::sums([self, &self.squared()])?;
        Ok(squares / cells - (sum / cells).powi(2))
    }

    /// Returns the values as one cube `[1, N, N, N]`.
    pub fn tensor(&self) -> Tensor<4> {
        let side = self.lattice().side();
        self.computed().reshape([1, side, side, side])
    }

    /// Cuts out a cube `[1, side, side, side]`, which wraps round the box's faces. If the grid has
    /// been swapped to disk, the rest of it stays there.
    pub fn cube_at(&self, corner: [usize; 3], side: usize) -> Tensor<4> {
        let stored = Formula::stored_lanes(std::slice::from_ref(&self.formula));
        match stored.and_then(|stored| stored.cube_from_disk(corner, side)) {
            Some(values) => to_device(values, [1, side, side, side], self.lattice().device()),
            None => Crop::at(corner, side).cut(&self.tensor()),
        }
    }

    /// Brings one plane of constant z to the host, in C order `[x, y]`.
    pub fn plane(&self, z: usize) -> Result<Vec<f32>> {
        to_host(self.computed().narrow(2, z, 1))
    }

    /// Joins grids of one lattice as the cubes `[grid, N, N, N]`.
    pub fn stack(grids: &[Self]) -> Tensor<4> {
        match grids {
            [grid] => grid.tensor(),
            _ => {
                // They are joined flat, as CUDA would pad the rows of a grid such as 96³.
                let flat = grids.iter().map(|grid| grid.computed().reshape([-1]));
                let side = grids[0].lattice().side();
                Tensor::<1>::cat(flat.collect(), 0).reshape([grids.len(), side, side, side])
            }
        }
    }

    /// Joins grids of one lattice as the channels of one volume `[1, N, N, N, grid]`, in one pass.
    pub fn interleave(grids: &[Self]) -> Tensor<5> {
        let lattice = grids[0].lattice();
        let lanes: Vec<_> = grids.iter().map(|grid| grid.formula.clone()).collect();
        fields::evaluate([lattice.side(); 3], &lanes, lattice.device()).unsqueeze()
    }

    /// Does the same for a range of x, which may run past the box's faces.
    pub fn interleave_planes(grids: &[Self], planes: Range<isize>) -> Tensor<5> {
        let lattice = grids[0].lattice();
        let slab = |grid: &Self| {
            let [lane] = Formula::read(wrapped_planes(grid.computed(), 0, planes.clone()));
            lane
        };
        let lanes: Vec<_> = grids.iter().map(slab).collect();
        let shape = [planes.len(), lattice.side(), lattice.side()];
        fields::evaluate(shape, &lanes, lattice.device()).unsqueeze()
    }

    /// Brings the values to the host, where they must all be finite. The CPU's are not copied.
    pub fn to_field(&self) -> Result<Field> {
        let lattice = self.lattice();
        Field::sharing(
            HostArray::of(self.computed())?,
            lattice.side(),
            lattice.box_size(),
        )
    }
}

/// Takes a range of `planes` along an `axis` that is periodic, so that they may run past its ends.
pub fn wrapped_planes<const D: usize>(
    volume: Tensor<D>,
    axis: usize,
    planes: Range<isize>,
) -> Tensor<D> {
    let side = volume.dims()[axis];
    let mut start = planes.start.rem_euclid(side as isize) as usize;
    let mut wanted = planes.len();
    let mut runs = Vec::new();
    while wanted > 0 {
        let length = wanted.min(side - start);
        runs.push(volume.clone().narrow(axis, start, length));
        wanted -= length;
        start = 0;
    }
    Tensor::cat(runs, axis)
}
