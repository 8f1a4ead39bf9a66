//! Sets of cosmologies over the ranges of Quijote's suites. The points themselves are our own.

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::cosmology::Cosmology;
use crate::runtime::random::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Suite {
    Fiducial,
    /// A Latin hypercube in Ω_m, Ω_b, h, n_s and σ8.
    Lh,
    /// A Sobol sequence in the same, with a wider Ω_b.
    Bsq,
    /// The fiducial cosmology with local f_NL from −300 to 300.
    Fnl,
}

impl Suite {
    /// Where the Sobol generator's sequence ends.
    pub const MAX_COUNT: usize = 1 << 16;

    pub fn name(self) -> &'static str {
        ["fiducial", "lh", "bsq", "fnl"][self as usize]
    }

    pub fn cosmologies(self, count: usize, stream: Stream) -> Vec<Cosmology> {
        let strata = |dimension: u64| {
            let mut centres: Vec<f64> = (0..count)
                .map(|i| (i as f64 + 0.5) / count as f64)
                .collect();
            centres.shuffle(&mut stream.at(dimension).rng());
            centres
        };
        let hypercube = [0, 1, 2, 3, 4].map(strata);
        let within = |[m, b, h, n, s]: [f64; 5], baryon_width: f64| Cosmology {
            omega_m: 0.1 + 0.4 * m,
            omega_b: 0.05 + baryon_width * (b - 0.5),
            h: 0.5 + 0.4 * h,
            n_s: 0.8 + 0.4 * n,
            sigma_8: 0.6 + 0.4 * s,
            f_nl: 0.0,
        };
        let cosmology = |i: usize| match self {
            Self::Fiducial => Cosmology::FIDUCIAL,
            Self::Lh => within(hypercube.each_ref().map(|axis| axis[i]), 0.04),
            Self::Bsq => within(
                [0, 1, 2, 3, 4]
                    .map(|axis| sobol_burley::sample(i as u32, axis, stream.key()).into()),
                0.06,
            ),
            Self::Fnl => Cosmology {
                f_nl: 600.0 * (hypercube[0][i] - 0.5),
                ..Cosmology::FIDUCIAL
            },
        };
        (0..count).map(cosmology).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_varied_parameter_visits_each_stratum_once() {
        let lh = [
            (0, 0.1, 0.5),
            (1, 0.03, 0.07),
            (2, 0.5, 0.9),
            (3, 0.8, 1.2),
            (4, 0.6, 1.0),
        ];
        let bsq = [lh[0], (1, 0.02, 0.08), lh[2], lh[3], lh[4]];
        for (suite, ranges) in [
            (Suite::Lh, &lh[..]),
            (Suite::Bsq, &bsq),
            (Suite::Fnl, &[(5, -300.0, 300.0)]),
        ] {
            let cosmologies = suite.cosmologies(16, Stream::new(4));
            for &(parameter, low, high) in ranges {
                let stratum =
                    |c: &Cosmology| (16.0 * (c.values()[parameter] - low) / (high - low)) as usize;
                let mut strata: Vec<usize> = cosmologies.iter().map(stratum).collect();
                strata.sort();
                assert_eq!(
                    strata,
                    (0..16).collect::<Vec<_>>(),
                    "{suite:?}, parameter {parameter}"
                );
            }
        }
    }
}
