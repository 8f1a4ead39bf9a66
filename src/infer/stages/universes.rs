//! Draws each sample's cosmology, and the scaling that goes with it.
//!
//! Where linear theory describes the training boxes, the cosmology comes first, from its posterior.
//! Otherwise, and in the fits of earlier releases, the growth comes first, from its regression, and
//! fixes Ω_m.

use anyhow::Result;

use super::bands::{BandCalibration, Bands};
use super::scaling::{GrowthTable, Scaling};
use super::summary::BoxSummary;
use super::theory::{Theory, UNCALIBRATED_GROWTH_ERROR};
use super::{Gaussian, Physics};
use crate::cosmology::{
    BandLikelihood, Cosmology, CosmologyPosterior, Evidence, Expectation, OMEGA_M_RANGE,
    ParameterRanges, Parameters,
};
use crate::infer::likeness::{check_best_fit, check_known};
use crate::runtime::random::{Stream, normal_values};

/// A growth may imply an Ω_m this many times outside the built-in spectrum's range before it is
/// taken to be of biased tracers, or of a start at another redshift, and to say nothing of Ω_m.
const OMEGA_M_MARGIN: f64 = 1.25;
/// The posterior that follows from a regressed growth is summed up by this many draws.
const SUMMARY_DRAWS: u64 = 256;

/// The universes that an observation allows.
pub(super) struct Universes {
    source: Source,
    /// This is the error of a scaling, beyond what the cosmology explains.
    scatter: Scaling,
    /// This is what the field alone says, whatever else is known of the box.
    pub from_field: Option<CosmologyPosterior>,
}

pub(super) struct Universe {
    pub scaling: Scaling,
    pub cosmology: Option<Cosmology>,
}

enum Source {
    Cosmologies {
        posterior: CosmologyPosterior,
        scaling: Box<dyn Fn(Cosmology) -> Scaling + Send + Sync>,
    },
    Regression {
        centre: Scaling,
        matcher: Option<GrowthMatcher>,
    },
}

/// What one box's reconstruction offers to tell its cosmology by.
pub(super) struct Measured<'a> {
    pub gaussian: &'a Gaussian,
    pub summary: BoxSummary,
    /// The field's window differs from the model's by at least this many orders.
    pub window_doubt: f64,
    pub known: Parameters,
    /// Whether to refuse a spectrum that no cosmology of the training range has.
    pub is_checked: bool,
}

impl Measured<'_> {
    fn bands(&self, physics: &Physics) -> Bands {
        let lattice = self.gaussian.mean.lattice();
        Bands::new(
            physics.training_side(),
            lattice,
            physics.setting.target_scheme,
        )
    }

    /// Gives the posterior with the known parameters held fixed, given the one `from_field` alone.
    fn with_known(
        &self,
        from_field: &CosmologyPosterior,
        evidence: Evidence,
    ) -> Result<CosmologyPosterior> {
        if self.known.is_empty() {
            return Ok(from_field.clone());
        }
        let posterior = CosmologyPosterior::infer(&Evidence {
            ranges: evidence.ranges.pinned(self.known),
            ..evidence
        })?;
        if self.is_checked {
            // The errors are larger where no cosmology fits well, and where the filters
            // extrapolate.
            let misfit = from_field.least_chi_squared() / evidence.bands.count() as f64;
            let error_ratio = misfit.max(1.0) * self.summary.extrapolation();
            check_known(self.known, &posterior, from_field, error_ratio)?;
        }
        // The ranges stop where the built-in spectrum does, and a known cosmology may lie beyond.
        Ok(match self.known.whole() {
            Ok(cosmology) => CosmologyPosterior::of(vec![cosmology]),
            Err(_) => posterior,
        })
    }
}

impl Universes {
    /// Gives the scalings of a regression, with no cosmologies.
    pub fn regressed(centre: Scaling, scatter: Scaling) -> Self {
        Self {
            source: Source::Regression {
                centre,
                matcher: None,
            },
            scatter,
            from_field: None,
        }
    }

    pub fn by_theory(physics: &Physics, theory: &Theory, measured: &Measured) -> Result<Self> {
        let bands = measured.bands(physics);
        let powers = bands.power(&measured.gaussian.expected_power())?;
        let table = physics.growth_table().clone();
        let summary = measured.summary;
        let evidence = Evidence {
            ranges: theory.ranges,
            bands: &theory
                .bands
                .with_window_doubt(&bands, measured.window_doubt)
                .likelihood(&bands, &powers)?,
            expect: &|cosmology| theory.expectation(cosmology, summary, &table),
        };
        let from_field = CosmologyPosterior::infer(&evidence)?;
        let best_fit = check_best_fit(from_field.least_chi_squared(), powers.len());
        let is_fit_good = best_fit.is_ok();
        if measured.is_checked {
            best_fit?;
        }
        let posterior = measured.with_known(&from_field, evidence)?;

        let own_theory = theory.clone();
        let scaling = Box::new(move |cosmology| own_theory.scaling(cosmology, summary, &table));
        Ok(Self {
            source: Source::Cosmologies { posterior, scaling },
            scatter: theory.scatter(summary),
            from_field: is_fit_good.then_some(from_field),
        })
    }

    /// Gives the scalings of a regression, each with a cosmology that has its growth.
    pub fn by_growth(
        physics: &Physics,
        centre: Scaling,
        scatter: Scaling,
        measured: &Measured,
    ) -> Result<Self> {
        let mut universes = Self::regressed(centre, scatter);
        let table = physics.growth_table().clone();
        let plausible =
            OMEGA_M_RANGE.start() / OMEGA_M_MARGIN..OMEGA_M_RANGE.end() * OMEGA_M_MARGIN;
        if !plausible.contains(&table.omega_m(centre.log_growth)) {
            return Ok(universes);
        }

        let bands = measured.bands(physics);
        let powers = bands.power(&measured.gaussian.expected_power())?;
        let likelihood = BandCalibration::assumed(&bands).likelihood(&bands, &powers)?;
        let evidence = Evidence {
            ranges: ParameterRanges::QUIJOTE_SHAPES,
            bands: &likelihood,
            expect: &|cosmology| Expectation {
                log_gain: table.log_gain(cosmology.omega_m, table.log_growth(cosmology.omega_m)),
                chi_squared: 0.0,
            },
        };
        let shapes = CosmologyPosterior::infer(&evidence)?;
        let posterior = measured.with_known(&shapes, evidence)?;

        let mut matcher = GrowthMatcher {
            shapes,
            likelihood,
            table: table.clone(),
        };
        let mut drawn = Vec::new();
        for number in 0..SUMMARY_DRAWS {
            let scaling = universes.scattered(centre, Stream::new(number));
            drawn.push(matcher.cosmology(scaling.log_growth)?);
        }
        universes.from_field = Some(CosmologyPosterior::of(drawn));

        if measured.known.omega_m.is_some() {
            let scaling = Box::new(move |cosmology: Cosmology| Scaling {
                log_growth: table.log_growth(cosmology.omega_m),
                ..centre
            });
            universes.source = Source::Cosmologies { posterior, scaling };
            universes.scatter.log_growth = UNCALIBRATED_GROWTH_ERROR;
        } else {
            matcher.shapes = posterior;
            universes.source = Source::Regression {
                centre,
                matcher: Some(matcher),
            };
        }
        Ok(universes)
    }

    /// Draws the universe of the sample that has this `stream`.
    pub fn draw(&self, stream: Stream) -> Result<Universe> {
        match &self.source {
            Source::Cosmologies { posterior, scaling } => {
                let cosmology = posterior.draw(stream.named("cosmology"));
                Ok(Universe {
                    scaling: self.scattered(scaling(cosmology), stream),
                    cosmology: Some(cosmology),
                })
            }
            Source::Regression { centre, matcher } => {
                let scaling = self.scattered(*centre, stream);
                let cosmology = match matcher {
                    Some(matcher) => Some(matcher.cosmology(scaling.log_growth)?),
                    None => None,
                };
                Ok(Universe { scaling, cosmology })
            }
        }
    }

    fn scattered(&self, centre: Scaling, stream: Stream) -> Scaling {
        let normal = |name: &str| f64::from(normal_values(stream.named(name), 1)[0]);
        Scaling {
            log_growth: centre.log_growth + self.scatter.log_growth * normal("growth"),
            anisotropy: centre.anisotropy + self.scatter.anisotropy * normal("anisotropy"),
        }
    }
}

/// Finds a cosmology that has a given growth, and the observed spectrum.
struct GrowthMatcher {
    shapes: CosmologyPosterior,
    likelihood: BandLikelihood,
    table: GrowthTable,
}

impl GrowthMatcher {
    fn cosmology(&self, log_growth: f64) -> Result<Cosmology> {
        let omega_m = Cosmology::nearest_built_in_omega_m(self.table.omega_m(log_growth));
        let nearest = self.shapes.nearest(omega_m);
        let moved = Cosmology { omega_m, ..nearest };

        // σ₈ moves with Ω_m, so that the amplitude still suits the bands.
        let best_sigma_8 = |cosmology: Cosmology, log_growth: f64| {
            let log_gain = self.table.log_gain(cosmology.omega_m, log_growth);
            anyhow::Ok(self.likelihood.misfit(cosmology)?.best_sigma_8(log_gain))
        };
        let before = best_sigma_8(nearest, self.table.log_growth(nearest.omega_m))?;
        Ok(Cosmology {
            sigma_8: nearest.sigma_8 * best_sigma_8(moved, log_growth)? / before,
            ..moved
        })
    }
}
