//! The spread and the error of a survey's samples, by depth in the mask.

use anyhow::Result;
use serde::Serialize;

use crate::grid::{Ensemble, Grid};
use crate::score::spread_skill::SpreadSkill;

/// Each bin starts at this depth, in cells from the mask's edge.
const DEPTHS: [usize; 5] = [0, 1, 2, 4, GREATEST_DEPTH];
/// All cells of this depth or more share the last bin.
pub(super) const GREATEST_DEPTH: usize = 8;

/// How well the samples' spread matches the error of their mean.
#[derive(Serialize)]
pub struct Calibration {
    /// This is spread over skill in the whole mask.
    pub spread_skill: f64,
    /// This is the first depth of each bin, in cells from the mask's edge.
    pub depth: [usize; DEPTHS.len()],
    pub spread: [f64; DEPTHS.len()],
    pub error: [f64; DEPTHS.len()],
}

/// The sums over one quantity's components and mocks.
#[derive(Default)]
pub(super) struct CalibrationTally([DepthBin; DEPTHS.len()]);

#[derive(Clone, Copy, Default)]
struct DepthBin {
    values: f64,
    sums: SpreadSkill,
}

impl CalibrationTally {
    /// Adds one component of one mock. `depth` is negative outside the mask.
    pub fn add(&mut self, ensemble: &Ensemble, truth: &Grid, depth: &Grid) -> Result<()> {
        let variance = ensemble.variance();
        let squared_error = (ensemble.mean() - truth).squared();

        for (index, bin) in self.0.iter_mut().enumerate() {
            let first = DEPTHS[index] as f32;
            let end = DEPTHS.get(index + 1).map_or(f32::MAX, |&end| end as f32);
            let is_in_bin = depth.less_than(end) - depth.less_than(first);

            let [values, variance, squared_error] = Grid::sums([
                &is_in_bin,
                &is_in_bin.select(&variance, 0.0),
                &is_in_bin.select(&squared_error, 0.0),
            ])?;
            bin.values += values;
            bin.sums.add(ensemble.count(), variance, squared_error);
        }
        Ok(())
    }

    pub fn finish(&self) -> Calibration {
        let whole_mask: SpreadSkill = self.0.iter().map(|bin| bin.sums).sum();
        Calibration {
            spread_skill: whole_mask.ratio(),
            depth: DEPTHS,
            spread: self.0.map(|bin| bin.sums.rms_spread(bin.values)),
            error: self.0.map(|bin| bin.sums.rms_error(bin.values)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};

    /// The samples 1 and 3 have a variance of 2, so their spread is √(2 × 3/2). Their mean's error
    /// is made equal to the depth.
    #[test]
    fn each_bin_has_the_cells_of_its_depths() {
        let lattice = Lattice::on_host(10, BoxSize::QUIJOTE);
        let depth = lattice.along_axis(0, |x| x as f32 - 1.0);
        let mut ensemble = Ensemble::default();
        ensemble.add(&lattice.constant(1.0));
        ensemble.add(&lattice.constant(3.0));

        let mut tally = CalibrationTally::default();
        tally.add(&ensemble, &(&depth + 2.0), &depth).unwrap();
        let calibration = tally.finish();
        assert_eq!(calibration.spread, [3_f64.sqrt(); 5]);
        assert_eq!(
            calibration.error,
            [0.0, 1.0, 6.5, 31.5, 64.0].map(f64::sqrt)
        );
    }
}
