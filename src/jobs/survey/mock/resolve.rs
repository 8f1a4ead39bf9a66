//! Decides whether the mocks' own simulations are to form haloes.

use anyhow::Result;
use serde::Deserialize;

use crate::gravity::{Forces, Resolution};
use crate::haloes::FriendsOfFriends;
use crate::runtime::choice::Choice;

/// Haloes are worth their cost if those of this mass are resolved, in M☉/h. They then hold the
/// satellites that move at 400 km/s or more, whose fingers of God are longer than a cell.
const WORTHWHILE_MASS: f64 = 4e13;
/// Mocks need only the haloes' order in mass, which takes fewer steps than their masses do.
const STEPS: usize = 20;

/// When the mocks' simulations form haloes for their galaxies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResolveHaloes {
    /// They do if the particles are light enough, and there is memory for it.
    #[default]
    Auto,
    Always,
    Never,
}

impl ResolveHaloes {
    /// Sharpens the forces of a `mesh` simulation, if it is to form haloes.
    pub fn applied_to(
        self,
        mesh: Resolution,
        steps: Option<usize>,
        omega_m: f64,
    ) -> Result<Resolution> {
        let sharp = mesh.with_sharp_forces(steps.or(Some(STEPS)));
        match self {
            Self::Always => sharp,
            Self::Auto if least_mass(mesh, omega_m) <= WORTHWHILE_MASS => sharp.or(Ok(mesh)),
            Self::Auto | Self::Never => Ok(mesh),
        }
    }

    /// Says where the galaxies of a `simulation` come from, and how to choose otherwise.
    pub fn explain(self, simulation: Resolution, omega_m: f64) -> String {
        let least = least_mass(simulation, omega_m);
        let choice = Choice::ResolveHaloes;
        if simulation.forces == Forces::Sharp {
            return format!(
                "haloes from {least:.1e} M☉/h hold their own galaxies, and a bias model supplies \
                 the rest; {choice} never is several times quicker"
            );
        }
        let reason = match self {
            Self::Auto if least <= WORTHWHILE_MASS => {
                ", since there is no room to form haloes".into()
            }
            Self::Auto => format!(
                ", since {}³ particles resolve no halo under {least:.1e} M☉/h, and haloes are \
                 worth their cost from {WORTHWHILE_MASS:e}",
                simulation.particles
            ),
            Self::Always | Self::Never => String::new(),
        };
        format!(
            "a bias model supplies all the galaxies{reason}; pass {choice} always to form haloes"
        )
    }
}

/// Returns the mass in M☉/h of the least halo that a simulation's particles would resolve.
fn least_mass(simulation: Resolution, omega_m: f64) -> f64 {
    let particles = simulation.particles.pow(3);
    FriendsOfFriends::STANDARD.least_mass(particles, simulation.box_size, omega_m)
}
