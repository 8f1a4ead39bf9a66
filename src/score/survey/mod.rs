//! The DarkAI paper's evaluation inside a survey's mask, and the calibration of samples.

mod case;
mod relation;
mod spectra;
mod summary;

use std::collections::BTreeMap;

use case::Tally;
pub use case::{Case, REGIONS, VELOCITY_SPECTRA};
pub use relation::{Histogram, Line, Moments};
use serde::Serialize;
pub use spectra::Spectra;
pub use summary::{Calibration, FieldScores, Scores, Structure};

use crate::grid::{HostEnsemble, Spectrum};
use crate::kernels::fft::Modes;
use crate::observe::survey::{Matter, Quantity};

/// The first depths of the bins for calibration, in cells from the mask's edge.
const DEPTHS: [usize; 5] = [0, 1, 2, 4, 8];

/// What an estimate comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Their overdensity as it is.
    Galaxies,
    Kaiser,
    Wiener,
    /// Its one estimate, or its posterior mean.
    Model,
    Sample,
}

impl Method {
    pub fn name(self) -> &'static str {
        ["galaxies", "kaiser", "wiener", "model", "sample"][self as usize]
    }
}

#[derive(Default)]
pub struct Scorer {
    tallies: BTreeMap<(Quantity, Method), Tally>,
    /// By depth: the number of values, their variance times 1 + 1/M, and their mean's squared error.
    spreads: BTreeMap<Quantity, [[f64; 3]; DEPTHS.len()]>,
    /// The bins, and the share of the box that has their modes.
    bins: Option<(Spectrum, f64)>,
}

impl Scorer {
    /// Each quantity that the truth has too.
    pub fn add(&mut self, case: &Case, method: Method, estimate: &Matter) {
        self.bins.get_or_insert_with(|| {
            let nothing = Modes::zeros(case.meter.frame.grid);
            (
                case.meter.spectrum(&nothing, &nothing),
                case.cells.len() as f64 / case.meter.frame.cells() as f64,
            )
        });
        for (&quantity, values) in estimate
            .0
            .iter()
            .filter(|(quantity, _)| case.truth.0.contains_key(quantity))
        {
            case.compare(
                quantity,
                values,
                self.tallies.entry((quantity, method)).or_default(),
            );
        }
    }

    pub fn add_ensembles(&mut self, case: &Case, ensembles: &BTreeMap<Quantity, HostEnsemble>) {
        let (depths, cells) = (
            case.depths(DEPTHS[DEPTHS.len() - 1]),
            case.meter.frame.cells(),
        );
        for (quantity, ensemble) in ensembles
            .iter()
            .filter(|(_, ensemble)| ensemble.count() > 1)
        {
            let (Some(truth), variance) = (
                case.truth.get(*quantity),
                Vec::from_iter(ensemble.variance()),
            ) else {
                continue;
            };
            let (sums, finite_size) = (
                self.spreads.entry(*quantity).or_default(),
                1.0 + 1.0 / ensemble.count() as f64,
            );
            for (&(cell, _), depth) in case.cells.iter().zip(&depths) {
                let sums = &mut sums[DEPTHS.partition_point(|first| first <= depth) - 1];
                for i in (cell as usize..truth.len()).step_by(cells) {
                    let terms = [
                        1.0,
                        finite_size * f64::from(variance[i]),
                        f64::from(ensemble.mean()[i] - truth[i]).powi(2),
                    ];
                    sums.iter_mut()
                        .zip(terms)
                        .for_each(|(sum, term)| *sum += term);
                }
            }
        }
    }
}
