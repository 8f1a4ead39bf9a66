//! What the [`Prior`] predicts from δ, and the remainders that it cannot predict.
//!
//! A mock's box is not periodic, so its velocity also has the pull of the matter outside. That pull
//! is harmonic inside the box, and smoothing leaves a harmonic field as it is. So the remainder e_v
//! is measured on fine scales only, as the misfit less its smoothed self.

use super::Prior;
use super::geometry::Geometry;
use super::shell_table::cloud_noise;
use crate::grid::{Filter, Grid, Lattice, Modes, Noise};
use crate::runtime::random::Stream;

/// Velocities are linear beyond this scale, in Mpc/h.
const LINEAR_SCALE: f64 = 20.0;
/// The least σ of the smoothing that leaves the fine scales, in cells.
const LEAST_SMOOTHING: f64 = 2.0;

impl Prior {
    /// Gives the signal in y, which is b T_b δ + K T_K δ.
    pub(super) fn galaxy_signal(&self, geometry: &Geometry, density: &Modes) -> Grid {
        let lattice = &geometry.lattice;
        let moving = density * self.response.kaiser.filter(lattice);
        let kaiser = geometry.kaiser.apply(&moving);
        let biased = (density * self.response.bias.filter(lattice)).grid();
        (geometry.by_layer(&self.bias) * biased + kaiser).stored()
    }

    /// Predicts one component of the velocity from δ/D, in km/s.
    pub(super) fn predict_velocity(
        &self,
        geometry: &Geometry,
        ungrown: &Modes,
        axis: usize,
    ) -> Grid {
        let filtered = ungrown * self.velocity.gain.filter(&geometry.lattice);
        geometry.velocity(&filtered, axis)
    }

    /// Predicts the initial conditions from δ/D.
    pub(super) fn predict_initial(&self, ungrown: &Modes) -> Grid {
        (ungrown * self.initial.gain.filter(ungrown.lattice())).grid()
    }

    /// Measures one component of e_v, given that component of the true velocity.
    pub(super) fn velocity_remainder(
        &self,
        geometry: &Geometry,
        ungrown: &Modes,
        axis: usize,
        truth: &Grid,
    ) -> Grid {
        fine_part(truth - self.predict_velocity(geometry, ungrown, axis))
    }

    /// Draws e_v over its σ. Its parts along and across k each have their own spectrum.
    pub(super) fn draw_velocity_remainder(
        &self,
        lattice: &Lattice,
        noise: &dyn Noise,
        stream: Stream,
    ) -> [Grid; 3] {
        let isotropic = [0, 1, 2].map(|axis| cloud_noise(lattice, noise, stream.at(axis)));
        let direction = wave_direction(lattice);
        let along_wave = &isotropic[0] * &direction[0]
            + &isotropic[1] * &direction[1]
            + &isotropic[2] * &direction[2];

        let gain_along = self.velocity.noise.filter(lattice).sqrt() / self.velocity.sigma;
        let gain_across = self.vorticity.filter(lattice).sqrt() / self.velocity.sigma;
        [0, 1, 2].map(|axis| {
            let along = &along_wave * &direction[axis];
            let across = &isotropic[axis] - &along;
            (along * &gain_along + across * &gain_across).grid()
        })
    }

    /// Draws e_x over its σ.
    pub(super) fn draw_initial_remainder(
        &self,
        lattice: &Lattice,
        noise: &dyn Noise,
        stream: Stream,
    ) -> Grid {
        (self.initial.noise.draw(lattice, noise, stream) / self.initial.sigma).grid()
    }
}

/// Gives the σ, in Mpc/h, of the Gaussian that parts the fine scales from the large ones.
pub(super) fn smoothing_radius(lattice: &Lattice) -> f64 {
    (LEAST_SMOOTHING * lattice.cell_size()).max(LINEAR_SCALE)
}

/// Gives a field less its smoothed self.
pub(super) fn fine_part(field: Grid) -> Grid {
    let modes = field.modes();
    drop(field);
    let lattice = modes.lattice();
    (&modes * (1.0 - lattice.gaussian(smoothing_radius(lattice)))).grid()
}

/// Gives the unit vector along k. A Nyquist frequency has no sign, and counts as zero.
pub(super) fn wave_direction(lattice: &Lattice) -> [Filter; 3] {
    let k = [0, 1, 2].map(|axis| lattice.wavenumber(axis));
    let norm = (k[0].squared() + k[1].squared() + k[2].squared()).sqrt();
    let inverse = norm.select(1.0 / &norm, 0.0);
    k.map(|component| component * &inverse)
}
