//! Compares a measured power spectrum with the shapes that many cosmologies predict.

use anyhow::Result;
use rayon::prelude::*;

use super::{Cosmology, spectrum_shape};

/// The built-in spectra of candidate cosmologies, tabulated at the wavenumbers of a measurement.
///
/// Nearly all the work is in making the table, so keep it for further spectra in the same shells.
#[derive(Clone, Debug)]
pub struct ShapeTable {
    cosmologies: Vec<Cosmology>,
    k: Vec<f64>,
    /// Holds each cosmology's ln P at each k, up to a constant.
    log_shapes: Vec<Vec<f64>>,
}

/// The power that was measured in one shell of wavenumbers.
#[derive(Clone, Copy, Debug)]
pub struct MeasuredPower {
    pub log_power: f64,
    /// The weight is one over the variance of `log_power`.
    pub weight: f64,
}

impl ShapeTable {
    /// Tabulates each cosmology at the wavenumbers `k`, in h/Mpc. It fails if one of them lies
    /// outside the range of the built-in spectrum.
    pub fn new(cosmologies: Vec<Cosmology>, k: &[f64]) -> Result<Self> {
        let log_shapes: Vec<_> = cosmologies
            .par_iter()
            .map(|&cosmology| log_shape(cosmology, k))
            .collect();

        // Taken in order, the first error is the same for any number of threads.
        let log_shapes = log_shapes.into_iter().collect::<Result<_>>()?;
        Ok(Self {
            cosmologies,
            k: k.to_vec(),
            log_shapes,
        })
    }

    pub fn cosmologies(&self) -> &[Cosmology] {
        &self.cosmologies
    }

    /// Returns the table's wavenumbers, in h/Mpc.
    pub fn k(&self) -> &[f64] {
        &self.k
    }

    /// Returns each cosmology's χ² against one measurement for each k. Only the shape counts: each
    /// cosmology is given the amplitude that suits it best.
    pub fn chi_squared(&self, measured: &[MeasuredPower]) -> Vec<f64> {
        assert_eq!(measured.len(), self.k.len());
        self.log_shapes
            .iter()
            .map(|log_shape| chi_squared_at_best_amplitude(log_shape, measured))
            .collect()
    }
}

fn log_shape(cosmology: Cosmology, k: &[f64]) -> Result<Vec<f64>> {
    let shape = spectrum_shape(cosmology)?;
    Ok(k.iter().map(|&k| shape(k).ln()).collect())
}

/// The best amplitude takes away the weighted mean of the residuals r in ln P, which leaves
/// χ² = Σwr² − (Σwr)² / Σw.
fn chi_squared_at_best_amplitude(log_shape: &[f64], measured: &[MeasuredPower]) -> f64 {
    // A grid may be too small to have any shell to compare, and then χ² is zero.
    let mut total_weight = f64::MIN_POSITIVE;
    let mut sum = 0.0;
    let mut sum_of_squares = 0.0;

    for (model, shell) in log_shape.iter().zip(measured) {
        let residual = shell.log_power - model;
        total_weight += shell.weight;
        sum += shell.weight * residual;
        sum_of_squares += shell.weight * residual * residual;
    }
    sum_of_squares - sum * sum / total_weight
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change of n_s by Δ adds Δ ln k to ln P. Three shells of weight w, a factor e apart in k,
    /// then have the residuals −Δ, 0 and Δ at the best amplitude, so χ² = 2wΔ².
    #[test]
    fn a_tilt_costs_its_analytic_chi_squared_and_an_amplitude_nothing() {
        let k = [-4.0, -3.0, -2.0].map(f64::exp);
        let tilted = Cosmology {
            n_s: Cosmology::FIDUCIAL.n_s + 0.1,
            ..Cosmology::FIDUCIAL
        };
        let table = ShapeTable::new(vec![Cosmology::FIDUCIAL, tilted], &k).unwrap();

        let shape = spectrum_shape(Cosmology::FIDUCIAL).unwrap();
        let measured = k.map(|k| MeasuredPower {
            log_power: (7.0 * shape(k)).ln(),
            weight: 50.0,
        });

        let chi_squared = table.chi_squared(&measured);
        assert!(chi_squared[0].abs() < 1e-9, "{chi_squared:?}");
        assert!((chi_squared[1] - 1.0).abs() < 1e-9, "{chi_squared:?}");
    }

    #[test]
    fn no_shells_favour_no_cosmology() {
        let table = ShapeTable::new(vec![Cosmology::FIDUCIAL], &[]).unwrap();
        assert_eq!(table.chi_squared(&[]), [0.0]);
    }
}
