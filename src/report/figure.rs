//! A blank figure that ends as PNG bytes.

use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::*;

pub(super) type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;

pub(super) const LABEL: (&str, u32) = ("sans-serif", 20);
pub(super) const TITLE: (&str, u32) = ("sans-serif", 25);

pub(super) fn png(
    width: u32,
    height: u32,
    draw: impl FnOnce(&Area) -> Result<()>,
) -> Result<Vec<u8>> {
    // The font is embedded, because compute nodes often have none.
    plotters::style::register_font(LABEL.0, FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| anyhow!("the embedded font is unreadable"))?;
    let mut pixels = vec![u8::MAX; 3 * (width * height) as usize];
    draw(&BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area())?;
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(bytes)
}

/// Three significant figures, without trailing zeros.
pub(super) fn tick(value: &f64) -> String {
    // An axis can put its zero a rounding error away.
    let rounded: f64 = if value.abs() < 1e-14 {
        0.0
    } else {
        format!("{value:.2e}").parse().unwrap_or(*value)
    };
    if rounded == 0.0 || (1e-4..1e6).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}
