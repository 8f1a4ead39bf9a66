//! The charts of samples' spectra and calibration.

use anyhow::Result;

use crate::report::chart::{
    CHART_HEIGHT, FIGURE_WIDTH, LineChart, Series, XAxis, YScale, draw_charts,
};
use crate::report::figure::{OURS, REFERENCE};
use crate::score::{Band, Curves};

/// Calibration is noisy, so its axes are too wide for a small departure to look large.
const CALIBRATION_SCALE: YScale = YScale::Linear { least_margin: 0.1 };

/// Draws P(k), C(k) and T(k), with these labels for the truth and the samples.
pub(super) fn spectra(
    curves: &Curves,
    truth_label: &'static str,
    samples_label: &'static str,
) -> Result<Vec<u8>> {
    let power = LineChart {
        title: "Power P(k), (Mpc/h)³",
        x: XAxis::wavenumbers(&curves.k),
        y: YScale::Log,
        series: vec![
            Series::new(truth_label, curves.power_truth.clone(), REFERENCE),
            Series::new(samples_label, curves.power_sample.clone(), OURS),
        ],
    };
    let ratio = |title, band: &Band| LineChart {
        title,
        x: XAxis::wavenumbers(&curves.k),
        y: YScale::RATIO,
        series: against_perfect(samples_label, band.clone()),
    };
    let correlation = ratio("Cross-correlation C(k)", &curves.correlation);
    let transfer = ratio("Transfer function T(k)", &curves.transfer);

    draw_charts(FIGURE_WIDTH, CHART_HEIGHT, &[power, correlation, transfer])
}

/// Draws the spread/skill by wavenumber, and the histogram of the truth's rank among the samples.
pub(super) fn calibration(curves: &Curves) -> Result<Vec<u8>> {
    let spread_skill = LineChart {
        title: "Spread/skill",
        x: XAxis::wavenumbers(&curves.k),
        y: CALIBRATION_SCALE,
        series: against_perfect("samples", Band::line(curves.spread_skill.clone())),
    };

    let shares = &curves.rank_histogram;
    let ranks: Vec<f64> = (0..shares.len()).map(|rank| rank as f64).collect();
    let over_flat = shares.iter().map(|share| share * shares.len() as f64);
    let histogram = LineChart {
        title: "Rank histogram, over a flat one",
        x: XAxis::linear("samples below the truth", &ranks),
        y: CALIBRATION_SCALE,
        series: against_perfect("samples", Band::line(over_flat.collect())),
    };

    draw_charts(FIGURE_WIDTH, CHART_HEIGHT, &[spread_skill, histogram])
}

/// Sets a curve beside a line at 1.
fn against_perfect(label: &'static str, band: Band) -> Vec<Series> {
    vec![
        Series::line("perfect", vec![1.0; band.mean.len()], REFERENCE),
        Series::new(label, band, OURS),
    ]
}
