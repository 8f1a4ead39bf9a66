//! What is derived from a true or an estimated field in order to compare it with another.

use std::collections::BTreeMap;

use anyhow::Result;

use super::mask::Mask;
use super::spectra::{Multipoles, Spectrometer};
use crate::grid::{Grid, Modes, VelocityGradient, Web};
use crate::kernels::transfer::HostArray;
use crate::observe::survey::Quantity;

/// A velocity has spectra of these names. Any other quantity has one, of its own name.
pub const VELOCITY_SPECTRA: [&str; 3] = [MAGNITUDE, DIVERGENCE, VORTICITY];
const MAGNITUDE: &str = "magnitude";
pub(super) const DIVERGENCE: &str = "divergence";
pub(super) const VORTICITY: &str = "vorticity";

pub(super) struct Derived {
    pub quantity: Quantity,
    /// These are the components' values, on the host.
    pub components: Vec<HostArray>,
    /// Each named spectrum is summed over its modes' components, which are zero outside the mask.
    pub modes: BTreeMap<&'static str, Vec<Modes>>,
    pub structure: Option<DensityStructure>,
}

/// What is derived only from a density.
pub(super) struct DensityStructure {
    pub multipoles: Multipoles,
    pub web: Web,
}

impl Derived {
    pub fn new(
        quantity: Quantity,
        components: &[Grid],
        mask: &Mask,
        spectrometer: &Spectrometer,
    ) -> Result<Self> {
        let mut structure = None;
        let modes = if quantity == Quantity::Velocity {
            velocity_modes(components, mask)?
        } else {
            let masked = &components[0] * &mask.inside;
            let modes = masked.modes();
            if quantity == Quantity::Density {
                structure = Some(DensityStructure {
                    multipoles: spectrometer.multipoles(&masked, &modes)?,
                    web: Web::of(&modes)?,
                });
            }
            BTreeMap::from([(quantity.name(), vec![modes])])
        };

        let on_host = components.iter().map(|grid| HostArray::of(grid.tensor()));
        Ok(Self {
            quantity,
            components: on_host.collect::<Result<_>>()?,
            modes,
            structure,
        })
    }
}

fn velocity_modes(velocity: &[Grid], mask: &Mask) -> Result<BTreeMap<&'static str, Vec<Modes>>> {
    let speed = (velocity[0].squared() + velocity[1].squared() + velocity[2].squared()).sqrt();
    let mean_speed = (&speed * &mask.inside).mean()? / mask.fill;
    let magnitude = (speed - mean_speed as f32) * &mask.inside;

    let VelocityGradient {
        divergence,
        vorticity,
    } = VelocityGradient::of(velocity);
    let interior_modes = |field: Grid| mask.interior.select(field, 0.0).modes();
    Ok(BTreeMap::from([
        (MAGNITUDE, vec![magnitude.modes()]),
        (DIVERGENCE, vec![interior_modes(divergence)]),
        (VORTICITY, vorticity.map(interior_modes).into()),
    ]))
}
