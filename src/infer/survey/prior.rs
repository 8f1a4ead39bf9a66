//! The Gaussian model of a survey, which `fit` measures on training mocks.
//!
//! ```text
//! galaxies   y = b T_b δ + K T_K δ + a constant + Poisson noise + what else is left
//! velocity   v = aHfD ψ[T_v δ/D] + a bulk flow + e_v
//! initial    x = T_x δ/D + e_x
//! ```
//!
//! Each T is a filter in |k|. The constant is there because the mean density is taken from the survey itself.
//!
//! A mock's box is not periodic, so its v also has the pull of the matter outside. That is harmonic inside the
//! box, and smoothing leaves a harmonic field as it is. So e_v is measured as the remainder less its smoothed self.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::geometry::{Geometry, LAYERS};
use super::shells::{Shells, along_wave};
use crate::grid::{mean_of, tabulate};
use crate::kernels::fft::{Complex32, Modes, separable};
use crate::observe::survey::{Frame, Matter, Quantity};
use crate::runtime::random::Stream;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prior {
    /// On large scales, by layer of depth.
    pub(super) bias: Vec<f32>,
    /// T_b and T_K.
    pub(super) response: [Shells; 2],
    pub(super) density: Shells,
    /// Of y, beyond Poisson's.
    pub(super) extra_noise: Shells,
    pub(super) velocity: Derived,
    /// e_v's spectrum for each direction across k. Its own is for the one along k.
    pub(super) vorticity: Shells,
    pub(super) initial: Derived,
    /// σ of the box's mean velocity along an axis, in km/s.
    pub(super) bulk_flow: f32,
    /// In the mask: σ of δ, and of a component of ψ in cells.
    pub(super) density_sigma: f32,
    pub(super) displacement_sigma: f32,
}

/// A field that is mostly a filter of δ.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Derived {
    pub gain: Shells,
    /// The spectrum of e, and σ of a component.
    pub noise: Shells,
    pub sigma: f32,
}

impl Prior {
    /// That it is whole, and for this grid.
    pub fn check(&self, grid: usize) -> Result<()> {
        let derived = [&self.velocity, &self.initial]
            .into_iter()
            .flat_map(|own| [&own.gain, &own.noise]);
        let mut tables = derived.chain(&self.response).chain([
            &self.density,
            &self.extra_noise,
            &self.vorticity,
        ]);
        ensure!(
            self.bias.len() == LAYERS
                && tables.all(|table| table.0.len() == Shells::count(grid)
                    && table.0.iter().all(|x| x.is_finite())),
            "the linear model is not finite, or not for this grid"
        );
        let mut scales = self.bias.iter().chain([
            &self.density_sigma,
            &self.displacement_sigma,
            &self.velocity.sigma,
        ]);
        ensure!(
            scales.all(|value| value.is_normal() && *value > 0.0),
            "the mocks' galaxies do not trace their density, or their fields are constant"
        );
        Ok(())
    }

    /// The mean over depth.
    pub fn mean_bias(&self) -> f64 {
        mean_of(&self.bias, |bias| bias)
    }

    /// b δ and K δ, of two filtered δ.
    pub(super) fn galaxy_terms(
        &self,
        geometry: &Geometry,
        [biased, moving]: [&Modes; 2],
    ) -> [Vec<f32>; 2] {
        let real = geometry.fft.inverse(biased);
        [
            tabulate(geometry.frame.grid, |cell| {
                geometry.at(&self.bias, cell) * real[cell]
            }),
            geometry.kaiser(moving),
        ]
    }

    /// The signal in y.
    pub(super) fn galaxies(&self, geometry: &Geometry, delta: &Modes) -> Vec<f32> {
        let filtered = self
            .response
            .each_ref()
            .map(|response| delta.map(|n, mode| mode * response.at(n)));
        let [biased, kaiser] = self.galaxy_terms(geometry, filtered.each_ref());
        tabulate(geometry.frame.grid, |cell| biased[cell] + kaiser[cell])
    }

    /// What δ/D says of each component of the velocity or of the initial conditions.
    pub(super) fn derive(
        &self,
        geometry: &Geometry,
        ungrown: &Modes,
        quantity: Quantity,
    ) -> Vec<Vec<f32>> {
        let filtered = ungrown.map(|n, mode| mode * self.derived(quantity).gain.at(n));
        if quantity == Quantity::Velocity {
            geometry.velocity(&filtered).into()
        } else {
            vec![geometry.fft.inverse(&filtered)]
        }
    }

    /// The components of e.
    pub(super) fn remainder(
        &self,
        geometry: &Geometry,
        truth: &Matter,
        quantity: Quantity,
    ) -> Vec<Vec<f32>> {
        let predicted = self.derive(
            geometry,
            &geometry.ungrown(&truth.0[&Quantity::Density]),
            quantity,
        );
        let component = |(predicted, cube): (Vec<f32>, &[f32])| {
            let remainder = tabulate(geometry.frame.grid, |cell| cube[cell] - predicted[cell]);
            if quantity == Quantity::Velocity {
                fine_part(geometry, &remainder)
            } else {
                remainder
            }
        };
        predicted
            .into_iter()
            .zip(truth.0[&quantity].chunks(geometry.frame.cells()))
            .map(component)
            .collect()
    }

    /// A draw of them, over their σ.
    pub(super) fn draw_remainder(
        &self,
        geometry: &Geometry,
        quantity: Quantity,
        stream: Stream,
    ) -> Vec<Vec<f32>> {
        let (fft, Derived { noise, sigma, .. }) = (&geometry.fft, self.derived(quantity));
        if quantity != Quantity::Velocity {
            return vec![fft.filtered(&noise.draw(fft, stream), |_, mode| mode / sigma)];
        }
        let white =
            [0, 1, 2].map(|axis| Shells::from_fn(fft.grid(), |_| 1.0).draw(fft, stream.at(axis)));
        let component = |axis: usize| {
            fft.inverse(&Modes::from_fn(fft.grid(), |n, i| {
                let unit = along_wave(n, fft.grid());
                let along = (0..3)
                    .map(|other| white[other].values()[i] * (unit[other] * unit[axis]))
                    .sum::<Complex32>();
                (along * noise.at(n).sqrt()
                    + (white[axis].values()[i] - along) * self.vorticity.at(n).sqrt())
                    / sigma
            }))
        };
        (0..3).map(component).collect()
    }

    pub(super) fn derived(&self, quantity: Quantity) -> &Derived {
        if quantity == Quantity::Velocity {
            &self.velocity
        } else {
            &self.initial
        }
    }
}

/// Of a Gaussian whose σ is two cells, and at least the 20 Mpc/h beyond which velocities are linear.
pub(super) fn smoothing_gain(frame: &Frame, n: usize) -> f64 {
    (-0.5
        * (n as f64 * frame.box_size.k_fundamental() * (2.0 * frame.cell_size()).max(20.0)).powi(2))
    .exp()
}

pub(super) fn fine_part(geometry: &Geometry, values: &[f32]) -> Vec<f32> {
    let smoothing = separable(geometry.frame.grid, |n| {
        smoothing_gain(&geometry.frame, n) as f32
    });
    geometry
        .fft
        .filtered(&geometry.fft.forward(values), |n, mode| {
            mode * (1.0 - smoothing(n))
        })
}
