//! Which run a command takes when it names none.

use crate::scratch::Scratch;

const TRAIN: &str = "train --config tiny.toml --set train.epochs=2";
const SAMPLE: &str = "sample --obs data/tiny/3.h5";

fn assert_default(scratch: &Scratch, run: &str) {
    for command in [SAMPLE, "eval"] {
        let (_, log) = scratch.ok(command);
        assert!(log.contains(&format!("model: runs/{run},")), "{log}");
    }
}

#[test]
fn a_trial_is_used_only_by_name_until_it_is_trained_on() {
    let scratch = Scratch::with_pairs(4);
    scratch.ok(&format!("{TRAIN} --set train.max_steps=1 --out runs/trial"));
    for command in [SAMPLE, "eval"] {
        scratch.refuses(command, &["train.max_steps", "--model runs/trial"]);
    }
    let (_, log) = scratch.ok(&format!("{SAMPLE} --model runs/trial"));
    assert!(log.contains("this run is a trial"), "{log}");

    // A limit that training never reaches cuts nothing short.
    scratch.ok(&format!("{TRAIN} --set train.max_steps=99 --out runs/full"));
    scratch.ok(&format!("{TRAIN} --set train.max_steps=1 --out runs/later"));
    assert_default(&scratch, "full");

    scratch.ok(&format!("{TRAIN} --out runs/later"));
    assert_default(&scratch, "later");
}

#[test]
fn a_killed_run_is_the_default_only_if_none_is_finished() {
    let scratch = Scratch::with_model();
    let endless = "train --config tiny.toml --set train.epochs=100000 --out runs/killed";
    scratch.signal_when(endless, "KILL", || {
        scratch.path("runs/killed/metrics.jsonl").exists()
    });
    assert_default(&scratch, "tiny");

    std::fs::remove_dir_all(scratch.path("runs/tiny")).unwrap();
    let (_, log) = scratch.ok(SAMPLE);
    assert!(log.contains("this run is unfinished"), "{log}");
}
