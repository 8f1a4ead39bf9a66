//! A model samples a larger box of the same cells.

use ndarray::Array3;

use crate::scratch::{Scratch, largest_difference};

#[test]
fn a_larger_box_scores_as_the_training_box_does_and_tiles_change_nothing() {
    let scratch = Scratch::with_pairs(12);
    scratch.ok("train --config tiny.toml --set model.multipliers=[1] --set train.epochs=6");
    scratch.ok(
        "simulate --out wide --count 1 --grid 80 --particles 160 --steps 2 --box-size 5000 \
         --seed 1",
    );

    let (_, log) = scratch.ok("sample --obs wide/0.h5 --out whole.h5");
    assert!(!log.contains("tiles"), "{log}");
    let (_, log) = scratch.ok("sample --obs wide/0.h5 --out tiled.h5 --memory-gb 0.1");
    assert!(log.contains("tiles"), "{log}");
    let sigma = scratch.dataset("whole.h5", "samples").std(0.0);
    for name in ["samples", "mean", "std"] {
        let difference = largest_difference(
            &scratch.dataset("whole.h5", name),
            &scratch.dataset("tiled.h5", name),
        );
        assert!(difference < 1e-5 * sigma, "{name}: {}", difference / sigma);
    }

    let large = scratch.json("eval --samples tiled.h5 --truth wide/0.h5");
    let small = scratch.json("eval");
    let large_ck = large["ck"].as_f64().unwrap();
    let small_ck = small["ck"].as_f64().unwrap();
    assert!(
        (large_ck - small_ck).abs() < 0.01,
        "{large_ck} against {small_ck}"
    );
    let spread_skill = large["spread_skill"].as_f64().unwrap();
    assert!((spread_skill - 1.0).abs() < 0.1, "{spread_skill}");

    scratch.refuses(
        "sample --obs wide/0.h5 --memory-gb 0.03",
        &["80³ needs about", "--memory-gb allows"],
    );
    scratch.npy("bare.npy", &scratch.cube("wide/0.h5", "z0"));
    scratch.refuses(
        "sample --obs bare.npy --model runs/tiny",
        &["grid it again", "--box-size"],
    );
    scratch.ok("sample --obs bare.npy --box-size 5000 --steps 0");
}

#[test]
fn a_model_that_is_tied_to_its_box_refuses_another() {
    let scratch = Scratch::with_pairs(4);
    let small = scratch.cube("data/tiny/3.h5", "z0");
    for side in [32, 33] {
        let repeated =
            Array3::from_shape_fn([side; 3], |(x, y, z)| small[[x % 16, y % 16, z % 16]]);
        scratch.npy(&format!("{side}.npy"), &repeated);
    }
    for (run, setting) in [
        ("normed", "model.group_norm=true"),
        ("walled", "model.padding=zero"),
        ("plain", "method.recipe=flow"),
    ] {
        scratch.ok(&format!(
            "train --config tiny.toml --set {setting} --out {run}"
        ));
        scratch.refuses(
            &format!("sample --obs 32.npy --box-size 2000 --model {run}"),
            &["holds for no other box"],
        );
    }
    scratch.refuses("sample --obs 32.npy --box-size 2000", &["no trained run"]);
    // A repeated box has power in only an eighth of its modes, as no universe does.
    scratch.ok("sample --obs 32.npy --box-size 2000 --model normed --steps 0 --no-check");
    scratch.refuses(
        "sample --obs 33.npy --box-size 2062.5 --model normed --steps 0",
        &["a multiple of 4"],
    );
}
