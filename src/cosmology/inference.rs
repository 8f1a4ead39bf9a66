//! The posterior of the cosmological parameters, given a box's linear spectrum in bands.
//!
//! The prior is flat within each parameter's range. The posterior is narrow and slanted, so it is
//! found by adaptive importance sampling: each round draws from a Gaussian fitted to the rounds
//! before, and every draw is weighed against the mixture of all the rounds (Cornuet et al. 2012).

use anyhow::{Context, Result, ensure};
use nalgebra::{DMatrix, DVector};
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::ranges::SIGMA_8;
use super::{BandLikelihood, Cosmology, ParameterRanges};
use crate::runtime::random::Stream;

/// The first round covers the prior, and the later ones close in on the posterior.
const FIRST_ROUND: usize = 512;
const LATER_ROUND: usize = 256;
const MAX_ROUNDS: usize = 16;
/// The weighted draws must be worth this many independent ones. That fixes an interval's ends to
/// about a tenth of σ.
const ENOUGH_DRAWS: f64 = 200.0;
/// Weights are flattened until they are worth this many draws, before a Gaussian is fitted to them.
const DRAWS_TO_FIT: f64 = 40.0;
/// That Gaussian's variance is widened by this factor, so that it covers the tails.
const WIDENING: f64 = 1.5;
/// The first round lets ln σ₈ lie this many σ on either side of the value that suits each shape.
const AMPLITUDE_SIGMAS: f64 = 4.0;
/// The prior of σ₈ falls off over this share beyond its range, as a box may lie a little outside.
const SIGMA_8_SOFTNESS: f64 = 0.015;
/// The posterior is kept as this many cosmologies of equal weight.
const KEPT: usize = 512;
/// Ω_m, Ω_b, h and n_s set the spectrum's shape. They come first in [`Cosmology::NAMES`].
const SHAPE_PARAMETERS: usize = 4;

/// What is known of one box.
pub struct Evidence<'a> {
    pub ranges: ParameterRanges,
    pub bands: &'a BandLikelihood,
    /// Says what else a cosmology predicts.
    pub expect: &'a (dyn Fn(Cosmology) -> Expectation + Sync),
}

/// What a cosmology predicts of a box, beside its linear spectrum today.
#[derive(Clone, Copy, Default)]
pub struct Expectation {
    /// This is the logarithm of the measured power over the linear power today.
    pub log_gain: f64,
    /// This is the χ² of any measurements other than the bands.
    pub chi_squared: f64,
}

#[derive(Clone, Debug)]
pub struct CosmologyPosterior {
    /// These are equally likely, and in order of Ω_m.
    cosmologies: Vec<Cosmology>,
    least_chi_squared: f64,
}

/// A parameter's median, and the ends of its central 68% interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl CosmologyPosterior {
    pub fn infer(evidence: &Evidence) -> Result<Self> {
        let space = Space::of(evidence);
        if space.dimensions() == 0 {
            let only = space.draw_at(DVector::zeros(0))?;
            return Ok(Self::resampled(&[only], &[1.0]));
        }
        let mut proposals = vec![Proposal::Cube];
        let mut draws = space.evaluate(cube_points(space.dimensions()))?;
        ensure!(
            draws.iter().all(|draw| draw.log_posterior.is_finite()),
            "no cosmology has a spectrum like this one"
        );
        let mut log_weights = log_weights_of(&draws, &proposals);

        for round in 1..MAX_ROUNDS {
            if effective_count(&normalised(&log_weights, 1.0)) >= ENOUGH_DRAWS {
                break;
            }
            let gaussian = Normal::fitted(&draws, &flattened(&log_weights))?;
            draws.extend(space.evaluate(gaussian.points(Stream::new(round as u64)))?);
            proposals.push(Proposal::Normal(gaussian));
            log_weights = log_weights_of(&draws, &proposals);
        }
        Ok(Self::resampled(&draws, &normalised(&log_weights, 1.0)))
    }

    pub fn of(mut cosmologies: Vec<Cosmology>) -> Self {
        cosmologies.sort_by(|a, b| a.omega_m.total_cmp(&b.omega_m));
        Self {
            cosmologies,
            least_chi_squared: 0.0,
        }
    }

    /// Takes the draws at even steps of their cumulative weight.
    fn resampled(draws: &[Draw], weights: &[f64]) -> Self {
        let mut order: Vec<usize> = (0..draws.len()).collect();
        order.sort_by(|&a, &b| (draws[a].cosmology.omega_m).total_cmp(&draws[b].cosmology.omega_m));

        let mut kept = Vec::new();
        let mut cumulative = 0.0;
        for index in order {
            cumulative += weights[index];
            while (kept.len() as f64 + 0.5) < cumulative * KEPT as f64 {
                kept.push(draws[index].cosmology);
            }
        }
        let misfits = draws.iter().map(|draw| draw.chi_squared);
        Self {
            cosmologies: kept,
            least_chi_squared: misfits.fold(f64::MAX, f64::min),
        }
    }

    /// Gives the χ² of the cosmology that fits best, among those that the prior allows.
    pub fn least_chi_squared(&self) -> f64 {
        self.least_chi_squared
    }

    pub fn draw(&self, stream: Stream) -> Cosmology {
        self.cosmologies[stream.rng().random_range(0..self.cosmologies.len())]
    }

    /// Finds a cosmology whose Ω_m is next to this one.
    pub fn nearest(&self, omega_m: f64) -> Cosmology {
        let above = self
            .cosmologies
            .partition_point(|other| other.omega_m < omega_m);
        self.cosmologies[above.min(self.cosmologies.len() - 1)]
    }

    pub fn interval(&self, parameter: impl Fn(&Cosmology) -> f64) -> Interval {
        let mut values: Vec<f64> = self.cosmologies.iter().map(parameter).collect();
        values.sort_by(f64::total_cmp);
        let quantile = |share: f64| values[(share * values.len() as f64) as usize];
        Interval {
            low: quantile(0.1587),
            median: quantile(0.5),
            high: quantile(0.8413),
        }
    }
}

impl Interval {
    /// Gives half the interval's width, which is σ for a Gaussian.
    pub fn half_width(self) -> f64 {
        (self.high - self.low) / 2.0
    }
}

impl std::fmt::Display for Interval {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:.3} ± {:.3}", self.median, self.half_width())
    }
}

/// The coordinates that are sampled: each free shape parameter as a share of its range, and last,
/// if σ₈ is free, its excess over the value that suits the shape. That straightens the posterior.
struct Space<'a> {
    evidence: &'a Evidence<'a>,
    free_shapes: Vec<usize>,
    is_sigma_8_free: bool,
}

struct Draw {
    point: DVector<f64>,
    cosmology: Cosmology,
    chi_squared: f64,
    log_posterior: f64,
}

impl<'a> Space<'a> {
    fn of(evidence: &'a Evidence<'a>) -> Self {
        let is_free = |parameter: &usize| evidence.ranges.width(*parameter) > 0.0;
        Self {
            evidence,
            free_shapes: (0..SHAPE_PARAMETERS).filter(is_free).collect(),
            is_sigma_8_free: is_free(&SIGMA_8),
        }
    }

    fn dimensions(&self) -> usize {
        self.free_shapes.len() + usize::from(self.is_sigma_8_free)
    }

    /// Points outside the prior are left out.
    fn evaluate(&self, mut points: Vec<DVector<f64>>) -> Result<Vec<Draw>> {
        let shapes = self.free_shapes.len();
        points.retain(|point| point.iter().take(shapes).all(|x| (0.0..=1.0).contains(x)));
        points
            .into_par_iter()
            .map(|point| self.draw_at(point))
            .collect()
    }

    fn draw_at(&self, point: DVector<f64>) -> Result<Draw> {
        let Evidence {
            ranges,
            bands,
            expect,
        } = self.evidence;
        let mut values = ranges.lowest().values();
        for (&parameter, share) in self.free_shapes.iter().zip(&point) {
            values[parameter] += share * ranges.width(parameter);
        }
        let mut cosmology = Cosmology::from_unchecked_values(values);
        let misfit = bands.misfit(cosmology)?;

        let mut log_prior = 0.0;
        let mut overshoot = 0.0;
        if self.is_sigma_8_free {
            // The gain hardly depends on σ₈, so a first guess of that will do to find it.
            cosmology.sigma_8 = misfit.best_sigma_8(0.0);
            let best = misfit.best_sigma_8(expect(cosmology).log_gain);
            let reach = AMPLITUDE_SIGMAS * bands.amplitude_error();
            let excess = reach * (2.0 * point[point.len() - 1] - 1.0);
            cosmology.sigma_8 = best * excess.exp();

            let within = ranges.clamp(SIGMA_8, cosmology.sigma_8);
            overshoot = (cosmology.sigma_8 / within).ln() / SIGMA_8_SOFTNESS;
            // A prior that is flat in σ₈ is proportional to σ₈ in its logarithm.
            log_prior = cosmology.sigma_8.ln();
        }

        let expected = expect(cosmology);
        let chi_squared = misfit.chi_squared(cosmology.sigma_8, expected.log_gain)
            + expected.chi_squared
            + overshoot * overshoot;
        Ok(Draw {
            point,
            cosmology,
            chi_squared,
            log_posterior: log_prior - chi_squared / 2.0,
        })
    }
}

/// The distribution that one round was drawn from.
enum Proposal {
    /// This is uniform in the unit cube.
    Cube,
    Normal(Normal),
}

impl Proposal {
    /// Gives the number of the round's draws in a unit volume at this point.
    fn density(&self, point: &DVector<f64>) -> f64 {
        match self {
            Self::Cube if point.iter().all(|x| (0.0..=1.0).contains(x)) => FIRST_ROUND as f64,
            Self::Cube => 0.0,
            Self::Normal(normal) => LATER_ROUND as f64 * normal.density(point),
        }
    }
}

fn cube_points(dimensions: usize) -> Vec<DVector<f64>> {
    let point = |index: usize| {
        DVector::from_fn(dimensions, |axis, _| {
            sobol_burley::sample(index as u32, axis as u32, 0).into()
        })
    };
    (0..FIRST_ROUND).map(point).collect()
}

struct Normal {
    mean: DVector<f64>,
    /// The covariance is this triangle times its transpose.
    root: DMatrix<f64>,
    inverse_root: DMatrix<f64>,
    peak_density: f64,
}

impl Normal {
    fn fitted(draws: &[Draw], weights: &[f64]) -> Result<Self> {
        let dimensions = draws[0].point.len();
        let mut mean = DVector::zeros(dimensions);
        for (draw, &weight) in draws.iter().zip(weights) {
            mean.axpy(weight, &draw.point, 1.0);
        }
        let mut covariance = DMatrix::identity(dimensions, dimensions) * 1e-10;
        for (draw, &weight) in draws.iter().zip(weights) {
            let offset = &draw.point - &mean;
            covariance.ger(WIDENING * weight, &offset, &offset, 1.0);
        }

        let unusable = "no cosmology has a spectrum like this one";
        let root = covariance.cholesky().context(unusable)?.unpack();
        let volume = std::f64::consts::TAU.powf(dimensions as f64 / 2.0) * root.determinant();
        Ok(Self {
            mean,
            inverse_root: root.clone().try_inverse().context(unusable)?,
            root,
            peak_density: volume.recip(),
        })
    }

    fn points(&self, stream: Stream) -> Vec<DVector<f64>> {
        let mut rng = stream.rng();
        let mut points = Vec::new();
        for _ in 0..LATER_ROUND {
            let white = DVector::from_fn(self.mean.len(), |_, _| rng.sample(StandardNormal));
            points.push(&self.mean + &self.root * white);
        }
        points
    }

    fn density(&self, point: &DVector<f64>) -> f64 {
        let white = &self.inverse_root * (point - &self.mean);
        self.peak_density * (-white.norm_squared() / 2.0).exp()
    }
}

fn log_weights_of(draws: &[Draw], proposals: &[Proposal]) -> Vec<f64> {
    let log_weight = |draw: &Draw| {
        let densities = proposals.iter().map(|round| round.density(&draw.point));
        draw.log_posterior - densities.sum::<f64>().ln()
    };
    draws.par_iter().map(log_weight).collect()
}

/// Raises the weights to this `power`, and scales them to a sum of 1.
fn normalised(log_weights: &[f64], power: f64) -> Vec<f64> {
    let greatest = log_weights.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<f64> = log_weights
        .iter()
        .map(|log_weight| (power * (log_weight - greatest)).exp())
        .collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

/// Gives the number of independent draws that these weights are worth.
fn effective_count(weights: &[f64]) -> f64 {
    weights.iter().map(|w| w * w).sum::<f64>().recip()
}

/// Flattens the weights no more than it takes to fit a Gaussian to them.
fn flattened(log_weights: &[f64]) -> Vec<f64> {
    let mut power = 1.0;
    loop {
        let weights = normalised(log_weights, power);
        if effective_count(&weights) >= DRAWS_TO_FIT || power < 1e-9 {
            return weights;
        }
        power *= 0.7;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cosmology::{LinearSpectrum, Parameters};

    /// Gives the fiducial spectrum in 20 bands, each with this error in ln P.
    fn fiducial_bands(error: f64) -> (Vec<f64>, BandLikelihood) {
        let k: Vec<f64> = (1..=20).map(|band| 0.01 * f64::from(band)).collect();
        let spectrum = LinearSpectrum::new(Cosmology::FIDUCIAL, None).unwrap();
        let log_powers = k.iter().map(|&k| spectrum.power(k).ln()).collect();
        let covariance = DMatrix::identity(20, 20) * error.powi(2);
        (
            k.clone(),
            BandLikelihood::new(k, log_powers, covariance).unwrap(),
        )
    }

    fn posterior(ranges: ParameterRanges, bands: &BandLikelihood) -> CosmologyPosterior {
        let expect = &|_| Expectation::default();
        let evidence = Evidence {
            ranges,
            bands,
            expect,
        };
        CosmologyPosterior::infer(&evidence).unwrap()
    }

    /// With the rest known, n_s is the slope of a line through ln P, whose error is
    /// σ/√Σ(ln k − mean)².
    #[test]
    fn the_spectral_index_has_the_error_of_a_straight_lines_slope() {
        let (k, bands) = fiducial_bands(0.05);
        let known = Parameters {
            n_s: None,
            sigma_8: None,
            ..Cosmology::FIDUCIAL.into()
        };
        let found = posterior(ParameterRanges::QUIJOTE_SHAPES.pinned(known), &bands);

        let log_k = DVector::from_iterator(k.len(), k.iter().map(|k| k.ln()));
        let exact = 0.05 / (log_k.variance() * k.len() as f64).sqrt();
        let n_s = found.interval(|cosmology| cosmology.n_s);
        assert!((n_s.half_width() / exact - 1.0).abs() < 0.12, "{n_s:?}");
        assert!((n_s.median - Cosmology::FIDUCIAL.n_s).abs() < 0.2 * exact);
    }

    #[test]
    fn a_very_narrow_posterior_is_found() {
        let (_, bands) = fiducial_bands(0.001);
        let found = posterior(ParameterRanges::QUIJOTE_SHAPES, &bands);
        let omega_m = found.interval(|cosmology| cosmology.omega_m);
        assert!(omega_m.half_width() < 0.002, "{omega_m:?}");
        assert!((omega_m.median - Cosmology::FIDUCIAL.omega_m).abs() < omega_m.half_width());
    }
}
