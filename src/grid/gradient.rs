//! Derivatives by differences, for fields that need not be periodic.

use super::Grid;

/// The parts of a velocity's gradient, per Mpc/h.
pub struct VelocityGradient {
    pub divergence: Grid,
    pub vorticity: [Grid; 3],
}

impl VelocityGradient {
    /// Takes a grid for each axis.
    pub fn of(velocity: &[Grid]) -> Self {
        let gradient = |component: usize, axis: usize| velocity[component].slope(axis);
        Self {
            divergence: gradient(0, 0) + gradient(1, 1) + gradient(2, 2),
            vorticity: [
                gradient(2, 1) - gradient(1, 2),
                gradient(0, 2) - gradient(2, 0),
                gradient(1, 0) - gradient(0, 1),
            ],
        }
    }
}

impl Grid {
    /// Differentiates along an axis, per Mpc/h, by central differences. A survey's box is not
    /// periodic, so at a face the difference is one-sided.
    pub fn slope(&self, axis: usize) -> Self {
        let lattice = self.lattice();
        let has_cell_behind = lattice.along_axis(axis, |index| (index > 0).into());
        let has_cell_ahead = lattice.along_axis(axis, |index| (index + 1 < lattice.side()).into());

        let neighbour = |step: i32| {
            let mut offset = [0; 3];
            offset[axis] = step;
            self.neighbour(offset)
        };
        let behind = has_cell_behind.select(neighbour(-1), self);
        let ahead = has_cell_ahead.select(neighbour(1), self);
        let distance = (has_cell_behind + has_cell_ahead) * lattice.cell_size() as f32;
        (ahead - behind) / distance
    }
}

#[cfg(test)]
mod tests {
    use crate::grid::{BoxSize, Lattice};

    #[test]
    fn a_ramp_has_its_slope_up_to_the_faces() {
        let lattice = Lattice::on_host(4, BoxSize::QUIJOTE);
        let ramp = lattice.along_axis(1, |y| 500.0 * y as f32).stored();
        assert_eq!(ramp.slope(1).into_vec().unwrap(), [2.0; 64]);
        assert_eq!(ramp.slope(2).into_vec().unwrap(), [0.0; 64]);
    }
}
