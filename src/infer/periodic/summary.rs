//! A box's observed spectrum in a few bands, which stands in for its cosmology.

use serde::{Deserialize, Serialize};

use super::features::Scene;
use crate::grid::{Field, mean_and_variance};
use crate::kernels::fft::shell_sums;

const BANDS: usize = 10;
pub(super) const MODULATORS: usize = 3;
/// Fewer boxes than this cannot show how anything depends on the cosmology.
pub(super) const ENOUGH_BOXES: usize = 20;

/// 1, and the spectrum's height and tilt in units of their scatter in training.
pub(super) type Modulation = [f64; MODULATORS];

#[derive(Serialize, Deserialize)]
pub(super) struct SummaryModel {
    /// Of the bands, in h/Mpc.
    edges: Vec<f64>,
    /// The mean and σ of the height and of the tilt, if the cosmology varies.
    spreads: Option<[(f64, f64); 2]>,
}

impl SummaryModel {
    pub fn new(field: &Field) -> Self {
        let last = 1.25 * (field.grid() / 2) as f64;
        let edge = |i: usize| 2.9 + (last - 2.9) * (i as f64 / (BANDS - 1) as f64).powf(1.5);
        let in_fundamentals = std::iter::once(0.9).chain((0..BANDS).map(edge));
        Self {
            edges: in_fundamentals
                .map(|n| n * field.box_size().k_fundamental())
                .collect(),
            spreads: None,
        }
    }

    /// ln P in each band, or 0 where a tiny grid has no modes.
    pub fn spectrum(&self, scene: &Scene) -> Vec<f64> {
        let band = |n2: usize| {
            let k = (n2 as f64).sqrt() * scene.field.box_size().k_fundamental();
            self.edges
                .partition_point(|edge| *edge < k)
                .checked_sub(1)
                .filter(|band| *band < BANDS)
        };
        let sharp = scene.sharpened(&scene.delta(), 1);
        let sums = shell_sums(scene.grid, BANDS, band, |_, i| {
            [1.0, sharp.values()[i].norm_sqr().into()]
        });
        let cells = scene.grid.pow(3) as f64;
        sums.iter()
            .map(|[modes, power]| {
                if *power > 0.0 {
                    (power / modes / cells).ln()
                } else {
                    0.0
                }
            })
            .collect()
    }

    /// With one cosmology the height scatters by about 2%, and over Quijote's Latin hypercube by 30%.
    pub fn learn(&mut self, spectra: &[Vec<f64>]) {
        let spread = |part: usize| {
            let values: Vec<f32> = spectra
                .iter()
                .map(|spectrum| height_and_tilt(spectrum)[part] as f32)
                .collect();
            let (mean, variance) = mean_and_variance(&values);
            (mean, variance.sqrt().max(1e-3))
        };
        self.spreads = Some([0, 1].map(spread))
            .filter(|[(_, sigma), _]| spectra.len() >= ENOUGH_BOXES && *sigma > 0.05);
    }

    /// How many of a [`Modulation`]'s terms can be other than zero.
    pub fn modulators(&self) -> usize {
        if self.spreads.is_some() {
            MODULATORS
        } else {
            1
        }
    }

    pub fn modulation(&self, spectrum: &[f64]) -> Modulation {
        let standard = |part: usize| {
            let (mean, sigma) = self.spreads?[part];
            Some(((height_and_tilt(spectrum)[part] - mean) / sigma).clamp(-4.0, 4.0))
        };
        [
            1.0,
            standard(0).unwrap_or_default(),
            standard(1).unwrap_or_default(),
        ]
    }
}

/// The lowest bands are left out, as they are mostly cosmic variance.
fn height_and_tilt(spectrum: &[f64]) -> [f64; 2] {
    let [middle, upper] = [2..6, 6..BANDS].map(|bands| spectrum[bands].iter().sum::<f64>() / 4.0);
    [(upper + middle) / 2.0, upper - middle]
}
