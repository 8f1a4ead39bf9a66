//! The matter transfer function today, with massless neutrinos.
//!
//! It is the smooth formula of Eisenstein and Hu (1998, ApJ 496, 605; equation numbers are theirs),
//! times a fit to CAMB that adds the baryon wiggles. Their own wiggles miss P(k) by up to 4%.
//! `scripts/fit_transfer.py` makes the fit: at each k·s, a polynomial in ln(ω_m/0.14) and
//! Ω_b/Ω_m − 0.16.

use std::f64::consts::E;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use anyhow::{Result, ensure};

use super::{Cosmology, interpolate};

const DEGREE: i32 = 7;
/// Of Ω_m, Ω_b and h.
const FITTED_RANGES: [RangeInclusive<f64>; 3] = [0.095..=0.52, 0.018..=0.082, 0.48..=0.92];
/// Rows of k·s and the polynomial's coefficients.
static FIT: LazyLock<Vec<Vec<f64>>> = LazyLock::new(|| {
    let row = |line: &str| {
        line.split(' ')
            .map(|number| number.parse().expect("the fit is numeric"))
            .collect()
    };
    include_str!("camb_transfer.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(row)
        .collect()
});

/// Eq. 26, in Mpc/h.
fn sound_horizon(c: &Cosmology) -> f64 {
    c.h * 44.5 * (9.83 / (c.omega_m * c.h * c.h)).ln()
        / (1.0 + 10.0 * (c.omega_b * c.h * c.h).powf(0.75)).sqrt()
}

/// Eqs. 28 to 31, for k in h/Mpc. It tends to 1 on large scales.
pub(super) fn smooth(c: &Cosmology, k: f64) -> f64 {
    const THETA: f64 = 2.7255 / 2.7;
    let (wm, fraction) = (c.omega_m * c.h * c.h, c.omega_b / c.omega_m);
    let alpha =
        1.0 - 0.328 * (431.0 * wm).ln() * fraction + 0.38 * (22.3 * wm).ln() * fraction.powi(2);
    let shape =
        c.omega_m * c.h * (alpha + (1.0 - alpha) / (1.0 + (0.43 * k * sound_horizon(c)).powi(4)));
    let q = k * THETA.powi(2) / shape;
    let log = (2.0 * E + 1.8 * q).ln();
    log / (log + (14.2 + 731.0 / (1.0 + 62.5 * q)) * q * q)
}

pub(super) fn check_range(c: &Cosmology) -> Result<()> {
    for ((name, value), range) in Cosmology::NAMES.iter().zip(c.values()).zip(FITTED_RANGES) {
        ensure!(
            range.contains(&value),
            "{name} is {value}, but the built-in linear spectrum holds from {} to {}; pass this cosmology's own with --spectrum",
            range.start(),
            range.end()
        );
    }
    Ok(())
}

pub(super) fn fitted(c: Cosmology) -> Result<impl Fn(f64) -> f64> {
    check_range(&c)?;
    let (u, v) = (
        (c.omega_m * c.h * c.h / 0.14).ln(),
        c.omega_b / c.omega_m - 0.16,
    );
    let monomials: Vec<f64> = (0..=DEGREE)
        .flat_map(|i| (0..=DEGREE - i).map(move |j| u.powi(i) * v.powi(j)))
        .collect();
    let horizon = sound_horizon(&c);
    let node = |row: &Vec<f64>| {
        (
            row[0] / horizon,
            row[1..].iter().zip(&monomials).map(|(a, b)| a * b).sum(),
        )
    };
    let ratios: Vec<(f64, f64)> = FIT.iter().map(node).collect();
    Ok(move |k: f64| {
        smooth(&c, k) * interpolate(&ratios, k.clamp(ratios[0].0, ratios[ratios.len() - 1].0))
    })
}
