//! The dark matter's density and velocity by cloud in cell, in real space and throughout the box.

use super::cone::Image;
use crate::grid::{Assignment, Scheme, boxcar, tabulate};
use crate::observe::survey::{Frame, Matter, Quantity};

/// The volume that particles stand for, then their momentum, on a grid one point larger at each face.
pub(super) struct Truth {
    sums: [Assignment; 4],
    grid: usize,
    cell_size: f64,
}

impl Truth {
    pub fn new(frame: &Frame) -> Self {
        let sums = [(); 4]
            .map(|()| Assignment::new(frame.grid + 2, Scheme::Cic, (frame.grid + 2) as f64, 0));
        Self {
            sums,
            grid: frame.grid,
            cell_size: frame.cell_size(),
        }
    }

    /// Its place on the larger grid and its velocity, if it adds to any cell.
    pub fn particle(frame: &Frame, image: Image) -> Option<[[f32; 3]; 2]> {
        let place = frame.place(image.offset).map(|x| (x + 1.0) as f32);
        place
            .iter()
            .all(|x| (0.0..(frame.grid + 1) as f32).contains(x))
            .then(|| [place, image.velocity.cast().into()])
    }

    /// Each has the mass of `volume` (Mpc/h)³ at the mean density.
    pub fn add(&mut self, particles: &[[[f32; 3]; 2]], volume: f64) {
        let places: Vec<_> = particles.iter().map(|[place, _]| *place).collect();
        let mass = (volume / self.cell_size.powi(3)) as f32;
        for (index, sums) in self.sums.iter_mut().enumerate() {
            let carried = |[_, velocity]: &[[f32; 3]; 2]| {
                if index == 0 {
                    mass
                } else {
                    mass * velocity[index - 1]
                }
            };
            sums.add(
                &places,
                Some(&particles.iter().map(carried).collect::<Vec<_>>()),
            );
        }
    }

    pub fn finish(self) -> Matter {
        let (grid, side) = (self.grid, self.grid + 2);
        let [density, momenta @ ..] = self.sums.map(|sums| {
            let larger = sums.into_sums();
            tabulate(grid, |cell| {
                larger[((cell / grid / grid + 1) * side + cell / grid % grid + 1) * side
                    + cell % grid
                    + 1]
            })
        });
        let around = |cube: &[f32]| {
            let mut cube = cube.to_vec();
            boxcar(&mut cube, grid, 3);
            cube
        };
        let density_around = around(&density);
        // A cell that no particle reaches moves with its neighbours.
        let velocity = momenta.map(|momentum| {
            let momentum_around = around(&momentum);
            tabulate(grid, |cell| match density[cell] > 0.0 {
                true => momentum[cell] / density[cell],
                false => momentum_around[cell] / density_around[cell].max(f32::MIN_POSITIVE),
            })
        });
        let delta = tabulate(grid, |cell| density[cell] - 1.0);
        Matter::from_cubes(
            &[Quantity::Density, Quantity::Velocity],
            [delta].into_iter().chain(velocity),
        )
    }
}
