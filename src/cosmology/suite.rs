//! Sets of cosmologies over the ranges of Quijote's suites. The points themselves are our own.

use std::array::from_fn;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::cosmology::Cosmology;
use crate::runtime::random::Stream;

/// The widths of the ranges of Ω_b, which are centred on 0.05.
const LH_BARYON_WIDTH: f64 = 0.04;
const BSQ_BARYON_WIDTH: f64 = 0.06;
/// The width of the range of f_NL, which is centred on zero.
const F_NL_WIDTH: f64 = 600.0;

/// A way to choose the cosmologies of a set of simulations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Suite {
    Fiducial,
    /// A Latin hypercube in Ω_m, Ω_b, h, n_s and σ8.
    Lh,
    /// A Sobol sequence in the same five parameters, with a wider range of Ω_b.
    Bsq,
    /// The fiducial cosmology with local f_NL from −300 to 300.
    Fnl,
}

impl Suite {
    /// The Sobol generator's sequence ends after this many points.
    pub const MAX_COUNT: usize = 1 << 16;

    pub fn name(self) -> &'static str {
        match self {
            Self::Fiducial => "fiducial",
            Self::Lh => "lh",
            Self::Bsq => "bsq",
            Self::Fnl => "fnl",
        }
    }

    pub fn cosmologies(self, count: usize, stream: Stream) -> Vec<Cosmology> {
        match self {
            Self::Fiducial => vec![Cosmology::FIDUCIAL; count],
            Self::Lh => {
                let axes: [_; 5] = from_fn(|axis| shuffled_strata(count, stream.at(axis as u64)));
                let point = |index: usize| from_fn(|axis| axes[axis][index]);
                (0..count)
                    .map(|index| from_unit_cube(point(index), LH_BARYON_WIDTH))
                    .collect()
            }
            Self::Bsq => (0..count)
                .map(|index| from_unit_cube(sobol_point(index, stream), BSQ_BARYON_WIDTH))
                .collect(),
            Self::Fnl => {
                let with_f_nl = |fraction: f64| Cosmology {
                    f_nl: F_NL_WIDTH * (fraction - 0.5),
                    ..Cosmology::FIDUCIAL
                };
                shuffled_strata(count, stream.at(0))
                    .into_iter()
                    .map(with_f_nl)
                    .collect()
            }
        }
    }
}

/// Returns the centres of `count` equal parts of the unit interval, in random order.
fn shuffled_strata(count: usize, stream: Stream) -> Vec<f64> {
    let mut centres: Vec<f64> = (0..count)
        .map(|i| (i as f64 + 0.5) / count as f64)
        .collect();
    centres.shuffle(&mut stream.rng());
    centres
}

fn sobol_point(index: usize, stream: Stream) -> [f64; 5] {
    from_fn(|axis| sobol_burley::sample(index as u32, axis as u32, stream.key()).into())
}

/// Stretches a point of the unit cube over Quijote's ranges.
fn from_unit_cube(point: [f64; 5], baryon_width: f64) -> Cosmology {
    let [omega_m, omega_b, h, n_s, sigma_8] = point;
    Cosmology {
        omega_m: 0.1 + 0.4 * omega_m,
        omega_b: 0.05 + baryon_width * (omega_b - 0.5),
        h: 0.5 + 0.4 * h,
        n_s: 0.8 + 0.4 * n_s,
        sigma_8: 0.6 + 0.4 * sigma_8,
        f_nl: 0.0,
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn assert_stratified(suite: Suite, parameter: fn(&Cosmology) -> f64, range: Range<f64>) {
        const COUNT: usize = 16;

        let stratum = |cosmology: &Cosmology| {
            let fraction = (parameter(cosmology) - range.start) / (range.end - range.start);
            (COUNT as f64 * fraction) as usize
        };
        let cosmologies = suite.cosmologies(COUNT, Stream::new(4));
        let mut strata: Vec<usize> = cosmologies.iter().map(stratum).collect();
        strata.sort();
        assert_eq!(
            strata,
            Vec::from_iter(0..COUNT),
            "{suite:?}, over {range:?}"
        );
    }

    #[test]
    fn every_varied_parameter_visits_each_stratum_once() {
        for suite in [Suite::Lh, Suite::Bsq] {
            assert_stratified(suite, |c| c.omega_m, 0.1..0.5);
            assert_stratified(suite, |c| c.h, 0.5..0.9);
            assert_stratified(suite, |c| c.n_s, 0.8..1.2);
            assert_stratified(suite, |c| c.sigma_8, 0.6..1.0);
        }
        assert_stratified(Suite::Lh, |c| c.omega_b, 0.03..0.07);
        assert_stratified(Suite::Bsq, |c| c.omega_b, 0.02..0.08);
        assert_stratified(Suite::Fnl, |c| c.f_nl, -300.0..300.0);
    }
}
