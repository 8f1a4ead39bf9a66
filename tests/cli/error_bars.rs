//! The Gaussian posterior's error bars hold in each part of a box, and on each scale.

use cosmoflow::grid::{BoxSize, Lattice, Shells};
use ndarray::{Array3, Axis};

use crate::scratch::Scratch;

const SAMPLES: usize = 16;

fn with_model() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("simulate --grid 32 --particles 64 --steps 2 --count 16 --out pairs");
    scratch.ok("train --config demo32.toml --set data.path=pairs --set train.epochs=0 --out model");
    scratch
}

/// Samples a box, and gives the error of the mean.
fn sample(scratch: &Scratch, pair: &str) -> Array3<f32> {
    scratch.ok(&format!(
        "sample --model model --obs {pair} --samples {SAMPLES} --overwrite"
    ));
    scratch.cube("samples.h5", "mean") - scratch.cube(pair, "z127")
}

fn spread_skill(variance: f64, squared_error: f64) -> f64 {
    (variance * (1.0 + 1.0 / SAMPLES as f64) / squared_error).sqrt()
}

#[test]
fn they_hold_in_the_densest_and_the_emptiest_cells() {
    let scratch = with_model();
    let errors = sample(&scratch, "pairs/15.h5");
    let sigmas = scratch.cube("samples.h5", "std");
    let density = scratch.cube("pairs/15.h5", "z0");

    let mut cells: Vec<_> = density.indexed_iter().collect();
    cells.sort_by(|(_, a), (_, b)| a.total_cmp(b));
    let share = cells.len() / 20;
    for extreme in [&cells[..share], &cells[cells.len() - share..]] {
        let sum_of_squares = |field: &Array3<f32>| {
            let squares = extreme
                .iter()
                .map(|(cell, _)| f64::from(field[*cell]).powi(2));
            squares.sum::<f64>()
        };
        let found = spread_skill(sum_of_squares(&sigmas), sum_of_squares(&errors));
        assert!((found - 1.0).abs() < 0.09, "{found}");
    }
}

#[test]
fn they_hold_on_a_larger_boxs_largest_scales() {
    let scratch = with_model();
    scratch.ok(
        "simulate --grid 64 --box-size 2000 --particles 128 --steps 2 --count 1 --seed 1 --out wide",
    );
    let errors = sample(&scratch, "wide/0.h5");

    let lattice = Lattice::on_host(64, BoxSize::new(2000.0).unwrap());
    let energy = |field: Array3<f32>| {
        let power = lattice.upload(field.into_iter().collect()).modes().power();
        Shells::single(1..81).sums([&power]).unwrap()[0][0]
    };
    let mean = scratch.cube("samples.h5", "mean");
    let mut variance = 0.0;
    for sample in scratch.dataset("samples.h5", "samples").axis_iter(Axis(0)) {
        let deviation = &sample.into_dimensionality::<ndarray::Ix3>().unwrap() - &mean;
        variance += energy(deviation) / (SAMPLES - 1) as f64;
    }
    let found = spread_skill(variance, energy(errors));
    assert!((found - 1.0).abs() < 0.15, "{found}");
}
