//! Which observations share their draws.

use ndarray::{ArrayD, Axis};

use crate::scratch::Scratch;

/// Correlates two files' first samples, each less its file's mean.
fn shared_noise(scratch: &Scratch, files: [&str; 2], group: &str) -> f32 {
    let [first, second] = files.map(|file| -> ArrayD<f32> {
        let samples = scratch.dataset(file, &format!("{group}samples"));
        &samples.index_axis(Axis(0), 0) - &samples.mean_axis(Axis(0)).unwrap()
    });
    (&first * &second).sum() / (first.pow2().sum() * second.pow2().sum()).sqrt()
}

#[test]
fn each_box_has_its_own_draws_which_its_recorded_seed_repeats() {
    let scratch = Scratch::with_model();
    let both = "sample --obs data/tiny/2.h5 data/tiny/3.h5";
    scratch.ok(&format!("{both} --out own"));
    scratch.ok(&format!("{both} --seed 0 --out shared"));
    // Over 16³ cells, chance gives a correlation of a few hundredths.
    let own = shared_noise(&scratch, ["own/2.h5", "own/3.h5"], "");
    let shared = shared_noise(&scratch, ["shared/2.h5", "shared/3.h5"], "");
    assert!(own.abs() < 0.15 && shared > 0.7, "{own}, {shared}");

    let seed = scratch.attribute("own/3.h5", "seed")[0];
    scratch.ok(&format!(
        "sample --obs data/tiny/3.h5 --seed {seed} --out seeded.h5"
    ));
    let in_doubles = scratch.cube("data/tiny/3.h5", "z0").mapv(f64::from);
    scratch.npy("renamed.npy", &in_doubles);
    for part in ["0/2", "1/2"] {
        scratch.ok(&format!(
            "sample --obs renamed.npy --part {part} --out renamed.h5"
        ));
    }
    let expected = scratch.dataset("own/3.h5", "samples");
    assert_eq!(scratch.dataset("seeded.h5", "samples"), expected);
    assert_eq!(scratch.attribute("renamed.h5", "seed")[0], seed);
}

#[test]
fn each_survey_has_its_own_draws() {
    let scratch = Scratch::with_mocks(4);
    scratch.ok("train --config flow.toml --set data.path=data/mocks --set train.epochs=0");
    scratch.ok("sample --obs data/mocks/2.h5 data/mocks/3.h5 --out own");
    let own = shared_noise(&scratch, ["own/2.h5", "own/3.h5"], "density/");
    assert!(own.abs() < 0.3, "{own}");

    let seed = scratch.attribute("own/3.h5", "seed")[0];
    scratch.ok(&format!("sample --obs data/mocks/3.h5 --seed {seed}"));
    assert_eq!(
        scratch.dataset("samples.h5", "density/samples"),
        scratch.dataset("own/3.h5", "density/samples")
    );
}
