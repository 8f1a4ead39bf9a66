//! Takes a prior to another box of the same cells, so that a narrow survey's model can sample the
//! whole of a wide one.
//!
//! Every table is a function of k, and is read again at the new box's wavenumbers. The mocks say
//! little of their own longest waves and nothing of longer ones. There the spectra are linear
//! theory's, and the filters keep the last value that was measured.

use anyhow::Result;
use burn::tensor::Device;

use super::Prior;
use super::geometry::Geometry;
use super::shell_table::ShellTable;
use super::stages::InitialError;
use crate::observe::survey::Survey;

/// The mocks' own spectrum is used from this |n| of theirs on, or from this k in h/Mpc if that
/// comes first.
const FIRST_MEASURED_SHELL: f64 = 6.0;
const GREATEST_LINEAR_K: f64 = 0.08;

impl Prior {
    /// Gives the prior for a `survey` that has the cells and the depth of the mocks, but not their
    /// grid of `mocks_side`³.
    pub fn on_other_grid(
        &self,
        mocks_side: usize,
        survey: &Survey,
        device: &Device,
    ) -> Result<Self> {
        let geometry = Geometry::new(survey, device);
        let lattice = &geometry.lattice;
        let side = lattice.side();
        let mut prior = self.clone();
        for table in prior.tables_mut() {
            *table = table.on_other_grid(mocks_side, side);
        }

        let linear = geometry.linear_spectrum(survey.cosmology)?;
        let first_measured = f64::min(
            FIRST_MEASURED_SHELL * side as f64 / mocks_side as f64,
            GREATEST_LINEAR_K / lattice.box_size().k_fundamental(),
        );
        let measured = prior.density.clone();
        prior.density = ShellTable::from_fn(side, |shell| {
            let is_measured = shell == 0 || shell as f64 >= first_measured;
            let spectrum = if is_measured { &measured } else { &linear };
            spectrum.0[shell].into()
        });

        if let Some(of_mocks) = &self.stages
            && let Some(stages) = &mut prior.stages
        {
            // The error must add up to the new spectra, so only its fractions carry over.
            let fractions = of_mocks.error.shared_fractions(&self.density);
            let fractions = fractions.on_other_grid(mocks_side, side);
            stages.error = InitialError::of_fractions(&fractions, &linear, &prior.density);
        }
        prior.check(side)?;
        Ok(prior)
    }
}
