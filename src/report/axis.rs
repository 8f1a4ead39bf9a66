//! A chart's axis, whose scale is chosen as the program runs.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};
use plotters::coord::types::RangedCoordf64;

/// The powers of ten at which a logarithmic axis can have ticks.
const DECADES: Range<i32> = -20..20;

/// The values that an axis spans, and how it spaces them.
#[derive(Clone)]
pub(super) enum Axis {
    Linear(Range<f64>),
    /// Unlike the one in plotters, this has round ticks however few decades it spans.
    Log(Range<f64>),
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        match self {
            Self::Linear(range) => RangedCoordf64::from(range.clone()).map(value, pixels),
            Self::Log(Range { start, end }) => {
                let (first, last) = pixels;
                let fraction = (value.max(*start) / start).ln() / (end / start).ln();
                first + (fraction * f64::from(last - first)).round() as i32
            }
        }
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        match self {
            Self::Linear(range) => RangedCoordf64::from(range.clone()).key_points(hint),
            Self::Log(range) => log_ticks(range),
        }
    }

    fn range(&self) -> Range<f64> {
        match self {
            Self::Linear(range) | Self::Log(range) => range.clone(),
        }
    }
}

/// Chooses round ticks, with more of them in each decade the fewer decades there are.
fn log_ticks(range: &Range<f64>) -> Vec<f64> {
    let decades = (range.end / range.start).log10();
    let mantissas: &[f64] = match decades {
        ..0.6 => &[1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0],
        ..3.0 => &[1.0, 2.0, 5.0],
        _ => &[1.0],
    };

    let mut ticks = Vec::new();
    for decade in DECADES {
        for mantissa in mantissas {
            let tick = mantissa * 10f64.powi(decade);
            if range.contains(&tick) {
                ticks.push(tick);
            }
        }
    }
    ticks
}
