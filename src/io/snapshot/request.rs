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
    pub box_rule: BoxRule,
    pub redshift: Option<f64>,
    pub omega_m: Option<f64>,
    /// Whether a table's velocities are needed. A snapshot's are looked for when they are used.
    pub is_for_redshift_space: bool,
    pub table: TableFormat,
}

impl Request {
    /// Refuses a request that a header contradicts.
    pub(super) fn check(&self, header: &Header) -> Result<()> {
        ensure!(
            header.is_catalogue || self.min_mass.is_none(),
            "{} is for halo catalogues, and this is a snapshot",
            Choice::MinMass
        );
        if let (Some(stated), Some(recorded)) = (self.redshift, header.redshift) {
            ensure!(
                (stated - recorded).abs() < 0.01,
                "the header's redshift is {recorded:.2}, not {stated}"
            );
        }
        if let (Some(stated), Some(recorded)) = (self.omega_m, header.omega_m) {
            ensure!(
                (stated - recorded).abs() < 0.005,
                "the header's Omega0 is {recorded}, not {stated}"
            );
        }
        Ok(())
    }
}
