//! What is measured of a reconstruction.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::grid::{Grid, Lattice, Modes, Quadrupoles, Shells, SmallScales, SpectrumBins};
use crate::infer::log_density;
use crate::observe::periodic::Setting;

/// The edges of the spectrum's bands, as shares of the Nyquist frequency. The last is past the
/// cube's corner.
const BAND_EDGES: [f64; 8] = [0.06, 0.25, 0.45, 0.65, 0.85, 1.05, 1.3, 1.8];
pub(super) const BANDS: usize = BAND_EDGES.len() - 1;
const MIDDLE_BANDS: [usize; 3] = [1, 2, 3];
const FINE_BANDS: std::ops::Range<usize> = 3..BANDS;
/// Isotropy is measured between these shares of the Nyquist frequency.
const ISOTROPY_EDGES: [f64; 2] = [0.1, 0.9];
/// A Gaussian field's [`Statistic::Coupling`] has this variance, over its number of cells.
pub(super) const COUPLING_VARIANCE: f64 = 6.5;

/// An estimate of the linear field behind an observation, with that observation.
pub struct Reconstruction {
    pub observation: Modes,
    pub modes: Modes,
    /// This is the same field in real space.
    pub cells: Grid,
    /// This is the observed less the predicted log density, once the estimate has been evolved.
    pub mismatch: Option<Grid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Statistic {
    /// This is ln P in a band, with P in (Mpc/h)³.
    Band(usize),
    /// This is the mean of ln P over the middle bands.
    Height,
    /// This is how much ln P rises from the first to the last of those.
    Tilt,
    /// This is the mean of ln P over the bands that have most of the modes. Shot noise shows first
    /// here.
    FinePower,
    /// This is the quadrupole about an axis over the monopole.
    Quadrupole(usize),
    LogVariance,
    Skewness,
    ExcessKurtosis,
    /// This is the skewness with two of its three factors weighted by |k|, which asks whether small
    /// scales are stronger where the density is high. The stages take out gravity's share of that
    /// from all the power. Shot noise has none to take out, and so makes this negative.
    Coupling,
    /// This is the logarithm of the mismatch's variance.
    Mismatch,
    /// This is the order of the window that the observation's smallest scales show.
    WindowOrder,
}

/// One box's statistics. A grid may be too small to have some of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Statistics {
    pub(super) measurements: Vec<Measurement>,
    #[serde(skip)]
    small_scales: SmallScales,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Measurement {
    pub statistic: Statistic,
    pub value: f64,
    /// This is how much it would scatter among Gaussian fields of one spectrum.
    pub chance: f64,
}

impl Reconstruction {
    /// Takes the logarithm of the density, for a model that has no closed-form estimate.
    pub fn by_logarithm(delta: &Grid) -> Self {
        let cells = log_density(delta).stored();
        Self {
            observation: delta.modes(),
            modes: cells.modes(),
            cells,
            mismatch: None,
        }
    }
}

impl Statistics {
    /// Measures a box that has the cells of a model trained on `training_side`³ of them.
    pub fn of(
        reconstruction: &Reconstruction,
        training_side: usize,
        setting: Setting,
    ) -> Result<Self> {
        let mut statistics = Self::default();
        let bins = band_bins(reconstruction.modes.lattice(), training_side);
        let [powers] = bins.power([&reconstruction.modes.power()])?;
        statistics.add_spectrum(&powers, &bins.modes);
        statistics.add_quadrupoles(&reconstruction.modes)?;
        statistics.add_moments(reconstruction)?;

        if let Some(mismatch) = &reconstruction.mismatch {
            let chance = (8.0 / mismatch.lattice().cells() as f64).sqrt();
            statistics.add(Statistic::Mismatch, mismatch.variance()?.ln(), chance);
        }
        statistics.small_scales = SmallScales::of(&reconstruction.observation)?;
        statistics.fit_window(setting);
        Ok(statistics)
    }

    pub fn small_scales(&self) -> &SmallScales {
        &self.small_scales
    }

    /// Gives the quadrupoles, which are zero if they could not be measured.
    pub fn quadrupoles(&self) -> Quadrupoles {
        let mut quadrupoles = Quadrupoles::default();
        for axis in 0..3 {
            if let Some(measured) = self.find(Statistic::Quadrupole(axis)) {
                quadrupoles.by_axis[axis] = measured.value;
                quadrupoles.chance = measured.chance;
            }
        }
        quadrupoles
    }

    pub(super) fn get(&self, statistic: Statistic) -> Option<f64> {
        self.find(statistic).map(|measured| measured.value)
    }

    pub(super) fn find(&self, statistic: Statistic) -> Option<&Measurement> {
        self.measurements
            .iter()
            .find(|other| other.statistic == statistic)
    }

    /// Adds each band that has modes, and the spectrum's height and tilt if all of theirs do.
    pub(super) fn add_spectrum(&mut self, powers: &[f64], modes: &[u64]) {
        for (band, (power, &modes)) in powers.iter().zip(modes).enumerate() {
            if modes > 0 {
                // The power varies across a band, so its modes do not all count fully.
                let chance = 1.05 / (modes as f64).sqrt();
                self.add(Statistic::Band(band), power.max(1e-30).ln(), chance);
            }
        }

        self.add_fine_power();
        self.add_height_and_tilt();
    }

    fn add_height_and_tilt(&mut self) {
        let bands = MIDDLE_BANDS.map(|band| self.find(Statistic::Band(band)).copied());
        let [Some(inner), Some(middle), Some(outer)] = bands else {
            return;
        };
        let ends_chance = inner.chance.hypot(outer.chance);
        let height = (inner.value + middle.value + outer.value) / 3.0;
        let height_chance = ends_chance.hypot(middle.chance) / 3.0;
        self.add(Statistic::Height, height, height_chance);
        self.add(Statistic::Tilt, outer.value - inner.value, ends_chance);
    }

    fn add_fine_power(&mut self) {
        let mut total_weight = 0.0;
        let mut sum = 0.0;
        for band in FINE_BANDS.filter_map(|band| self.find(Statistic::Band(band))) {
            let weight = band.chance.powi(-2);
            total_weight += weight;
            sum += weight * band.value;
        }
        self.add(
            Statistic::FinePower,
            sum / total_weight,
            total_weight.powf(-0.5),
        );
    }

    /// Measures the window's order, or measures it again for another setting.
    pub fn fit_window(&mut self, setting: Setting) {
        self.measurements
            .retain(|old| old.statistic != Statistic::WindowOrder);
        if let Some(fit) = self.small_scales.fit(setting.scheme, setting.effects.noise) {
            self.add(Statistic::WindowOrder, fit.order, fit.order_error);
        }
    }

    fn add_quadrupoles(&mut self, modes: &Modes) -> Result<()> {
        let shell = Shells::over_nyquist(ISOTROPY_EDGES, modes.lattice());
        let Quadrupoles { by_axis, chance } = Quadrupoles::of(modes, &shell)?;
        for (axis, quadrupole) in by_axis.into_iter().enumerate() {
            self.add(Statistic::Quadrupole(axis), quadrupole, chance);
        }
        Ok(())
    }

    fn add_moments(&mut self, reconstruction: &Reconstruction) -> Result<()> {
        let Reconstruction { cells, modes, .. } = reconstruction;
        let count = cells.lattice().cells() as f64;
        let centred = cells - cells.mean()? as f32;
        let square = centred.squared();
        let fine_square = (modes * cells.lattice().norm_squared().sqrt())
            .grid()
            .squared();
        let sums = Grid::sums([
            &square,
            &centred.cubed(),
            &square.squared(),
            &fine_square,
            &(&fine_square * &centred),
        ])?;
        let [second, third, fourth, fine, coupled] = sums.map(|sum| sum / count);

        let chance = |variance_per_cell: f64| (variance_per_cell / count).sqrt();
        self.add(Statistic::LogVariance, second.ln(), chance(4.0));
        self.add(Statistic::Skewness, third / second.powf(1.5), chance(6.0));
        let kurtosis = fourth / second.powi(2) - 3.0;
        self.add(Statistic::ExcessKurtosis, kurtosis, chance(24.0));
        self.add(
            Statistic::Coupling,
            coupled / fine / second.sqrt(),
            chance(COUPLING_VARIANCE),
        );
        Ok(())
    }

    pub(super) fn add(&mut self, statistic: Statistic, value: f64, chance: f64) {
        if value.is_finite() && chance.is_finite() {
            self.measurements.push(Measurement {
                statistic,
                value,
                chance,
            });
        }
    }
}

/// Gives the bands' edges in multiples of a training box's fundamental frequency.
pub(super) fn band_edges(training_side: usize) -> [usize; BANDS + 1] {
    let nyquist = training_side as f64 / 2.0;
    BAND_EDGES.map(|edge| ((edge * nyquist).round() as usize).max(1))
}

fn band_bins(lattice: &Lattice, training_side: usize) -> SpectrumBins {
    let edges = band_edges(training_side).map(|n| 2.0 * n as f64 / training_side as f64);
    SpectrumBins::new(Shells::over_nyquist(edges, lattice), lattice)
}
