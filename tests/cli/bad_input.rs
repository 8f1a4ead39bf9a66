use ndarray::{Array2, Array3};

use crate::scratch::{Scratch, TINY};

#[test]
fn a_bad_field_is_named_with_its_cause_by_every_command() {
    let scratch = Scratch::with_model();
    scratch.ok("sample --obs data/tiny/3.h5");
    let good = scratch.cube("data/tiny/3.h5", "z0");
    scratch.npy("good.npy", &good);
    scratch.write("cut.npy", &scratch.read("good.npy")[..9000]);
    scratch.write("cut.h5", &scratch.read("data/tiny/3.h5")[..9000]);
    scratch.write("empty.npy", "");
    scratch.npy("slab.npy", &Array3::<f32>::zeros((16, 16, 8)));
    scratch.npy("plane.npy", &Array2::<f32>::zeros((16, 16)));
    scratch.npy("mask.npy", &good.mapv(|value| value > 0.0));
    let mut holed = good.clone();
    holed[[1, 2, 3]] = f32::NAN;
    scratch.npy("nan.npy", &holed);
    scratch.npy("huge.npy", &good.mapv(|value| f64::from(value) * 1e300));
    let cases = [
        ("absent.npy", "No such file"),
        ("cut.npy", "truncated"),
        ("cut.h5", "truncated"),
        ("empty.npy", "empty"),
        ("tiny.toml", "neither"),
        ("slab.npy", "not cubic"),
        ("plane.npy", "three axes"),
        ("mask.npy", "float32"),
        ("nan.npy", "(NaN) at cell [1, 2, 3]"),
        ("huge.npy", "non-finite"),
    ];
    for (name, cause) in cases {
        for command in [
            "sample --out new/s.h5 --obs",
            "power --box-size 1000",
            "eval --samples samples.h5 --truth",
        ] {
            scratch.refuses(&format!("{command} {name}"), &[name, cause]);
        }
    }
    scratch.refuses("power good.npy", &["good.npy", "--box-size"]);
    scratch.refuses("power good.npy --box-size 1000000", &["kpc/h"]);
    scratch.refuses("power data/tiny/0.h5", &["0.h5", "z0 [16, 16, 16]", "z127"]);
    scratch.refuses("power data/tiny/0.h5:z1", &["0.h5", "no dataset `z1`"]);
}

#[test]
fn a_field_that_the_model_was_not_trained_for_is_refused() {
    let scratch = Scratch::with_model();
    scratch.ok("simulate --out coarse --count 1 --grid 8 --particles 16");
    scratch.ok("simulate --out small --count 1 --grid 16 --particles 16 --box-size 500");
    scratch.npy("offset.npy", &(scratch.cube("data/tiny/3.h5", "z0") + 0.2));
    scratch.npy("early.npy", &scratch.cube("data/tiny/3.h5", "z127"));
    scratch.npy("flat.npy", &Array3::<f32>::zeros((16, 16, 16)));
    for (name, cause) in [
        ("coarse/0.h5", "8³, but 16³"),
        ("small/0.h5", "500 Mpc/h"),
        ("data/tiny/3.h5:z127", "redshift 127"),
        ("offset.npy", "not an overdensity"),
        ("early.npy", "redshift"),
        ("flat.npy", "constant"),
    ] {
        scratch.refuses(
            &format!("sample --model runs/tiny --obs {name}"),
            &[name, cause],
        );
    }
    scratch.refuses(
        "sample --obs coarse/0.h5",
        &["coarse/0.h5", "no trained run for a 8³ grid"],
    );

    scratch.write("data/tiny/4.h5", scratch.read("coarse/0.h5"));
    scratch.refuses(
        "train --config tiny.toml --out new",
        &["4.h5", "8³, but 16³"],
    );
    scratch.write(
        "runs/tiny/weights.safetensors",
        &scratch.read("runs/tiny/weights.safetensors")[..50_000],
    );
    scratch.refuses(
        "sample --obs data/tiny/3.h5",
        &["weights.safetensors", "truncated"],
    );
}

#[test]
fn an_impossible_request_says_what_to_do() {
    let scratch = Scratch::new();
    scratch.refuses(
        "bench --config tiny.toml --device cuda",
        &[if cfg!(feature = "cuda") {
            "NVIDIA driver"
        } else {
            "--features cuda"
        }],
    );
    scratch.refuses("bench --config tiny.toml --device cuda:x", &["cuda:N"]);
    scratch.refuses(
        "bench --config tiny.toml --pairs 2",
        &["--pairs", "training needs at least one"],
    );
    scratch.refuses("eval", &["no trained run", "cosmoflow demo"]);
    scratch.refuses(
        "simulate --out set --count 1 --grid 32 --particles 100",
        &["multiple of the grid"],
    );
    scratch.write("table.txt", "Omega_m\n0.3\n0.9\n");
    scratch.refuses(
        "simulate --out set --grid 8 --params table.txt",
        &["simulation 1", "--spectrum"],
    );
    scratch.refuses(
        "simulate --out set --grid 8 --params table.txt --count 3",
        &["table.txt", "2 rows"],
    );
}

#[test]
fn nothing_of_the_users_is_replaced_or_left_stale() {
    let scratch = Scratch::with_model();
    scratch.write("mine/config.toml", TINY);
    scratch.refuses(
        "train --config tiny.toml --out mine",
        &["mine", "config.toml"],
    );
    scratch.write("notes/report.html", "<p>Mine");
    scratch.refuses(
        "train --config tiny.toml --out notes",
        &["notes", "report.html"],
    );
    scratch.refuses(
        "eval --report notes/report.html",
        &["report.html", "not one of our reports"],
    );
    scratch.write("earlier/samples.h5", "");
    scratch.refuses("demo --out earlier", &["samples.h5", "would replace"]);
    scratch.write("gap/7.h5", scratch.read("data/tiny/3.h5"));
    scratch.refuses(
        "simulate --out gap --count 2 --grid 16 --particles 16",
        &["7.h5", "particles"],
    );
    scratch.refuses("eval --report data/tiny/0.h5", &["0.h5", ".html"]);
    scratch.refuses(
        "simulate --out data/tiny --count 2 --grid 16 --particles 16 --overwrite",
        &["2.h5", "particles"],
    );
}
