//! Line charts: the three spectra, the calibration and the loss.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::figure::{Area, LABEL, TITLE, png, tick};
use crate::run::EpochMetrics;
use crate::score::{Band, Curves};

pub(super) const OURS: RGBColor = RGBColor(0, 114, 178);
pub(super) const REFERENCE: RGBColor = RGBColor(60, 60, 60);
pub(super) const ACCENT: RGBColor = RGBColor(213, 94, 0);

pub(super) struct Series<'a> {
    pub label: &'a str,
    pub band: &'a Band,
    pub colour: RGBColor,
}

pub(super) fn spectra(curves: &Curves, [truth, samples]: [&'static str; 2]) -> Result<Vec<u8>> {
    let Curves {
        k,
        power_truth,
        power_sample,
        correlation,
        transfer,
        ..
    } = curves;
    let one = Band::line(vec![1.0; k.len()]);
    let against = |label, reference, band| {
        [
            Series {
                label,
                band: reference,
                colour: REFERENCE,
            },
            Series {
                label: samples,
                band,
                colour: OURS,
            },
        ]
    };
    png(1800, 540, |figure| {
        let panels = figure.split_evenly((1, 3));
        let x = || log_axis(k[0]..k[k.len() - 1]);
        let power = against(truth, power_truth, power_sample);
        draw(
            &panels[0],
            ["Power P(k), (Mpc/h)³", "k, h/Mpc"],
            x(),
            log_axis(log_extent(&power)),
            k,
            &power,
        )?;
        for (panel, title, band) in [
            (&panels[1], "Cross-correlation C(k)", correlation),
            (&panels[2], "Transfer function T(k)", transfer),
        ] {
            let series = against("perfect", &one, band);
            draw(
                panel,
                [title, "k, h/Mpc"],
                x(),
                linear_extent(&series, 0.005),
                k,
                &series,
            )?;
        }
        Ok(())
    })
}

pub(super) fn calibration(curves: &Curves) -> Result<Vec<u8>> {
    let (k, count) = (&curves.k, curves.rank_histogram.len());
    let ranks: Vec<f64> = (0..count).map(|rank| rank as f64).collect();
    let excess: Vec<f64> = curves
        .rank_histogram
        .iter()
        .map(|share| share * count as f64)
        .collect();
    let bands = [curves.spread_skill.clone(), excess]
        .map(|values| [vec![1.0; values.len()], values].map(Band::line));
    let [by_k, by_rank] = bands.each_ref().map(|[one, found]| {
        [
            Series {
                label: "perfect",
                band: one,
                colour: REFERENCE,
            },
            Series {
                label: "samples",
                band: found,
                colour: OURS,
            },
        ]
    });
    png(1800, 540, |figure| {
        let (left, right) = figure.split_horizontally(900);
        draw(
            &left,
            ["Spread/skill", "k, h/Mpc"],
            log_axis(k[0]..k[k.len() - 1]),
            linear_extent(&by_k, 0.1),
            k,
            &by_k,
        )?;
        let titles = ["Rank histogram, over a flat one", "samples below the truth"];
        draw(
            &right,
            titles,
            0.0..ranks[count - 1],
            linear_extent(&by_rank, 0.1),
            &ranks,
            &by_rank,
        )
    })
}

pub(super) fn losses(history: &[EpochMetrics]) -> Result<Vec<u8>> {
    let steps: Vec<f64> = history.iter().map(|epoch| epoch.step as f64).collect();
    let training = Band::line(history.iter().map(|epoch| epoch.train_loss).collect());
    let validation = Band::line(history.iter().map(|epoch| epoch.validation_loss).collect());
    let series = [
        Series {
            label: "training",
            band: &training,
            colour: OURS,
        },
        Series {
            label: "validation",
            band: &validation,
            colour: ACCENT,
        },
    ];
    let x = 0.0..steps[steps.len() - 1] * 1.02;
    let f_sc = Band::line(history.iter().filter_map(|epoch| epoch.f_sc).collect());
    png(
        if f_sc.mean.is_empty() { 1200 } else { 1800 },
        480,
        |figure| {
            let panels = figure.split_evenly((1, if f_sc.mean.is_empty() { 1 } else { 2 }));
            draw(
                &panels[0],
                ["Loss", "step"],
                x.clone(),
                log_axis(log_extent(&series)),
                &steps,
                &series,
            )?;
            let series = [Series {
                label: "validation",
                band: &f_sc,
                colour: ACCENT,
            }];
            panels[1..].iter().try_for_each(|panel| {
                draw(
                    panel,
                    ["f_sc", "step"],
                    x.clone(),
                    log_axis(log_extent(&series)),
                    &steps,
                    &series,
                )
            })
        },
    )
}

/// The range of the values above `floor`.
fn extent(series: &[Series], floor: f64) -> Range<f64> {
    let values = series
        .iter()
        .flat_map(|series| [&series.band.low, &series.band.mean, &series.band.high])
        .flatten();
    let shown = values
        .copied()
        .filter(|value| value.is_finite() && *value > floor);
    shown
        .map(|value| value..value)
        .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        .unwrap_or(1.0..1.0)
}

pub(super) fn linear_extent(series: &[Series], least_margin: f64) -> Range<f64> {
    let Range { start, end } = extent(series, f64::MIN);
    let margin = 0.08 * (end - start) + least_margin;
    start - margin..end + margin
}

pub(super) fn log_extent(series: &[Series]) -> Range<f64> {
    let Range { start, end } = extent(series, 0.0);
    start / 1.15..end * 1.15
}

/// A logarithmic axis with round ticks, however few decades it spans.
pub(super) fn log_axis(
    range: Range<f64>,
) -> impl AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>> {
    let mantissas: &[f64] = match (range.end / range.start).log10() {
        ..0.6 => &[1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0],
        ..3.0 => &[1.0, 2.0, 5.0],
        _ => &[1.0],
    };
    let ticks = (-20..20).flat_map(|decade| {
        mantissas
            .iter()
            .map(move |mantissa| mantissa * 10f64.powi(decade))
    });
    let ticks = ticks.filter(|tick| range.contains(tick)).collect();
    LogAxis { range, ticks }
}

struct LogAxis {
    range: Range<f64>,
    ticks: Vec<f64>,
}

impl Ranged for LogAxis {
    type FormatOption = plotters::coord::ranged1d::DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let fraction = (value.max(self.range.start) / self.range.start).ln()
            / (self.range.end / self.range.start).ln();
        first + (fraction * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

pub(super) fn draw<X, Y>(
    panel: &Area,
    [title, x_label]: [&str; 2],
    x_axis: X,
    y_axis: Y,
    x: &[f64],
    series: &[Series],
) -> Result<()>
where
    X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut chart = ChartBuilder::on(panel)
        .caption(title, TITLE)
        .margin(18)
        .x_label_area_size(55)
        .y_label_area_size(65)
        .build_cartesian_2d(x_axis, y_axis)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(LABEL)
        .x_desc(x_label)
        .y_labels(7)
        .x_label_formatter(&tick)
        .y_label_formatter(&tick)
        .draw()?;
    let points = |values: &[f64]| {
        x.iter()
            .copied()
            .zip(values.iter().copied())
            .filter(|(_, y)| y.is_finite())
            .collect::<Vec<_>>()
    };
    for &Series {
        label,
        band,
        colour,
    } in series
    {
        let outline: Vec<_> = points(&band.low)
            .into_iter()
            .chain(points(&band.high).into_iter().rev())
            .collect();
        chart.draw_series([Polygon::new(outline, colour.mix(0.18))])?;
        let style = colour.filled().stroke_width(2);
        let line =
            LineSeries::new(points(&band.mean), style).point_size(if x.len() < 8 { 4 } else { 0 });
        chart
            .draw_series(line)?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerLeft)
        .label_font(LABEL)
        .background_style(WHITE.mix(0.8))
        .draw()?;
    Ok(())
}
