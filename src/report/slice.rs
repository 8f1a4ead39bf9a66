//! Planes of fields as coloured maps, side by side.

use anyhow::Result;
use plotters::prelude::*;

use super::axis::Axis;
use super::figure::{LABEL, Panel, TITLE, draw_row};
use crate::grid::BoxSize;

const PANEL_WIDTH: u32 = 460;
const PANEL_HEIGHT: u32 = 560;
/// The map takes this much of a panel's height, and the colour bar the rest.
const MAP_HEIGHT: u32 = 485;
/// The colour bar has this many steps on each side of zero.
const BAR_STEPS: i32 = 64;

/// A square plane of values, and how to colour them.
pub(super) struct Slice {
    pub title: String,
    /// The values, in C order. A NaN is left blank.
    pub values: Vec<f32>,
    /// The colours run from −`limit` to `limit`.
    pub limit: f64,
    pub colour_map: ColourMap,
}

/// A function that gives the colour of each level from 0 to 1.
pub(super) type ColourMap = fn(f64) -> colorous::Color;

/// The colour map of a field whose sign matters.
pub(super) fn blue_to_red(level: f64) -> colorous::Color {
    colorous::RED_BLUE.eval_continuous(1.0 - level)
}

/// Returns the limit of the colours for a field with this σ, which may be zero.
pub(super) fn colour_limit(sigma: f64) -> f64 {
    (3.0 * sigma).max(1e-12)
}

/// Subtracts the truth from an estimate of it.
pub(super) fn errors(estimate: &[f32], truth: &[f32]) -> Vec<f32> {
    let pairs = estimate.iter().zip(truth);
    pairs.map(|(estimate, truth)| estimate - truth).collect()
}

/// Draws slices side by side, and returns the figure as a PNG file.
pub(super) fn draw_slices(slices: &[Slice], box_size: BoxSize) -> Result<Vec<u8>> {
    let width = PANEL_WIDTH * slices.len() as u32;
    draw_row(width, PANEL_HEIGHT, slices, |slice, panel| {
        let (map, bar) = panel.split_vertically(MAP_HEIGHT);
        slice.draw_map(&map, box_size)?;
        slice.draw_colour_bar(&bar)
    })
}

impl Slice {
    fn draw_map(&self, panel: &Panel, box_size: BoxSize) -> Result<()> {
        let length = box_size.mpc_per_h();
        let mut chart = ChartBuilder::on(panel)
            .caption(&self.title, TITLE)
            .margin(12)
            .margin_right(28)
            .x_label_area_size(55)
            .y_label_area_size(55)
            .build_cartesian_2d(Axis::linear(0.0..length), Axis::linear(0.0..length))?;
        chart
            .configure_mesh()
            .disable_mesh()
            .label_style(LABEL)
            .x_labels(3)
            .y_labels(3)
            .x_desc("x and y, Mpc/h")
            .draw()?;

        let side = self.values.len().isqrt();
        let edge = |index: usize| length * index as f64 / side as f64;
        let square = |cell: usize| {
            let x = cell / side;
            let y = cell % side;
            let corners = [(edge(x), edge(y)), (edge(x + 1), edge(y + 1))];
            Rectangle::new(corners, self.fill(self.values[cell].into()))
        };
        let shown = (0..self.values.len()).filter(|&cell| !self.values[cell].is_nan());
        chart.draw_series(shown.map(square))?;
        Ok(())
    }

    fn draw_colour_bar(&self, panel: &Panel) -> Result<()> {
        let mut bar = ChartBuilder::on(panel)
            .margin(10)
            .margin_left(67)
            .margin_right(28)
            .x_label_area_size(32)
            .build_cartesian_2d(Axis::linear(-self.limit..self.limit), 0.0..1.0)?;
        bar.configure_mesh()
            .disable_mesh()
            .disable_y_axis()
            .set_all_tick_mark_size(5)
            .label_style(LABEL)
            .x_labels(5)
            .draw()?;

        let value_at = |step: i32| self.limit * f64::from(step) / f64::from(BAR_STEPS);
        let stripe = |step: i32| {
            let corners = [(value_at(step), 0.0), (value_at(step + 1), 1.0)];
            Rectangle::new(corners, self.fill(value_at(step)))
        };
        bar.draw_series((-BAR_STEPS..BAR_STEPS).map(stripe))?;
        Ok(())
    }

    fn fill(&self, value: f64) -> ShapeStyle {
        let level = (0.5 + value / (2.0 * self.limit)).clamp(0.0, 1.0);
        let colour = (self.colour_map)(level);
        RGBColor(colour.r, colour.g, colour.b).filled()
    }
}
