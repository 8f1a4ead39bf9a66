//! `power`: cross-spectra, multipoles, and what it says of windows, noise and surveys.

use std::f64::consts::{PI, TAU};

use ndarray::Array3;
use serde_json::Value;

use crate::scratch::Scratch;

const SIDE: usize = 16;
/// Every wave here has |n| = 3, so it is in this bin, which holds this many modes.
const BIN: usize = 2;
const MODES_IN_BIN: f64 = 79.0;

/// Makes δ = A cos(k·x + phase), for the wave vector n = (1, 2, 2) or another of its length.
fn wave(amplitude: f64, n: [usize; 3], phase: f64) -> Array3<f32> {
    Array3::from_shape_fn([SIDE; 3], |(x, y, z)| {
        let turns = (n[0] * x + n[1] * y + n[2] * z) as f64 / SIDE as f64;
        (amplitude * (TAU * turns + phase).cos()) as f32
    })
}

/// One of the bin's modes has the power L³A²/4, in a box of 100 Mpc/h.
fn power_of_wave(amplitude: f64) -> f64 {
    1e6 * amplitude.powi(2) / 4.0 / MODES_IN_BIN
}

/// Gives NGP's window for n = (1, 2, 2). A scheme of order p has its pth power.
fn ngp_window() -> f64 {
    let sinc = |n: f64| (PI * n / SIDE as f64).sin() / (PI * n / SIDE as f64);
    sinc(1.0) * sinc(2.0).powi(2)
}

#[track_caller]
fn assert_close(found: &Value, exact: f64) {
    let found = found.as_f64().unwrap();
    assert!((found / exact - 1.0).abs() < 1e-4, "{found}, not {exact}");
}

/// Reads a table as `numpy.loadtxt` does.
fn rows_of(table: &str) -> Vec<Vec<f64>> {
    let numbers_of = |line: &str| -> Vec<f64> {
        let cells = line.split('#').next().unwrap().split_whitespace();
        cells.map(|cell| cell.parse().unwrap()).collect()
    };
    let rows = table.lines().map(numbers_of);
    rows.filter(|row| !row.is_empty()).collect()
}

#[test]
fn a_waves_multipoles_are_legendres_polynomials_of_its_angle() {
    let scratch = Scratch::new();
    scratch.npy("oblique.npy", &wave(0.1, [1, 2, 2], 0.0));
    scratch.npy("along_y.npy", &wave(0.1, [0, 3, 0], 0.0));
    let cases: [(&str, f64); 6] = [
        ("oblique.npy", 2.0 / 3.0),
        ("oblique.npy --axis x", 1.0 / 3.0),
        ("oblique.npy --axis 0", 1.0 / 3.0),
        ("along_y.npy", 0.0),
        ("along_y.npy --axis Y", 1.0),
        ("along_y.npy --axis 1", 1.0),
    ];
    for (arguments, mu) in cases {
        let found = scratch.json(&format!("power {arguments} --box-size 100 --multipoles"));
        let power = power_of_wave(0.1);
        let legendre_2 = 1.5 * mu.powi(2) - 0.5;
        let legendre_4 = 4.375 * mu.powi(4) - 3.75 * mu.powi(2) + 0.375;
        assert_close(&found["power"][BIN], power);
        assert_close(&found["quadrupole"][BIN], 5.0 * legendre_2 * power);
        assert_close(&found["hexadecapole"][BIN], 9.0 * legendre_4 * power);
    }
    scratch.refuses(
        "power oblique.npy --box-size 100 --axis x",
        &["--multipoles"],
    );
}

#[test]
fn two_waves_correlate_by_the_cosine_of_their_phases_whatever_their_windows() {
    let scratch = Scratch::new();
    scratch.npy("a_PCS.npy", &wave(0.1, [1, 2, 2], 0.0));
    scratch.npy("b_cic.npy", &wave(0.3, [1, 2, 2], 2.0));
    let command = "power a_PCS.npy b_cic.npy --box-size 100 --multipoles";

    for (option, order, other_order) in [
        ("", 4, 2),
        (" --mas none", 0, 0),
        (" --mas tsc", 3, 3),
        (" --mas none,ngp", 0, 1),
    ] {
        let found = scratch.json(&format!("{command}{option}"));
        let power = power_of_wave(0.1 / ngp_window().powi(order));
        let other_power = power_of_wave(0.3 / ngp_window().powi(other_order));
        let cross = (power * other_power).sqrt() * 2_f64.cos();
        assert_close(&found["power"][BIN], power);
        assert_close(&found["other_power"][BIN], other_power);
        assert_close(&found["cross_power"][BIN], cross);
        assert_close(&found["correlation"][BIN], 2_f64.cos());
        // L₂(2/3) is 1/6.
        assert_close(&found["cross_quadrupole"][BIN], cross * 5.0 / 6.0);
    }

    let (table, log) = scratch.ok(command);
    assert!(log.contains("pcs (going by the file's name"), "{log}");
    let headings = "P2  P4  P_other  P2_other  P4_other  P_cross  P2_cross  P4_cross  r";
    assert!(table.lines().next().unwrap().ends_with(headings));
    let row = &rows_of(&table)[BIN];
    assert_eq!(row.len(), 12);
    assert_close(&row[11].into(), 2_f64.cos());
}

#[test]
fn a_cross_spectrum_needs_one_box_and_one_grid() {
    let scratch = Scratch::with_pairs(1);
    scratch.npy("bare.npy", &wave(0.1, [1, 2, 2], 0.0));
    scratch.npy("coarse.npy", &Array3::<f32>::zeros([8; 3]));
    scratch.ok("simulate --out small --count 1 --grid 16 --particles 16 --steps 1 --box-size 500");

    let (_, log) = scratch.ok("power bare.npy small/0.h5:z0");
    assert!(log.contains("500 Mpc/h is assumed"), "{log}");
    scratch.refuses("power small/0.h5:z0 coarse.npy", &["16³", "8³"]);
    scratch.refuses("power small/0.h5:z0 data/tiny/0.h5:z0", &["500", "1000"]);
    scratch.refuses("power small/0.h5:z0 --mas cic,pcs", &["--mas"]);
}

#[test]
fn the_table_keeps_three_columns_and_marks_the_rows_past_nyquist() {
    let scratch = Scratch::new();
    scratch.npy("wave.npy", &wave(0.1, [1, 2, 2], 0.0));
    let (table, _) = scratch.ok("power wave.npy --box-size 100");
    let rows = rows_of(&table);
    assert_eq!(rows.len(), 13);
    assert!(rows.iter().all(|row| row.len() == 3));
    assert!(table.contains("shot noise is still in P"));

    let found = scratch.json("power wave.npy --box-size 100");
    assert_close(&found["k_nyquist"], PI * 16.0 / 100.0);
    // Bin 7, from 0, starts at |n| = 8.
    for (bin, line) in table.lines().skip(1).take(rows.len()).enumerate() {
        assert_eq!(line.ends_with("# past Nyquist"), bin >= 7, "{line}");
        assert_eq!(found["past_nyquist"][bin], bin >= 7);
    }
}

/// The universe is so faint that its spectrum is all noise.
#[test]
fn the_noise_levels_are_those_that_the_spectrum_holds() {
    let scratch = Scratch::new();
    scratch.write("faint.txt", "sigma_8\n0.01\n");
    let simulate = "simulate --params faint.txt --grid 16 --particles 64 --steps 1";
    scratch.ok(&format!("{simulate} --out sparse --tracer-density 4e-6"));
    scratch.ok(&format!("{simulate} --out noisy --noise 0.2"));

    let cell_noise = 0.04 * 62.5_f64.powi(3);
    for (field, name, level) in [
        ("sparse/0.h5:z0", "shot_noise", 2.5e5),
        ("noisy/0.h5:z0 --mas none", "cell_noise", cell_noise),
    ] {
        let found = scratch.json(&format!("power {field}"));
        assert_close(&found[name], level);
        let measured: f64 = (3..6).flat_map(|bin| found["power"][bin].as_f64()).sum();
        assert!((measured / 3.0 / level - 1.0).abs() < 0.15, "{found}");
    }
    assert!(scratch.ok("power sparse/0.h5:z0").0.contains("2.50000e5"));

    // The start lies in the same file, and has neither.
    assert!(scratch.json("power sparse/0.h5:z127")["shot_noise"].is_null());
    assert!(scratch.json("power noisy/0.h5:z127")["cell_noise"].is_null());
}

#[test]
fn a_surveys_field_must_be_named_and_is_measured_inside_its_mask() {
    let scratch = Scratch::new();
    let stored = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stored/v2-survey/flow.h5"
    );
    scratch.write("fields.h5", std::fs::read(stored).unwrap());
    scratch.refuses(
        "power fields.h5",
        &["fields.h5:density/mean", "fields.h5:delta"],
    );
    scratch.refuses("power fields.h5:counts", &["not an overdensity"]);
    scratch.refuses("power fields.h5:delta --multipoles", &["line of sight"]);

    // By Parseval's theorem, the spectrum sums to the variance inside the mask.
    let mask = scratch.cube("fields.h5", "mask");
    let masked = scratch.cube("fields.h5", "density/mean") * &mask;
    let variance = f64::from(masked.std(0.0).powi(2) / mask.mean().unwrap());
    let volume = scratch.attribute("fields.h5", "box_size")[0].powi(3);

    let (table, _) = scratch.ok("power fields.h5:density/mean");
    let total: f64 = rows_of(&table)
        .iter()
        .map(|row| 2.0 * row[1] * row[2])
        .sum();
    assert!((total / volume / variance - 1.0).abs() < 0.01, "{total}");
}
