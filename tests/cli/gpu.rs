//! The GPU code against the CPU's. A software Vulkan driver will do.

use crate::scratch::{Scratch, largest_difference};

#[test]
fn outputs_gradients_and_updates_match_the_cpus() {
    let (scratch, small) = (
        Scratch::new(),
        "--set model.blocks=1 --set model.multipliers=[1,2]",
    );
    for config in [
        "tiny.toml --set model.stem_width=5".to_owned(),
        format!(
            "paper/lh32 {small} --set data.grid=20 --set model.width=24 --set train.spectrum_weight=10"
        ),
        format!(
            "paper/diffusion {small} --set data.grid=10 --set model.width=8 --set model.padding=periodic"
        ),
    ] {
        let (table, _) = scratch.ok(&format!("check --device wgpu --config {config}"));
        let errors: Vec<f64> = table
            .lines()
            .map(|line| line.split(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(
            errors.len() == 5 && errors.iter().all(|error| *error < 1e-4),
            "{config}:\n{table}"
        );
    }
}

/// Two steps launch each kernel, and 32 passes replay a graph. Heun's method keeps one output while it makes the next.
#[test]
fn a_model_trained_on_the_gpu_gives_the_cpus_samples() {
    let scratch = Scratch::with_pairs(4);
    scratch.ok("train --config tiny.toml --device wgpu --set train.warmup_steps=0 --set train.learning_rate=0.02");
    let samples = |options: &str| {
        scratch.ok(&format!(
            "sample --obs data/tiny/3.h5 --out samples.h5 --overwrite {options}"
        ));
        scratch.dataset("samples.h5", "samples")
    };
    let gaussian = samples("--steps 0");
    for solver in ["--steps 2", "--steps 16 --solver heun"] {
        let [cpu, gpu] =
            ["cpu", "wgpu"].map(|device| samples(&format!("{solver} --device {device}")));
        assert!(
            largest_difference(&gpu, &cpu) < 1e-3 * largest_difference(&gaussian, &cpu),
            "{solver}"
        );
    }
}

#[test]
fn a_pass_is_recorded_as_a_graph() {
    let timings = Scratch::new()
        .json("bench --config tiny.toml --set data.grid=8 --device wgpu --forward-only");
    assert!(timings["replay_s"].as_f64().unwrap() > 0.0);
}

#[test]
fn what_wgpu_lacks_is_named() {
    let scratch = Scratch::new();
    scratch.refuses(
        "bench --config tiny.toml --device wgpu --precision bf16",
        &["wgpu has no bf16"],
    );
    scratch.refuses(
        "bench --config tiny.toml --device wgpu:99",
        &["no such GPU"],
    );
}

#[test]
fn pix2pix_trains_on_the_gpu_as_on_the_cpu() {
    let scratch = Scratch::with_mocks(3);
    let [cpu, gpu] = ["cpu", "wgpu"].map(|device| {
        let options =
            "--set survey.inputs=geometry --set survey.levels=3 --set train.dropout=0.3 --set train.warmup_steps=0";
        scratch.ok(&format!("train --config pix2pix.toml --out {device} --device {device} {options}"));
        let epochs = String::from_utf8(scratch.read(&format!("{device}/metrics.jsonl"))).unwrap();
        let loss = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["validation_loss"].as_f64().unwrap();
        epochs.lines().map(loss).collect::<Vec<_>>()
    });
    assert!(
        cpu[1] < 0.9 * cpu[0]
            && cpu
                .iter()
                .zip(&gpu)
                .all(|(cpu, gpu)| (gpu / cpu - 1.0).abs() < 1e-3),
        "{cpu:?}, {gpu:?}"
    );
}
