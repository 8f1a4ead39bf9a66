//! One observation's reconstructions under the Gaussian [`Prior`].
//!
//! With R the galaxies' response, each cell's inverse noise w and δ = S^½ ξ, the Wiener filter solves
//! (1 + S^½ Rᵀ w R S^½) ξ = S^½ Rᵀ w y, by conjugate gradients. Its error on a simulated δ is a draw of its error on
//! the real one (Hoffman and Ribak 1991).

use rayon::prelude::*;

use super::Prior;
use super::geometry::{Geometry, per_mode};
use super::shells::Shells;
use crate::grid::{boxcar, mean_of, tabulate};
use crate::kernels::fft::{Complex32, Modes};
use crate::observe::survey::{Matter, Observed, Quantity};
use crate::runtime::random::Stream;

/// Iterations end when one lowers χ² by less than this for each cell of the mask.
const TOLERANCE: f64 = 1e-6;
const MAX_ITERATIONS: usize = 300;
const KAISER_ITERATIONS: usize = 8;
const EDGE_NOISE: f32 = 5.0;

pub struct Linear<'a> {
    pub(super) prior: &'a Prior,
    pub(super) observed: &'a Observed,
    pub(super) geometry: Geometry,
    /// Each cell's inverse noise, taking what is beyond Poisson's as white.
    pub(super) weights: Vec<f32>,
}

impl<'a> Linear<'a> {
    pub fn new(prior: &'a Prior, observed: &'a Observed) -> Self {
        let (grid, expected) = (observed.survey.frame.grid, &observed.expected);
        let (floor, edge) = (
            mean_of(&prior.extra_noise.0[1..=grid / 4], |noise| noise) as f32,
            edge_noise(prior, observed),
        );
        let weights = tabulate(grid, |cell| {
            expected[cell] / (1.0 + (floor + edge[cell]) * expected[cell])
        });
        Self {
            prior,
            observed,
            geometry: Geometry::new(&observed.survey),
            weights,
        }
    }

    pub(super) fn grid(&self) -> usize {
        self.geometry.frame.grid
    }

    /// The baseline: δ solves b δ + K δ = y in the mask and is zero outside, and v is linear theory's.
    pub fn kaiser(&self, quantities: &[Quantity]) -> Matter {
        let (
            Self {
                prior,
                geometry,
                observed,
                ..
            },
            mut delta,
        ) = (self, vec![0.0; self.geometry.frame.cells()]);
        for _ in 0..KAISER_ITERATIONS {
            let [biased, kaiser] = prior.galaxy_terms(geometry, [&geometry.fft.forward(&delta); 2]);
            // K's eigenvalues lie from 0 to f < 1, so these steps converge.
            let step = |cell: usize| observed.mask[cell] / (geometry.at(&prior.bias, cell) + 0.5);
            delta = tabulate(self.grid(), |cell| {
                delta[cell] + step(cell) * (observed.contrast(cell) - biased[cell] - kaiser[cell])
            });
        }
        let velocity = quantities
            .contains(&Quantity::Velocity)
            .then(|| geometry.velocity(&geometry.ungrown(&delta)).concat());
        let fields = [
            (Quantity::Density, Some(delta)),
            (Quantity::Velocity, velocity),
        ];
        Matter(
            fields
                .into_iter()
                .filter(|(own, _)| quantities.contains(own))
                .filter_map(|(own, values)| Some((own, values?)))
                .collect(),
        )
    }

    /// The Wiener filter's δ.
    pub fn mean(&self) -> Vec<f32> {
        self.geometry
            .fft
            .inverse(&self.filter(|cell| self.observed.contrast(cell)))
    }

    /// The fields that go with a δ.
    pub fn matter(&self, delta: Vec<f32>, quantities: &[Quantity]) -> Matter {
        let ungrown = self.geometry.ungrown(&delta);
        let derived = quantities
            .iter()
            .filter(|&&quantity| quantity != Quantity::Density);
        let derived = derived.map(|&quantity| {
            (
                quantity,
                self.prior
                    .derive(&self.geometry, &ungrown, quantity)
                    .concat(),
            )
        });
        Matter(
            derived
                .chain(
                    quantities
                        .contains(&Quantity::Density)
                        .then_some((Quantity::Density, delta)),
                )
                .collect(),
        )
    }

    /// A draw of δ less [`Self::mean`]. It depends on the survey, but not on its galaxies.
    pub(super) fn error(&self, stream: Stream) -> Vec<f32> {
        let (
            Self {
                prior, geometry, ..
            },
            fft,
        ) = (self, &self.geometry.fft);
        let delta = prior.density.draw(fft, stream.named("density"));
        let poisson =
            fft.inverse(&Shells::from_fn(self.grid(), |_| 1.0).draw(fft, stream.named("poisson")));
        let (extra, signal) = (
            fft.inverse(&prior.extra_noise.draw(fft, stream.named("extra"))),
            prior.galaxies(geometry, &delta),
        );
        let (expected, edge) = (&self.observed.expected, edge_noise(prior, self.observed));
        let found = self.filter(|cell| {
            signal[cell]
                + extra[cell]
                + poisson[cell] * (1.0 / expected[cell].max(1e-12) + edge[cell]).sqrt()
        });
        fft.inverse_of(|i| delta.values()[i] - found.values()[i])
    }

    /// About σ of that error in each cell: what it would be if the whole box were sampled as that cell is.
    pub(super) fn error_scale(&self) -> Vec<f32> {
        const STEPS_PER_E_FOLD: f32 = 8.0;
        const LEAST_LOG: f32 = -8.0;
        let (grid, response, shares) = (
            self.grid(),
            response(self.prior),
            Shells::shares(self.grid()),
        );
        let sigma = |step: usize| {
            let weight = (LEAST_LOG + step as f32 / STEPS_PER_E_FOLD).exp();
            let variance =
                |(share, power): (&f32, &f32)| share * power / (1.0 + response * weight * power);
            shares
                .0
                .iter()
                .zip(&self.prior.density.0)
                .map(variance)
                .sum::<f32>()
                .sqrt()
        };
        let table: Vec<f32> = (0..=u8::MAX.into()).map(sigma).collect();
        tabulate(grid, |cell| {
            table[usize::from(
                ((self.weights[cell].ln() - LEAST_LOG) * STEPS_PER_E_FOLD).round() as u8,
            )]
        })
    }

    fn filter(&self, contrast: impl Fn(usize) -> f32 + Sync + Send) -> Modes {
        let (
            Self {
                prior, geometry, ..
            },
            grid,
        ) = (self, self.grid());
        let (weights, amplitude) = (
            &self.weights,
            per_mode(grid, |n| prior.density.at(n).sqrt()),
        );
        let scaled = |modes: &Modes, gains: &[f32]| {
            Modes::from_fn(grid, |_, i| modes.values()[i] * gains[i])
        };
        let gains = prior
            .response
            .each_ref()
            .map(|response| per_mode(grid, |n| prior.density.at(n).sqrt() * response.at(n)));
        let (cells, mean_weight) = (weights.len() as f64, mean_of(weights, |weight| weight));
        // S^½ Rᵀ w, where w ignores a constant.
        let project = |mut values: Vec<f32>| {
            (&mut values, weights)
                .into_par_iter()
                .for_each(|(value, weight)| *value *= weight);
            let constant = (mean_of(&values, |value| value) / mean_weight) as f32;
            (&mut values, weights)
                .into_par_iter()
                .for_each(|(value, weight)| *value -= weight * constant);
            let biased = geometry
                .fft
                .forward_of(|cell| geometry.at(&prior.bias, cell) * values[cell]);
            let mut modes = geometry.kaiser_transposed(&values);
            modes.update(|_, i, mode| {
                *mode = biased.values()[i] * gains[0][i] + *mode * gains[1][i]
            });
            modes
        };
        let typical = response(self.prior) * mean_of(weights, f64::sqrt).powi(2) as f32;
        let preconditioner: Vec<f32> = amplitude
            .iter()
            .map(|amplitude| 1.0 / (1.0 + typical * amplitude * amplitude))
            .collect();
        let enough = TOLERANCE * mean_of(&self.observed.mask, |mask| mask) * cells;

        let (mut solution, mut residual) = (Modes::zeros(grid), project(tabulate(grid, contrast)));
        let mut direction = scaled(&residual, &preconditioner);
        let mut size = dot(&residual, &direction);
        for _ in 0..MAX_ITERATIONS {
            let filtered = gains.each_ref().map(|gains| scaled(&direction, gains));
            let [mut signal, kaiser] = prior.galaxy_terms(geometry, filtered.each_ref());
            (&mut signal, kaiser)
                .into_par_iter()
                .for_each(|(signal, kaiser)| *signal += kaiser);
            let mut image = project(signal);
            image.update(|_, i, mode| *mode += direction.values()[i]);
            let step = size / dot(&direction, &image).max(f64::MIN_POSITIVE);
            solution.update(|_, i, mode| *mode += direction.values()[i] * step as f32);
            if step * size < enough {
                break;
            }
            residual.update(|_, i, mode| *mode -= image.values()[i] * step as f32);
            let steepest = scaled(&residual, &preconditioner);
            let last_size = std::mem::replace(&mut size, dot(&residual, &steepest));
            direction.update(|_, i, mode| {
                *mode = steepest.values()[i] + *mode * (size / last_size) as f32
            });
        }
        scaled(&solution, &amplitude)
    }
}

/// A typical R², with f μ² as a quarter.
fn response(prior: &Prior) -> f32 {
    (prior.mean_bias() as f32 + 0.25).powi(2)
}

/// A cell that the survey only partly fills sees the δ of one side. The noise that this adds is measured on mocks
/// to go as the cube of the empty share, in units where Poisson's is one over the expected count.
fn edge_noise(prior: &Prior, observed: &Observed) -> Vec<f32> {
    let (frame, scale) = (
        &observed.survey.frame,
        EDGE_NOISE * response(prior) * prior.density_sigma.powi(2),
    );
    let mut inside = observed.mask.clone();
    boxcar(&mut inside, frame.grid, 3);
    tabulate(frame.grid, |cell| {
        if inside[cell] > 0.99 || observed.expected[cell] == 0.0 {
            return 0.0;
        }
        let [xs, ys, zs] = frame
            .indices(cell)
            .map(|i| i.saturating_sub(1)..(i + 2).min(frame.grid));
        let rows = xs.flat_map(|x| ys.clone().map(move |y| (x * frame.grid + y) * frame.grid));
        let fullest = rows
            .flat_map(|row| &observed.expected[row..][zs.clone()])
            .fold(0.0, |most, count| count.max(most));
        scale * (1.0 - observed.expected[cell] / fullest).powi(3)
    })
}

/// Of the two real fields. A stored mode stands for its conjugate too, except where that is stored itself.
fn dot(a: &Modes, b: &Modes) -> f64 {
    let (grid, half) = (a.grid(), a.grid() / 2 + 1);
    let row = |(a, b): (&[Complex32], &[Complex32])| {
        let product = |z: usize| f64::from(a[z].re * b[z].re + a[z].im * b[z].im);
        2.0 * (0..half).map(product).sum::<f64>()
            - product(0)
            - if grid.is_multiple_of(2) {
                product(half - 1)
            } else {
                0.0
            }
    };
    let rows: Vec<f64> = a
        .values()
        .par_chunks(half)
        .zip(b.values().par_chunks(half))
        .map(row)
        .collect();
    rows.iter().sum::<f64>() / grid.pow(3) as f64
}
