//! An estimate against the truth, cell by cell.

use anyhow::Result;
use plotters::prelude::*;

use crate::report::charts::{OURS, REFERENCE};
use crate::report::figure::{Area, LABEL, TITLE, png, tick};
use crate::score::survey::{FieldScores, Histogram, Line, REGIONS, Structure};

/// The share of the cells that each shade and the darker ones hold.
const SHADES: [(f64, f64); 3] = [(0.67, 1.0), (0.95, 0.55), (0.99, 0.25)];

pub(super) fn by_region(scores: &FieldScores, quantity: &str) -> Result<Vec<u8>> {
    row(
        quantity,
        REGIONS
            .map(|region| {
                (
                    region.to_owned(),
                    &scores.histograms[region][0],
                    scores.relations[region][0],
                )
            })
            .into(),
    )
}

pub(super) fn by_component(scores: &FieldScores) -> Result<Vec<u8>> {
    let panel = |(axis, name): (usize, &str)| {
        (
            name.to_owned(),
            &scores.histograms["all"][axis],
            scores.relations["all"][axis],
        )
    };
    row(
        "velocity, km/s",
        ["vx", "vy", "vz"]
            .into_iter()
            .enumerate()
            .map(panel)
            .collect(),
    )
}

pub(super) fn eigenvalues(structure: &Structure) -> Result<Vec<u8>> {
    let panel = |i: usize| {
        (
            format!("λ{}", i + 1),
            &structure.eigenvalue_histograms[i],
            structure.eigenvalues[i],
        )
    };
    row("eigenvalue", (0..3).map(panel).collect())
}

fn row(quantity: &str, panels: Vec<(String, &Histogram, Line)>) -> Result<Vec<u8>> {
    png(560 * panels.len() as u32, 560, |figure| {
        for (area, (name, histogram, line)) in
            figure.split_evenly((1, panels.len())).iter().zip(&panels)
        {
            draw(
                area,
                &format!(
                    "{name}: slope {:.3}, scatter {}",
                    line.slope,
                    tick(&line.scatter)
                ),
                quantity,
                histogram,
            )?;
        }
        Ok(())
    })
}

fn draw(
    area: &Area,
    title: &str,
    quantity: &str,
    Histogram { limit, counts }: &Histogram,
) -> Result<()> {
    let mut chart = ChartBuilder::on(area)
        .caption(title, TITLE)
        .margin(18)
        .x_label_area_size(55)
        .y_label_area_size(75)
        .build_cartesian_2d(-limit..*limit, -limit..*limit)?;
    (chart
        .configure_mesh()
        .disable_mesh()
        .label_style(LABEL)
        .x_labels(5)
        .y_labels(5))
    .x_label_formatter(&tick)
    .y_label_formatter(&tick)
    .x_desc(format!("true {quantity}"))
    .y_desc("estimate")
    .draw()?;
    let mut fullest_first: Vec<usize> = (0..counts.len()).filter(|&bin| counts[bin] > 0).collect();
    fullest_first.sort_by_key(|&bin| std::cmp::Reverse(counts[bin]));
    let (total, mut held) = (counts.iter().sum::<u64>() as f64, 0.0);
    let edge = |index: usize| limit * (2.0 * index as f64 / Histogram::BINS as f64 - 1.0);
    chart.draw_series(fullest_first.into_iter().map_while(|bin| {
        let (_, opacity) = SHADES.into_iter().find(|(share, _)| held < *share)?;
        held += counts[bin] as f64 / total;
        let (x, y) = (bin / Histogram::BINS, bin % Histogram::BINS);
        let [r, g, b] =
            [OURS.0, OURS.1, OURS.2].map(|ink| 255 - (opacity * f64::from(255 - ink)) as u8);
        Some(Rectangle::new(
            [(edge(x), edge(y)), (edge(x + 1), edge(y + 1))],
            RGBColor(r, g, b).filled(),
        ))
    }))?;
    chart.draw_series(LineSeries::new(
        [(-limit, -limit), (*limit, *limit)],
        REFERENCE,
    ))?;
    Ok(())
}
