//! A real catalogue's selection, weights and bias, and whether the error bars allow for them.

use std::f64::consts::PI;
use std::fmt::Write;

use cosmoflow::cosmology::Distances;
use cosmoflow::runtime::random::Stream;
use ndarray::{Array3, ArrayD, Axis};
use rand::RngExt;

use crate::scratch::Scratch;

/// The surveys here reach 134 Mpc/h, over the whole sky.
const DEPTH: &str = "--z-range 0,0.045";
const VOID_RADIUS: f64 = 60.0;
const WIENER: &str = "train --config reconstruct --set data.grid=32 --set train.epochs=0";

/// Writes unclustered galaxies, of which only `void_density` survive within [`VOID_RADIUS`]. They
/// have n(> L) = 0.02 exp(−L/L*) with M* = −20, and a K-correction of −2z. `is_seen` takes an
/// apparent and an absolute magnitude.
fn write_galaxies(scratch: &Scratch, void_density: f64, is_seen: impl Fn(f64, f64) -> bool) {
    let distances = Distances::new(0.3175);
    let far = distances.comoving(0.045);
    let mut rng = Stream::new(0).rng();
    let mut table = "ra,dec,z,mag\n".to_owned();
    for _ in 0..(0.02 * 4.0 / 3.0 * PI * far.powi(3)) as usize {
        let distance = far * rng.random::<f64>().cbrt();
        let z = distances.redshift(distance);
        let absolute = -20.0 - 2.5 * (-rng.random::<f64>().ln()).log10();
        let apparent = absolute + 5.0 * (distance * (1.0 + z)).log10() + 25.0 - 2.0 * z;
        let survives = distance > VOID_RADIUS || rng.random_bool(void_density);
        if survives && is_seen(apparent, absolute) {
            let ra = rng.random_range(0.0..360.0);
            let dec = rng.random_range(-1.0..1.0_f64).asin().to_degrees();
            writeln!(table, "{ra:.4},{dec:.4},{z:.6},{apparent:.3}").unwrap();
        }
    }
    scratch.write("galaxies.csv", table);
}

/// Gives 1 for each grid point whose distance from the observer is in this range.
fn shell(scratch: &Scratch, file: &str, distances: std::ops::Range<f64>) -> Array3<f32> {
    let side = scratch.cube(file, "mask").dim().0;
    let cell = scratch.attribute(file, "box_size")[0] / side as f64;
    let observer = scratch.attribute(file, "observer");
    Array3::from_shape_fn([side; 3], |(x, y, z)| {
        let squares = [x, y, z].into_iter().zip(&observer);
        let square: f64 = squares
            .map(|(i, own)| (i as f64 * cell - own).powi(2))
            .sum();
        distances.contains(&square.sqrt()).into()
    })
}

/// Measures the galaxies' density in the void over that round it, each against what is expected.
fn depth_of_void(scratch: &Scratch, file: &str) -> f32 {
    let density = |distances| {
        let weight = shell(scratch, file, distances);
        let total = |name| (scratch.cube(file, name) * &weight).sum();
        total("counts") / total("expected")
    };
    density(20.0..50.0) / density(70.0..100.0)
}

/// Averages each stored sample's density with these weights.
fn sample_means(scratch: &Scratch, file: &str, weight: &Array3<f32>) -> ndarray::Array1<f32> {
    let samples = scratch.dataset(file, "density/samples");
    let mean = |sample: ndarray::ArrayViewD<f32>| (&sample * weight).sum() / weight.sum();
    samples.axis_iter(Axis(0)).map(mean).collect()
}

#[test]
fn magnitudes_keep_a_local_void_and_a_fit_to_the_counts_has_error_bars_that_cover_it() {
    let scratch = Scratch::new();
    write_galaxies(&scratch, 0.75, |apparent, _| apparent < 14.5);
    let grid = format!("survey grid galaxies.csv {DEPTH} --grid 32");
    let (_, log) = scratch.ok(&format!("{grid} --out magnitudes.h5"));
    assert!(log.contains("from the galaxies' magnitudes"), "{log}");
    let found = depth_of_void(&scratch, "magnitudes.h5");
    assert!((found - 0.75).abs() < 0.04, "{found}");

    scratch.ok(&format!("{grid} --columns mag=none --out counts.h5"));
    let found = depth_of_void(&scratch, "counts.h5");
    assert!((found - 1.0).abs() < 0.05, "{found}");

    // Each mock is fitted as the catalogue was, so it too has no radial structure left.
    scratch.ok("survey mock --like counts.h5 --bias 1 --count 5 --particles 64 --out data/mocks");
    for mock in ["data/mocks/0.h5", "data/mocks/1.h5"] {
        assert!((depth_of_void(&scratch, mock) - 1.0).abs() < 0.08);
        assert_ne!(
            scratch.dataset(mock, "nbar"),
            scratch.dataset(mock, "nbar_true")
        );
    }

    // In linear theory, a sphere of 50 Mpc/h has a σ of 0.16. The fit leaves all of that unknown.
    scratch.ok(WIENER);
    let spread_of = |survey: &str| {
        scratch.ok(&format!("sample --obs {survey} --samples 40 --overwrite"));
        let sphere = shell(&scratch, "samples.h5", 0.0..50.0);
        sample_means(&scratch, "samples.h5", &sphere).std(1.0)
    };
    let spread = spread_of("data/mocks/4.h5");
    assert!((0.1..0.2).contains(&spread), "{spread}");

    let lowest = scratch.dataset("samples.h5", "density/samples");
    assert!(lowest.iter().all(|&delta| delta >= -1.0));
    // These points are not galaxies, which the model can tell.
    scratch.refuses("sample --obs counts.h5 --out points.h5", &["clustering"]);
    let spread = spread_of("counts.h5 --no-check");
    assert!((0.1..0.2).contains(&spread), "{spread}");
}

#[test]
fn magnitudes_that_show_no_flux_limit_are_not_used() {
    let scratch = Scratch::new();
    let refused_for = |cause: &str| {
        let command = format!("survey grid galaxies.csv {DEPTH} --grid 16 --out o.h5 --overwrite");
        let (_, log) = scratch.ok(&command);
        assert!(log.contains(cause) && log.contains("fitted to"), "{log}");
    };
    write_galaxies(&scratch, 1.0, |_, absolute| absolute < -20.5);
    refused_for("at one distance");

    // No structure is as deep as this, so the sample must have some other cut.
    write_galaxies(&scratch, 0.05, |apparent, _| apparent < 14.5);
    refused_for("times the galaxies");
}

/// Rewrites the catalogue, with each row as many times as `copies` says from its numbers.
fn repeat_rows(scratch: &Scratch, mut copies: impl FnMut(&[f64]) -> usize) {
    let text = String::from_utf8(scratch.read("galaxies.csv")).unwrap();
    let (header, rows) = text.split_once('\n').unwrap();
    let mut table = format!("{header}\n");
    for row in rows.lines() {
        let numbers: Vec<f64> = row.split(',').map(|cell| cell.parse().unwrap()).collect();
        table += &format!("{row}\n").repeat(copies(&numbers));
    }
    scratch.write("galaxies.csv", table);
}

#[test]
fn what_would_pass_for_structure_is_allowed_for_or_refused() {
    let scratch = Scratch::new();
    let command = format!("survey grid galaxies.csv {DEPTH} --grid 16 --out o.h5 --overwrite");
    let write = || write_galaxies(&scratch, 1.0, |apparent, _| apparent < 14.5);

    write();
    let mut rng = Stream::new(1).rng();
    repeat_rows(&scratch, |row| {
        rng.random_bool((-row[2] / 0.04).exp()).into()
    });
    let (_, log) = scratch.ok(&command);
    assert!(log.contains("fitted to the galaxies' counts"), "{log}");

    write();
    repeat_rows(&scratch, |row| (row[1] > 0.0 || row[3] < 14.0).into());
    scratch.refuses(&command, &["13.99", "14.50", "--randoms"]);

    write();
    repeat_rows(&scratch, |row| if row[0] < 100.0 { 2 } else { 1 });
    scratch.refuses(&command, &["repeats"]);

    scratch.write("galaxies.csv", "RA (B1950),Dec (B1950),z\n100,10,0.01\n");
    scratch.refuses(&command, &["B1950"]);
    scratch.write(
        "galaxies.csv",
        "ra,dec,z_cmb,z\n100,10,0.01,0.01\n110,20,,0.04\n",
    );
    scratch.refuses(&command, &["`z_cmb`", "`z`", "--columns"]);
}

/// Writes a mock's galaxies as a table, with the weight that `weight_of` gives each row.
fn write_table(scratch: &Scratch, mock: &str, weight_of: impl Fn(usize) -> f64) {
    let [ra, dec, z] =
        ["ra", "dec", "z"].map(|name| scratch.dataset(mock, &format!("galaxies/{name}")));
    let mut table = "ra,dec,z,weight\n".to_owned();
    for row in 0..ra.len() {
        writeln!(
            table,
            "{},{},{},{}",
            ra[row],
            dec[row],
            z[row],
            weight_of(row)
        )
        .unwrap();
    }
    scratch.write("galaxies.csv", table);
}

fn spread_skill(scratch: &Scratch, truth: &str) -> f32 {
    let mask = scratch.dataset("samples.h5", "mask");
    let total = |values: ArrayD<f32>| (values.pow2() * &mask).sum();
    let error = scratch.dataset("samples.h5", "density/mean") - scratch.dataset(truth, "density");
    (total(scratch.dataset("samples.h5", "density/std")) / total(error)).sqrt()
}

/// Gives a scratch folder with a Wiener model of mocks that have a bias of 1.5 and one density, and
/// the command that makes more such mocks.
fn with_even_survey() -> (Scratch, &'static str) {
    let scratch = Scratch::new();
    scratch.write("nz.txt", "zmin zmax nbar\n0.001 0.07 1.5e-3\n");
    let mock = "survey mock --nz nz.txt --galactic-cut 0 --grid 32 --particles 64 --steps 3";
    scratch.ok(&format!("{mock} --bias 1.5 --count 6 --out data/mocks"));
    scratch.ok(WIENER);
    (scratch, mock)
}

#[test]
fn weights_widen_the_error_bars_as_much_as_the_errors() {
    let (scratch, _) = with_even_survey();
    let truth = "data/mocks/5.h5";
    // One galaxy in ten has nearly all the weight, so ⟨w²⟩/⟨w⟩² = 10.009/1.09² = 8.4.
    write_table(
        &scratch,
        truth,
        |row| if row % 10 == 0 { 10.0 } else { 0.1 },
    );
    let mut spreads = Vec::new();
    for columns in ["--columns weight=none", ""] {
        let grid = format!("survey grid galaxies.csv --like {truth} --out survey.h5 --overwrite");
        scratch.ok(format!("{grid} {columns}").trim());
        scratch.ok("sample --obs survey.h5 --samples 8 --overwrite");
        let ratio = spread_skill(&scratch, truth);
        assert!((0.85..1.15).contains(&ratio), "{columns}: {ratio}");
        let mask = scratch.dataset("samples.h5", "mask");
        spreads.push((scratch.dataset("samples.h5", "density/std") * mask).sum());
    }
    assert!(spreads[1] > 1.3 * spreads[0], "{spreads:?}");
    let factor = scratch.dataset("survey.h5", "shot_noise/by_distance");
    assert!((factor.mean().unwrap() / 8.42 - 1.0).abs() < 0.03);

    // Mocks have no weights, so they get the same noise from fewer galaxies.
    scratch.ok("survey mock --like survey.h5 --bias 1.5 --particles 32 --steps 2 --out thin");
    let count = |file: &str| scratch.attribute(file, "galaxies")[0];
    assert!((count("survey.h5") / count("thin/0.h5") / 8.42 - 1.0).abs() < 0.12);
    scratch.refuses(
        "survey grid galaxies.csv --like thin/0.h5 --out o.h5",
        &["the real survey's file"],
    );
}

fn number_after(text: &str, words: &str) -> f64 {
    let (_, rest) = text.split_once(words).unwrap_or_else(|| panic!("{text}"));
    rest[..4].parse().unwrap()
}

#[test]
fn the_bias_comes_from_the_clustering_and_a_model_of_another_is_refused() {
    let (scratch, mock) = with_even_survey();
    scratch.ok(&format!("{mock} --bias 1.0 --seed 1 --out other"));
    scratch.refuses("sample --obs other/0.h5", &["bias of", "--like"]);

    for (file, bias) in [("other/0.h5", 1.0), ("data/mocks/5.h5", 1.5)] {
        let like = format!("survey mock --like {file} --particles 32 --steps 2 --dispersion 300");
        let (_, log) = scratch.ok(&format!("{like} --out like --overwrite"));
        let found = number_after(&log, "a bias of ");
        assert!((found / bias - 1.0).abs() < 0.12, "{found} for {bias}");
        assert!(scratch.attribute("like/0.h5", "bias_error")[0] > 0.03);
    }
}

#[test]
fn mocks_get_the_catalogues_fingers_of_god() {
    let scratch = Scratch::new();
    scratch.write("nz.txt", "zmin zmax nbar\n0.001 0.05 5e-3\n");
    let mock = "survey mock --grid 32 --particles 64 --steps 3 --bias 1.2";
    let scale_for = |motions: &str| {
        scratch.ok(&format!(
            "{mock} --nz nz.txt {motions} --out real --overwrite"
        ));
        let (_, log) = scratch.ok(&format!("{mock} --like real/0.h5 --out like --overwrite"));
        number_after(&log, "nearby, and ")
    };
    let cold = scale_for("--satellites 0");
    let usual = scale_for("--satellites 0.25");
    assert!(cold < 0.4 && (0.6..1.4).contains(&usual), "{cold} {usual}");
}

#[test]
fn a_cell_size_chooses_a_grid_that_holds_the_survey() {
    let scratch = Scratch::new();
    write_galaxies(&scratch, 1.0, |apparent, _| apparent < 13.5);
    scratch.ok(&format!(
        "survey grid galaxies.csv {DEPTH} --cell-size 7 --out o.h5"
    ));
    // The survey is 267 Mpc/h across, which with its margins is 43.2 cells.
    assert_eq!(scratch.cube("o.h5", "mask").dim().0, 48);
    assert_eq!(scratch.attribute("o.h5", "box_size"), [336.0]);
    assert_eq!(scratch.attribute("o.h5", "rows_left_out"), [0.0]);
    scratch.refuses(
        &format!("survey grid galaxies.csv {DEPTH} --cell-size 0.1 --out fine.h5"),
        &["the most is 1024"],
    );
}
