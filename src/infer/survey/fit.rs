//! Measures the [`Prior`] on mocks, in three passes, each of which needs the one before.

use anyhow::Result;

use super::Prior;
use super::geometry::{Geometry, LAYERS};
use super::prior::{fine_part, smoothing_gain};
use super::shells::{MeanSpectrum, Shells, along_wave};
use crate::cosmology::interpolate;
use crate::grid::{boxcar, mean_of, tabulate};
use crate::kernels::fft::Modes;
use crate::observe::survey::{Matter, Observed, Quantity};
use crate::runtime::progress::Progress;

/// Steps in depth at which the bias is measured.
const BIAS_BINS: usize = 8;
/// No cell counts for more than this many galaxies' worth.
const MOST_WEIGHT: f32 = 10.0;
/// Enough to fix these few hundred numbers.
const CELLS: usize = 1 << 24;
/// The shells that share one response, since each has few modes. The first is left out, as the mean leaks into it.
const LARGE_SCALES: std::ops::Range<usize> = 2..9;

type Mock = Result<(Observed, Matter)>;

impl Prior {
    /// `read` gives each of `count` mocks of one survey.
    pub fn fit(
        count: usize,
        read: impl Fn(usize) -> Mock,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let geometry = Geometry::new(&read(0)?.0.survey);
        let (count, mut prior) = (
            count.min(CELLS.div_ceil(geometry.frame.cells())),
            Self::default(),
        );
        progress.begin("fitting the linear model", 0, 3 * count);
        let mocks = || (0..count).map(&read).inspect(|_| progress.advance(1));
        prior.fit_signals(&geometry, mocks())?;
        prior.fit_response(&geometry, mocks())?;
        prior.fit_remainders(&geometry, mocks())?;
        prior.check(geometry.frame.grid).map(|()| prior)
    }

    fn fit_signals(
        &mut self,
        geometry: &Geometry,
        mocks: impl ExactSizeIterator<Item = Mock>,
    ) -> Result<()> {
        let (Geometry { fft, frame, .. }, grid, count) =
            (geometry, geometry.frame.grid, mocks.len() as f64);
        let (mut density, mut velocity, mut initial): (
            MeanSpectrum,
            [MeanSpectrum; 2],
            [MeanSpectrum; 2],
        ) = Default::default();
        let (mut bias_sums, [mut inside, mut throughout, mut speed, mut bulk]) =
            ([[0.0; 2]; BIAS_BINS], [0.0; 4]);
        for mock in mocks {
            let (observed, truth) = mock?;
            let (delta, mask, window) = (
                &truth.0[&Quantity::Density],
                &observed.mask,
                Window::of_mask(geometry, &observed),
            );
            add_bias_sums(
                &mut bias_sums,
                &Window::of_galaxies(geometry, &observed),
                &observed,
                delta,
            );
            let modes = fft.forward(delta);
            density.add(&modes, &modes, 1.0);
            drop(modes);
            (inside, throughout) = (
                inside + mean_square_in(mask, delta),
                throughout + mean_of(delta, |x| x * x),
            );
            let ungrown = geometry.ungrown(delta);
            for (component, linear) in truth.0[&Quantity::Velocity]
                .chunks(frame.cells())
                .zip(geometry.velocity(&ungrown))
            {
                window.regress(
                    &mut velocity,
                    &fine_part(geometry, component),
                    &fine_part(geometry, &linear),
                );
                speed += mean_square_in(mask, component) / 3.0 / count;
                bulk += mean_of(component, |v| v).powi(2) / 3.0 / count;
            }
            truth
                .get(Quantity::Initial)
                .into_iter()
                .for_each(|start| window.regress(&mut initial, start, &fft.inverse(&ungrown)));
        }

        // A thin bin leans on the mean of all.
        let [all_seen, all_real] =
            [0, 1].map(|term| 0.02 * bias_sums.iter().map(|sums| sums[term]).sum::<f64>());
        let point = |(bin, [seen, real]): (usize, [f64; 2])| {
            (
                (bin as f64 + 0.5) / BIAS_BINS as f64,
                (seen + all_seen) / (real + all_real),
            )
        };
        let biases: Vec<_> = bias_sums.into_iter().enumerate().map(point).collect();
        let depth = |layer: usize| {
            ((layer as f64 + 0.5) / LAYERS as f64).clamp(biases[0].0, biases[BIAS_BINS - 1].0)
        };
        self.bias = (0..LAYERS)
            .map(|layer| interpolate(&biases, depth(layer)) as f32)
            .collect();
        self.density = Shells::from_fn(grid, |shell| {
            if shell == 0 {
                0.0
            } else {
                density.at(shell) * inside / throughout
            }
        });
        let ratio = |[cross, auto]: &[MeanSpectrum; 2], shell| {
            cross.at(shell) / auto.at(shell).max(f64::MIN_POSITIVE)
        };
        // Large scales obey linear theory, and have been filtered out of the measurement.
        let trust = |shell: usize| (1.0 - smoothing_gain(frame, shell)).powi(2);
        self.velocity.gain = Shells::from_fn(grid, |shell| {
            1.0 + (ratio(&velocity, shell) - 1.0) * trust(shell)
        });
        self.initial.gain = Shells::from_fn(grid, |shell| ratio(&initial, shell));
        self.density_sigma = (inside / count).sqrt() as f32;
        self.displacement_sigma = speed.sqrt() as f32 / geometry.speed[LAYERS / 2];
        self.bulk_flow = bulk.sqrt() as f32;
        Ok(())
    }

    /// Regresses y on b δ and K δ, shell by shell.
    fn fit_response(
        &mut self,
        geometry: &Geometry,
        mocks: impl Iterator<Item = Mock>,
    ) -> Result<()> {
        const PAIRS: [[usize; 2]; 5] = [[0, 0], [0, 1], [1, 1], [2, 0], [2, 1]];
        let (grid, mut spectra) = (geometry.frame.grid, <[MeanSpectrum; 5]>::default());
        for mock in mocks {
            let (observed, truth) = mock?;
            let (window, delta) = (
                Window::of_galaxies(geometry, &observed),
                geometry.fft.forward(&truth.0[&Quantity::Density]),
            );
            let [biased, kaiser] = self.galaxy_terms(geometry, [&delta; 2]);
            let modes = [
                biased,
                kaiser,
                tabulate(grid, |cell| observed.contrast(cell)),
            ]
            .map(|values| window.modes(&values));
            spectra
                .iter_mut()
                .zip(PAIRS)
                .for_each(|(spectrum, [a, b])| {
                    spectrum.add(&modes[a], &modes[b], window.mean_square)
                });
        }
        let solve = |shell: usize| {
            let pooled = if shell < LARGE_SCALES.end {
                LARGE_SCALES
            } else {
                shell..shell + 1
            };
            let [bb, bk, kk, yb, yk] = spectra
                .each_ref()
                .map(|spectrum| spectrum.over(pooled.clone()));
            // In the cube's corners the two terms are nearly one, and this keeps their weights finite.
            let kk = kk + 1e-4 * bb;
            [yb * kk - yk * bk, yk * bb - yb * bk]
                .map(|numerator| numerator / (bb * kk - bk * bk).max(f64::MIN_POSITIVE))
        };
        // The bias is to be that of large scales, with K as theory has it.
        let [bb, bk, _, yb, _] = spectra
            .each_ref()
            .map(|spectrum| spectrum.over(LARGE_SCALES));
        let scale = (yb - bk) / bb;
        self.bias.iter_mut().for_each(|bias| *bias *= scale as f32);
        self.response = [(0, scale), (1, 1.0)]
            .map(|(term, scale)| Shells::from_fn(grid, |shell| solve(shell)[term] / scale));
        Ok(())
    }

    fn fit_remainders(
        &mut self,
        geometry: &Geometry,
        mocks: impl ExactSizeIterator<Item = Mock>,
    ) -> Result<()> {
        let (grid, count) = (geometry.frame.grid, mocks.len() as f64);
        let [mut galaxies, mut velocity, mut along, mut initial] = <[MeanSpectrum; 4]>::default();
        let [mut poisson, mut velocity_square, mut initial_square] = [0.0; 3];
        for mock in mocks {
            let (observed, truth) = mock?;
            let window = Window::of_galaxies(geometry, &observed);
            let signal = self.galaxies(
                geometry,
                &geometry.fft.forward(&truth.0[&Quantity::Density]),
            );
            window.add(
                &mut galaxies,
                &tabulate(grid, |cell| observed.contrast(cell) - signal[cell]),
            );
            drop(signal);
            let variance = |cell: usize| {
                window.values[cell].powi(2) / observed.expected[cell].max(f32::MIN_POSITIVE)
            };
            poisson += mean_of(&tabulate(grid, variance), |x| x) / window.mean_square / count;

            let (window, mut radial) = (Window::of_mask(geometry, &observed), Modes::zeros(grid));
            for (axis, remainder) in self
                .remainder(geometry, &truth, Quantity::Velocity)
                .into_iter()
                .enumerate()
            {
                let modes = window.add(&mut velocity, &remainder);
                radial.update(|n, i, mode| *mode += modes.values()[i] * along_wave(n, grid)[axis]);
                velocity_square += mean_square_in(&observed.mask, &remainder) / 3.0 / count;
            }
            along.add(&radial, &radial, window.mean_square);
            for remainder in truth
                .get(Quantity::Initial)
                .iter()
                .flat_map(|_| self.remainder(geometry, &truth, Quantity::Initial))
            {
                window.add(&mut initial, &remainder);
                initial_square += mean_square_in(&observed.mask, &remainder) / count;
            }
        }
        self.extra_noise = Shells::from_fn(grid, |shell| (galaxies.at(shell) - poisson).max(0.0));
        self.vorticity = Shells::from_fn(grid, |shell| {
            (3.0 * velocity.at(shell) - along.at(shell)).max(0.0) / 2.0
        });
        for (derived, spectrum, square) in [
            (&mut self.velocity, along, velocity_square),
            (&mut self.initial, initial, initial_square),
        ] {
            (derived.noise, derived.sigma) = (
                Shells::from_fn(grid, |shell| spectrum.at(shell)),
                square.sqrt() as f32,
            );
        }
        Ok(())
    }
}

/// By depth, the two sums whose ratio is the bias. They pair y − Kδ and δ with a smoothed δ.
fn add_bias_sums(
    sums: &mut [[f64; 2]; BIAS_BINS],
    window: &Window,
    observed: &Observed,
    delta: &[f32],
) {
    let (geometry, mut smooth) = (window.geometry, delta.to_vec());
    let kaiser = geometry.kaiser(&geometry.fft.forward(delta));
    boxcar(&mut smooth, geometry.frame.grid, 3);
    for (cell, weight) in window
        .values
        .iter()
        .enumerate()
        .filter(|(_, weight)| **weight > 0.0)
    {
        let [seen, real] = &mut sums[usize::from(geometry.layers[cell]) * BIAS_BINS / LAYERS];
        *seen += f64::from(weight * smooth[cell] * (observed.contrast(cell) - kaiser[cell]));
        *real += f64::from(weight * smooth[cell] * delta[cell]);
    }
}

/// The fading mask through which a mock's spectra are measured.
struct Window<'a> {
    geometry: &'a Geometry,
    values: Vec<f32>,
    mean_square: f64,
}

impl<'a> Window<'a> {
    fn of_mask(geometry: &'a Geometry, observed: &Observed) -> Self {
        Self::new(geometry, &observed.mask, |_| 1.0)
    }

    /// Weighted by the inverse of their noise.
    fn of_galaxies(geometry: &'a Geometry, observed: &Observed) -> Self {
        Self::new(geometry, &observed.mask, |cell| {
            observed.expected[cell] / (1.0 + observed.expected[cell] / MOST_WEIGHT)
        })
    }

    fn new(
        geometry: &'a Geometry,
        mask: &[f32],
        weight: impl Fn(usize) -> f32 + Sync + Send,
    ) -> Self {
        let (grid, mut inside) = (geometry.frame.grid, mask.to_vec());
        boxcar(&mut inside, grid, 5);
        let values = tabulate(grid, |cell| {
            mask[cell] * inside[cell].powi(4) * weight(cell)
        });
        Self {
            geometry,
            mean_square: mean_of(&values, |value| value * value),
            values,
        }
    }

    /// Less their mean in the window.
    fn modes(&self, values: &[f32]) -> Modes {
        let sum: f64 = self
            .values
            .iter()
            .zip(values)
            .map(|(weight, value)| f64::from(weight * value))
            .sum();
        let mean = (sum / values.len() as f64 / mean_of(&self.values, |weight| weight)) as f32;
        self.geometry
            .fft
            .forward_of(|cell| self.values[cell] * (values[cell] - mean))
    }

    /// Adds the two spectra whose ratio is the best filter from `source` to `target`.
    fn regress(&self, [cross, auto]: &mut [MeanSpectrum; 2], target: &[f32], source: &[f32]) {
        cross.add(
            &self.modes(target),
            &self.add(auto, source),
            self.mean_square,
        );
    }

    fn add(&self, spectrum: &mut MeanSpectrum, values: &[f32]) -> Modes {
        let modes = self.modes(values);
        spectrum.add(&modes, &modes, self.mean_square);
        modes
    }
}

fn mean_square_in(mask: &[f32], values: &[f32]) -> f64 {
    let sum: f64 = mask
        .iter()
        .zip(values)
        .map(|(mask, value)| f64::from(mask * value * value))
        .sum();
    sum / mask.len() as f64 / mean_of(mask, |mask| mask)
}
