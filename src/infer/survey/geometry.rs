//! Linear theory on a survey's grid, where the line of sight turns from cell to cell. Lengths are in cells.
//!
//! Matter is displaced by ψ = −∇φ with ∇²φ = δ, and moves at v = aHfψ. In redshift space that adds Kaiser's term
//! K δ = ∇·(f r̂ ∂ᵣφ) to the galaxies' overdensity.

use std::f32::consts::PI;

use rayon::prelude::*;

use crate::cosmology::{Growth, GrowthHistory};
use crate::grid::{displacement, tabulate};
use crate::kernels::fft::{Fft3, Modes, WaveVector};
use crate::observe::survey::{Frame, Survey};

/// Steps through the survey's depth.
pub(super) const LAYERS: usize = 256;

pub(super) struct Geometry {
    pub frame: Frame,
    pub fft: Fft3,
    /// Each cell's, or the nearest one.
    pub layers: Vec<u8>,
    /// By layer: D over its value halfway, and aHf times that, in km/s per cell.
    growth: Vec<f32>,
    pub speed: Vec<f32>,
    /// √f r̂ at the corner beyond each grid point.
    sight: [Vec<f32>; 3],
    /// ∇⁻² for each mode, as the differences of [`Self::stretch`] have it.
    potential: Vec<f32>,
}

impl Geometry {
    pub fn new(survey: &Survey) -> Self {
        let (frame @ Frame { grid, .. }, distances) = (survey.frame, survey.distances());
        let (history, [near, far]) = (
            GrowthHistory::new(survey.cosmology.omega_m),
            survey.selection.reach,
        );
        let redshift = |layer: usize| {
            distances.redshift(near + (far - near) * (layer as f64 + 0.5) / LAYERS as f64)
        };
        let moments: Vec<_> = (0..LAYERS)
            .map(redshift)
            .map(|z| (z, history.at_scale_factor(1.0 / (1.0 + z))))
            .collect();
        let layers = tabulate(grid, |cell| {
            ((frame.line_of_sight(cell).1 - near) / (far - near) * LAYERS as f64) as u8
        });
        let sight = [0, 1, 2].map(|axis| {
            tabulate(grid, |cell| {
                let offset = frame.offset(frame.indices(cell).map(|index| index as f64 + 0.5));
                (moments[usize::from(layers[cell])].1.rate.sqrt() * offset[axis]
                    / offset.norm().max(1e-9)) as f32
            })
        });
        let sines: Vec<f32> = (0..=grid / 2)
            .map(|n| (PI * n as f32 / grid as f32).sin().powi(2))
            .collect();
        let potential = |n: WaveVector| {
            let [x, y, z] = n.map(|n| sines[n.unsigned_abs() as usize]);
            let between_corners =
                x * (1.0 - y) * (1.0 - z) + (1.0 - x) * y * (1.0 - z) + (1.0 - x) * (1.0 - y) * z;
            // That vanishes on the Nyquist edges, where it must not be divided by.
            if n == [0; 3] {
                0.0
            } else {
                -0.25 / between_corners.max(0.25 * (x + y + z))
            }
        };
        let halfway = moments[LAYERS / 2].1.d;
        let speed = |(z, growth): &(f64, Growth)| {
            distances.hubble_rate(*z) / (1.0 + z) * growth.rate * growth.d / halfway
                * frame.cell_size()
        };
        Self {
            frame,
            fft: Fft3::new(grid),
            growth: moments
                .iter()
                .map(|(_, growth)| (growth.d / halfway) as f32)
                .collect(),
            speed: moments.iter().map(|moment| speed(moment) as f32).collect(),
            layers,
            sight,
            potential: per_mode(grid, potential),
        }
    }

    /// A cell's entry in a table by layer.
    pub fn at(&self, table: &[f32], cell: usize) -> f32 {
        table[usize::from(self.layers[cell])]
    }

    /// δ/D.
    pub fn ungrown(&self, delta: &[f32]) -> Modes {
        self.fft
            .forward_of(|cell| delta[cell] / self.at(&self.growth, cell))
    }

    /// From δ/D, in km/s.
    pub fn velocity(&self, ungrown: &Modes) -> [Vec<f32>; 3] {
        [0, 1, 2].map(|axis| {
            let mut velocity = displacement(&self.fft, ungrown, axis);
            velocity
                .par_iter_mut()
                .enumerate()
                .for_each(|(cell, value)| *value *= self.at(&self.speed, cell));
            velocity
        })
    }

    /// K δ.
    pub fn kaiser(&self, delta: &Modes) -> Vec<f32> {
        self.stretch(
            &self
                .fft
                .inverse_of(|i| delta.values()[i] * self.potential[i]),
        )
    }

    /// Kᵀ y.
    pub fn kaiser_transposed(&self, values: &[f32]) -> Modes {
        let mut modes = self.fft.forward(&self.stretch(values));
        modes.update(|_, i, mode| *mode *= self.potential[i]);
        modes
    }

    /// ∇·(f r̂ ∂ᵣφ), by differences onto the cells' corners and back, which makes it symmetric.
    fn stretch(&self, phi: &[f32]) -> Vec<f32> {
        let n = self.frame.grid;
        // The starts of the four rows round a row of corners, or of points.
        let round = |row: usize, back: usize| {
            [0, 1, 2, 3]
                .map(|i| ((row / n + n - back + i / 2) % n * n + (row + n - back + i % 2) % n) * n)
        };
        let scratch = || [(); 3].map(|()| vec![0.0; n + 1]);
        let mut radial = vec![0.0; phi.len()];
        radial.par_chunks_mut(n).enumerate().for_each_init(
            scratch,
            |[dx, dy, sum], (row, radial)| {
                let ([a, b, c, d], [mx, my, mz]) = (
                    round(row, 0).map(|start| &phi[start..][..n]),
                    self.sight.each_ref().map(|m| &m[row * n..][..n]),
                );
                let (dx, dy, sum) = (&mut dx[..=n], &mut dy[..=n], &mut sum[..=n]);
                for z in 0..n {
                    (dx[z], dy[z], sum[z]) = (
                        c[z] + d[z] - a[z] - b[z],
                        b[z] + d[z] - a[z] - c[z],
                        a[z] + b[z] + c[z] + d[z],
                    );
                }
                (dx[n], dy[n], sum[n]) = (dx[0], dy[0], sum[0]);
                for (z, radial) in radial[..n].iter_mut().enumerate() {
                    *radial = 0.25
                        * (mx[z] * (dx[z] + dx[z + 1])
                            + my[z] * (dy[z] + dy[z + 1])
                            + mz[z] * (sum[z + 1] - sum[z]));
                }
            },
        );
        let mut divergence = vec![0.0; phi.len()];
        divergence.par_chunks_mut(n).enumerate().for_each_init(
            scratch,
            |[across, along, _], (row, divergence)| {
                across.fill(0.0);
                along.fill(0.0);
                for (start, [sign_x, sign_y]) in round(row, 1).into_iter().zip([
                    [-1.0, -1.0],
                    [-1.0, 1.0],
                    [1.0, -1.0],
                    [1.0, 1.0],
                ]) {
                    let (radial, [mx, my, mz]) = (
                        &radial[start..][..n],
                        self.sight.each_ref().map(|m| &m[start..][..n]),
                    );
                    let (across, along) = (&mut across[1..][..n], &mut along[1..][..n]);
                    for z in 0..n {
                        across[z] += radial[z] * (sign_x * mx[z] + sign_y * my[z]);
                        along[z] += radial[z] * mz[z];
                    }
                }
                (across[0], along[0]) = (across[n], along[n]);
                for ((value, across), along) in divergence
                    .iter_mut()
                    .zip(across.windows(2))
                    .zip(along.windows(2))
                {
                    *value = 0.25 * (across[0] + across[1] + along[1] - along[0]);
                }
            },
        );
        divergence
    }
}

/// In the order of [`Modes::values`].
pub(super) fn per_mode(grid: usize, value: impl Fn(WaveVector) -> f32 + Sync) -> Vec<f32> {
    Modes::from_fn(grid, |n, _| value(n).into())
        .values()
        .iter()
        .map(|mode| mode.re)
        .collect()
}
