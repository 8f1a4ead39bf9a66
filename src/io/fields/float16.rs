//! What storing a field as float16 does to it.
//!
//! A float16 keeps three digits and ends at 65504. That is enough for δ, but it moves a mean by
//! more than the tolerances by which we tell δ from a density or a logarithm.

use anyhow::{Result, bail};
use burn::tensor::f16;

/// Rounding moves a mean by less than this many of its standard errors.
const SIGMAS: f64 = 5.0;

/// Refuses the infinities that NumPy makes of values that are too large for float16.
pub(super) fn check_overflow(values: &[f32]) -> Result<()> {
    let infinities = values.iter().filter(|value| value.is_infinite()).count();
    if infinities > 0 {
        bail!(
            "it is stored as float16, and {infinities} of its values are infinite, as any beyond \
             ±{} become; save the original as float32",
            f16::MAX
        );
    }
    Ok(())
}

/// How far rounding to float16 may have moved a field's averages.
///
/// It is told from the values and not from the file, so that a float16 field reads the same once
/// it has been widened and saved again.
pub(super) struct Rounding {
    /// The share of the cells that hold each float16, by its bits. It is empty if none was rounded.
    shares: Vec<f64>,
}

impl Rounding {
    pub fn of(values: &[f32]) -> Self {
        let is_float16 = |&value: &f32| f16::from_f32(value).to_f32() == value;
        // Small counts fit in a float16 with no rounding.
        if !values.iter().all(is_float16) || values.iter().all(|value| value.fract() == 0.0) {
            return Self { shares: Vec::new() };
        }

        let one_cell = 1.0 / values.len() as f64;
        let mut shares = vec![0.0; 1 << u16::BITS];
        for &value in values {
            shares[usize::from(f16::from_f32(value).to_bits())] += one_cell;
        }
        Self { shares }
    }

    pub fn has_occurred(&self) -> bool {
        !self.shares.is_empty()
    }

    /// Returns how far the mean of a function of the values may have moved, given its `slope`.
    ///
    /// Cells that hold one value are taken to share one error, as they do in a field of counts.
    pub fn error_of_mean(&self, slope: impl Fn(f64) -> f64) -> f64 {
        let mut variance = 0.0;
        for (bits, &share) in (0..=u16::MAX).zip(&self.shares) {
            if share > 0.0 {
                let value = f16::from_bits(bits).to_f64();
                // Flipping the last bit gives a neighbour with the same exponent.
                let spacing = f16::from_bits(bits ^ 1).to_f64() - value;
                // An error that is uniform across a spacing has a twelfth of its square as
                // variance.
                variance += (share * slope(value) * spacing).powi(2) / 12.0;
            }
        }
        SIGMAS * f64::sqrt(variance)
    }
}
