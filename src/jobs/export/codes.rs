//! The codes that make initial conditions from white noise, and the lines for their configs.

use crate::cosmology::Cosmology;
use crate::grid::Field;
use crate::io::noise::WHITE_NOISE;

/// A program that makes a simulation's initial conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Monofonic,
    Music,
}

impl Code {
    /// Returns how far the code's values lie from our grid points along each axis, in cells.
    pub(super) fn offset(self) -> f32 {
        match self {
            Self::Monofonic => 0.0,
            // MUSIC's values are at the cells' centres.
            Self::Music => 0.5,
        }
    }

    /// Writes the lines of a config that makes the code read `noise` from `path`.
    pub(super) fn config_lines(self, path: &str, noise: &Field, cosmology: Cosmology) -> String {
        let grid = noise.grid();
        let level = grid.ilog2();
        let length = noise.box_size().mpc_per_h();
        let parameters = parameter_lines(cosmology);
        match self {
            Self::Monofonic => format!(
                "[setup]\n\
                 BoxLength = {length}\n\
                 # Or more, for random smaller scales.\n\
                 GridRes = {grid}\n\
                 DoFixing = no\n\
                 DoInversion = no\n\n\
                 [cosmology]\n\
                 ParameterSet = none\n\
                 {parameters}\n\
                 [random]\n\
                 ConstraintFieldFile = {path}\n\
                 ConstraintFieldName = {WHITE_NOISE}"
            ),
            Self::Music => format!(
                "[setup]\n\
                 boxlength = {length}\n\
                 # Or more, with a seed of your own for each further level.\n\
                 levelmin = {level}\n\
                 levelmax = {level}\n\n\
                 [cosmology]\n\
                 ParameterSet = none\n\
                 {parameters}\n\
                 [random]\n\
                 seed[{level}] = {path}\n\
                 grafic_sign = no"
            ),
        }
    }
}

fn parameter_lines(cosmology: Cosmology) -> String {
    let parameters = [
        ("Omega_m", cosmology.omega_m),
        ("Omega_L", 1.0 - cosmology.omega_m),
        ("Omega_b", cosmology.omega_b),
        ("H0", 100.0 * cosmology.h),
        // The codes' versions differ in how they spell the tilt.
        ("n_s", cosmology.n_s),
        ("nspec", cosmology.n_s),
        ("sigma_8", cosmology.sigma_8),
        // The codes default to a massive neutrino.
        ("m_nu1", 0.0),
    ];
    // Single precision keeps rounding errors out of the printed digits.
    let lines = parameters.map(|(name, value)| format!("{name} = {}\n", value as f32));
    lines.concat()
}
