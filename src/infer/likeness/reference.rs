//! The value that each statistic should have, and the limits round it.

use nalgebra::DVector;
use serde::{Deserialize, Serialize};

use super::allowance::Allowance;
use super::statistics::{Statistic, Statistics};
use super::trend::Trend;
use crate::grid::Scheme;

/// The cosmology is taken to vary if the height scatters by this many times its chance.
const VARIED_HEIGHT: f64 = 3.0;
/// Four particles a side of each cell raise these two by about this much over two particles.
const RESOLUTION_COUPLING: f64 = 0.05;
const RESOLUTION_FINE_POWER: f64 = 0.15;
const PREDICTORS: [Statistic; 2] = [Statistic::Height, Statistic::Tilt];

/// What a model expects of an observation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    /// This is the side of the training boxes' grid.
    pub(super) side: usize,
    pub(super) limits: Vec<Limit>,
    /// This is the training set's real scheme, where an older fit may have assumed another.
    #[serde(skip)]
    pub(super) scheme: Option<Scheme>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Limit {
    pub statistic: Statistic,
    /// These weigh the first of the [`Reference::terms`], whose sum is the expected value.
    pub trend: Vec<f64>,
    pub allowance: Allowance,
}

/// How one statistic differs from its expected value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Departure {
    pub statistic: Statistic,
    pub excess: f64,
    /// This is the room on that side.
    pub tolerance: f64,
}

impl Reference {
    /// Takes the limits from at least one box, with `side`³ cells of `cell_size` Mpc/h.
    pub fn learn(boxes: &[&Statistics], side: usize, cell_size: f64) -> Self {
        let values_of = |statistic| {
            let values: Option<Vec<f64>> = boxes.iter().map(|one| one.get(statistic)).collect();
            values.map(DVector::from_vec)
        };
        let mut cosmology_varies = false;
        if let Some(heights) = values_of(Statistic::Height)
            && let Some(first) = boxes[0].find(Statistic::Height)
        {
            cosmology_varies = heights.variance().sqrt() > VARIED_HEIGHT * first.chance;
        }

        // The height and the tilt come first, since the others' trends are in terms of them.
        let mut measurements = boxes[0].measurements.clone();
        measurements.sort_by_key(|measured| !PREDICTORS.contains(&measured.statistic));
        let mut reference = Self {
            side,
            limits: Vec::new(),
            scheme: None,
        };
        for measured in measurements {
            let statistic = measured.statistic;
            let Some(values) = values_of(statistic) else {
                continue;
            };
            let terms: Vec<_> = boxes.iter().map(|one| reference.terms(one)).collect();
            // No cosmology has a preferred direction, so a quadrupole's trend could only be chance.
            let is_quadrupole = matches!(statistic, Statistic::Quadrupole(_));
            let has_trend = cosmology_varies && !is_quadrupole && !PREDICTORS.contains(&statistic);
            let trend = Trend::best(&terms, &values, has_trend);
            let scatter = trend.scatter(measured.chance, cosmology_varies);
            reference.limits.push(Limit {
                statistic,
                allowance: Allowance::of(statistic, scatter, cell_size),
                trend: trend.weights,
            });
        }
        reference
    }

    pub fn side(&self) -> usize {
        self.side
    }

    pub(super) fn departures(&self, statistics: &Statistics) -> Vec<Departure> {
        let terms = self.terms(statistics);
        let excess_of = |limit: &Limit| {
            let expected: f64 = limit.trend.iter().zip(terms).map(|(a, b)| a * b).sum();
            Some(statistics.get(limit.statistic)? - expected)
        };

        // Shot noise raises the fine power and lowers the coupling. Another number of particles
        // moves both the same way, and does little harm, so that earns each of them more room.
        let coupling = self.limit(Statistic::Coupling).and_then(excess_of);
        let finer_run = coupling.unwrap_or(0.0) / RESOLUTION_COUPLING;
        let deficit = self
            .limit(Statistic::FinePower)
            .and_then(|limit| Some(-excess_of(limit)? - limit.allowance.above / 2.0));
        let coarser_run = deficit.unwrap_or(0.0) / RESOLUTION_FINE_POWER;
        let other_resolution = finer_run.max(coarser_run).clamp(0.0, 1.0);

        let mut departures = Vec::new();
        for limit in &self.limits {
            if let Some(excess) = excess_of(limit) {
                // A sharper scheme raises the coupling too, so the window gets no more room.
                let Allowance { below, above } = match limit.statistic {
                    Statistic::WindowOrder => limit.allowance,
                    _ => limit.allowance.evened(other_resolution),
                };
                departures.push(Departure {
                    statistic: limit.statistic,
                    excess,
                    tolerance: if excess < 0.0 { below } else { above },
                });
            }
        }
        departures
    }

    /// Gives by how many orders a field's window surely differs from the model's. Slight smoothing,
    /// or a run with another number of particles, shows as such a difference and passes the check.
    pub fn window_doubt(&self, statistics: &Statistics) -> f64 {
        const CHANCE_SIGMAS: f64 = 2.0;

        let departures = self.departures(statistics);
        let window = departures
            .iter()
            .find(|one| one.statistic == Statistic::WindowOrder);
        match (window, statistics.find(Statistic::WindowOrder)) {
            (Some(window), Some(measured)) => {
                (window.excess.abs() - CHANCE_SIGMAS * measured.chance).max(0.0)
            }
            _ => 0.0,
        }
    }

    fn limit(&self, statistic: Statistic) -> Option<&Limit> {
        self.limits.iter().find(|one| one.statistic == statistic)
    }

    /// Lists the terms of a quadratic in the spectrum's height and tilt, which stand in for the
    /// cosmology. Each is held within its own limits, beyond which no trend is known.
    fn terms(&self, statistics: &Statistics) -> [f64; 6] {
        let from_mean = |statistic: Statistic| {
            let limit = self.limit(statistic)?;
            let excess = statistics.get(statistic)? - limit.trend.first()?;
            Some(
                excess
                    .min(limit.allowance.above)
                    .max(-limit.allowance.below),
            )
        };
        let [height, tilt] = PREDICTORS.map(|statistic| from_mean(statistic).unwrap_or(0.0));
        [
            1.0,
            height,
            tilt,
            height * height,
            height * tilt,
            tilt * tilt,
        ]
    }
}

impl Departure {
    pub fn is_allowed(&self) -> bool {
        self.severity() <= 1.0
    }

    pub fn severity(&self) -> f64 {
        self.excess.abs() / self.tolerance
    }
}
