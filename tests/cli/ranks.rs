//! Jobs under `mpirun`, against the same jobs in one process.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::scratch::Scratch;
use crate::snapshots::write_snapshot;

/// Of the way that the weights have come. A wrong noise, time, mask or share gives 0.1 or more.
const ROUNDING: f64 = 2e-3;

fn assert_same_training(scratch: &Scratch, train: &str, ranks: usize) {
    for (run, steps) in [("one", 8), ("start", 1)] {
        scratch.ok(&format!(
            "{train} --set train.max_steps={steps} --out {run}"
        ));
    }
    let (result, log) = scratch.succeeds(scratch.on_ranks(
        ranks,
        &format!("{train} --set train.max_steps=8 --out many"),
    ));
    assert_eq!(
        (
            result.matches("kept epoch").count(),
            log.matches("M parameters").count()
        ),
        (1, 1),
        "{log}"
    );
    let difference = scratch.weight_difference(["one", "many"], "start");
    assert!(difference < ROUNDING, "{difference}");
    let last_epoch = |run| {
        let history = String::from_utf8(scratch.read(&format!("{run}/metrics.jsonl"))).unwrap();
        serde_json::from_str::<serde_json::Value>(history.lines().last().unwrap()).unwrap()
    };
    for loss in ["train_loss", "validation_loss"] {
        let [one, many] = ["one", "many"].map(|run| last_epoch(run)[loss].as_f64().unwrap());
        assert!(
            (one / many - 1.0).abs() < 1e-4,
            "{loss}: {one} against {many}"
        );
    }
}

/// Five pairs in batches of four leave a rank with nothing at each epoch's end.
#[test]
fn two_ranks_reach_one_processs_weights_and_its_very_fit() {
    let scratch = Scratch::with_pairs(7);
    assert_same_training(
        &scratch,
        "train --config tiny.toml --set train.batch=4 --set train.epochs=9",
        2,
    );
    assert_eq!(
        scratch.arrays("one/physics.safetensors"),
        scratch.arrays("many/physics.safetensors")
    );
}

/// Its gradient fills two buckets.
#[test]
fn three_ranks_share_the_published_recipes_batch_unevenly_with_its_dropout() {
    let model =
        "--set data.grid=16 --set model.multipliers=[1,3] --set train.batch=4 --set sample.steps=1";
    assert_same_training(
        &Scratch::with_pairs(7),
        &format!("train --config paper/lh32 --set data.path=data/tiny {model}"),
        3,
    );
}

#[test]
fn ranks_train_and_sample_a_surveys_models() {
    let scratch = Scratch::with_mocks(4);
    assert_same_training(
        &scratch,
        "train --config flow.toml --set train.batch=2 --set train.epochs=9",
        2,
    );
    scratch.ok("sample --obs data/mocks/3.h5 --model one --out one.h5");
    scratch.succeeds(scratch.on_ranks(2, "sample --obs data/mocks/3.h5 --model one --out two.h5"));
    assert_eq!(
        scratch.dataset("one.h5", "velocity/samples"),
        scratch.dataset("two.h5", "velocity/samples")
    );

    // Batch norm sees one piece of the batch, so one process must take the same pieces.
    let scratch = Scratch::with_mocks(4);
    let pieces = "--set train.batch=2 --set train.micro_batch=1 --set train.epochs=9";
    assert_same_training(
        &scratch,
        &format!("train --config pix2pix.toml {pieces}"),
        2,
    );
}

/// Signals the last rank once the run has saved twice, and returns the log of the job, which must fail soon.
fn signal_a_rank(scratch: &Scratch, ranks: usize, train: &str, signal: &str) -> String {
    let log = std::fs::File::create(scratch.path("job.log")).unwrap();
    let mut job = scratch
        .on_ranks(ranks, train)
        .stderr(log)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let saved = || {
        scratch
            .path("runs/tiny/state.safetensors")
            .metadata()
            .and_then(|file| file.modified())
            .ok()
    };
    for _ in 0..2 {
        let before = saved();
        while saved() == before {
            assert!(
                job.try_wait().unwrap().is_none(),
                "it ended too soon:\n{}",
                scratch.log()
            );
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    assert!(
        Command::new("pkill")
            .args([&format!("-{signal}"), "-n", "-P", &job.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    let deadline = Instant::now() + Duration::from_secs(90);
    while job.try_wait().unwrap().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    let has_ended = job.try_wait().unwrap().is_some();
    job.kill().ok();
    assert!(
        !job.wait().unwrap().success() && has_ended,
        "{signal}:\n{}",
        scratch.log()
    );
    scratch.log()
}

#[test]
fn a_lost_rank_ends_the_job_and_the_run_resumes_on_any_number() {
    let scratch = Scratch::with_pairs(6);
    let train = "train --config tiny.toml --set train.epochs=100 --set train.learning_rate=3e-4";
    scratch.ok(&format!("{train} --out whole"));
    scratch.ok(&format!("{train} --set train.max_steps=1 --out start"));
    let saving = format!("{train} --set train.checkpoint_seconds=0");
    signal_a_rank(&scratch, 2, &saving, "KILL");
    let log = signal_a_rank(&scratch, 3, &saving, "TERM");
    assert!(
        ["resuming at step", "idle", "saved at step"]
            .iter()
            .all(|words| log.contains(words)),
        "{log}"
    );
    let log = signal_a_rank(&scratch, 2, &format!("{saving} --rank-timeout 5"), "STOP");
    assert!(log.contains("has not answered for 5 s"), "{log}");
    assert!(scratch.ok(train).1.contains("resuming at step"));
    let difference = scratch.weight_difference(["whole", "runs/tiny"], "start");
    assert!(difference < ROUNDING, "{difference}");
}

#[test]
fn ranks_share_simulations_snapshots_and_samples() {
    let scratch = Scratch::with_model();
    scratch.succeeds(scratch.on_ranks(
        3,
        "simulate --out shared --count 4 --grid 16 --particles 32 --steps 2",
    ));
    for id in 0..4 {
        assert_eq!(
            scratch.dataset(&format!("shared/{id}.h5"), "z0"),
            scratch.dataset(&format!("data/tiny/{id}.h5"), "z0")
        );
    }
    scratch.ok("sample --obs shared/3.h5 --samples 2 --out one.h5");
    scratch.succeeds(scratch.on_ranks(3, "sample --obs shared/3.h5 --samples 2 --out three.h5"));
    for name in ["samples", "std"] {
        assert_eq!(
            scratch.dataset("one.h5", name),
            scratch.dataset("three.h5", name)
        );
    }
    for id in 0..3 {
        write_snapshot(&scratch, &format!("tree/{id}/ICs/ics"), 127.0, 0.001);
        write_snapshot(
            &scratch,
            &format!("tree/{id}/snapdir_004/snap_004"),
            0.0,
            0.1,
        );
    }
    let grid = "grid-suite --config tiny.toml --set data.path=tree --set data.grid=8";
    assert!(
        scratch
            .succeeds(scratch.on_ranks(2, grid))
            .1
            .contains("gridding")
    );
    assert!(!scratch.ok(grid).1.contains("gridding"));
}

#[test]
fn what_ranks_cannot_do_together_is_refused_once() {
    let scratch = Scratch::with_pairs(4);
    scratch.assert_refused(
        scratch.on_ranks(3, "train --config tiny.toml"),
        &["--set train.batch=3"],
    );
    let log = scratch
        .on_ranks(2, "train --config tiny.toml --set data.grid=8")
        .output()
        .unwrap()
        .stderr;
    assert_eq!(
        String::from_utf8(log)
            .unwrap()
            .matches("8³ is needed")
            .count(),
        1
    );

    let simulate =
        |seed| format!("simulate --count 1 --grid 8 --particles 8 --seed {seed} --out set{seed}");
    let both = |options| {
        let mut command = scratch.on_ranks(1, &format!("{}{options}", simulate(1)));
        command
            .args([":", "-n", "1", env!("CARGO_BIN_EXE_cosmoflow")])
            .args(format!("{}{options}", simulate(2)).split(' '));
        command
    };
    scratch.assert_refused(both(""), &["different commands", "--alone"]);
    scratch.succeeds(both(" --alone"));
    assert!(scratch.path("set1/0.h5").exists() && scratch.path("set2/0.h5").exists());
}
