//! From a survey's samples to simulations: their stages, their export and the predictive check.

use ndarray::{Array3, ArrayView3, Axis, Ix3, s};

use crate::scratch::Scratch;

const SIDE: usize = 32;

/// Makes dense mocks in cells of about 6 Mpc/h, where matter moves further than a cell.
fn with_fine_mocks(count: usize) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("nz.txt", "zmin zmax nbar bias\n0 0.1 0.02 1.2\n");
    scratch.ok(&format!(
        "survey mock --out data/mocks --count {count} --grid {SIDE} --particles 64 --steps 4 \
         --nz nz.txt --z-range 0,0.03 --galactic-cut 0"
    ));
    scratch.write(
        "flow.toml",
        format!(
            "extends = 'survey128'\n[survey]\nsmoothing = 1\n[data]\ngrid = {SIDE}\n\
             [model]\nwidth = 8\nstem_width = 8\nstem_blocks = 1\n[train]\nepochs = 2\n"
        ),
    );
    scratch
}

/// Correlates two fields over the cells of a mask.
fn correlation(first: ArrayView3<f32>, second: ArrayView3<f32>, mask: &Array3<f32>) -> f32 {
    let centred = |field: ArrayView3<f32>| (&field - (&field * mask).sum() / mask.sum()) * mask;
    let (first, second) = (centred(first), centred(second));
    (&first * &second).sum() / (first.powi(2).sum() * second.powi(2).sum()).sqrt()
}

fn log_density(delta: ArrayView3<f32>) -> Array3<f32> {
    delta.mapv(|delta| (delta + 1.5).ln())
}

/// Exports a sample with these `options`, and gives its δ today on a grid of this `side`.
fn simulated(scratch: &Scratch, sample: &str, options: &str, side: usize) -> Array3<f32> {
    scratch.ok(&format!(
        "export {sample} --to monofonic --out noise.h5 --overwrite {options}"
    ));
    scratch.ok(&format!(
        "simulate --white-noise noise.h5 --grid {side} --particles {} --steps 4 --count 1 \
         --out again --overwrite",
        2 * side
    ));
    scratch.cube("again/0.h5", "z0")
}

/// The mock's own simulation was turned and shifted, so only a right export can give it back.
#[test]
fn a_mocks_true_start_grows_into_its_own_density_in_any_box() {
    let scratch = with_fine_mocks(1);
    let mock = "data/mocks/0.h5";
    let mask = scratch.cube(mock, "mask");
    let truth = log_density(scratch.cube(mock, "density").view());

    let own = log_density(simulated(&scratch, mock, "--seed 0", SIDE).view());
    assert!(correlation(own.view(), truth.view(), &mask) > 0.75);
    for name in ["box_size", "observer", "rotation"] {
        assert_eq!(
            scratch.attribute("noise.h5", name),
            scratch.attribute(mock, name)
        );
    }

    let length = scratch.attribute(mock, "box_size")[0];
    let options = format!("--box-size {} --resolution 96", 2.0 * length);
    let larger = log_density(simulated(&scratch, mock, &options, 2 * SIDE).view());
    let noise = scratch.cube("noise.h5", "white_noise");
    assert_eq!(noise.shape(), [96; 3]);
    assert!((noise.var(0.0) - 1.0).abs() < 0.02);

    // The observer's place says where the survey now lies, to the nearest cell.
    let [before, after] = [mock, "noise.h5"].map(|file| scratch.attribute(file, "observer"));
    let cell = length / SIDE as f64;
    let [x, y, z] = [0, 1, 2].map(|axis| ((after[axis] - before[axis]) / cell).round() as usize);
    let part = larger.slice(s![x..x + SIDE, y..y + SIDE, z..z + SIDE]);
    assert!(correlation(part, own.view(), &mask) > 0.7);
}

#[test]
fn an_export_says_where_the_observer_is_and_refuses_what_it_cannot_use() {
    let scratch = with_fine_mocks(1);
    let export = "export data/mocks/0.h5 --overwrite";
    let (config, _) = scratch.ok(&format!("{export} --to music --out noise.bin"));
    assert!(config.starts_with("# the observer is at "), "{config}");
    let (text, _) = scratch.ok(&format!(
        "{export} --to npy --out noise.npy --box-size 333 --resolution 24"
    ));
    assert!(text.contains("24³ points in 333 Mpc/h") && text.contains("z axis"));

    for (options, words) in [
        ("--box-size 100", "cannot be less"),
        ("--box-size 20000", "lower --box-size"),
        ("--resolution 33", "even"),
        ("--resolution 2", "at least 8"),
        ("--sample 1", "no sample 1"),
    ] {
        let command = format!("{export} --to npy --out noise.npy {options}");
        scratch.refuses(&command, &[words]);
    }
    scratch.refuses(
        "export data/mocks/0.h5:density --to npy --out other.npy",
        &["only a sample"],
    );
}

#[test]
fn stages_find_more_of_the_start_and_a_sample_leads_to_its_own_density() {
    let scratch = with_fine_mocks(12);
    // A run that is only a Wiener filter gets its stages once it is to have a network.
    let (_, log) = scratch.ok("train --config flow.toml --set train.epochs=0");
    assert!(!log.contains("fitting the stages"));
    let (_, log) = scratch.ok("train --config flow.toml");
    assert!(log.contains("fitting the stages"));

    let scores = scratch.json("eval");
    let error = |field: &str, method: &str| {
        let line = &scores["fields"][field][method]["relations"]["all"][0];
        line["rms_error"].as_f64().unwrap()
    };
    assert!(error("initial", "model") < 0.9 * error("initial", "wiener"));
    assert!(error("density", "model") < error("density", "wiener"));
    let spread_skill = scores["calibration"]["initial"]["spread_skill"].as_f64();
    assert!(
        (spread_skill.unwrap() - 1.0).abs() < 0.15,
        "{spread_skill:?}"
    );

    scratch.ok("sample --obs data/mocks/11.h5 --samples 2");
    let mask = scratch.cube("samples.h5", "mask");
    let densities = scratch.dataset("samples.h5", "density/samples");
    let again = log_density(simulated(&scratch, "samples.h5", "--sample 1", SIDE).view());
    let likeness = |sample: usize, region: &Array3<f32>| {
        let density = densities.index_axis(Axis(0), sample);
        let density = log_density(density.into_dimensionality::<Ix3>().unwrap());
        correlation(again.view(), density.view(), region)
    };
    assert!(likeness(1, &mask) > 0.75 && likeness(1, &mask) > likeness(0, &mask));
    let outside = 1.0 - &mask;
    // An even survey makes some features equal inside it, and their gains must hold outside too.
    let starts = scratch.dataset("samples.h5", "initial/samples").powi(2);
    let true_variance = scratch.cube("data/mocks/11.h5", "initial").var(0.0);
    for region in [&mask, &outside] {
        let variance = (&starts * region).sum() / (2.0 * region.sum());
        assert!((variance / true_variance - 1.0).abs() < 0.12, "{variance}");
    }
    assert!(likeness(1, &outside) > 0.7 && likeness(0, &outside) < 0.5);

    let check = scratch.json("eval --samples samples.h5 --predictive 1");
    let first_bin = |name: &str| check["predictive"][name][0].as_f64().unwrap();
    assert!(first_bin("correlation") > 0.9 && first_bin("reference") > 0.9);
    assert!((first_bin("power_ratio") - 1.0).abs() < 0.35);
    scratch.refuses("eval --samples samples.h5 --predictive 3", &["it has 2"]);
    scratch.refuses("eval --predictive", &["--samples"]);
}
