//! Slices of observation, truth, sample and error, side by side.

use anyhow::Result;
use plotters::prelude::*;

use super::Example;
use super::figure::{Area, LABEL, TITLE, png, tick};
use crate::flow::log_density;
use crate::grid::{BoxSize, Field, mean_and_variance};

const PANEL_WIDTH: u32 = 460;

pub(super) struct Slice {
    pub title: String,
    /// NaN is left blank.
    pub values: Vec<f32>,
    /// Colours run from −limit to limit.
    pub limit: f64,
    pub colour: fn(f64) -> colorous::Color,
}

pub(super) fn draw(example: &Example) -> Result<Vec<u8>> {
    let Example {
        observation,
        truth,
        sample,
    } = example;
    let middle = |field: &Field| -> Vec<f32> {
        field
            .values()
            .chunks(field.grid())
            .map(|line| line[line.len() / 2])
            .collect()
    };
    let three_sigma = |values: &[f32]| (3.0 * mean_and_variance(values).1.sqrt()).max(1e-12);
    let mut slices = Vec::new();
    if let Some(observation) = observation
        .as_ref()
        .filter(|field| field.grid() == sample.grid())
    {
        let values: Vec<f32> = middle(observation).into_iter().map(log_density).collect();
        let colour = |level| colorous::INFERNO.eval_continuous(level);
        slices.push(Slice {
            title: "Observation, log₁₀(1 + δ)".into(),
            limit: three_sigma(&values),
            values,
            colour,
        });
    }
    // One scale for all three, so that the error is seen at its true size.
    let limit = three_sigma(truth.as_ref().unwrap_or(sample).values());
    let colour = |level: f64| colorous::RED_BLUE.eval_continuous(1.0 - level);
    let (truth, drawn) = (truth.as_ref().map(middle), middle(sample));
    let error = truth.as_ref().map(|truth| {
        drawn
            .iter()
            .zip(truth)
            .map(|(sample, truth)| sample - truth)
            .collect()
    });
    for (title, values) in [
        ("True initial δ", truth),
        ("Sampled initial δ", Some(drawn)),
        ("Sample − truth", error),
    ] {
        slices.extend(values.map(|values| Slice {
            title: title.into(),
            values,
            limit,
            colour,
        }));
    }
    side_by_side(&slices, sample.box_size())
}

pub(super) fn side_by_side(slices: &[Slice], box_size: BoxSize) -> Result<Vec<u8>> {
    png(PANEL_WIDTH * slices.len() as u32, 560, |figure| {
        figure
            .split_evenly((1, slices.len()))
            .iter()
            .zip(slices)
            .try_for_each(|(panel, slice)| slice.draw(panel, box_size))
    })
}

impl Slice {
    fn draw(&self, panel: &Area, box_size: BoxSize) -> Result<()> {
        let fill = |value: f64| {
            let (r, g, b) =
                (self.colour)((0.5 + value / (2.0 * self.limit)).clamp(0.0, 1.0)).as_tuple();
            RGBColor(r, g, b).filled()
        };
        let (map, bar) = panel.split_vertically(485);
        let (length, grid) = (box_size.mpc_per_h(), self.values.len().isqrt());
        let mut chart = ChartBuilder::on(&map)
            .caption(&self.title, TITLE)
            .margin(12)
            .margin_right(28)
            .x_label_area_size(55)
            .y_label_area_size(55)
            .build_cartesian_2d(0.0..length, 0.0..length)?;
        chart
            .configure_mesh()
            .disable_mesh()
            .label_style(LABEL)
            .x_labels(3)
            .y_labels(3)
            .x_label_formatter(&tick)
            .y_label_formatter(&tick)
            .x_desc("x and y, Mpc/h")
            .draw()?;
        let corner = |x: usize, y: usize| {
            (
                length * x as f64 / grid as f64,
                length * y as f64 / grid as f64,
            )
        };
        let cell = |(index, &value): (usize, &f32)| {
            let (x, y) = (index / grid, index % grid);
            Rectangle::new([corner(x, y), corner(x + 1, y + 1)], fill(value.into()))
        };
        chart.draw_series(
            self.values
                .iter()
                .enumerate()
                .filter(|(_, value)| !value.is_nan())
                .map(cell),
        )?;

        let mut bar = ChartBuilder::on(&bar)
            .margin(10)
            .margin_left(67)
            .margin_right(28)
            .x_label_area_size(32)
            .build_cartesian_2d(-self.limit..self.limit, 0.0..1.0)?;
        bar.configure_mesh()
            .disable_mesh()
            .disable_y_axis()
            .set_all_tick_mark_size(5)
            .label_style(LABEL)
            .x_labels(4)
            .x_label_formatter(&tick)
            .draw()?;
        let level = |step: i32| self.limit * f64::from(step) / 64.0;
        bar.draw_series((-64..64).map(|step| {
            Rectangle::new(
                [(level(step), 0.0), (level(step + 1), 1.0)],
                fill(level(step)),
            )
        }))?;
        Ok(())
    }
}
