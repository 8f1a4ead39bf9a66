//! Each sample has a cosmology that agrees with its amplitude and with the observation.

use cosmoflow::cosmology::Cosmology;
use cosmoflow::grid::{BoxSize, Filter, Lattice, Modes, Shells};
use ndarray::{ArrayView3, Axis};

use crate::scratch::Scratch;

const SIMULATE: &str = "simulate --grid 32 --particles 96 --steps 3";
const TRAIN: &str = "train --config lh32.toml --set train.epochs=0 --set physics.refinements=1";

fn modes(field: ArrayView3<f32>) -> Modes {
    let lattice = Lattice::on_host(field.dim().0, BoxSize::QUIJOTE);
    lattice.upload(field.iter().copied().collect()).modes()
}

/// Gives a field's amplitude over another's on large scales, with each mode given this `weight`.
fn amplitude(field: &Modes, other: &Modes, weight: &Filter) -> f64 {
    let products = [field.cross(other), other.power()].map(|product| product * weight);
    let [cross, power] = Shells::single(1..25).sums(products.each_ref()).unwrap();
    cross[0] / power[0]
}

fn mean_amplitude(field: &Modes, other: &Modes) -> f64 {
    amplitude(field, other, &field.lattice().constant_filter(1.0))
}

/// Gives D(z = 127)/D(0) by the fit of Carroll, Press and Turner (1992), which is good to 0.5%.
fn growth_to_start(omega_m: f64) -> f64 {
    let omega_lambda = 1.0 - omega_m;
    let denominator = omega_m.powf(4.0 / 7.0) - omega_lambda
        + (1.0 + omega_m / 2.0) * (1.0 + omega_lambda / 70.0);
    denominator / (2.5 * omega_m) / 128.0
}

/// Saves simulated pairs as arrays that record nothing.
fn strip_labels(scratch: &Scratch, folder: &str, count: usize) {
    for id in 0..count {
        for name in ["z0", "z127"] {
            let field = scratch.cube(&format!("{folder}/{id}.h5"), name);
            scratch.npy(&format!("plain-{folder}/{id}_{name}.npy"), &field);
        }
    }
}

/// Samples the unlabelled observations of the folder `test` into `out`.
fn sample_tests(scratch: &Scratch, model: &str, count: usize, samples: usize) -> String {
    let names: Vec<String> = (0..count)
        .map(|id| format!("plain-test/{id}_z0.npy"))
        .collect();
    let (printed, _) = scratch.ok(&format!(
        "sample --model {model} --obs {} --samples {samples} --out out/ --overwrite --no-check",
        names.join(" ")
    ));
    printed
}

fn with_suite(options: &str, training: usize, tests: usize) -> Scratch {
    let scratch = Scratch::new();
    let simulate = format!("{SIMULATE} --suite lh{options}");
    scratch.ok(&format!("{simulate} --count {training} --out pairs"));
    scratch.ok(&format!("{simulate} --count {tests} --seed 1 --out test"));
    strip_labels(&scratch, "test", tests);
    scratch.ok(&format!("{TRAIN} --set data.path=pairs --out model"));
    scratch
}

#[test]
fn a_samples_growth_is_that_of_its_omega_m_and_it_simulates_to_the_observation() {
    let scratch = with_suite("", 12, 1);
    let printed = sample_tests(&scratch, "model", 1, 4);
    assert!(printed.contains("Omega_m = ") && printed.contains("sigma_8 = "));

    let truth = modes(scratch.cube("test/0.h5", "z127").view());
    let observation = modes(scratch.cube("test/0.h5", "z0").view());
    let true_growth = growth_to_start(scratch.attribute("test/0.h5", "Omega_m")[0]);
    let omega_m = scratch.dataset("out/0_z0.h5", "Omega_m");
    assert!(omega_m.std(0.0) > 0.002, "{omega_m}");

    let samples = scratch.dataset("out/0_z0.h5", "samples");
    for (number, sample) in samples.axis_iter(Axis(0)).enumerate() {
        let found = mean_amplitude(&modes(sample.into_dimensionality().unwrap()), &truth);
        let expected = growth_to_start(omega_m[number].into()) / true_growth;
        assert!((found / expected - 1.0).abs() < 0.01, "{found}, {expected}");

        scratch.ok(&format!(
            "export out/0_z0.h5 --sample {number} --to monofonic --out noise.h5 --overwrite"
        ));
        scratch.ok(&format!(
            "{SIMULATE} --white-noise noise.h5 --count 1 --out again --overwrite"
        ));
        let again = modes(scratch.cube("again/0.h5", "z0").view());
        let ratio = mean_amplitude(&again, &observation);
        assert!((ratio - 1.0).abs() < 0.015, "sample {number}: {ratio}");
    }

    // A box that records its cosmology keeps it, and its samples then have the true growth.
    scratch.ok("sample --model model --obs test/0.h5 --samples 2 --out told.h5");
    for name in Cosmology::NAMES {
        let recorded = scratch.attribute("test/0.h5", name);
        assert_eq!(scratch.attribute("told.h5", name), recorded);
    }
    let found = mean_amplitude(&modes(scratch.cube("told.h5", "mean").view()), &truth);
    assert!((found - 1.0).abs() < 0.01, "{found}");

    // One known parameter is held fixed, and the rest are still drawn.
    let omega_m = scratch.attribute("test/0.h5", "Omega_m")[0];
    scratch.ok(&format!(
        "sample --model model --obs plain-test/0_z0.npy --cosmology Omega_m={omega_m} --out part.h5"
    ));
    assert!(
        scratch
            .dataset("part.h5", "Omega_m")
            .iter()
            .all(|&drawn| drawn == omega_m as f32)
    );
    assert!(scratch.dataset("part.h5", "h").std(0.0) > 0.0);
}

/// A right posterior puts the truth one half-width from its median, in the root mean square.
#[test]
fn the_intervals_are_as_wide_as_the_errors_with_few_boxes_labelled_or_not() {
    const TESTS: usize = 24;

    let scratch = with_suite("", 16, TESTS);
    strip_labels(&scratch, "pairs", 16);
    scratch.ok(&format!("{TRAIN} --set data.path=plain-pairs --out plain"));

    for model in ["model", "plain"] {
        sample_tests(&scratch, model, TESTS, 1);
        // The widths are at most a third of those of the ranges alone.
        for (name, widest) in [("Omega_m", 0.045), ("sigma_8", 0.045)] {
            let mut squared_pulls = 0.0;
            let mut widths = 0.0;
            for id in 0..TESTS {
                let truth = scratch.attribute(&format!("test/{id}.h5"), name)[0];
                let ends =
                    scratch.attribute(&format!("out/{id}_z0.h5"), &format!("{name}_interval"));
                let half_width = (ends[2] - ends[0]) / 2.0;
                squared_pulls += ((ends[1] - truth) / half_width).powi(2);
                widths += half_width;
            }
            let pull = (squared_pulls / TESTS as f64).sqrt();
            assert!((0.6..1.7).contains(&pull), "{model}, {name}: {pull}");
            assert!(
                widths / (TESTS as f64) < widest,
                "{model}, {name}: {widths}"
            );
        }
    }
}

#[test]
fn in_redshift_space_the_samples_differ_in_anisotropy_as_much_as_they_err() {
    const TESTS: usize = 16;
    const SAMPLES: usize = 4;

    let scratch = with_suite(" --redshift-space", 20, TESTS);
    sample_tests(&scratch, "model", TESTS, SAMPLES);

    let mut squared_errors = 0.0;
    let mut variances = 0.0;
    for id in 0..TESTS {
        let truth = modes(scratch.cube(&format!("test/{id}.h5"), "z127").view());
        let lattice = truth.lattice();
        let mu_squared =
            lattice.along_frequency(2, |n| (n * n) as f32) / lattice.norm_squared().max(1.0);
        let samples = scratch.dataset(&format!("out/{id}_z0.h5"), "samples");
        let anisotropies = samples.axis_iter(Axis(0)).map(|sample| {
            let sample = modes(sample.into_dimensionality().unwrap());
            let along = amplitude(&sample, &truth, &mu_squared);
            along / amplitude(&sample, &truth, &(1.0 - &mu_squared)) - 1.0
        });
        let anisotropies = ndarray::Array1::from_iter(anisotropies);
        squared_errors += anisotropies.mean().unwrap().powi(2);
        variances += anisotropies.var(1.0) * (1.0 + 1.0 / SAMPLES as f64);
    }
    let spread_skill = (variances / squared_errors).sqrt();
    assert!((0.55..1.6).contains(&spread_skill), "{spread_skill}");
}

#[test]
fn a_model_of_one_cosmology_remembers_it() {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "{SIMULATE} --cosmology Omega_m=0.2,sigma_8=0.8 --count 5 --out test"
    ));
    strip_labels(&scratch, "test", 5);
    // Without labels Ω_m follows from the growth, which changes only a fifth as much.
    for (data, tolerance) in [("test", 1e-9), ("plain-test", 0.08)] {
        scratch.ok(&format!("{TRAIN} --set data.path={data} --out run-{data}"));
        scratch.ok(&format!(
            "sample --model run-{data} --obs plain-test/4_z0.npy --samples 1 --overwrite"
        ));
        scratch.ok("export samples.h5 --to monofonic --out noise.h5 --overwrite");
        for (name, value) in [("Omega_m", 0.2), ("sigma_8", 0.8)] {
            let found = scratch.attribute("noise.h5", name)[0];
            assert!((found / value - 1.0).abs() < tolerance, "{data}: {found}");
        }
        scratch.refuses(
            &format!("sample --model run-{data} --obs plain-test/4_z0.npy --cosmology Omega_m=0.3"),
            &["Omega_m = 0.3", "train one"],
        );
    }
}

#[test]
fn a_table_of_other_boxes_cosmologies_is_not_believed() {
    let scratch = with_suite("", 12, 1);
    let rows = (0..12).map(|row| format!("{} 0.05 0.7 1 0.8\n", 0.12 + 0.03 * f64::from(row)));
    let table = format!(
        "Omega_m Omega_b h n_s sigma_8\n{}",
        rows.collect::<String>()
    );
    scratch.write("wrong.txt", table);
    let (_, log) = scratch.ok(&format!(
        "{TRAIN} --set data.path=pairs --set data.params=wrong.txt --out wrong"
    ));
    assert!(log.contains("check data.params"), "{log}");
    assert!(!sample_tests(&scratch, "wrong", 1, 1).contains("Omega_m"));
}
