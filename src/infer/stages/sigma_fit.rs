//! Fits S, the size of what the stages leave unexplained.
//!
//! ln S is a level for each pool, plus slopes in the modulators that the pools of a shell share.

use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::Table;
use super::filter_fit::FitSize;
use super::pools::PoolMap;
use super::summary::{MODULATORS, Modulation};
use crate::infer::least_squares::{RIDGE, ridge_solve};

/// S depends on the cosmology in this many shells of |k|.
const SHELLS: usize = 12;
/// The shells reach to this multiple of the Nyquist frequency, and the last takes all beyond.
const SHELLS_REACH: f64 = 1.5;
/// This many modes give S to a tenth.
const ENOUGH_MODES: usize = 30;
/// This stands in for the energy of a shell that has no modes.
const TINY: f64 = 1e-30;

/// One box's error.
#[derive(Serialize, Deserialize)]
pub(super) struct ErrorEnergy {
    pub modulation: Modulation,
    /// Σ |x/a − μ|²/N³ in each pool.
    pub by_pool: Vec<f64>,
}

/// Which of the boxes each part of the last stage was fitted to. Its errors there are too small.
pub(super) struct Exposure {
    /// The filter was fitted to the first boxes.
    pub filter: FitSize,
    /// So were the correctors, to this many.
    pub corrector_pairs: usize,
    /// The last corrector's mix was fitted to the first boxes after those.
    pub mix: Option<FitSize>,
}

impl Exposure {
    /// Gives a new box's square error in a pool, over that in the `boxes` that no corrector saw.
    fn to_new_boxes(&self, pools: &PoolMap, pool: usize, boxes: usize) -> f64 {
        let unseen = (boxes - self.corrector_pairs) as f64;
        let factor = |size: FitSize, fitted: usize| {
            let leverage = size.leverage(pools, pool);
            (1.0 + leverage) / (1.0 + leverage - 2.0 * leverage * fitted as f64 / unseen)
        };
        let filtered = self.filter.boxes.saturating_sub(self.corrector_pairs);
        factor(self.filter, filtered) * self.mix.map_or(1.0, |mix| factor(mix, mix.boxes))
    }
}

/// No formula says how much too small a corrector's errors are in its own boxes. So the other boxes
/// alone set S in each shell, and all the boxes only say how it varies within the shell.
pub(super) fn fit_log_sigma(boxes: &[&ErrorEnergy], pools: &PoolMap, exposure: &Exposure) -> Table {
    let design = DMatrix::from_fn(boxes.len(), MODULATORS, |row, column| {
        boxes[row].modulation[column]
    });
    let slopes: Vec<DVector<f64>> = (0..SHELLS)
        .map(|shell| fit_slopes(&shell_energies(boxes, pools, shell), &design))
        .collect();
    let trends: Vec<DVector<f64>> = slopes
        .iter()
        .map(|slopes| (&design * slopes).map(f64::exp))
        .collect();
    let to_unseen_boxes: Vec<f64> = (0..SHELLS)
        .map(|shell| {
            let energies = shell_energies(boxes, pools, shell).component_div(&trends[shell]);
            let of_unseen = energies.rows_range(exposure.corrector_pairs..).mean();
            (of_unseen + TINY) / (energies.mean() + TINY)
        })
        .collect();

    let log_variance = |pool: usize| {
        let shell = shell_of(pools, pool);
        let mut energy = 0.0;
        let mut modes = 0;
        for other in pools.neighbourhood(pool, ENOUGH_MODES.div_ceil(boxes.len())) {
            energy += boxes
                .iter()
                .zip(&trends[shell])
                .map(|(one, trend)| one.by_pool[other] / trend)
                .sum::<f64>();
            modes += pools.modes_in(other) * boxes.len();
        }

        let to_new_boxes = exposure.to_new_boxes(pools, pool, boxes.len());
        let variance = to_new_boxes * to_unseen_boxes[shell] * energy / modes as f64;
        variance.max(1e-20).ln()
    };
    Table::from_fn(1, pools.count(), |_, pool, modulator| match modulator {
        0 => log_variance(pool) / 2.0,
        _ => slopes[shell_of(pools, pool)][modulator] / 2.0,
    })
}

/// Gives each box's energy in a shell, with each mode's taken over that of its pool in all boxes.
fn shell_energies(boxes: &[&ErrorEnergy], pools: &PoolMap, shell: usize) -> DVector<f64> {
    let mut excesses = DVector::<f64>::zeros(boxes.len());
    for pool in (0..pools.count()).filter(|&pool| shell_of(pools, pool) == shell) {
        let mean_energy =
            boxes.iter().map(|one| one.by_pool[pool]).sum::<f64>() / boxes.len() as f64;
        if mean_energy > 0.0 {
            for (excess, one) in excesses.iter_mut().zip(boxes) {
                *excess += pools.modes_in(pool) as f64 * one.by_pool[pool] / mean_energy;
            }
        }
    }
    excesses
}

/// Regresses the logarithm of each box's energy on its modulators. The level is left out.
fn fit_slopes(energies: &DVector<f64>, design: &DMatrix<f64>) -> DVector<f64> {
    let logarithms = energies.map(|energy| (energy + TINY).ln());
    let mut slopes = ridge_solve(design.tr_mul(design), &design.tr_mul(&logarithms), RIDGE);
    slopes[0] = 0.0;
    slopes
}

fn shell_of(pools: &PoolMap, pool: usize) -> usize {
    let radius = pools.centres[pool]
        .iter()
        .map(|k| k * k)
        .sum::<f64>()
        .sqrt();
    ((radius / SHELLS_REACH * SHELLS as f64) as usize).min(SHELLS - 1)
}
