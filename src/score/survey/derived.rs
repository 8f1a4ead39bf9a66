//! What is derived from a true or an estimated field in order to compare it with another.

use std::collections::BTreeMap;

use anyhow::Result;

use super::mask::Mask;
use super::spectra::{Multipoles, Spectrometer};
use crate::grid::{Grid, Modes, Web};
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

    let gradient = |component: usize, axis: usize| derivative(&velocity[component], axis);
    let divergence = gradient(0, 0) + gradient(1, 1) + gradient(2, 2);
    let vorticity = [
        gradient(2, 1) - gradient(1, 2),
        gradient(0, 2) - gradient(2, 0),
        gradient(1, 0) - gradient(0, 1),
    ];

    let interior_modes = |field: Grid| mask.interior.select(field, 0.0).modes();
    Ok(BTreeMap::from([
        (MAGNITUDE, vec![magnitude.modes()]),
        (DIVERGENCE, vec![interior_modes(divergence)]),
        (VORTICITY, vorticity.map(interior_modes).into()),
    ]))
}

/// Differentiates along an axis, per Mpc/h, by central differences. A survey's box is not periodic,
/// so at a face the difference is one-sided.
fn derivative(field: &Grid, axis: usize) -> Grid {
    let lattice = field.lattice();
    let has_cell_behind = lattice.along_axis(axis, |index| (index > 0).into());
    let has_cell_ahead = lattice.along_axis(axis, |index| (index + 1 < lattice.side()).into());

    let neighbour = |step: i32| {
        let mut offset = [0; 3];
        offset[axis] = step;
        field.neighbour(offset)
    };
    let behind = has_cell_behind.select(neighbour(-1), field);
    let ahead = has_cell_ahead.select(neighbour(1), field);
    let distance = (has_cell_behind + has_cell_ahead) * lattice.cell_size() as f32;
    (ahead - behind) / distance
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};

    #[test]
    fn a_ramp_has_its_slope_up_to_the_faces() {
        let lattice = Lattice::on_host(4, BoxSize::QUIJOTE);
        let ramp = lattice.along_axis(1, |y| 500.0 * y as f32).stored();
        assert_eq!(derivative(&ramp, 1).into_vec().unwrap(), [2.0; 64]);
        assert_eq!(derivative(&ramp, 2).into_vec().unwrap(), [0.0; 64]);
    }
}
