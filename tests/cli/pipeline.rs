//! The main job from end to end: simulate, train, sample and score.

use ndarray::Axis;

use crate::scratch::{Scratch, largest_difference};

#[test]
fn the_published_flow_learns_to_reconstruct_universes_that_it_has_not_seen() {
    let scratch = Scratch::with_pairs(12);
    let settings = "--set train.epochs=80 --set train.learning_rate=5e-3 \
                    --set train.schedule=cosine --set model.width=16";
    scratch.write(
        "flow.toml",
        "extends = [\"paper/lh32.toml\", \"tiny.toml\"]\n",
    );
    scratch.ok(&format!(
        "train --config flow.toml --set data.path=data/tiny {settings}"
    ));
    let scores = scratch.json("eval --steps 8 --draws 4");
    let score = |name: &str| scores[name].as_f64().unwrap();
    // Unrelated fields would score a VRMSE of √2 and a correlation of 0.
    assert!(score("vrmse") < 0.8 && score("ck") > 0.7, "{scores}");
    assert!((0.6..1.4).contains(&score("spread_skill")), "{scores}");
    assert!(scores["data"].as_str().unwrap().contains("not Quijote"));

    let report = String::from_utf8(scratch.read("runs/flow/report.html")).unwrap();
    let images = report.matches("data:image/png;base64,iVBORw0KGgo").count();
    assert_eq!(images, 4);

    let (table, _) = scratch.ok("eval --metrics vrmse,ck");
    assert!(table.contains("\nspread_skill "), "{table}");
    assert!(!table.contains("\ntk "), "{table}");
}

#[test]
fn the_demo_goes_from_nothing_to_a_report() {
    let scratch = Scratch::new();
    let settings = "--count 3 --set train.epochs=1 --set model.width=8 --set sample.steps=1";
    let (result, _) = scratch.ok(&format!("demo {settings}"));
    assert!(result.contains("runs/demo/report.html"), "{result}");

    let samples = scratch.dataset("runs/demo/samples.h5", "samples");
    assert_eq!(samples.shape(), [8, 32, 32, 32]);
}

#[test]
fn samples_follow_from_the_seed_alone_and_carry_their_statistics() {
    let scratch = Scratch::with_model();
    let (_, log) = scratch.ok("sample --obs data/tiny/3.h5 --samples 3");
    assert!(log.contains("runs/tiny"), "{log}");
    assert!(log.contains("device: CPU"), "{log}");

    let samples = scratch.dataset("samples.h5", "samples");
    let mean = samples.mean_axis(Axis(0)).unwrap();
    let std = samples.std_axis(Axis(0), 1.0);
    assert!(largest_difference(&scratch.dataset("samples.h5", "mean"), &mean) < 1e-8);
    assert!(largest_difference(&scratch.dataset("samples.h5", "std"), &std) < 1e-8);

    // The default name moves on, and leaves the first result alone.
    scratch.ok("sample --obs data/tiny/3.h5:z0 --samples 1 --threads 1");
    let single = scratch.dataset("samples-2.h5", "samples");
    assert_eq!(
        single.index_axis(Axis(0), 0),
        samples.index_axis(Axis(0), 0)
    );
    assert!(
        scratch
            .dataset("samples-2.h5", "std")
            .iter()
            .all(|std| std.is_nan())
    );

    scratch.ok("sample --obs data/tiny/3.h5 --samples 3 --seed 1 --solver rk4 --out other.h5");
    assert!(largest_difference(&scratch.dataset("other.h5", "samples"), &samples) > 1e-3);
    scratch.refuses(
        "sample --obs data/tiny/3.h5 --out other.h5",
        &["other.h5", "--overwrite"],
    );
}

#[test]
fn a_seed_gives_the_same_samples_whatever_the_threads_the_batch_and_the_count() {
    let scratch = Scratch::with_pairs(4);
    scratch.write(
        "flow.toml",
        "extends = [\"paper/lh32.toml\", \"tiny.toml\"]\n",
    );
    let busy =
        "--set data.path=data/tiny --set train.learning_rate=0.01 --set train.warmup_steps=0";
    for (run, config, solver) in [
        ("a", "tiny.toml", "lagged"),
        ("b", "flow.toml", "heun"),
        (
            "c",
            "flow.toml --set method.recipe=diffusion --set method.wavelets=false",
            "euler",
        ),
    ] {
        scratch.ok(&format!("train --config {config} {busy} --out {run}"));
        let draw = |options: &str| {
            scratch.ok(&format!(
                "sample --model {run} --obs data/tiny/3.h5 --solver {solver} --overwrite {options}"
            ));
            scratch.dataset("samples.h5", "samples")
        };
        let all = draw("--samples 7");
        for options in [
            "--samples 7 --batch 1 --threads 1",
            "--samples 5 --batch 3 --threads 5",
            "--samples 1",
        ] {
            let some = draw(options);
            let first = all.outer_iter().take(some.shape()[0]);
            assert!(some.outer_iter().eq(first), "{config} with {options}");
        }
    }
}

#[test]
fn eval_scores_a_scaled_truth_exactly_and_escapes_its_name() {
    let scratch = Scratch::with_pairs(1);
    let truth = scratch.cube("data/tiny/0.h5", "z127");
    scratch.npy(
        "<b>x.npy",
        &ndarray::stack![Axis(0), &truth * 1.1, &truth * 1.3],
    );
    let scores = scratch.json("eval --samples <b>x.npy --truth data/tiny/0.h5 --report out.html");
    for (name, exact) in [
        ("vrmse", 0.2),
        ("ck", 1.0),
        ("tk", 0.8),
        ("spread_skill", (1.5_f64 * 0.02 / 0.04).sqrt()),
    ] {
        let found = scores[name].as_f64().unwrap();
        assert!((found - exact).abs() < 1e-4, "{name} in {scores}");
    }
    let report = String::from_utf8(scratch.read("out.html")).unwrap();
    assert!(report.contains("&lt;b&gt;x.npy") && !report.contains("<b>"));
}

#[test]
fn simulate_records_its_cosmology_and_finishes_an_interrupted_set() {
    let scratch = Scratch::new();
    scratch.write("table.csv", "sigma_8,f_NL\n0.6,0\n0.9,-50\n");
    let command = "simulate --out set --params table.csv --grid 8 --particles 16";
    scratch.ok(command);
    for (name, value) in [
        ("sigma_8", 0.9),
        ("f_NL", -50.0),
        ("Omega_m", 0.3175),
        ("box_size", 1000.0),
    ] {
        assert_eq!(scratch.attribute("set/1.h5", name), [value], "{name}");
    }

    let first = scratch.dataset("set/1.h5", "z0");
    std::fs::remove_file(scratch.path("set/1.h5")).unwrap();
    scratch.ok(&format!("{command} --threads 1"));
    assert_eq!(scratch.dataset("set/1.h5", "z0"), first);
    scratch.refuses(
        &format!("{command} --seed 5"),
        &["0.h5", "seed", "--overwrite"],
    );
}

#[test]
fn bench_needs_no_data_and_counts_the_steps_that_training_takes() {
    let scratch = Scratch::new();
    let settings = "--config tiny.toml --set train.epochs=3 --set train.max_pairs=5";
    let timings = scratch.json(&format!("bench {settings} --pairs 9"));
    let step_seconds = timings["train_step_s"].as_f64().unwrap();
    assert!(step_seconds > 0.0);
    assert!(timings["forward_s"].as_f64().unwrap() > 0.0);
    assert_eq!(timings["batch"], 2);

    let forecast = &timings["forecast"];
    assert!(forecast["train_s"].as_f64().unwrap() > 9.0 * step_seconds);
    assert!(forecast["further_sample_s"].as_f64().unwrap() > 0.0);

    scratch.ok("simulate --out data/tiny --count 9 --grid 16 --particles 32 --steps 2");
    scratch.ok(&format!("train {settings}"));
    let history = String::from_utf8(scratch.read("runs/tiny/metrics.jsonl")).unwrap();
    let last: serde_json::Value = serde_json::from_str(history.lines().last().unwrap()).unwrap();
    assert_eq!(forecast["steps"], last["step"]);
}

#[test]
fn the_cpu_trains_and_samples_in_bf16_close_to_f32() {
    let scratch = Scratch::with_pairs(4);
    scratch.ok(
        "train --config tiny.toml --precision bf16 --set train.warmup_steps=0 \
         --set train.learning_rate=0.02",
    );
    let draw = |option: &str| {
        scratch.ok(&format!("sample --obs data/tiny/3.h5 --overwrite {option}"));
        scratch.dataset("samples.h5", "samples")
    };
    let gaussian = draw("--steps 0");
    let single = draw("--precision f32");
    let half = draw("--precision bf16");

    let share = largest_difference(&half, &single) / largest_difference(&gaussian, &single);
    assert!(share > 0.0 && share < 0.05, "{share}");
}
