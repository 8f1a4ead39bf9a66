//! An observation with the operations that features are made of. Lengths are in cells.

use std::borrow::Cow;
use std::f32::consts::TAU;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::cosmology::{Cosmology, GrowthHistory};
use crate::grid::{Effects, Field, Scheme, derivative, displacement, drift, tidal_component};
use crate::kernels::fft::{Complex32, Fft3, Modes, WaveVector, separable};
use crate::runtime::memory::Economy;

pub(super) type Vectors = Vec<[f32; 3]>;

/// How the fields of a training set were made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Setting {
    /// Of the observation.
    pub redshift: f64,
    pub scheme: Scheme,
    pub effects: Effects,
    pub target_scheme: Scheme,
}

pub(super) struct Scene<'a> {
    pub field: &'a Field,
    pub setting: Setting,
    pub grid: usize,
    pub fft: Fft3,
    pub economy: Economy,
    /// δ and ℓ, unless they are made again at each use.
    kept: Option<[Modes; 2]>,
    floor: f32,
    shift_rate: f32,
}

impl<'a> Scene<'a> {
    pub fn new(field: &'a Field, setting: Setting, economy: Economy) -> Self {
        let (
            grid,
            Effects {
                noise,
                tracer_density,
                redshift_space,
            },
        ) = (field.grid(), setting.effects);
        // Below the noise, a logarithm would only magnify it.
        let tracers_per_cell =
            tracer_density * (field.box_size().mpc_per_h() / grid as f64).powi(3);
        let shot_noise = if tracer_density > 0.0 {
            tracers_per_cell.recip()
        } else {
            0.0
        };
        let floor = (0.02 + 3.0 * noise + shot_noise) as f32;
        let growth = GrowthHistory::new(Cosmology::FIDUCIAL.omega_m)
            .at_scale_factor(1.0 / (1.0 + setting.redshift));
        let shift_rate = if redshift_space {
            growth.rate as f32
        } else {
            0.0
        };
        let scene = Self {
            field,
            setting,
            grid,
            fft: Fft3::new(grid),
            economy,
            kept: None,
            floor,
            shift_rate,
        };
        let kept =
            (economy == Economy::Time).then(|| [scene.delta(), scene.log()].map(Cow::into_owned));
        Self { kept, ..scene }
    }

    pub fn delta(&self) -> Cow<'_, Modes> {
        self.kept.as_ref().map_or_else(
            || Cow::Owned(self.fft.forward(self.field.values())),
            |[delta, _]| Cow::Borrowed(delta),
        )
    }

    /// ℓ = ln(1 + δ + floor).
    pub fn log(&self) -> Cow<'_, Modes> {
        let made = || Cow::Owned(self.transform(|i| self.log_density(self.field.values()[i])));
        self.kept
            .as_ref()
            .map_or_else(made, |[_, log]| Cow::Borrowed(log))
    }

    pub fn log_density(&self, delta: f32) -> f32 {
        ((1.0 + delta).max(0.0) + self.floor).ln()
    }

    /// f = d ln D/d ln a in redshift space, and 0 in real space.
    pub fn shift_rate(&self) -> f32 {
        self.shift_rate
    }

    pub fn values(&self, cell: impl Fn(usize) -> f32 + Sync + Send) -> Vec<f32> {
        (0..self.grid.pow(3)).into_par_iter().map(cell).collect()
    }

    pub fn transform(&self, cell: impl Fn(usize) -> f32 + Sync) -> Modes {
        self.fft.forward_of(cell)
    }

    /// By a Gaussian of `radius` Mpc/h.
    pub fn smoothed(&self, modes: &Modes, radius: f64) -> Modes {
        let k_radius = (self.field.box_size().k_fundamental() * radius) as f32;
        let gaussian = separable(self.grid, |n| {
            (-0.5 * (k_radius * n as f32).powi(2)).max(-20.0).exp()
        });
        modes.map(|n, mode| mode * gaussian(n))
    }

    /// Divided `times` times by the observation's window.
    pub fn sharpened(&self, modes: &Modes, times: i32) -> Modes {
        self.over_sinc(modes, times * self.setting.scheme as i32)
    }

    /// Divided by Πₐ sinc(kₐ/2), which is NGP's window, to this power.
    pub fn over_sinc(&self, modes: &Modes, power: i32) -> Modes {
        let gain = separable(self.grid, |n| {
            Scheme::Ngp.window_along_axis(n, self.grid).powi(-power)
        });
        modes.map(|n, mode| mode * gain(n))
    }

    /// The field's values at the grid points plus `offset` on every axis. A Nyquist wave has no direction.
    pub fn shifted(&self, modes: &Modes, offset: f32) -> Modes {
        let (grid, nyquist) = (self.grid as i32, self.grid as i32 / 2);
        let phase = |n: i32| match Complex32::cis(TAU * offset * n as f32 / grid as f32) {
            phase if n == nyquist => phase.re.into(),
            phase => phase,
        };
        let phases: Vec<Complex32> = (-nyquist..=nyquist).map(phase).collect();
        let phase = |n: i32| phases[(n + nyquist) as usize];
        modes.map(|[x, y, z]: WaveVector, mode| mode * phase(x) * phase(y) * phase(z))
    }

    /// Sets `psi` to −∇∇⁻²δ.
    pub fn find_displacement(&self, delta: &Modes, psi: &mut [[f32; 3]]) {
        for axis in 0..3 {
            (&mut *psi, displacement(&self.fft, delta, axis))
                .into_par_iter()
                .for_each(|(psi, own)| psi[axis] = own);
        }
    }

    /// Turns each ψ into q + `factor` ψ, for q on the grid points plus `offset`.
    pub fn displace(&self, offset: f32, psi: &mut [[f32; 3]], factor: f32) {
        let grid = self.grid;
        psi.par_chunks_mut(grid)
            .enumerate()
            .for_each(|(row, positions)| {
                for (z, position) in positions.iter_mut().enumerate() {
                    *position = drift(
                        [row / grid, row % grid, z].map(|q| q as f32 + offset),
                        *position,
                        factor,
                        grid as f32,
                    );
                }
            });
    }

    /// The grid points, moved by `factor` times δ's displacement.
    pub fn displaced(&self, delta: &Modes, factor: f32) -> Vectors {
        let mut positions: Vectors = rayon::iter::repeat_n([0.0; 3], self.grid.pow(3)).collect();
        self.find_displacement(delta, &mut positions);
        self.displace(0.0, &mut positions, factor);
        positions
    }

    /// Σᵢⱼ (∂ᵢ∂ⱼ∇⁻²a)(∂ᵢ∂ⱼ∇⁻²b), where b is a if left out.
    pub fn tidal_product(&self, a: &Modes, b: Option<&Modes>) -> Vec<f32> {
        let mut sum = self.values(|_| 0.0);
        for (i, j, copies) in [
            (0, 0, 1.0),
            (1, 1, 1.0),
            (2, 2, 1.0),
            (0, 1, 2.0),
            (0, 2, 2.0),
            (1, 2, 2.0),
        ] {
            let (a, b) = (
                tidal_component(&self.fft, a, i, j),
                b.map(|b| tidal_component(&self.fft, b, i, j)),
            );
            (&mut sum, &a, b.as_ref().unwrap_or(&a))
                .into_par_iter()
                .for_each(|(sum, a, b)| *sum += copies * a * b);
        }
        sum
    }

    /// ψ·∇`field`, with ψ the displacement of `source`.
    pub fn advection(&self, source: &Modes, field: &Modes) -> Vec<f32> {
        let mut sum = self.values(|_| 0.0);
        for axis in 0..3 {
            let (psi, slope) = (
                displacement(&self.fft, source, axis),
                derivative(&self.fft, field, axis),
            );
            (&mut sum, psi, slope)
                .into_par_iter()
                .for_each(|(sum, psi, slope)| *sum += psi * slope);
        }
        sum
    }
}

pub(super) fn root_density(delta: f32) -> f32 {
    (1.0 + delta).max(0.0).sqrt()
}
