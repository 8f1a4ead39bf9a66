//! Spectra and filters as tables over |n|. A spectrum is 1 for white noise of unit variance.

use std::f32::consts::PI;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::kernels::fft::{Fft3, Modes, WaveVector, norm_squared, separable, shell_sums};
use crate::runtime::random::{Stream, normal_values};

/// Entry i is for the modes whose |n| is nearest to i.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Shells(pub Vec<f32>);

impl Shells {
    pub fn count(grid: usize) -> usize {
        shell_of(3 * (grid / 2).pow(2)) + 1
    }

    pub fn from_fn(grid: usize, value: impl Fn(usize) -> f64) -> Self {
        Self(
            (0..Self::count(grid))
                .map(|shell| value(shell) as f32)
                .collect(),
        )
    }

    pub fn at(&self, n: WaveVector) -> f32 {
        self.0[shell_of(norm_squared(n))]
    }

    /// Each shell's share of the variance of a field that [`Self::draw`] makes from a spectrum of 1.
    pub fn shares(grid: usize) -> Self {
        let cloud = cloud_noise(grid);
        let sums = shell_sums(
            grid,
            Self::count(grid),
            |n2| Some(shell_of(n2)),
            |n, _| [cloud(n).into()],
        );
        Self::from_fn(grid, |shell| {
            sums[shell][0] / (grid * grid * (grid / 2 + 1)) as f64
        })
    }

    /// Gaussian noise with this spectrum, times that of [`cloud_noise`].
    pub fn draw(&self, fft: &Fft3, stream: Stream) -> Modes {
        let (mut modes, cloud) = (
            fft.forward(&normal_values(stream, fft.grid().pow(3))),
            cloud_noise(fft.grid()),
        );
        modes.update(|n, _, mode| *mode *= (self.at(n) * cloud(n)).sqrt());
        modes
    }
}

fn shell_of(norm_squared: usize) -> usize {
    ((norm_squared as f32).sqrt() + 0.5) as usize
}

/// The spectrum of Poisson noise by cloud in cell, with its aliases (Jing 2005). Dividing by it also takes most of
/// the grid's imprint out of a field's spectrum, and leaves a function of |n|.
fn cloud_noise(grid: usize) -> impl Fn(WaveVector) -> f32 + Sync {
    separable(grid, move |n| {
        1.0 - 2.0 / 3.0 * (PI * n as f32 / grid as f32).sin().powi(2)
    })
}

/// The mean cross-spectrum of several pairs of fields, over [`cloud_noise`].
#[derive(Clone, Default)]
pub(super) struct MeanSpectrum(Vec<[f64; 2]>);

impl MeanSpectrum {
    /// The fields were multiplied by a window of this mean square.
    pub fn add(&mut self, a: &Modes, b: &Modes, window_square: f64) {
        let (grid, cloud) = (a.grid(), cloud_noise(a.grid()));
        let term = |n, i: usize| {
            [
                1.0,
                f64::from((a.values()[i] * b.values()[i].conj()).re / cloud(n)),
            ]
        };
        let sums = shell_sums(grid, Shells::count(grid), |n2| Some(shell_of(n2)), term);
        self.0.resize(sums.len(), [0.0; 2]);
        for ([modes, total], [count, sum]) in self.0.iter_mut().zip(sums) {
            (*modes, *total) = (
                *modes + count,
                *total + sum / grid.pow(3) as f64 / window_square,
            );
        }
    }

    pub fn at(&self, shell: usize) -> f64 {
        self.over(shell..shell + 1)
    }

    /// The mean over all their modes.
    pub fn over(&self, shells: Range<usize>) -> f64 {
        let [modes, total] = [0, 1].map(|term| {
            self.0
                .get(shells.clone())
                .into_iter()
                .flatten()
                .map(|sums| sums[term])
                .sum::<f64>()
        });
        total / modes.max(1.0)
    }
}

/// The unit vector along k. A Nyquist frequency has no sign, and counts as zero.
pub(super) fn along_wave(n: WaveVector, grid: usize) -> [f32; 3] {
    let n = n.map(|n| if 2 * n == grid as i32 { 0 } else { n });
    let inverse = (norm_squared(n).max(1) as f32).sqrt().recip();
    n.map(|n| n as f32 * inverse)
}
