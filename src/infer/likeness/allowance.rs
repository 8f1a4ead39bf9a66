//! How far a valid field's statistic may lie from its expected value.
//!
//! ```text
//! limit = slack + √((n · chance)² + (m · excess)²)
//! ```
//!
//! The chance scatter is known from the number of modes. The excess is what the model's own boxes
//! scatter by beyond that. The slack covers the differences among N-body codes.

use serde::{Deserialize, Serialize};

use super::statistics::{BANDS, Statistic};

/// Codes differ more in finer cells, where gravity is less linear. Each slack is given for these
/// two sizes in Mpc/h, which are Quijote's at 32³ and 128³, and is interpolated between them.
const COARSE_CELL: f64 = 31.25;
const FINE_CELL: f64 = 7.8125;
/// A run with few particles lacks this much of ln P in each band. That harms the samples little,
/// where as much surplus would ruin them, so the slack is far wider below than above.
const BAND_DEFICITS: [f64; BANDS] = [0.05, 0.05, 0.08, 0.12, 0.25, 0.45, 0.9];

/// The room on either side of an expected value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Allowance {
    pub below: f64,
    pub above: f64,
}

/// What is known of a statistic's scatter.
pub(super) struct Scatter {
    pub chance: f64,
    pub excess: f64,
    pub cosmology_varies: bool,
}

impl Allowance {
    /// `cell_size` is in Mpc/h.
    pub fn of(statistic: Statistic, scatter: Scatter, cell_size: f64) -> Self {
        let by_chance = chance_sigmas(statistic) * scatter.chance;
        let by_excess = excess_sigmas(statistic, scatter.cosmology_varies) * scatter.excess;
        let reach = by_chance.hypot(by_excess);
        let slack = Self::slack(statistic, cell_size);
        Self {
            below: slack.below + reach,
            above: slack.above + reach,
        }
    }

    /// Moves the narrower side this `share` of the way to the wider one.
    pub fn evened(self, share: f64) -> Self {
        let widest = self.below.max(self.above);
        Self {
            below: self.below + share * (widest - self.below),
            above: self.above + share * (widest - self.above),
        }
    }

    fn slack(statistic: Statistic, cell_size: f64) -> Self {
        let fineness = (cell_size / COARSE_CELL).ln() / (FINE_CELL / COARSE_CELL).ln();
        let between = |coarse: f64, fine: f64| coarse + (fine - coarse) * fineness.clamp(0.0, 2.0);
        let lopsided = |below, above| Self { below, above };
        let even = |slack| lopsided(slack, slack);
        match statistic {
            Statistic::Band(band) => {
                let surplus = between(0.01, 0.04) * (1 + band) as f64;
                lopsided(BAND_DEFICITS[band].max(surplus), surplus)
            }
            Statistic::Height => even(between(0.02, 0.08)),
            Statistic::Tilt => even(between(0.03, 0.1)),
            Statistic::FinePower => lopsided(0.25, between(0.015, 0.15)),
            Statistic::Quadrupole(_) => even(0.0),
            Statistic::LogVariance => even(between(0.05, 0.12)),
            Statistic::Skewness => lopsided(between(0.02, 0.08), 0.08),
            Statistic::ExcessKurtosis => even(between(0.05, 0.2)),
            Statistic::Coupling => lopsided(between(0.005, 0.055), 0.07),
            Statistic::Mismatch => lopsided(0.4, between(0.1, 0.4)),
            Statistic::WindowOrder => lopsided(between(0.12, 0.15), 0.35),
        }
    }
}

/// Shot noise is the hardest fault to see, so the two statistics that show it take most of the risk
/// of refusing a valid field. That risk is about 0.2% in all.
fn chance_sigmas(statistic: Statistic) -> f64 {
    match statistic {
        Statistic::Coupling => 3.0,
        Statistic::FinePower => 3.5,
        Statistic::WindowOrder => 4.0,
        _ => 4.5,
    }
}

fn excess_sigmas(statistic: Statistic, cosmology_varies: bool) -> f64 {
    match statistic {
        // The parameters' ranges bound these two, so their tails are short.
        Statistic::Height | Statistic::Tilt if cosmology_varies => 3.5,
        // The corners of those ranges lie far from the trend of these, and the best cosmology's χ²
        // judges the spectrum better.
        Statistic::Band(_)
        | Statistic::FinePower
        | Statistic::LogVariance
        | Statistic::Mismatch
            if cosmology_varies =>
        {
            20.0
        }
        _ => 5.0,
    }
}
