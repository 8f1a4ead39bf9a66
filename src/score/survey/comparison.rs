//! The sums over all of one method's estimates of one quantity, against their truths.

use std::collections::BTreeMap;

use anyhow::Result;

use super::derived::{DensityStructure, Derived};
use super::mask::{Mask, REGIONS};
use super::relation::Relation;
use super::spectra::{Multipoles, SpectraTally, Spectrometer};
use crate::grid::Web;
use crate::observe::survey::Quantity;

/// A histogram reaches this many times the root mean square of the first truth.
const HISTOGRAM_REACH: f64 = 5.0;
/// An estimate of 1 + δ may be zero or negative, and is held above this for its logarithm.
const LEAST_DENSITY: f32 = 1e-6;

pub(super) struct Comparison {
    pub spectra: BTreeMap<&'static str, SpectraTally>,
    /// Each component has a relation for each of [`REGIONS`].
    pub relations: Vec<[Relation; REGIONS.len()]>,
    pub structure: Option<StructureComparison>,
}

impl Comparison {
    /// Starts with no estimates, and with histograms that suit this truth.
    pub fn new(truth: &Derived, mask: &Mask) -> Self {
        let first_component = truth.components[0].values();
        let rms = mask.root_mean_square(|cell| binned(truth.quantity, first_component[cell]));
        let by_region = REGIONS.map(|_| Relation::new(HISTOGRAM_REACH * rms));

        let structure = truth.structure.as_ref();
        Self {
            spectra: BTreeMap::new(),
            relations: vec![by_region; truth.components.len()],
            structure: structure.map(|truth| StructureComparison::new(truth, mask)),
        }
    }

    pub fn add(
        &mut self,
        truth: &Derived,
        estimate: &Derived,
        mask: &Mask,
        spectrometer: &Spectrometer,
    ) -> Result<()> {
        for (&name, true_modes) in &truth.modes {
            let tally = self.spectra.entry(name).or_default();
            tally.add(spectrometer, true_modes, &estimate.modes[name])?;
        }

        self.add_relations(truth, estimate, mask);

        if let Some(comparison) = &mut self.structure
            && let Some(truth) = &truth.structure
            && let Some(estimate) = &estimate.structure
        {
            comparison.add(truth, estimate, mask);
        }
        Ok(())
    }

    fn add_relations(&mut self, truth: &Derived, estimate: &Derived, mask: &Mask) {
        for (component, by_region) in self.relations.iter_mut().enumerate() {
            let true_values = truth.components[component].values();
            let estimates = estimate.components[component].values();

            for cell in &mask.cells {
                let x = true_values[cell.index()];
                let y = estimates[cell.index()];
                let binned_x = binned(truth.quantity, x);
                let binned_y = binned(truth.quantity, y);
                for (relation, is_in_region) in by_region.iter_mut().zip(cell.is_in_region) {
                    if is_in_region {
                        relation.moments.add(x, y);
                        relation.histogram.add(binned_x, binned_y);
                    }
                }
            }
        }
    }
}

/// Gives what a histogram bins: log₁₀(1 + δ) for a density, and any other value as it is.
fn binned(quantity: Quantity, value: f32) -> f32 {
    if quantity == Quantity::Density {
        (1.0 + value).max(LEAST_DENSITY).log10()
    } else {
        value
    }
}

/// The sums that only a density has.
pub(super) struct StructureComparison {
    /// These and the estimates' own multipoles have an entry for each estimate.
    pub true_multipoles: Vec<Multipoles>,
    pub multipoles: Vec<Multipoles>,
    /// Each of the tidal tensor's eigenvalues has a relation, the largest first.
    pub eigenvalues: [Relation; 3],
    /// This counts the cells by their class in the web, as `[truth][estimate]`.
    pub class_counts: [[u64; Web::CLASSES.len()]; Web::CLASSES.len()],
}

impl StructureComparison {
    fn new(truth: &DensityStructure, mask: &Mask) -> Self {
        let largest = &truth.web.eigenvalues[0];
        let limit = HISTOGRAM_REACH * mask.root_mean_square(|cell| largest[cell]);
        Self {
            true_multipoles: Vec::new(),
            multipoles: Vec::new(),
            eigenvalues: std::array::from_fn(|_| Relation::new(limit)),
            class_counts: Default::default(),
        }
    }

    fn add(&mut self, truth: &DensityStructure, estimate: &DensityStructure, mask: &Mask) {
        self.true_multipoles.push(truth.multipoles.clone());
        self.multipoles.push(estimate.multipoles.clone());

        for cell in &mask.cells {
            let cell = cell.index();
            for (rank, relation) in self.eigenvalues.iter_mut().enumerate() {
                let x = truth.web.eigenvalues[rank][cell];
                let y = estimate.web.eigenvalues[rank][cell];
                relation.moments.add(x, y);
                relation.histogram.add(x, y);
            }
            self.class_counts[truth.web.class(cell, 0.0)][estimate.web.class(cell, 0.0)] += 1;
        }
    }
}
