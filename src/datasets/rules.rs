//! The checks that a field is of the kind that a model was trained on.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::gravity::START_REDSHIFT;
use crate::grid::{BoxSize, Effects, Field, View, mean_and_variance};
use crate::infer::periodic::Setting;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Provenance, Role, read_field};

/// What every field that a model meets must have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldRules {
    pub grid: usize,
    pub box_size: BoxSize,
    pub observation: Provenance,
    pub target: Provenance,
}

impl FieldRules {
    /// `role` is the observation or the target.
    pub fn read(
        &self,
        address: &FieldAddress,
        role: Role,
        stated_box: Option<BoxSize>,
    ) -> Result<(Field, Provenance)> {
        let (field, provenance) = read_field(
            address,
            role,
            BoxRule {
                stated: stated_box,
                fallback: Some(self.box_size),
            },
        )?;
        let provenance = provenance.or_named(address, role);
        self.check(&field, &provenance, role)
            .with_context(|| address.to_string())?;
        Ok((field, provenance))
    }

    /// The same for an observation to sample from, which may be a larger box of the same cells.
    pub fn read_any_box(
        &self,
        address: &FieldAddress,
        stated_box: Option<BoxSize>,
    ) -> Result<(Field, Provenance)> {
        let (grid, box_size) = self.box_of(address, stated_box)?;
        Self {
            grid,
            box_size,
            ..self.clone()
        }
        .read(address, Role::Observation, stated_box)
    }

    /// The grid and the box that an observation is to have.
    pub fn box_of(
        &self,
        address: &FieldAddress,
        stated_box: Option<BoxSize>,
    ) -> Result<(usize, BoxSize)> {
        let rule = BoxRule {
            stated: stated_box,
            fallback: Some(self.box_size),
        };
        let FieldStack { grid, box_size, .. } =
            FieldStack::open(address, Role::Observation.dataset(), rule)?;
        let (
            Self {
                grid: trained,
                box_size: trained_box,
                ..
            },
            own,
        ) = (self, (self.grid, self.box_size));
        if grid > self.grid && !self.box_size.has_cells_of(self.grid, box_size, grid) {
            let cell = trained_box.mpc_per_h() / self.grid as f64;
            let found = match FieldStack::open(
                address,
                Role::Observation.dataset(),
                BoxRule {
                    fallback: None,
                    ..rule
                },
            ) {
                Ok(_) => format!("this one's are {:.3}", box_size.mpc_per_h() / grid as f64),
                Err(_) => "if this really is one, give its side as --box-size".into(),
            };
            anyhow::bail!(
                "{address}: the field's grid is {grid}³, but {trained}³ is needed for a box of {trained_box}; grid it \
                 again. A larger box must have cells of {cell:.3} Mpc/h too, and {found}"
            );
        }
        Ok(if grid > self.grid {
            (grid, box_size)
        } else {
            own
        })
    }

    /// Wherever both record something.
    pub fn agree_with(&self, other: &Self) -> bool {
        let agree = |a: &Provenance, b: &Provenance| {
            a.scheme.zip(b.scheme).is_none_or(|(a, b)| a == b)
                && a.redshift
                    .zip(b.redshift)
                    .is_none_or(|(a, b)| is_same_redshift(a, b))
                && a.min_halo_mass.map(|mass| mass as f32)
                    == b.min_halo_mass.map(|mass| mass as f32)
        };
        // As text, since JSON may round an f64's last bit.
        let effects = |rules: &Self| format!("{:.9?}", rules.effects());
        agree(&self.observation, &other.observation)
            && agree(&self.target, &other.target)
            && effects(self) == effects(other)
    }

    pub fn effects(&self) -> Effects {
        self.observation.effects.unwrap_or_default()
    }

    pub fn setting(&self) -> Setting {
        let (
            View {
                redshift,
                scheme,
                effects,
            },
            target,
        ) = (self.observation.view(0.0), self.target.view(START_REDSHIFT));
        Setting {
            redshift,
            scheme,
            effects,
            target_scheme: target.scheme,
        }
    }

    fn check(&self, field: &Field, provenance: &Provenance, role: Role) -> Result<()> {
        ensure!(
            field.grid() == self.grid,
            "the field's grid is {}³, but {}³ is needed",
            field.grid(),
            self.grid
        );
        ensure!(
            field.box_size().matches(self.box_size),
            "the field's box is {}, but {} is needed, for cells of {:.3} Mpc/h",
            field.box_size(),
            self.box_size,
            self.box_size.mpc_per_h() / self.grid as f64
        );
        let caveat = provenance.caveat();
        let expected = if role == Role::Observation {
            &self.observation
        } else {
            &self.target
        };
        if let (Some(found), Some(expected)) = (provenance.redshift, expected.redshift) {
            ensure!(
                is_same_redshift(found, expected),
                "the field is at redshift {found:.2}, but {expected:.2} is needed{caveat}"
            );
        }
        if let (Some(found), Some(expected)) = (provenance.scheme, expected.scheme) {
            ensure!(
                found == expected,
                "the field was gridded with {}{caveat}; grid it again with --mas {}",
                found.name(),
                expected.name()
            );
        }
        if let (Role::Observation, Some(found)) = (role, provenance.effects) {
            ensure!(
                found == self.effects(),
                "the field shows {found}, but the model is for {}",
                self.effects()
            );
            let tracers = |mass: Option<f64>| {
                mass.map_or("matter".into(), |mass| format!("haloes from {mass:e} M☉/h"))
            };
            let [found, expected] =
                [provenance, expected].map(|provenance| tracers(provenance.min_halo_mass));
            ensure!(
                found == expected,
                "the field is of {found}, but the model is for {expected}"
            );
        }
        let noise = if role == Role::Observation {
            self.effects().noise
        } else {
            0.0
        };
        let (_, variance) = mean_and_variance(field.values());
        let lowest = field.values().iter().copied().fold(f32::INFINITY, f32::min);
        ensure!(variance > 0.0, "the field is constant");
        ensure!(
            f64::from(lowest) > -1.001 - 7.0 * noise,
            "the field falls to {lowest:.3}, so it is not an overdensity δ = ρ/ρ̄ − 1, which cannot go below −1 unless the model was trained with data.noise"
        );
        Ok(())
    }
}

fn is_same_redshift(a: f64, b: f64) -> bool {
    ((1.0 + a) / (1.0 + b) - 1.0).abs() < 0.01
}
