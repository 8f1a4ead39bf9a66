//! What a user asks of a snapshot.

use anyhow::{Result, ensure};

use super::header::Header;
use super::table::TableFormat;
use super::types::Types;
use crate::io::fields::BoxRule;
use crate::runtime::choice::Choice;

/// What to take from a snapshot, and what its files may not say.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub types: Types,
    /// The least mass of the haloes to take, in M☉/h.
    pub min_mass: Option<f64>,
    /// Whether the haloes are to be weighted by their masses too.
    pub is_for_mass_weights: bool,
    pub box_rule: BoxRule,
    pub redshift: Option<f64>,
    pub omega_m: Option<f64>,
    /// Whether a table's velocities are needed. A snapshot's are looked for when they are used.
    pub is_for_redshift_space: bool,
    pub table: TableFormat,
}

impl Request {
    /// Names the choice for which haloes' masses are needed, if there is one.
    pub(super) fn use_of_masses(&self) -> Option<Choice> {
        if self.min_mass.is_some() {
            return Some(Choice::MinMass);
        }
        self.is_for_mass_weights.then_some(Choice::MassWeights)
    }

    /// Refuses a request that a header contradicts.
    pub(super) fn check(&self, header: &Header) -> Result<()> {
        if let Some(choice) = self.use_of_masses() {
            ensure!(
                header.is_catalogue,
                "{choice} is for halo catalogues, and this is a snapshot"
            );
        }
        if let (Some(stated), Some(recorded)) = (self.redshift, header.redshift) {
            ensure!(
                (stated - recorded).abs() < 0.01,
                "the header's redshift is {recorded:.2}, not {stated}; leave out the redshift that \
                 you gave"
            );
        }
        if let (Some(stated), Some(recorded)) = (self.omega_m, header.omega_m) {
            ensure!(
                (stated - recorded).abs() < 0.005,
                "the header's Omega0 is {recorded}, not {stated}; leave out the Omega_m that you \
                 gave"
            );
        }
        Ok(())
    }
}
