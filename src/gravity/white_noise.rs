//! Gridded initial conditions as the white noise that an initial-conditions code starts from.
//!
//! A grid's mode n holds W(m) δ(m) of all its aliases m = n + jN, so its power is A(n) = Σⱼ W²(m) P(m). The noise is
//! the mode over √A. Removing the window alone would leave too much power near the Nyquist frequency.

use std::f32::consts::PI;

use anyhow::Result;
use rayon::prelude::*;

use crate::cosmology::Suite;
use crate::cosmology::{Cosmology, GrowthHistory, LinearSpectrum, SpectrumTable, spectrum_shape};
use crate::grid::{BoxSize, Field, Spectrum, View, cross_spectrum, mean_and_variance};
use crate::kernels::fft::{Complex32, Fft3, Modes, norm_squared};
use crate::runtime::random::Stream;

/// Aliases further out add under 0.1% for CIC.
const ALIASES: [i32; 4] = [-2, -1, 0, 1];
/// Of a shell's power, for the built-in spectrum's error and the particle lattice's.
const MODEL_ERROR: f64 = 0.02;
const CANDIDATES: usize = 4096;
/// The χ² by which another shape must beat the fiducial one: three parameters' 99.7%.
const SIGNIFICANT: f64 = 14.2;

/// The modes of a start.
pub struct Start {
    fft: Fft3,
    modes: Modes,
    box_size: BoxSize,
    view: View,
}

/// A start's modes over the root of their expected power.
pub struct Whitened<'a> {
    start: &'a Start,
    modes: Modes,
    /// It is 1 if the start has the spectrum that it was divided by.
    ratios: Spectrum,
}

impl Start {
    pub fn new(field: &Field, view: View) -> Self {
        let fft = Fft3::new(field.grid());
        Self {
            modes: fft.forward(field.values()),
            fft,
            box_size: field.box_size(),
            view,
        }
    }

    pub fn whiten(
        &self,
        cosmology: Cosmology,
        table: Option<&SpectrumTable>,
    ) -> Result<Whitened<'_>> {
        let (grid, spectrum) = (self.fft.grid(), LinearSpectrum::new(cosmology, table)?);
        let growth = GrowthHistory::new(cosmology.omega_m)
            .at_scale_factor(1.0 / (1.0 + self.view.redshift))
            .d;
        let cell_volume = (self.box_size.mpc_per_h() / grid as f64).powi(3);
        // By |m|², in units of white noise of unit variance.
        let power =
            |m2: usize| spectrum.power(self.box_size.k_fundamental() * (m2.max(1) as f64).sqrt());
        let powers: Vec<f32> = (0..=12 * grid * grid)
            .into_par_iter()
            .map(|m2| (growth * growth * power(m2) / cell_volume) as f32)
            .collect();
        // Each alias's m² and W² along one axis.
        let aliases = |n: i32| {
            let ms = ALIASES.map(|j| (n + j * grid as i32).unsigned_abs() as usize);
            ms.map(|m| (m * m, self.view.scheme.window_along_axis(m, grid).powi(2)))
        };
        let by_frequency: Vec<_> = (0..=grid as i32 / 2).map(aliases).collect();
        let modes = self.modes.map(|n, mode| {
            let [xs, ys, zs] = n.map(|n| &by_frequency[n.unsigned_abs() as usize]);
            let along_z = |m2: usize| {
                zs.iter()
                    .map(|(z2, window)| window * powers[m2 + z2])
                    .sum::<f32>()
            };
            let along_y = |m2: usize| {
                ys.iter()
                    .map(|(y2, window)| window * along_z(m2 + y2))
                    .sum::<f32>()
            };
            let aliased: f32 = xs.iter().map(|(x2, window)| window * along_y(*x2)).sum();
            if n == [0; 3] {
                Complex32::ZERO
            } else {
                mode / aliased.sqrt()
            }
        });
        let mut ratios = cross_spectrum(&modes, &modes, self.box_size);
        ratios.power = ratios
            .power
            .iter()
            .map(|power| power / cell_volume)
            .collect();
        Ok(Whitened {
            start: self,
            modes,
            ratios,
        })
    }

    /// One with this Ω_m that has the start's spectrum: Quijote's fiducial Ω_b, h and n_s unless they are ruled out.
    pub fn fit_cosmology(&self, omega_m: f64, table: Option<&SpectrumTable>) -> Result<Cosmology> {
        let fiducial = Cosmology {
            omega_m,
            ..Cosmology::FIDUCIAL
        };
        let mut best = fiducial;
        // The aliases depend on the shape, hence a second round.
        for _ in 0..if table.is_some() { 0 } else { 2 } {
            let (Whitened { ratios, .. }, shape) =
                (self.whiten(best, None)?, spectrum_shape(best)?);
            let shells: Vec<[f64; 3]> = (ratios.power[..trusted_shells(self.fft.grid())]
                .iter()
                .zip(&ratios.k)
                .zip(&ratios.modes))
            .map(|((ratio, &k), &modes)| {
                [k, (ratio * shape(k)).ln(), relative_error(modes).powi(-2)]
            })
            .collect();
            let misfit = |cosmology: Cosmology| Ok((chi_squared(&shells, cosmology)?, cosmology));
            let others = Suite::Bsq
                .cosmologies(CANDIDATES, Stream::new(0))
                .into_par_iter();
            let others: Result<Vec<_>> = others
                .map(|other| misfit(Cosmology { omega_m, ..other }))
                .collect();
            let favoured = (misfit(fiducial)?.0 - SIGNIFICANT, fiducial);
            best = others?
                .into_iter()
                .fold(
                    favoured,
                    |best, other| if other.0 < best.0 { other } else { best },
                )
                .1;
        }
        let rounded = |value: f64| (value * 1e4).round() / 1e4;
        let sigma_8 = best.sigma_8 * self.whiten(best, table)?.amplitude();
        Cosmology::from_values(Cosmology { sigma_8, ..best }.values().map(rounded))
    }
}

/// Up to three quarters of the Nyquist frequency, a start's power does not depend on its particle lattice.
fn trusted_shells(grid: usize) -> usize {
    3 * grid / 8
}

fn relative_error(modes: u64) -> f64 {
    (modes as f64).recip().sqrt().hypot(MODEL_ERROR)
}

/// Against shells of k, ln P and weight, at the best amplitude. A prior of Quijote's ranges settles what they leave open.
fn chi_squared(shells: &[[f64; 3]], cosmology: Cosmology) -> Result<f64> {
    let (shape, usual) = (spectrum_shape(cosmology)?, Cosmology::FIDUCIAL);
    let [total, sum, squares] =
        shells
            .iter()
            .fold([0.0; 3], |[total, sum, squares], [k, log_power, weight]| {
                let residual = log_power - shape(*k).ln();
                [
                    total + weight,
                    sum + weight * residual,
                    squares + weight * residual * residual,
                ]
            });
    let departures = [
        (cosmology.omega_b - usual.omega_b) / 0.02,
        (cosmology.h - usual.h) / 0.2,
        (cosmology.n_s - usual.n_s) / 0.2,
    ];
    Ok(squares - sum * sum / total + departures.iter().map(|sigmas| sigmas * sigmas).sum::<f64>())
}

impl Whitened<'_> {
    /// The start's σ over that of the spectrum that it was divided by, in the trusted shells.
    pub fn amplitude(&self) -> f64 {
        let shells = || {
            self.ratios
                .power
                .iter()
                .zip(&self.ratios.modes)
                .take(trusted_shells(self.modes.grid()))
        };
        let total = shells()
            .map(|(ratio, modes)| ratio * *modes as f64)
            .sum::<f64>();
        (total / shells().map(|(_, modes)| *modes as f64).sum::<f64>()).sqrt()
    }

    /// Each shell's power over the mean, where that differs from 1 by five times its error.
    fn departures(&self) -> impl Iterator<Item = Option<f64>> {
        let (mean, shells) = (
            self.amplitude().powi(2),
            self.ratios.power.iter().zip(&self.ratios.modes),
        );
        shells.map(move |(power, modes)| {
            Some(power / mean).filter(|ratio| ratio.ln().abs() > 5.0 * relative_error(*modes))
        })
    }

    /// The k and the size of the largest of those, in the trusted shells.
    pub fn worst_shell(&self) -> Option<(f64, f64)> {
        let shells = self
            .ratios
            .k
            .iter()
            .zip(self.departures())
            .take(trusted_shells(self.modes.grid()));
        shells
            .filter_map(|(k, ratio)| Some((*k, ratio?)))
            .max_by(|a, b| a.1.ln().abs().total_cmp(&b.1.ln().abs()))
    }

    /// With unit variance, at the grid points plus `offset` cells along each axis.
    pub fn values(mut self, offset: f32) -> Vec<f32> {
        let grid = self.modes.grid() as i32;
        // A Nyquist wave has no direction, so it stays where it is and keeps its power.
        let turns = |n: i32| {
            if 2 * n == grid {
                0.0
            } else {
                n as f32 / grid as f32
            }
        };
        // With about one particle a cell, the outer shells lack aliases. The others must not make up the variance.
        let gain = |(shell, ratio): (usize, Option<f64>)| {
            ratio
                .filter(|ratio| shell > trusted_shells(grid as usize) && *ratio > 0.0)
                .map_or(1.0, |ratio| ratio.powf(-0.5) as f32)
        };
        let gains = Vec::from_iter(
            (0..)
                .zip(std::iter::once(None).chain(self.departures()))
                .map(gain),
        );
        self.modes.update(|n, _, mode| {
            let phase = 2.0 * PI * offset * n.map(turns).iter().sum::<f32>();
            *mode *= Complex32::from_polar(gains[norm_squared(n).isqrt()], phase);
        });
        let mut values = self.start.fft.inverse(&self.modes);
        let scale = mean_and_variance(&values).1.sqrt().recip() as f32;
        values.par_iter_mut().for_each(|value| *value *= scale);
        values
    }
}
