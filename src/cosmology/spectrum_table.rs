//! A user's own linear spectrum, and the checks that it is one, in the unit that we take it to be.

use anyhow::{Result, bail, ensure};

use super::{Cosmology, interpolate, transfer};
use crate::runtime::choice::Choice;
use crate::runtime::random::Stream;

const MIN_ROWS: usize = 10;
/// A table must span these wavenumbers, which set σ8.
const K_LOW: f64 = 0.01;
const K_HIGH: f64 = 1.0;
/// The small-scale slope is measured from here to `K_HIGH`, past the baryon wiggles.
const K_PAST_WIGGLES: f64 = 0.3;
/// Below this k, a spectrum depends on the gauge.
const K_HORIZON: f64 = 5e-4;
/// Every spectrum still rises at this k.
const K_BEFORE_TURNOVER: f64 = 2e-3;

// These are values of d ln P / d ln k.
/// Slopes that differ by less than this are equal.
const SLOPE_TOLERANCE: f64 = 0.1;
/// On small scales a linear spectrum falls faster than this, and a non-linear one does not.
const SHALLOWEST_LINEAR: f64 = -1.5;
/// On small scales a transfer function tends to ln k / k², and never falls faster than this.
const STEEPEST_TRANSFER: f64 = -1.9;
/// On large scales Δ² rises as k⁴, faster than this, and CLASS's k²T does not.
const SHALLOWEST_DELTA_SQUARED: f64 = 2.5;

/// The unit of a table's wavenumbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WavenumberUnit {
    HPerMpc,
    PerMpc,
}

/// A spectrum's shape. Its amplitude is ignored, since Quijote's tables are not normalised.
#[derive(Clone, Debug)]
pub struct SpectrumTable {
    /// The points (ln k, ln P), with k rising.
    log_points: Vec<(f64, f64)>,
    /// The unit of k, if the table states it. Otherwise it is h/Mpc.
    unit: Option<WavenumberUnit>,
}

impl SpectrumTable {
    /// Takes the points (k, P), and checks that they cover the scales that set σ8.
    pub fn new(points: &[(f64, f64)], unit: Option<WavenumberUnit>) -> Result<Self> {
        ensure!(
            points.len() >= MIN_ROWS,
            "a spectrum needs at least {MIN_ROWS} rows, and this has {}",
            points.len()
        );
        ensure!(
            points.iter().all(|&(k, power)| k > 0.0 && power > 0.0),
            "k and P must be positive; if they are logarithms, say so in a header such as \
             `# log10(k) log10(P)`"
        );
        ensure!(
            points.is_sorted_by(|(k, _), (next_k, _)| k < next_k),
            "k must rise from row to row"
        );

        let (k_min, _) = points[0];
        let (k_max, _) = points[points.len() - 1];
        ensure!(
            k_min <= K_LOW && k_max >= K_HIGH,
            "k runs from {k_min} to {k_max}, and σ8 needs at least {K_LOW} to {K_HIGH} h/Mpc"
        );

        let log_points = points
            .iter()
            .map(|(k, power)| (k.ln(), power.ln()))
            .collect();
        Ok(Self { log_points, unit })
    }

    /// Tells whether the table means something only together with its cosmology's h.
    pub fn needs_h(&self) -> bool {
        self.unit == Some(WavenumberUnit::PerMpc)
    }

    /// Returns a number that tells one table from another in a file's settings.
    pub fn checksum(&self) -> u32 {
        let bits = |value: f64| u64::from((value as f32).to_bits());
        let mut hash = Stream::new(u64::from(self.needs_h()));
        for &(ln_k, ln_power) in &self.log_points {
            hash = hash.at(bits(ln_k)).at(bits(ln_power));
        }
        hash.key()
    }

    /// Refuses a table whose slopes are those of something other than a linear spectrum or a power
    /// law. They hardly depend on the cosmology or on the unit of k.
    pub fn check_is_linear(&self) -> Result<()> {
        if self.is_power_law() {
            return Ok(());
        }
        let large_scales = self.large_scale_slope();
        let small_scales = self.small_scale_slope();

        let starts_flat = large_scales < SLOPE_TOLERANCE;
        let should_start_rising =
            self.k_first() <= K_BEFORE_TURNOVER || small_scales > STEEPEST_TRANSFER;
        let suspect = if large_scales > SHALLOWEST_DELTA_SQUARED && small_scales > 0.0 {
            "Δ² = k³P/2π²; if so, head its columns `# k Delta^2`"
        } else if small_scales > 0.0 || (starts_flat && should_start_rising) {
            "a transfer function; give the power spectrum, P ∝ kⁿT²"
        } else if small_scales > SHALLOWEST_LINEAR {
            "a non-linear spectrum, or a logarithm; give the linear P"
        } else {
            return Ok(());
        };
        bail!(
            "it goes as k^{large_scales:.1} on large scales and k^{small_scales:.1} on small ones, \
             where a linear spectrum goes as about k^1 and k^-2. It looks like {suspect}. To use \
             it as it is, head its columns `# k P_lin`"
        )
    }

    /// Refuses a table that states no unit, unless it is like this cosmology's spectrum with k in
    /// h/Mpc. Another cosmology's cannot be told from one in 1/Mpc.
    pub(super) fn check_unit(&self, cosmology: Cosmology) -> Result<()> {
        /// The wrong unit gives a misfit of about 1.2 |ln h|, or 0.48 for h = 0.67. A fitting
        /// formula or a nearby cosmology gives about 0.1.
        const MAX_MISFIT: f64 = 0.15;
        /// Misfits that differ by less than this do not tell the unit.
        const MARGIN: f64 = 0.03;
        /// Past this Ω_b/Ω_m the wiggles are so deep that a table's rows do not resolve them.
        const MANY_BARYONS: f64 = 0.4;

        let is_unresolved = cosmology.omega_b > MANY_BARYONS * cosmology.omega_m;
        if self.unit.is_some() || self.is_power_law() || is_unresolved {
            return Ok(());
        }
        // Beyond the range of the fit, the formula without wiggles has to serve.
        let fitted = transfer::fitted(cosmology).ok();
        let ln_expected = |k: f64| {
            let transfer = match &fitted {
                Some(fitted) => fitted(k),
                None => transfer::smooth(&cosmology, k),
            };
            cosmology.n_s * k.ln() + 2.0 * transfer.abs().ln()
        };
        let in_h_per_mpc = self.misfit(ln_expected);
        let in_per_mpc = self.misfit(|k| ln_expected(k / cosmology.h));

        let fault = if in_per_mpc + MARGIN < in_h_per_mpc {
            format!("is more like the spectrum of {cosmology} if k is in 1/Mpc")
        } else if in_h_per_mpc > MAX_MISFIT {
            format!("is unlike the spectrum of {cosmology} if k is in h/Mpc")
        } else {
            return Ok(());
        };
        bail!(
            "{} states no unit, and {fault}; make its first line `# k [1/Mpc] P` or \
             `# k [h/Mpc] P`, and give its own cosmology",
            Choice::Spectrum
        )
    }

    /// Returns P(k) but for a factor, for k in h/Mpc. It is continued as power laws.
    pub(super) fn shape(&self, cosmology: Cosmology) -> Result<impl Fn(f64) -> f64 + use<>> {
        self.check_unit(cosmology)?;
        let to_own_unit = if self.needs_h() { cosmology.h } else { 1.0 };
        let table = self.clone();
        Ok(move |k: f64| table.ln_power(k * to_own_unit).exp())
    }

    /// Returns the scatter of ln P about `ln_expected`, which takes k in the table's own unit.
    fn misfit(&self, ln_expected: impl Fn(f64) -> f64) -> f64 {
        const POINTS: usize = 40;

        let mut sum = 0.0;
        let mut sum_of_squares = 0.0;
        let k_first = self.k_first();
        for point in 0..POINTS {
            let own_k = k_first * (K_HIGH / k_first).powf(point as f64 / (POINTS - 1) as f64);
            let excess = self.ln_power(own_k) - ln_expected(own_k);
            sum += excess;
            sum_of_squares += excess * excess;
        }
        let mean = sum / POINTS as f64;
        (sum_of_squares / POINTS as f64 - mean * mean)
            .max(0.0)
            .sqrt()
    }

    fn is_power_law(&self) -> bool {
        (self.large_scale_slope() - self.small_scale_slope()).abs() < SLOPE_TOLERANCE
    }

    fn large_scale_slope(&self) -> f64 {
        self.slope(self.k_first(), 2.0 * self.k_first())
    }

    fn small_scale_slope(&self) -> f64 {
        self.slope(K_PAST_WIGGLES, K_HIGH)
    }

    /// Returns the lowest k at which the table is judged.
    fn k_first(&self) -> f64 {
        self.log_points[0].0.exp().max(K_HORIZON)
    }

    /// Returns the mean of d ln P / d ln k between two wavenumbers.
    fn slope(&self, from: f64, to: f64) -> f64 {
        (self.ln_power(to) - self.ln_power(from)) / (to / from).ln()
    }

    fn ln_power(&self, k: f64) -> f64 {
        interpolate(&self.log_points, k.ln())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cosmology::{Suite, spectrum_shape};

    fn table_of(k_min: f64, value: impl Fn(f64) -> f64) -> SpectrumTable {
        let wavenumbers = (0..200).map(|i| k_min * 1.06_f64.powi(i));
        let points: Vec<_> = wavenumbers.map(|k| (k, value(k))).collect();
        SpectrumTable::new(&points, None).unwrap()
    }

    #[test]
    fn no_spectrum_of_the_suites_is_refused_and_nothing_else_passes() {
        for cosmology in Suite::Bsq.cosmologies(200, Stream::new(1)) {
            let power = spectrum_shape(cosmology).unwrap();
            let transfer = |k: f64| (power(k) / k.powf(cosmology.n_s)).sqrt();
            for k_min in [1e-4, 1e-3, 1e-2] {
                let table = table_of(k_min, &power);
                assert!(table.check_is_linear().is_ok(), "{cosmology}");
                table.check_unit(cosmology).unwrap();

                let delta_squared = table_of(k_min, |k| k.powi(3) * power(k));
                assert!(delta_squared.check_is_linear().is_err(), "{cosmology}");
                let of_camb = table_of(k_min, transfer);
                assert!(of_camb.check_is_linear().is_err(), "{cosmology}");
                let of_class = table_of(k_min, |k| k * k * transfer(k));
                assert!(of_class.check_is_linear().is_err(), "{cosmology}");
            }
            if cosmology.h < 0.75 && cosmology.omega_b < 0.25 * cosmology.omega_m {
                let per_mpc = table_of(1e-4, |k| power(k / cosmology.h));
                assert!(per_mpc.check_unit(cosmology).is_err(), "{cosmology}");
            }
        }
    }
}
