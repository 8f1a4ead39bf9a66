//! What a file holds of a fit, beside the fields that are written as JSON.

use anyhow::{Result, ensure};

use super::summary::MODULATORS;
use super::{Corrector, CorrectorConfig, Physics, PhysicsConfig, Table};

impl Physics {
    /// Checks that a stored fit was made with these settings, and that its tables have the shapes
    /// that go with them.
    pub fn check(&self, config: PhysicsConfig, corrector: &CorrectorConfig) -> Result<()> {
        let pools = self.nodes.centres().len();
        let has_rows = |table: &Table, rows: usize| table.shape == [rows, pools, MODULATORS];
        let filters_fit = self.filters.len() == config.stage_count()
            && self
                .filters
                .iter()
                .enumerate()
                .all(|(index, filter)| has_rows(filter, self.stage(index).features().len()));
        ensure!(
            self.config == config && filters_fit && has_rows(&self.log_sigma, 1),
            "this fit was not made with the [physics] settings in the run's config; undo any edits \
             to the run's config.toml, or train again"
        );

        let is_as_planned = |one: &Corrector| {
            let planned = corrector.shape(one.stage, self.stage(one.stage));
            planned == Some(one.shape) && one.is_whole(pools)
        };
        ensure!(
            self.correctors.len() == config.corrector_shapes(corrector).len()
                && self.correctors.iter().all(is_as_planned),
            "this fit was not made with the [corrector] settings in the run's config; undo any \
             edits to the run's config.toml, or train again"
        );
        Ok(())
    }

    /// Lists the filters and S, with their names.
    pub fn tables(&self) -> impl Iterator<Item = (String, &Table)> {
        table_names(self.filters.len()).zip(self.filters.iter().chain([&self.log_sigma]))
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = (String, &mut Table)> {
        table_names(self.filters.len()).zip(self.filters.iter_mut().chain([&mut self.log_sigma]))
    }

    pub fn correctors(&self) -> &[Corrector] {
        &self.correctors
    }

    pub fn correctors_mut(&mut self) -> &mut [Corrector] {
        &mut self.correctors
    }
}

fn table_names(stages: usize) -> impl Iterator<Item = String> {
    (0..stages)
        .map(|stage| format!("filter.{stage}"))
        .chain(["log_sigma".to_owned()])
}
