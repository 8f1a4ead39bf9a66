//! Limits for a run of an earlier release, which stored none.
//!
//! They come from the run's means and from theory, and so are wider than measured ones.

use super::allowance::{Allowance, Scatter};
use super::reference::{Limit, Reference};
use super::statistics::{BANDS, COUPLING_VARIANCE, Statistic, Statistics, band_edges};
use crate::grid::{Effects, Scheme, Spectrum};

/// μ's power is the difference of two stored spectra, and is no use below this share of the larger.
const LEAST_KNOWN_SHARE: f64 = 0.5;
/// The mean of a posterior is not quite Gaussian where gravity has erased much of the start. With
/// cells of this size in Mpc/h it has this coupling, which falls as this power of their size.
const FINEST_CELL: f64 = 7.5;
const FINEST_COUPLING: f64 = -0.15;
const COUPLING_POWER: f64 = -2.0;

/// What a run that stores no [`Reference`] has, from which to make one.
pub struct OlderRun {
    pub side: usize,
    /// This is in Mpc/h.
    pub cell_size: f64,
    pub scheme: Option<Scheme>,
    pub effects: Effects,
    /// This is the scatter of ln P's height among the training boxes.
    pub height_scatter: f64,
    pub contents: Contents,
}

pub enum Contents {
    Stages {
        /// These are the mean spectra of the targets and of the error, in μ's units.
        targets: Spectrum,
        errors: Vec<f64>,
        /// A fit that has no refinement has no mismatch, and does not make μ Gaussian.
        mismatch_variance: Option<f64>,
    },
    /// This is the variance of the log density, for a model that has no closed-form fit.
    LogVariance(f64),
}

impl Reference {
    pub fn for_older_run(run: &OlderRun) -> Self {
        let mut limits = Limits {
            run,
            list: Vec::new(),
        };
        limits.add_window();
        match &run.contents {
            Contents::Stages {
                targets,
                errors,
                mismatch_variance,
            } => {
                limits.add_spectrum(targets, errors);
                limits.add_isotropy();
                if let Some(variance) = mismatch_variance {
                    let excess = 0.03 + 2.0 * run.height_scatter;
                    limits.add(Statistic::Mismatch, variance.ln(), 8.0, excess);
                    limits.add_coupling();
                }
            }
            Contents::LogVariance(variance) => {
                limits.add(
                    Statistic::LogVariance,
                    variance.ln(),
                    20.0,
                    run.height_scatter,
                );
                if !run.effects.redshift_space {
                    limits.add_isotropy();
                }
            }
        }
        Self {
            side: run.side,
            limits: limits.list,
            scheme: run.scheme,
        }
    }
}

struct Limits<'a> {
    run: &'a OlderRun,
    list: Vec<Limit>,
}

impl Limits<'_> {
    /// The statistic's chance variance is `variance_per_cell` over the number of cells. Its
    /// `excess` scatter must also cover the error of the `expected` value.
    fn add(&mut self, statistic: Statistic, expected: f64, variance_per_cell: f64, excess: f64) {
        let scatter = Scatter {
            chance: (variance_per_cell / self.run.side.pow(3) as f64).sqrt(),
            excess,
            cosmology_varies: false,
        };
        self.list.push(Limit {
            statistic,
            trend: vec![expected],
            allowance: Allowance::of(statistic, scatter, self.run.cell_size),
        });
    }

    fn is_noiseless(&self) -> bool {
        self.run.effects.noise == 0.0 && self.run.effects.tracer_density == 0.0
    }

    /// Noise may hide the window altogether.
    fn add_window(&mut self) {
        if let Some(scheme) = self.run.scheme
            && self.run.effects.noise == 0.0
        {
            let excess = if self.is_noiseless() { 0.06 } else { 0.12 };
            self.add(
                Statistic::WindowOrder,
                f64::from(scheme as u8),
                150.0,
                excess,
            );
        }
    }

    fn add_isotropy(&mut self) {
        let variance_per_cell = if self.is_noiseless() { 40.0 } else { 80.0 };
        // In redshift space μ keeps the anisotropy of another growth rate.
        let mut excess = 0.0;
        if self.run.effects.redshift_space {
            excess = 0.005 + 0.1 * self.run.height_scatter;
        }
        for axis in 0..3 {
            self.add(Statistic::Quadrupole(axis), 0.0, variance_per_cell, excess);
        }
    }

    /// Noise skews μ by an amount that the run does not record.
    fn add_coupling(&mut self) {
        if !self.is_noiseless() || self.run.cell_size < FINEST_CELL {
            return;
        }
        let expected = FINEST_COUPLING * (self.run.cell_size / FINEST_CELL).powf(COUPLING_POWER);
        let share_in_doubt = if self.run.effects.redshift_space {
            1.0
        } else {
            0.3
        };
        let excess = share_in_doubt * expected.abs();
        self.add(Statistic::Coupling, expected, COUPLING_VARIANCE, excess);
    }

    fn add_spectrum(&mut self, targets: &Spectrum, errors: &[f64]) {
        let edges = band_edges(self.run.side);
        let mut powers = Vec::new();
        let mut modes = Vec::new();
        for band in 0..BANDS {
            // The first of Pylians' bins has |n| = 1.
            let bins = edges[band] - 1..(edges[band + 1] - 1).min(errors.len());
            let weighted_sum = |powers: &[f64]| -> f64 {
                let each = bins
                    .clone()
                    .map(|bin| powers[bin] * targets.modes[bin] as f64);
                each.sum()
            };
            let count: u64 = bins.clone().map(|bin| targets.modes[bin]).sum();
            let total = weighted_sum(&targets.power);
            let known = total - weighted_sum(errors);
            powers.push(known / count as f64);
            modes.push(if known > LEAST_KNOWN_SHARE * total {
                count
            } else {
                0
            });
        }

        let mut expected = Statistics::default();
        expected.add_spectrum(&powers, &modes);
        let height = self.run.height_scatter;
        let cells = self.run.side.pow(3) as f64;
        for measured in expected.measurements {
            let excess = match measured.statistic {
                // This is of all the fine bands, and means nothing if some are missing.
                Statistic::FinePower if modes[BANDS - 1] == 0 => continue,
                Statistic::FinePower => 0.005 + 2.0 * height,
                Statistic::Band(band) => 0.005 * band as f64 + 2.0 * height,
                _ => 0.005 + height,
            };
            let variance_per_cell = measured.chance.powi(2) * cells;
            self.add(
                measured.statistic,
                measured.value,
                variance_per_cell,
                excess,
            );
        }
    }
}
