//! A universe that a model has seen is never its test.

use serde_json::Value;

use crate::scratch::Scratch;

const SIMULATE: &str = "simulate --grid 16 --particles 32 --steps 2";
const FIT: &str = "train --config tiny.toml --set train.epochs=0";
const RECORD: &str = "runs/tiny/run.json";

fn record(scratch: &Scratch) -> Value {
    serde_json::from_slice(&scratch.read(RECORD)).unwrap()
}

fn ids(scratch: &Scratch, split: &str) -> Vec<u64> {
    let record = record(scratch);
    let pairs = record["splits"][split].as_array().unwrap().iter();
    pairs.map(|pair| pair["id"].as_u64().unwrap()).collect()
}

fn copy(scratch: &Scratch, from: &str, id: usize) {
    scratch.write(&format!("data/tiny/{id}.h5"), scratch.read(from));
}

/// Makes the data set's universes again in `again`, from other particles, so that none is a copy.
fn simulate_again(scratch: &Scratch, count: usize) {
    scratch.ok(&format!(
        "simulate --grid 16 --particles 48 --steps 3 --count {count} --out again"
    ));
}

#[test]
fn training_leaves_out_held_out_boxes_that_repeat_earlier_ones() {
    let scratch = Scratch::with_pairs(8);
    simulate_again(&scratch, 6);
    copy(&scratch, "again/0.h5", 4);
    copy(&scratch, "again/5.h5", 7);
    let (_, log) = scratch.ok(&format!(
        "{FIT} --set data.validation=0.25 --set data.test=0.25"
    ));
    assert!(log.contains("4 repeats 0") && log.contains("7 repeats 5"));
    assert_eq!(ids(&scratch, "train"), [0, 1, 2, 3]);
    assert_eq!(ids(&scratch, "validation"), [5]);
    assert_eq!(ids(&scratch, "test"), [6]);
    assert_eq!(scratch.json("eval")["pairs"], 1);
}

#[test]
fn two_suites_of_the_same_phases_are_split_by_universe() {
    let scratch = Scratch::with_pairs(4);
    simulate_again(&scratch, 4);
    for id in 0..4 {
        copy(&scratch, &format!("again/{id}.h5"), 4 + id);
    }
    scratch.ok(FIT);
    assert_eq!(ids(&scratch, "train"), [0, 1, 4, 5]);
    assert_eq!(ids(&scratch, "validation"), [2, 6]);
    assert_eq!(ids(&scratch, "test"), [3, 7]);

    // An older release would have trained on other boxes, and such a run cannot go on.
    scratch.ok(FIT);
    let mut old = record(&scratch);
    old["splits"]["train"][2]["id"] = 2.into();
    scratch.write(RECORD, old.to_string());
    scratch.refuses(FIT, &["cannot change its splits", "--out"]);

    for id in 1..8 {
        copy(&scratch, "again/0.h5", id);
    }
    scratch.refuses(&format!("{FIT} --out one"), &["only 1 ", "--seed"]);
}

#[test]
fn a_truth_with_seen_phases_is_refused_though_the_run_is_gone() {
    let scratch = Scratch::with_pairs(4);
    scratch.ok(FIT);
    simulate_again(&scratch, 4);
    scratch.ok(&format!("{SIMULATE} --count 1 --seed 1 --out new"));
    scratch.ok("sample --obs again/0.h5 again/2.h5 again/3.h5 --out samples --no-check");
    scratch.ok("sample --obs new/0.h5");
    std::fs::remove_dir_all(scratch.path("runs")).unwrap();

    let start = scratch.cube("again/0.h5", "z127");
    scratch.npy("paired.npy", &-&start);
    scratch.npy("transposed.npy", &start.t().as_standard_layout());
    for truth in ["again/0.h5", "paired.npy", "transposed.npy"] {
        let command = format!("eval --samples samples/0.h5 --truth {truth}");
        scratch.refuses(&command, &["simulation 0", "--seed"]);
    }
    let validated = "eval --samples samples/2.h5 --truth again/2.h5";
    scratch.refuses(validated, &["simulation 2"]);

    scratch.ok("eval --samples samples/3.h5 --truth again/3.h5");
    scratch.ok("eval --samples samples.h5 --truth new/0.h5");
}

#[test]
fn a_run_that_records_no_phases_is_checked_by_its_files_or_else_its_checksums() {
    let scratch = Scratch::with_pairs(8);
    simulate_again(&scratch, 1);
    copy(&scratch, "again/0.h5", 6);
    scratch.ok(&format!("{FIT} --set data.test=0.25"));

    // An older release would have kept the repeat, and recorded no phases.
    let mut old = record(&scratch);
    old["data"].as_object_mut().unwrap().remove("phases");
    let test = old["splits"]["test"].as_array_mut().unwrap();
    let repeat = test[0].to_string().replace("7.h5", "6.h5");
    test.insert(0, serde_json::from_str(&repeat).unwrap());
    test[0]["id"] = 6.into();
    scratch.write(RECORD, old.to_string());

    let (scores, log) = scratch.ok("eval --json");
    assert_eq!(serde_json::from_str::<Value>(&scores).unwrap()["pairs"], 1);
    assert!(log.contains("6 repeats 0"), "{log}");
    scratch.ok("sample --obs again/0.h5 --no-check");
    scratch.refuses("eval --samples samples.h5 --truth again/0.h5", &["phases"]);

    std::fs::rename(scratch.path("data/tiny"), scratch.path("moved")).unwrap();
    assert!(scratch.ok("eval --data moved").1.contains("6 repeats 0"));
    scratch.ok("sample --obs moved/1.h5 --out copy.h5");
    scratch.refuses(
        "eval --samples copy.h5 --truth moved/1.h5",
        &["simulation 1"],
    );

    old["splits"]["test"].as_array_mut().unwrap().pop();
    scratch.write(RECORD, old.to_string());
    scratch.refuses("eval --data moved", &["none is a test", "--seed"]);
}

#[test]
fn a_mock_of_a_seen_universe_is_refused() {
    let scratch = Scratch::with_mocks(4);
    scratch.ok("train --config flow.toml --set data.path=data/mocks --set train.epochs=0");
    let mock = "survey mock --like data/mocks/0.h5 --count 1 --particles 32 --steps 3";
    scratch.ok(&format!("{mock} --out again"));
    scratch.ok(&format!("{mock} --seed 1 --out new"));

    scratch.ok("sample --obs again/0.h5 --out again.h5 --no-check");
    scratch.refuses("eval --samples again.h5 --truth again/0.h5", &["--seed"]);
    scratch.ok("sample --obs new/0.h5 --out new.h5");
    scratch.ok("eval --samples new.h5 --truth new/0.h5");
}
