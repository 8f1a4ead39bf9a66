//! The linear matter power spectrum today. k is in h/Mpc and P in (Mpc/h)³.

use std::f64::consts::PI;

use anyhow::{Result, ensure};

use super::{Cosmology, GrowthHistory, interpolate, transfer};
use crate::runtime::random::Stream;

/// A spectrum's shape, as (ln k, ln P). Its amplitude is ignored: Quijote's tables are not normalised.
#[derive(Clone, Debug)]
pub struct SpectrumTable(Vec<(f64, f64)>);

impl SpectrumTable {
    pub fn new(points: &[(f64, f64)]) -> Result<Self> {
        ensure!(
            points.len() >= 10,
            "a spectrum needs at least 10 rows, and this has {}",
            points.len()
        );
        ensure!(
            points.iter().all(|&(k, power)| k > 0.0 && power > 0.0),
            "k and P must be positive; give them as they are, not as logarithms"
        );
        ensure!(
            points.is_sorted_by(|a, b| a.0 < b.0),
            "k must rise from row to row"
        );
        let (first, last) = (points[0].0, points[points.len() - 1].0);
        ensure!(
            first <= 0.01 && last >= 1.0,
            "k runs from {first} to {last} h/Mpc, and σ8 needs at least 0.01 to 1"
        );
        Ok(Self(
            points
                .iter()
                .map(|(k, power)| (k.ln(), power.ln()))
                .collect(),
        ))
    }

    /// Tells one table from another in a file's settings.
    pub fn checksum(&self) -> u32 {
        let values = self.0.iter().flat_map(|&(k, power)| [k, power]);
        values
            .fold(Stream::new(0), |stream, value| {
                stream.at((value as f32).to_bits().into())
            })
            .key()
    }
}

/// The built-in P(k) = kⁿ T², before it is scaled to σ8.
pub fn spectrum_shape(cosmology: Cosmology) -> Result<impl Fn(f64) -> f64> {
    let transfer = transfer::fitted(cosmology)?;
    Ok(move |k: f64| k.powf(cosmology.n_s) * transfer(k).powi(2))
}

pub struct LinearSpectrum {
    shape: Box<dyn Fn(f64) -> f64 + Sync>,
    amplitude: f64,
    cosmology: Cosmology,
}

impl LinearSpectrum {
    /// From `table`, continued as power laws, or else the built-in fit; scaled to the cosmology's σ8.
    pub fn new(cosmology: Cosmology, table: Option<&SpectrumTable>) -> Result<Self> {
        let shape: Box<dyn Fn(f64) -> f64 + Sync> = match table.cloned() {
            Some(table) => Box::new(move |k| interpolate(&table.0, k.ln()).exp()),
            None => Box::new(spectrum_shape(cosmology)?),
        };
        let amplitude = cosmology.sigma_8.powi(2) / top_hat_variance(&shape, 8.0);
        Ok(Self {
            shape,
            amplitude,
            cosmology,
        })
    }

    /// Whether [`Self::new`] would succeed, without its work.
    pub fn check(cosmology: Cosmology, table: Option<&SpectrumTable>) -> Result<()> {
        table.map_or_else(|| transfer::check_range(&cosmology), |_| Ok(()))
    }

    pub fn power(&self, k: f64) -> f64 {
        self.amplitude * (self.shape)(k)
    }

    /// The spectrum of Bardeen's potential Φ in the matter era: a power law, fixed by
    /// δ = (2/3) k² T(k) D Φ / (Ω_m H₀²) on a scale where T is close to 1.
    pub fn potential_power(&self) -> impl Fn(f64) -> f64 + use<> {
        const PIVOT: f64 = 1e-3;
        const HUBBLE_DISTANCE: f64 = 2997.92458;
        let Cosmology { omega_m, n_s, .. } = self.cosmology;
        let growth = GrowthHistory::new(omega_m).suppression();
        let response = 2.0 / 3.0
            * (PIVOT * HUBBLE_DISTANCE).powi(2)
            * transfer::smooth(&self.cosmology, PIVOT)
            * growth
            / omega_m;
        let at_pivot = self.power(PIVOT) / response.powi(2);
        move |k| at_pivot * (k / PIVOT).powf(n_s - 4.0)
    }
}

/// σ²(R) = ∫ d ln k k³ P W²(kR) / 2π², for R in Mpc/h.
fn top_hat_variance(power: impl Fn(f64) -> f64, radius: f64) -> f64 {
    const STEP: f64 = 0.005;
    let term = |k: f64| {
        let x = k * radius;
        k.powi(3) * power(k) * (3.0 * (x.sin() - x * x.cos()) / x.powi(3)).powi(2)
    };
    let wavenumbers = (0..)
        .map(|i| 1e-4 * (STEP * f64::from(i)).exp())
        .take_while(|&k| k < 30.0);
    wavenumbers.map(term).sum::<f64>() * STEP / (2.0 * PI * PI)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For P = A/k², σ² = 3A/(10πR).
    #[test]
    fn a_table_is_scaled_to_sigma_8() {
        let points: Vec<_> = (0..20)
            .map(|i| 1e-3 * 1.6_f64.powi(i))
            .map(|k| (k, 7.0 / (k * k)))
            .collect();
        let spectrum = LinearSpectrum::new(
            Cosmology::FIDUCIAL,
            Some(&SpectrumTable::new(&points).unwrap()),
        )
        .unwrap();
        let amplitude = 0.834_f64.powi(2) * 10.0 * PI * 8.0 / 3.0;
        assert!((spectrum.power(0.1) * 0.01 / amplitude - 1.0).abs() < 1e-3);
    }

    /// Quijote's fiducial σ8 belongs to A_s = 2.13e-9 at 0.05/Mpc, and Φ = 3ζ/5.
    #[test]
    fn the_potential_has_the_primordial_amplitude() {
        let k = 0.05 / Cosmology::FIDUCIAL.h;
        let power = LinearSpectrum::new(Cosmology::FIDUCIAL, None)
            .unwrap()
            .potential_power()(k);
        let a_s = power * k.powi(3) / (2.0 * PI * PI) / 0.36;
        assert!((a_s / 2.13e-9 - 1.0).abs() < 0.02, "{a_s}");
    }
}
