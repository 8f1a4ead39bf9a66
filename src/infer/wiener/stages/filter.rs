//! A stage's filter, and the least squares that fit it.
//!
//! A survey's window has none of the cube's symmetry, so the gains depend on |k| alone.

use anyhow::Result;
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use crate::grid::{Grid, Lattice, Modes};
use crate::infer::least_squares::{RIDGE, ridge_solve};
use crate::infer::shrinkage::NormalEquations;
use crate::infer::wiener::shell_table::ShellTable;
use crate::kernels::fields::{Members, pooled_products};

/// The first band ends at this |n|, since fewer modes could not tell the features apart.
const FIRST_EDGE: f64 = 4.0;
/// Each band then reaches this many times as far as the last, or one shell further.
const EDGE_RATIO: f64 = 1.2;
/// A gain of 1 costs as much as missing this share of the target's power. Two features may be all
/// but equal inside a survey, as where its density is even, and yet differ outside it. They must
/// not get large gains of opposite sign.
const COST_OF_GAIN: f64 = 1e-4;

/// A gain for each feature.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StageFilter(pub(in crate::infer::wiener) Vec<ShellTable>);

impl StageFilter {
    pub fn features(&self) -> usize {
        self.0.len()
    }

    /// Adds up the filtered features.
    pub fn applied_to(&self, features: Vec<Grid>) -> Modes {
        let lattice = features[0].lattice().clone();
        let mut sum = Modes::zeros(&lattice);
        for (feature, gain) in features.into_iter().zip(&self.0) {
            sum = (sum + feature.modes() * gain.filter(&lattice)).stored();
        }
        sum
    }
}

/// The sums of products in each band of |n|, from which a filter is solved.
pub struct FilterSums {
    side: usize,
    members: Members,
    /// The mean |n| of each band.
    middles: Vec<f64>,
    /// The rows and columns are the features, and then the target.
    sums: Vec<DMatrix<f64>>,
    /// This counts the mocks, each by the share of the box that its window fills.
    boxes: f64,
}

impl FilterSums {
    pub fn new(lattice: &Lattice) -> Result<Self> {
        let side = lattice.side();
        let mut edges = vec![FIRST_EDGE];
        while edges[edges.len() - 1] < (side / 2) as f64 {
            let last = edges[edges.len() - 1];
            edges.push((last * EDGE_RATIO).max(last + 1.0));
        }

        let mut bands = vec![Vec::new(); edges.len() + 1];
        let mut middles = vec![0.0; bands.len()];
        let norms = lattice.norm_squared().sqrt().into_vec()?;
        for (mode, norm) in norms.into_iter().map(f64::from).enumerate().skip(1) {
            let band = edges.partition_point(|&edge| edge <= norm);
            bands[band].push(mode as u32);
            middles[band] += norm;
        }
        for (middle, band) in middles.iter_mut().zip(&bands) {
            *middle /= band.len() as f64;
        }
        Ok(Self {
            side,
            members: Members::new(&bands),
            middles,
            sums: Vec::new(),
            boxes: 0.0,
        })
    }

    /// Adds one mock's features and then its target, seen through a window that has this `fill`.
    pub fn add(&mut self, columns: &[Modes], fill: f64) -> Result<()> {
        let count = columns.len();
        let tensors: Vec<_> = columns.iter().map(Modes::tensor).collect();
        let products = pooled_products(&tensors, &self.members)?;
        self.sums
            .resize(products.len(), DMatrix::zeros(count, count));
        for (sums, own) in self.sums.iter_mut().zip(products) {
            *sums += DMatrix::from_vec(count, count, own);
        }
        self.boxes += fill;
        Ok(())
    }

    /// Solves for the filter that stays as near the first feature alone as chance demands.
    pub fn solve_near_first(&self) -> StageFilter {
        self.solve_by(1, |equations| equations.solve_near(0).data.into())
    }

    pub fn solve(&self) -> StageFilter {
        self.solve_by(0, |equations| {
            let solution = ridge_solve(equations.normal, &equations.right, RIDGE);
            solution.data.into()
        })
    }

    /// The features from `first_costly` on pay for their gains.
    fn solve_by(
        &self,
        first_costly: usize,
        solve: impl Fn(NormalEquations) -> Vec<f64>,
    ) -> StageFilter {
        let target = self.sums[0].nrows() - 1;
        let mut points = vec![Vec::new(); target];
        for (band, sums) in self.sums.iter().enumerate() {
            // A mode has two real numbers.
            let data = 2.0 * self.members.of_group(band).len() as f64 * self.boxes;
            let target_energy = sums[(target, target)];
            let mut normal: DMatrix<f64> = sums.view((0, 0), (target, target)).into();
            for feature in first_costly..target {
                normal[(feature, feature)] += COST_OF_GAIN * target_energy;
            }
            let gains = solve(NormalEquations {
                normal,
                right: sums.column(target).rows(0, target).into(),
                target_energy,
                data: data as usize,
            });
            for (own, gain) in points.iter_mut().zip(gains) {
                own.push((self.middles[band], gain));
            }
        }
        let tables = points.iter().map(|own| ShellTable::through(self.side, own));
        StageFilter(tables.collect())
    }
}
