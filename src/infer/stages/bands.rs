//! A reconstruction's spectrum in narrow bands, and how it compares with linear theory.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use crate::cosmology::BandLikelihood;
use crate::grid::{Filter, Lattice, Scheme, Shells, SpectrumBins};

/// Past this wavenumber, in h/Mpc, μ has lost too much of the start to measure its spectrum.
const MAX_K: f64 = 0.2;
/// Another N-body code than the training set's may differ by this much in ln P there. The
/// difference falls as k² below it.
const CODE_ERROR: f64 = 0.025;
/// An alias is taken to have this power of k, beside the mode that it falls on.
const ALIAS_SLOPE: f32 = -1.5;
/// Aliases leave these errors in ln P at the Nyquist frequency, with a calibration and without.
/// They fall as k⁴ below it.
const CALIBRATED_ALIAS_ERROR: f64 = 0.02;
const UNCALIBRATED_ALIAS_ERROR: f64 = 0.025;
/// Without a calibration, all the bands may be off together by this much in ln P.
const UNCALIBRATED_LEVEL_ERROR: f64 = 0.008;
/// A start is gridded from a lattice of particles, which adds to its ln P as k². These are the
/// typical amount at the Nyquist frequency, and its scatter among lattices of 3 to 16 a cell.
const LATTICE_GAIN: f64 = 0.025;
const LATTICE_GAIN_ERROR: f64 = 0.02;

/// Bands that are one fundamental frequency of the training boxes wide, in a box of any size.
pub(super) struct Bands {
    bins: SpectrumBins,
    /// This is the target's power over the linear power.
    response: Filter,
}

impl Bands {
    /// Makes the bands below the Nyquist frequency, as far as gravity leaves the start known.
    pub fn new(training_side: usize, lattice: &Lattice, scheme: Scheme) -> Self {
        let nyquist = training_side as f64 / 2.0;
        let reach = (MAX_K / lattice.k_nyquist()).min(1.0);
        let last_edge = ((reach * nyquist) as usize).max(2);
        let edges = (1..=last_edge).map(|n| n as f64 / nyquist);
        Self {
            bins: SpectrumBins::new(Shells::over_nyquist(edges, lattice), lattice),
            response: response(lattice, scheme),
        }
    }

    /// Gives each band's wavenumber, in h/Mpc.
    pub fn k(&self) -> &[f64] {
        &self.bins.k
    }

    /// Turns |F|² into each band's power in (Mpc/h)³, without the window and aliases.
    pub fn power(&self, squared_modes: &Filter) -> Result<Vec<f64>> {
        let [power] = self.bins.power([&(squared_modes / &self.response)])?;
        Ok(power)
    }

    /// Gives the variance of each band's ln P among universes of one cosmology.
    fn cosmic_variances(&self) -> DVector<f64> {
        let variances = self.bins.modes.iter().map(|&modes| 1.0 / modes as f64);
        DVector::from_iterator(self.bins.modes.len(), variances)
    }

    /// Gives (k/k_Nyquist)² for each band.
    fn squared_frequencies(&self) -> DVector<f64> {
        let k_nyquist = self.response.lattice().k_nyquist();
        DVector::from_column_slice(self.k()).map(|k| (k / k_nyquist).powi(2))
    }

    fn alias_variances(&self, error_at_nyquist: f64) -> DVector<f64> {
        let variance =
            |squared_frequency: f64| (error_at_nyquist * squared_frequency.powi(2)).powi(2);
        self.squared_frequencies().map(variance)
    }
}

/// Gives the squared window, with the nearest alias along each axis added.
fn response(lattice: &Lattice, scheme: Scheme) -> Filter {
    let side = lattice.side() as f32;
    let norm_squared = lattice.norm_squared().max(1.0);
    let mut with_aliases = lattice.constant_filter(1.0);
    for axis in 0..3 {
        // The alias of n is m = N − n, and its window is (n/m)ᵖ times as large.
        let window_ratio = |n: i32| {
            let n = n.abs() as f32;
            (n / (side - n)).powi(2 * scheme as i32)
        };
        let lengthening = lattice.along_frequency(axis, |n| side * (side - 2.0 * n.abs() as f32));
        let log_k_ratio = (1.0 + lengthening / &norm_squared).ln() * 0.5;
        let power_ratio = (log_k_ratio * ALIAS_SLOPE).exp();
        with_aliases = with_aliases + lattice.along_frequency(axis, window_ratio) * power_ratio;
    }
    lattice.window(scheme).squared() * with_aliases
}

/// How the reconstructed ln P of boxes differs from linear theory's.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BandCalibration {
    offsets: Vec<f64>,
    /// This is the covariance of all errors but the box's own cosmic variance.
    covariance: Vec<f64>,
}

/// The values of ln P in one training box's bands.
pub(super) struct TrainingBands {
    pub reconstructed: DVector<f64>,
    /// These are of the box's true start, and so have its cosmic variance.
    pub actual: DVector<f64>,
    /// These are known if the box's cosmology is.
    pub theory: Option<DVector<f64>>,
}

impl BandCalibration {
    /// `level_error` is the error in ln P that the scatter of the growth gives every band.
    pub fn learn(boxes: &[TrainingBands], bands: &Bands, level_error: f64) -> Self {
        let count = boxes.len() as f64;
        let mut offsets = DVector::zeros(bands.k().len());
        let mut mean_error = offsets.clone();
        for one in boxes {
            let linear = one.theory.as_ref().unwrap_or(&one.actual);
            offsets += (&one.reconstructed - linear) / count;
            mean_error += (&one.reconstructed - &one.actual) / count;
        }

        let mut covariance = if boxes[0].theory.is_some() {
            // The offsets are themselves uncertain, by the cosmic variance of all the boxes.
            let variances =
                bands.cosmic_variances() / count + bands.alias_variances(CALIBRATED_ALIAS_ERROR);
            DMatrix::from_diagonal(&variances).add_scalar(level_error.powi(2))
        } else {
            offsets += bands.squared_frequencies() * LATTICE_GAIN;
            uncalibrated_covariance(bands)
        };
        for one in boxes {
            let error = &one.reconstructed - &one.actual - &mean_error;
            covariance.ger((count - 1.0).recip(), &error, &error, 1.0);
        }
        Self {
            offsets: offsets.as_slice().to_vec(),
            covariance: covariance.as_slice().to_vec(),
        }
    }

    /// Gives the errors for a model that measured none.
    pub fn assumed(bands: &Bands) -> Self {
        let covariance = uncalibrated_covariance(bands);
        Self {
            offsets: (bands.squared_frequencies() * LATTICE_GAIN)
                .as_slice()
                .to_vec(),
            covariance: covariance.as_slice().to_vec(),
        }
    }

    /// Widens the errors for a field whose window is off by at least so many `orders`. One order
    /// changes ln P by π²/12 (k/k_Nyquist)², and the whole difference may be twice what is sure.
    pub fn with_window_doubt(&self, bands: &Bands, orders: f64) -> Self {
        let error = bands.squared_frequencies() * (2.0 * orders * PI * PI / 12.0);
        let added = &error * error.transpose();
        let mut widened = self.clone();
        for (entry, more) in widened.covariance.iter_mut().zip(added.iter()) {
            *entry += more;
        }
        widened
    }

    /// Takes a box's expected power in each band, in (Mpc/h)³.
    pub fn likelihood(&self, bands: &Bands, powers: &[f64]) -> Result<BandLikelihood> {
        let count = powers.len();
        ensure!(
            self.offsets.len() == count && self.covariance.len() == count * count,
            "the fit's calibration is not of this box's {count} bands"
        );
        let log_powers = std::iter::zip(powers, &self.offsets)
            .map(|(power, offset)| power.max(1e-30).ln() - offset)
            .collect();
        let by_code =
            DVector::from_column_slice(bands.k()).map(|k| CODE_ERROR * (k / MAX_K).powi(2));
        let covariance = DMatrix::from_column_slice(count, count, &self.covariance)
            + &by_code * by_code.transpose()
            + DMatrix::from_diagonal(&(bands.cosmic_variances() + trough_variances(powers)));
        BandLikelihood::new(bands.k().to_vec(), log_powers, covariance)
    }
}

fn uncalibrated_covariance(bands: &Bands) -> DMatrix<f64> {
    let by_aliases = DMatrix::from_diagonal(&bands.alias_variances(UNCALIBRATED_ALIAS_ERROR));
    let by_lattice = bands.squared_frequencies() * LATTICE_GAIN_ERROR;
    (by_aliases + &by_lattice * by_lattice.transpose()).add_scalar(UNCALIBRATED_LEVEL_ERROR.powi(2))
}

/// Where baryons are most of the matter, the spectrum has deep troughs. Power from the peaks beside
/// them leaks in, by aliases, by the bands' width and by the reconstruction's errors.
fn trough_variances(powers: &[f64]) -> DVector<f64> {
    /// A trough is a band with under half the power of one within three of it.
    const REACH: usize = 3;
    const LEAST_DEPTH: f64 = 2.0;
    const LEAKED_SHARE: f64 = 0.04;

    DVector::from_fn(powers.len(), |band, _| {
        let nearby = &powers[band.saturating_sub(REACH)..powers.len().min(band + REACH + 1)];
        let peak = nearby.iter().copied().fold(0.0, f64::max);
        let depth = peak / powers[band].max(1e-30);
        (LEAKED_SHARE * (depth - LEAST_DEPTH).max(0.0))
            .min(1.0)
            .powi(2)
    })
}
