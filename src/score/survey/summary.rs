//! Turns the sums over mocks and estimates into the curves and the numbers that are quoted.

use std::collections::BTreeMap;

use serde::Serialize;

use super::calibration::Calibration;
use super::comparison::{Comparison, StructureComparison};
use super::derived::{DIVERGENCE, VORTICITY};
use super::spectra::Multipoles;
use super::{Histogram, Line, Method, REGIONS, Spectra};
use crate::observe::survey::Quantity;
use crate::score::curves::{mean, ratio};

/// The paper quotes C(k) below this wavenumber, in h/Mpc.
const LARGE_SCALES: f64 = 0.1;

/// All the scores of a survey's reconstructions.
#[derive(Serialize)]
pub struct Scores {
    /// This is each bin's mean wavenumber, in h/Mpc. The bins end at the Nyquist frequency.
    pub k: Vec<f64>,
    /// This is the paper's Eq. 9, ΔP/P = 1/√N, for one mock. N is the number of the box's modes
    /// times the mask's share of the box.
    pub cosmic_variance: Vec<f64>,
    pub fields: BTreeMap<Quantity, BTreeMap<Method, FieldScores>>,
    pub calibration: BTreeMap<Quantity, Calibration>,
}

/// The scores of one method's estimates of one quantity.
#[derive(Serialize)]
pub struct FieldScores {
    /// This is the mean of C(k) over the bins below 0.1 h/Mpc. A velocity has its divergence's.
    pub ck: f64,
    /// This is the least C(k) in the same bins.
    pub ck_least: f64,
    /// This is the largest |P/P_true − 1| up to half the Nyquist frequency. A velocity has the
    /// larger of its magnitude's and its divergence's.
    pub power_error: f64,
    pub spectra: BTreeMap<&'static str, Spectra>,
    /// Each region has a line for each component.
    pub relations: BTreeMap<&'static str, Vec<Line>>,
    /// Each region has a histogram for each component. A density's is of log₁₀(1 + δ).
    #[serde(skip)]
    pub histograms: BTreeMap<&'static str, Vec<Histogram>>,
    #[serde(flatten)]
    pub structure: Option<Structure>,
}

impl FieldScores {
    /// Summarises a comparison in bins of these `k`. The galaxies' own comparison sets the scale of
    /// a density's multipole ratios.
    pub(super) fn new(comparison: &Comparison, galaxies: Option<&Comparison>, k: &[f64]) -> Self {
        let bins_to_half_nyquist = k.len() / 2;
        let large_scale_bins = k[..bins_to_half_nyquist]
            .iter()
            .filter(|&&k| k < LARGE_SCALES)
            .count()
            .max(1);

        let spectra: BTreeMap<&str, Spectra> = comparison
            .spectra
            .iter()
            .map(|(&name, tally)| (name, tally.finish()))
            .collect();
        let correlated = spectra.get(DIVERGENCE).or(spectra.values().next());
        let correlated = correlated.expect("every quantity has a spectrum");
        let correlations = &correlated.correlation[..large_scale_bins];
        let power_errors = spectra
            .iter()
            .filter(|(name, _)| **name != VORTICITY)
            .flat_map(|(_, spectra)| &spectra.power_ratio[..bins_to_half_nyquist])
            .map(|ratio| (ratio - 1.0).abs());

        let mut relations = BTreeMap::new();
        let mut histograms = BTreeMap::new();
        for (index, region) in REGIONS.into_iter().enumerate() {
            let by_component = comparison.relations.iter().map(|regions| &regions[index]);
            let lines = by_component.clone().map(|relation| relation.moments.line());
            relations.insert(region, lines.collect());
            let counts = by_component.map(|relation| relation.histogram.clone());
            histograms.insert(region, counts.collect::<Vec<_>>());
        }

        let of_galaxies = galaxies.and_then(|galaxies| galaxies.structure.as_ref());
        let structure = match (&comparison.structure, of_galaxies) {
            (Some(own), Some(of_galaxies)) => Some(Structure::new(
                own,
                of_galaxies,
                &histograms["all"][0],
                bins_to_half_nyquist,
            )),
            _ => None,
        };

        Self {
            ck: mean(correlations.iter().copied()),
            ck_least: correlations.iter().copied().fold(f64::NAN, f64::min),
            power_error: power_errors.fold(f64::NAN, f64::max),
            spectra,
            relations,
            histograms,
            structure,
        }
    }
}

/// The scores that only a density has.
#[derive(Serialize)]
pub struct Structure {
    /// These are the truth's P₂ and P₄.
    pub multipoles_truth: [Vec<f64>; 2],
    /// These are the estimate's P₂ and P₄.
    pub multipoles: [Vec<f64>; 2],
    /// These are the paper's Eq. 10 for ℓ = 2 and 4, up to half the Nyquist frequency: the
    /// estimate's error in the multipole over the galaxies' error.
    pub multipole_ratios: [Vec<f64>; 2],
    /// These are log₁₀(1 + δ), and the probability densities of the truth and of the estimate.
    pub pdf: [Vec<f64>; 3],
    /// Each of the tidal tensor's eigenvalues has a line, the largest first.
    pub eigenvalues: Vec<Line>,
    #[serde(skip)]
    pub eigenvalue_histograms: Vec<Histogram>,
    /// This is the share of each true class of the web, by column, that is given each class, by
    /// row.
    pub confusion: [[f64; 4]; 4],
    /// This is the share of each true class that is given its own class.
    pub recall: [f64; 4],
}

impl Structure {
    fn new(
        own: &StructureComparison,
        galaxies: &StructureComparison,
        log_densities: &Histogram,
        ratio_bins: usize,
    ) -> Self {
        let errors = multipole_errors(own);
        let galaxy_errors = multipole_errors(galaxies);
        let multipole_ratios = [
            ratio(&errors.quadrupole[..ratio_bins], &galaxy_errors.quadrupole),
            ratio(
                &errors.hexadecapole[..ratio_bins],
                &galaxy_errors.hexadecapole,
            ),
        ];

        let [true_pdf, estimated_pdf] = log_densities.marginals();

        let mut confusion = [[0.0; 4]; 4];
        for (true_class, counts) in own.class_counts.iter().enumerate() {
            let cells = counts.iter().sum::<u64>() as f64;
            for (class, &count) in counts.iter().enumerate() {
                confusion[class][true_class] = count as f64 / cells;
            }
        }

        let eigenvalues = own.eigenvalues.iter();
        Self {
            multipoles_truth: Multipoles::mean(&own.true_multipoles).by_order(),
            multipoles: Multipoles::mean(&own.multipoles).by_order(),
            multipole_ratios,
            pdf: [log_densities.centres(), true_pdf, estimated_pdf],
            eigenvalues: eigenvalues.clone().map(|own| own.moments.line()).collect(),
            eigenvalue_histograms: eigenvalues.map(|own| own.histogram.clone()).collect(),
            confusion,
            recall: std::array::from_fn(|class| confusion[class][class]),
        }
    }
}

/// Returns how far the estimates' mean multipoles lie from the truths'.
fn multipole_errors(comparison: &StructureComparison) -> Multipoles {
    let truth = Multipoles::mean(&comparison.true_multipoles);
    let estimate = Multipoles::mean(&comparison.multipoles);
    Multipoles {
        quadrupole: distances(&estimate.quadrupole, &truth.quadrupole),
        hexadecapole: distances(&estimate.hexadecapole, &truth.hexadecapole),
    }
}

fn distances(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).collect()
}
