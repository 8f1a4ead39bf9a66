//! `export`. `scripts/check_export.py` reads its files as other programs would.

use ndarray::Axis;

use crate::scratch::{Scratch, largest_difference};

fn setting(lines: &str, name: &str) -> f64 {
    lines
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_starts_noise_gives_that_start_again_and_an_unrecorded_cosmology_is_fitted() {
    let scratch = Scratch::new();
    scratch.write(
        "params.txt",
        "Omega_m Omega_b h n_s sigma_8\n0.3175 0.04 0.8 1.1 0.7\n",
    );
    let simulate = "simulate --count 1 --grid 32 --steps 1";
    scratch.ok(&format!("{simulate} --params params.txt --out first"));
    let lines = scratch
        .ok("export first/0.h5:z127 --to monofonic --out noise.h5")
        .0;
    assert_eq!(
        ["H0", "nspec", "BoxLength"].map(|name| setting(&lines, name)),
        [80.0, 1.1, 1000.0]
    );
    scratch.ok(&format!(
        "{simulate} --white-noise noise.h5 --seed 1 --out again"
    ));
    let scores = scratch.json("eval --samples again/0.h5:z127 --truth first/0.h5");
    let correlations = &scores["curves"]["correlation"]["mean"].as_array().unwrap()[..6];
    assert!(
        correlations.iter().all(|own| own.as_f64().unwrap() > 0.995)
            && scores["tk"].as_f64().unwrap() > 0.98,
        "{scores}"
    );

    scratch.npy("bare.npy", &scratch.cube("first/0.h5", "z127"));
    let (lines, log) = scratch.ok("export bare.npy --box-size 1000 --to monofonic --out fitted.h5");
    assert!(
        log.contains("fitted")
            && !log.contains("warning")
            && (setting(&lines, "sigma_8") - 0.7).abs() < 0.04,
        "{lines}"
    );
    let [known, fitted] =
        ["noise.h5", "fitted.h5"].map(|file| scratch.dataset(file, "white_noise"));
    assert!((known - fitted).std(0.0) < 0.02);
}

/// Such a lattice has no aliases to give the cube's corners.
#[test]
fn a_start_with_one_particle_a_cell_keeps_its_amplitude() {
    let scratch = Scratch::new();
    scratch.ok("simulate --count 1 --grid 64 --particles 64 --steps 1 --out first");
    scratch.ok("export first/0.h5:z127 --to monofonic --out noise.h5");
    let spectrum = scratch.json("power noise.h5 --mas none");
    let shells = |name: &str| {
        Vec::from_iter(
            spectrum[name].as_array().unwrap()[..20]
                .iter()
                .flat_map(|own| own.as_f64()),
        )
    };
    let total: f64 = shells("power")
        .iter()
        .zip(shells("modes"))
        .map(|(power, modes)| power * modes)
        .sum();
    let ratio = total / shells("modes").iter().sum::<f64>() / 15.625_f64.powi(3);
    assert!((ratio - 1.0).abs() < 0.03, "{ratio}");
}

#[test]
fn the_first_sample_goes_unless_another_is_named_and_nothing_else_passes_for_one() {
    let scratch = Scratch::with_model();
    scratch.ok("sample --obs data/tiny/3.h5");
    let noise = |source: &str| {
        scratch.ok(&format!(
            "export {source} --to monofonic --out noise.h5 --overwrite"
        ));
        scratch.dataset("noise.h5", "white_noise")
    };
    let [first, second] = ["samples.h5", "samples.h5 --sample 1"].map(noise);
    assert!(first == noise("samples.h5[0]") && second == noise("samples.h5:samples[1]"));
    assert!(largest_difference(&first, &second) > 0.1);

    let sample = scratch
        .dataset("samples.h5", "samples")
        .index_axis_move(Axis(0), 0);
    scratch.npy("today.npy", &(&sample * 100.0));
    scratch.npy(
        "twelve.npy",
        &sample.slice(ndarray::s![..12, ..12, ..12]).to_owned(),
    );
    scratch.npy("zero.npy", &(&sample * 0.0));
    let fiducial = "--cosmology Omega_m=0.3175,Omega_b=0.049,h=0.6711,n_s=0.9624,sigma_8=0.834";
    for (arguments, cause) in [
        ("samples.h5:mean --to music --out n", "only a sample"),
        (
            "samples.h5:observation --to music --out n",
            "not initial conditions",
        ),
        ("samples.h5 --sample 2 --to music --out n", "holds 2"),
        ("samples.h5 --to music --out noise.h5", "--overwrite"),
        (
            "samples.h5 --to music --out samples.h5 --overwrite",
            "one of the inputs",
        ),
        ("samples.h5 --to music --out a#b", "end this path"),
        (
            "twelve.npy --box-size 750 --to music --out n",
            "power of two",
        ),
        ("zero.npy --box-size 1000 --to music --out n", "constant"),
        (
            "today.npy --box-size 1000 --to music --out n",
            "no cosmology has",
        ),
        (
            &format!("today.npy --box-size 1000 {fiducial} --to music --out n"),
            "times the power",
        ),
        ("runs/tiny --to music --out n", "--to pytorch"),
        ("samples.h5 --to pytorch --out n", "not a run folder"),
        (
            "runs/tiny --to pytorch --out runs/tiny/weights.safetensors --overwrite",
            "one of the inputs",
        ),
    ] {
        scratch.refuses(&format!("export {arguments}"), &[cause]);
    }
    scratch.refuses(
        "simulate --white-noise samples.h5:mean --count 1 --grid 16 --out set",
        &["white noise"],
    );
}
