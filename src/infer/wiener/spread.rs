//! Corrects a network's density or initial conditions, scale by scale, by what mocks show of them
//! after training.
//!
//! On a fine grid most of the error is in rare peaks, of which a briefly trained flow draws too
//! few. Nor does its loss notice if its large scales are a few per cent too strong. So in each band
//! of k, the truth and a sample are each taken as a multiple of the network's mean, plus a
//! remainder. The mean and the samples get the truth's multiple, and the samples' remainder gets
//! the power of the truth's. Each of the survey's [zones](super::zones) has its own corrections.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::bands::{BANDS, band_table, bands};
use super::posterior::Colouring;
use super::shell_table::ShellTable;
use super::zones::ZONES;
use crate::grid::{Filter, Grid};

const LEAST_GAIN: f64 = 0.5;
const GREATEST_GAIN: f64 = 2.5;
const GREATEST_SHIFT: f64 = 0.3;
/// The floor at δ = −1 takes back part of a gain, so the remainder's amplitude goes as about this
/// power of it.
const RESPONSE: f64 = 0.8;
/// Each zone is measured with this much of the whole survey, so that a small one leans on the rest.
const BORROWED_SHARE: f32 = 0.05;

/// The corrections to one field, for one network's weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpreadGain {
    /// How many steps the network had been trained for.
    pub steps: usize,
    zones: [ZoneGain; ZONES],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ZoneGain {
    /// The gain for a sample's difference from the mean.
    gain: ShellTable,
    /// The share of the mean field that is added to the mean.
    mean_shift: ShellTable,
    /// The share of it that is added to a sample.
    sample_shift: ShellTable,
}

impl SpreadGain {
    pub(super) fn tables_mut(&mut self) -> Vec<&mut ShellTable> {
        let mut tables = Vec::new();
        for zone in &mut self.zones {
            tables.extend([&mut zone.gain, &mut zone.mean_shift, &mut zone.sample_shift]);
        }
        tables
    }
}

/// One field of one observation, with any corrections that have been measured for it.
pub(super) struct FieldSpread<'a> {
    pub gain: Option<&'a SpreadGain>,
    pub colouring: Colouring,
    /// This is the network's mean of the residual.
    pub mean_residual: &'a Grid,
    pub mask: &'a Grid,
    /// These are each zone's share of each cell.
    pub zone_shares: [Grid; ZONES],
}

impl FieldSpread<'_> {
    /// Gives the corrected field of the mean.
    pub fn mean(&self) -> Grid {
        let estimate = self.colouring.field(self.mean_residual);
        let Some(gain) = self.gain else {
            return estimate;
        };
        let lattice = self.mask.lattice();
        &estimate + self.filtered(&estimate, gain, |zone| zone.mean_shift.filter(lattice))
    }

    /// Gives the corrected field of a sample's `residual`.
    pub fn sample(&self, residual: &Grid) -> Grid {
        let Some(gain) = self.gain else {
            return self.colouring.field(residual);
        };
        let lattice = self.mask.lattice();
        let difference = residual - self.mean_residual;
        let widening = self.filtered(&difference, gain, |zone| zone.gain.filter(lattice) - 1.0);
        let estimate = self.colouring.field(self.mean_residual);
        let shift = self.filtered(&estimate, gain, |zone| zone.sample_shift.filter(lattice));
        self.colouring.field(&(residual + widening)) + shift
    }

    /// Filters the part of a field that is inside the mask, by each zone's own filter, and keeps the
    /// result there.
    fn filtered(
        &self,
        field: &Grid,
        gain: &SpreadGain,
        filter_of: impl Fn(&ZoneGain) -> Filter,
    ) -> Grid {
        let modes = (self.mask * field).modes();
        let mut blend = self.mask.lattice().constant(0.0);
        for (zone, share) in gain.zones.iter().zip(&self.zone_shares) {
            blend = (blend + (&modes * filter_of(zone)).grid() * share).stored();
        }
        self.mask * blend
    }
}

/// The corrections in each zone and band, while they are being found.
pub(super) struct SpreadSearch([[BandCorrection; BANDS]; ZONES]);

#[derive(Clone, Copy)]
struct BandCorrection {
    gain: f64,
    mean_shift: f64,
    sample_shift: f64,
}

impl SpreadSearch {
    /// Starts with no corrections.
    pub fn new() -> Self {
        let none = BandCorrection {
            gain: 1.0,
            mean_shift: 0.0,
            sample_shift: 0.0,
        };
        Self([[none; BANDS]; ZONES])
    }

    /// Takes out what is still amiss in the `sums` of fields that had the present corrections.
    pub fn improve(&mut self, sums: &SpreadSums) {
        let corrections = self.0.as_flattened_mut().iter_mut();
        for (correction, sums) in corrections.zip(sums.0.as_flattened()) {
            // A small grid has no modes in some bands.
            if sums.mean_power > 0.0 {
                correction.improve(sums);
            }
        }
    }

    /// Gives the corrections for a grid of this side.
    pub fn gain(&self, side: usize, steps: usize) -> SpreadGain {
        let of_zone = |bands: [BandCorrection; BANDS]| ZoneGain {
            gain: band_table(side, bands.map(|band| band.gain)),
            mean_shift: band_table(side, bands.map(|band| band.mean_shift)),
            sample_shift: band_table(side, bands.map(|band| band.sample_shift)),
        };
        SpreadGain {
            steps,
            zones: self.0.map(of_zone),
        }
    }
}

impl BandCorrection {
    fn improve(&mut self, sums: &BandSums) {
        let multiple = |own: Difference| own.cross / sums.mean_power;
        let remainder = |own: Difference| own.power - own.cross * multiple(own);
        let shortfall = remainder(sums.truth) / remainder(sums.sample);
        if shortfall.is_normal() && shortfall > 0.0 {
            let gain = self.gain * shortfall.powf(0.5 / RESPONSE);
            self.gain = gain.clamp(LEAST_GAIN, GREATEST_GAIN);
        }

        let limited = |shift: f64| shift.clamp(-GREATEST_SHIFT, GREATEST_SHIFT);
        self.mean_shift = limited(self.mean_shift + multiple(sums.truth));
        self.sample_shift =
            limited(self.sample_shift + multiple(sums.truth) - multiple(sums.sample));
    }
}

/// The spectra in each zone and band, summed over mocks.
#[derive(Default)]
pub(super) struct SpreadSums([[BandSums; BANDS]; ZONES]);

#[derive(Clone, Copy, Default)]
struct BandSums {
    mean_power: f64,
    truth: Difference,
    sample: Difference,
}

/// The power of a field less the mean, and its cross-power with the mean.
#[derive(Clone, Copy, Default)]
struct Difference {
    power: f64,
    cross: f64,
}

impl SpreadSums {
    /// Adds the finished fields of one mock.
    pub fn add(
        &mut self,
        [truth, mean, sample]: [&Grid; 3],
        mask: &Grid,
        zone_shares: &[Grid; ZONES],
    ) -> Result<()> {
        for (zone, share) in zone_shares.iter().enumerate() {
            let window = (mask * (share + BORROWED_SHARE)).stored();
            self.add_zone(zone, [truth, mean, sample], &window)?;
        }
        Ok(())
    }

    fn add_zone(
        &mut self,
        zone: usize,
        [truth, mean, sample]: [&Grid; 3],
        window: &Grid,
    ) -> Result<()> {
        let bands = bands(window.lattice());
        let mean_modes = (window * mean).modes();
        let [mean_powers] = bands.sums([&mean_modes.power()])?;
        let difference_of = |field: &Grid| {
            let modes = (window * (field - mean)).modes();
            bands.sums([&modes.power(), &modes.cross(&mean_modes)])
        };
        let [truth_powers, truth_crosses] = difference_of(truth)?;
        let [sample_powers, sample_crosses] = difference_of(sample)?;

        for (band, sums) in self.0[zone].iter_mut().enumerate() {
            sums.mean_power += mean_powers[band];
            sums.truth.power += truth_powers[band];
            sums.truth.cross += truth_crosses[band];
            sums.sample.power += sample_powers[band];
            sums.sample.cross += sample_crosses[band];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};
    use crate::runtime::random::Stream;

    /// The truth is 0.9 of the mean plus noise, whose σ is 2 in the first zone and 1 in the second. A
    /// sample is the mean plus noise of σ 1.5, so it needs gains of 4/3 and 2/3.
    #[test]
    fn the_corrections_give_a_sample_the_truths_multiple_and_remainder() {
        let lattice = Lattice::on_host(48, BoxSize::QUIJOTE);
        let white = |seed: u64| lattice.white_noise(Stream::new(seed)).stored();
        let mask = lattice.constant(1.0);
        let zone_shares: [Grid; ZONES] =
            std::array::from_fn(|zone| lattice.along_axis(0, |x| (x / 24 == zone).into()));
        let mean = white(0) * 10.0;
        let truth = &mean * 0.9 + white(1) * (&zone_shares[0] + 1.0);
        let sample = &mean + white(2) * 1.5;

        let mut search = SpreadSearch::new();
        for _ in 0..4 {
            let field = FieldSpread {
                gain: Some(&search.gain(48, 0)),
                colouring: Colouring {
                    centre: lattice.constant(0.0),
                    scale: lattice.constant(1.0),
                },
                mean_residual: &mean,
                mask: &mask,
                zone_shares: zone_shares.clone(),
            };
            let mut sums = SpreadSums::default();
            let fields = [&truth, &field.mean(), &field.sample(&sample)];
            sums.add(fields, &mask, &zone_shares).unwrap();
            search.improve(&sums);
        }
        for (bands, gain) in search.0.iter().zip([4.0 / 3.0, 2.0 / 3.0]) {
            for band in &bands[BANDS - 3..] {
                assert!((band.gain - gain).abs() < 0.05, "{}", band.gain);
                assert!((band.mean_shift + 0.1).abs() < 0.01);
                assert!((band.sample_shift + 0.1).abs() < 0.01);
            }
        }
    }
}
