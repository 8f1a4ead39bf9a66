//! `grid --interlace`, against the points' own Fourier modes.

use std::f64::consts::{PI, TAU};

use ndarray::{Array2, Array3};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rustfft::num_complex::Complex64;

use crate::scratch::Scratch;

const POINTS: usize = 300;
const BOX: f64 = 100.0;

/// Returns the mean of `value` exp(−2πi n·x) over some places x, in units of the box.
fn mode(n: [i32; 3], values: impl Iterator<Item = ([f64; 3], f64)>) -> Complex64 {
    let mut sum = Complex64::ZERO;
    let mut count = 0.0;
    for (x, value) in values {
        let turns: f64 = (0..3).map(|axis| f64::from(n[axis]) * x[axis]).sum();
        sum += value * Complex64::cis(-TAU * turns);
        count += 1.0;
    }
    sum / count
}

fn mode_of_points(points: &Array2<f64>, n: [i32; 3]) -> Complex64 {
    let rows = points.rows().into_iter();
    mode(
        n,
        rows.map(|row| ([0, 1, 2].map(|axis| row[axis] / BOX), 1.0)),
    )
}

fn mode_of_grid(delta: &Array3<f32>, n: [i32; 3]) -> Complex64 {
    let side = delta.dim().0 as f64;
    let place = |(x, y, z): (usize, usize, usize)| [x, y, z].map(|index| index as f64 / side);
    mode(
        n,
        delta
            .indexed_iter()
            .map(|(cell, &delta)| (place(cell), delta.into())),
    )
}

/// Returns the window of PCS, which also holds past the Nyquist frequency.
fn window(n: [i32; 3], side: i32) -> f64 {
    let along = |n: i32| {
        let x = PI * f64::from(n) / f64::from(side);
        if n == 0 { 1.0 } else { (x.sin() / x).powi(4) }
    };
    n.into_iter().map(along).product()
}

/// Sums W(m) δ(m) over the aliases m = n + N j whose Σj is even.
fn even_aliases(points: &Array2<f64>, n: [i32; 3], side: i32) -> Complex64 {
    let mut sum = Complex64::ZERO;
    for index in 0..7 * 7 * 7 {
        let j = [index / 49 - 3, index / 7 % 7 - 3, index % 7 - 3];
        if j.iter().sum::<i32>() % 2 == 0 {
            let m = [0, 1, 2].map(|axis| n[axis] + side * j[axis]);
            sum += window(m, side) * mode_of_points(points, m);
        }
    }
    sum
}

#[test]
fn interlacing_cancels_the_odd_aliases_and_is_recorded() {
    let scratch = Scratch::new();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let points = Array2::from_shape_simple_fn((POINTS, 3), || BOX * rng.random::<f64>());
    scratch.npy("points.npy", &points);

    for side in [8, 9] {
        let grid = format!("grid points.npy --box-size 100 --redshift 0 --grid {side} --overwrite");
        scratch.ok(&format!("{grid} --out plain.h5"));
        scratch.ok(&format!("{grid} --out interlaced.h5 --interlace"));
        assert_eq!(scratch.attribute("plain.h5", "interlaced"), [0.0]);
        assert_eq!(scratch.attribute("interlaced.h5", "interlaced"), [1.0]);
        let plain = scratch.cube("plain.h5", "delta");
        let interlaced = scratch.cube("interlaced.h5", "delta");

        // On 8 cells, the last four lie on each kind of Nyquist plane.
        let mut plain_error = 0.0_f64;
        for n in [
            [1, 0, 0],
            [3, -2, 1],
            [0, 0, 3],
            [-4, 1, 2],
            [1, -4, 0],
            [2, 1, -4],
            [-4, 3, -4],
        ] {
            let exact = even_aliases(&points, n, side);
            let scale = window(n, side) / (POINTS as f64).sqrt();
            let error = (mode_of_grid(&interlaced, n) - exact).norm() / scale;
            assert!(error < 2e-3, "{n:?} of {side}: {error}");
            plain_error = plain_error.max((mode_of_grid(&plain, n) - exact).norm() / scale);
        }
        assert!(plain_error > 0.2, "{plain_error}");
    }
}
