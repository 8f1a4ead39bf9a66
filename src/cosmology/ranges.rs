//! The range of each parameter over a set of cosmologies.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::transfer::FITTED_RANGES;
use super::{Cosmology, Parameters};

/// These are places in [`Cosmology::NAMES`].
const OMEGA_M: usize = 0;
pub(super) const SIGMA_8: usize = 4;
const F_NL: usize = 5;
/// Each parameter may differ by this share from that of a set which does not vary it. The spectrum
/// depends least on Ω_b and h.
const FIXED_SLACKS: [f64; 6] = [0.03, 0.1, 0.1, 0.03, 0.03, 0.03];
/// A model can be trusted past the ends of a range by this share of its width.
const VARIED_SLACK: f64 = 0.25;

/// Each parameter's lowest and highest value, in the order of [`Cosmology::NAMES`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParameterRanges([[f64; 2]; 6]);

impl ParameterRanges {
    /// These are the shapes of Quijote's widest suite, with any amplitude.
    pub const QUIJOTE_SHAPES: Self = Self([
        [0.1, 0.5],
        [0.02, 0.08],
        [0.5, 0.9],
        [0.8, 1.2],
        [0.01, 2.0],
        [0.0, 0.0],
    ]);

    pub fn of(cosmologies: &[Cosmology]) -> Self {
        let mut spans = [[f64::MAX, f64::MIN]; 6];
        for cosmology in cosmologies {
            for ([low, high], value) in spans.iter_mut().zip(cosmology.values()) {
                *low = low.min(value);
                *high = high.max(value);
            }
        }
        Self(spans)
    }

    /// Estimates the ranges that these cosmologies were drawn from, as far as the built-in spectrum
    /// holds. Uniform draws fall short of each end by the mean gap between them, and one time
    /// in twenty by three times that.
    pub fn drawn_from(cosmologies: &[Cosmology]) -> Self {
        let Self(mut spans) = Self::of(cosmologies);
        let gaps = cosmologies.len().max(2) as f64 - 1.0;
        for [low, high] in &mut spans {
            let margin = 3.0 * (*high - *low) / gaps;
            *low = (*low - margin).max(*low / 2.0);
            *high += margin;
        }
        // A field's own non-Gaussianity stays in its samples, and its spectrum does not show it.
        spans[F_NL] = [0.0, 0.0];
        Self(spans).within_spectrum()
    }

    pub fn with_omega_m_of(mut self, other: Self) -> Self {
        self.0[OMEGA_M] = other.0[OMEGA_M];
        self
    }

    /// Narrows each parameter that is `known` to its value, or to the nearest that the built-in
    /// spectrum reaches.
    pub fn pinned(mut self, known: Parameters) -> Self {
        for (span, value) in self.0.iter_mut().zip(known.values()) {
            if let Some(value) = value {
                *span = [value, value];
            }
        }
        self.within_spectrum()
    }

    fn within_spectrum(mut self) -> Self {
        for (span, limits) in self.0.iter_mut().zip(FITTED_RANGES) {
            *span = span.map(|end| end.clamp(*limits.start(), *limits.end()));
        }
        self
    }

    pub fn lowest(&self) -> Cosmology {
        Cosmology::from_unchecked_values(self.0.map(|[low, _]| low))
    }

    pub fn highest(&self) -> Cosmology {
        Cosmology::from_unchecked_values(self.0.map(|[_, high]| high))
    }

    pub fn width(&self, parameter: usize) -> f64 {
        let [low, high] = self.0[parameter];
        high - low
    }

    pub fn clamp(&self, parameter: usize, value: f64) -> f64 {
        let [low, high] = self.0[parameter];
        value.clamp(low, high)
    }

    /// Tells whether the linear spectrum differs within the set. f_NL does not change it.
    pub fn spectrum_varies(&self) -> bool {
        (0..F_NL).any(|parameter| self.width(parameter) > 0.0)
    }

    /// Refuses values that lie well outside the ranges.
    pub fn check(&self, parameters: Parameters) -> Result<()> {
        for (parameter, value) in parameters.values().into_iter().enumerate() {
            let name = Cosmology::NAMES[parameter];
            let [low, high] = self.0[parameter];
            let Some(value) = value else {
                continue;
            };
            let slack = (VARIED_SLACK * (high - low)).max(FIXED_SLACKS[parameter] * high.abs());
            let trained = if low == high {
                format!("on {low:.4}")
            } else {
                format!("from {low:.4} to {high:.4}")
            };
            ensure!(
                (low - slack..=high + slack).contains(&value),
                "its cosmology has {name} = {}, but the model was trained only {trained}; train \
                 one on simulations that have it",
                value as f32
            );
        }
        Ok(())
    }
}
