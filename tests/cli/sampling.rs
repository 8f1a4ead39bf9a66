//! `sample` with several observations, and with only some of its samples kept.

use std::path::PathBuf;
use std::time::SystemTime;

use ndarray::{Axis, Slice};

use crate::scratch::{Scratch, largest_difference};

const THREE: &str = "data/tiny/1.h5 data/tiny/2.h5 data/tiny/3.h5";

/// Lists the folders of the jobs that are unfinished.
pub fn journals(scratch: &Scratch) -> Vec<PathBuf> {
    let mut paths = scratch.files();
    paths.retain(|path| path.extension().is_some_and(|end| end == "resume"));
    paths
}

pub fn assert_same(scratch: &Scratch, file: &str, expected: &str, datasets: &[&str]) {
    for name in datasets {
        let is_same = scratch.dataset(file, name) == scratch.dataset(expected, name);
        assert!(is_same, "{name} differs between {file} and {expected}");
    }
}

fn assert_first_samples(scratch: &Scratch, file: &str, all: &str, name: &str, count: usize) {
    let all = scratch.dataset(all, name);
    let first = all.slice_axis(Axis(0), Slice::from(..count));
    assert!(scratch.dataset(file, name) == first, "{name} of {file}");
}

fn has_dataset(scratch: &Scratch, file: &str, name: &str) -> bool {
    scratch.h5(file, |file| file.dataset(name).is_ok())
}

fn modified(scratch: &Scratch, name: &str) -> SystemTime {
    scratch.path(name).metadata().unwrap().modified().unwrap()
}

#[test]
fn each_of_several_observations_gets_the_samples_of_its_own_command() {
    let scratch = Scratch::with_model();
    let (result, _) = scratch.ok(&format!("sample --obs {THREE} --seed 5 --out all"));
    assert_eq!(result.lines().count(), 3, "{result}");
    for id in [1, 2, 3] {
        scratch.ok(&format!(
            "sample --obs data/tiny/{id}.h5 --seed 5 --out {id}.h5"
        ));
        let datasets = ["samples", "mean", "std", "observation"];
        assert_same(
            &scratch,
            &format!("all/{id}.h5"),
            &format!("{id}.h5"),
            &datasets,
        );
    }

    // One observation goes into a folder too, and the fields of one stack are told apart.
    scratch.ok("sample --obs data/tiny/1.h5:z0 --seed 5 --out one/");
    assert_same(&scratch, "one/1.h5", "1.h5", &["samples"]);
    let [second, third] = ["2.h5", "3.h5"].map(|file| scratch.cube(file, "observation"));
    scratch.npy("stack.npy", &ndarray::stack![Axis(0), second, third]);
    scratch.ok("sample --obs stack.npy[0] stack.npy[1] --seed 5 --out one");
    assert_same(&scratch, "one/stack-0.h5", "2.h5", &["samples"]);
    assert_same(&scratch, "one/stack-1.h5", "3.h5", &["samples"]);

    for part in ["1/2", "0/2"] {
        scratch.ok(&format!(
            "sample --obs {THREE} --seed 5 --out parts --part {part}"
        ));
    }
    assert_same(&scratch, "parts/3.h5", "3.h5", &["samples", "mean", "std"]);
    assert!(journals(&scratch).is_empty());
}

#[test]
fn every_input_and_output_is_checked_before_any_sample_is_drawn() {
    let scratch = Scratch::with_model();
    scratch.write("copy/1.h5", scratch.read("data/tiny/1.h5"));
    scratch.write("taken/3.h5", "someone's notes");
    scratch.npy("wild.npy", &(scratch.cube("data/tiny/0.h5", "z0") * 20.0));
    scratch.ok("sample --obs data/tiny/3.h5 --seed 1 --out other_seed/");

    for (options, words) in [
        ("", &["--out"][..]),
        (" --out all.h5", &["all.h5", "folder"]),
        (" --out tiny.toml", &["tiny.toml", "folder"]),
        (" copy/1.h5 --out new", &["copy/1.h5", "same stem"]),
        (" data/tiny/3.h5 --out new", &["same stem"]),
        (" absent.h5 --out new", &["absent.h5"]),
        (" wild.npy --out new", &["wild.npy", "overdensity"]),
        (" --out taken", &["taken/3.h5", "--overwrite"]),
        (" --out other_seed", &["other_seed/3.h5", "--overwrite"]),
        (" --out data/tiny --overwrite", &["one of the inputs"]),
    ] {
        scratch.refuses(&format!("sample --obs {THREE}{options}"), words);
    }
    scratch.refuses(
        "sample --obs data/tiny/3.h5 --out data/tiny/3.h5 --overwrite",
        &["one of the inputs"],
    );
}

#[test]
fn a_killed_command_goes_on_without_redoing_the_files_that_it_finished() {
    let scratch = Scratch::with_model();
    let sample = format!("sample --obs {THREE} --samples 60 --steps 16 --keep 5 --out");
    scratch.ok(&format!("{sample} whole"));

    for (folder, overwrite) in [("plain", ""), ("replacing", " --overwrite")] {
        let command = format!("{sample} {folder}{overwrite}");
        let first = format!("{folder}/1.h5");
        scratch.signal_when(&command, "KILL", || scratch.path(&first).exists());
        let finished = modified(&scratch, &first);

        let (result, log) = scratch.ok(&command);
        assert!(log.contains("of 3 observations"), "{log}");
        assert!(result.contains("finished earlier"), "{result}");
        assert_eq!(modified(&scratch, &first), finished);
        for id in [1, 2, 3] {
            let file = format!("{folder}/{id}.h5");
            assert_same(
                &scratch,
                &file,
                &format!("whole/{id}.h5"),
                &["samples", "mean", "std"],
            );
        }
    }
    assert!(journals(&scratch).is_empty());

    // Once there is nothing to resume, --overwrite replaces every file.
    let finished = modified(&scratch, "whole/1.h5");
    scratch.ok(&format!("{sample} whole"));
    assert_eq!(modified(&scratch, "whole/1.h5"), finished);
    scratch.ok(&format!("{sample} whole --overwrite"));
    assert_ne!(modified(&scratch, "whole/1.h5"), finished);
}

#[test]
fn a_file_keeps_the_first_samples_and_the_mean_and_std_of_all() {
    let scratch = Scratch::with_model();
    let sample = "sample --obs data/tiny/3.h5 --samples 7";
    scratch.ok(&format!("{sample} --out all.h5"));
    for keep in [0, 2, 9] {
        let file = format!("{keep}.h5");
        scratch.ok(&format!("{sample} --keep {keep} --out {file}"));
        assert_same(&scratch, &file, "all.h5", &["mean", "std"]);
        assert_eq!(scratch.attribute(&file, "samples_drawn"), [7.0]);
    }
    assert!(!has_dataset(&scratch, "0.h5", "samples"));
    assert_first_samples(&scratch, "2.h5", "all.h5", "samples", 2);
    assert_same(&scratch, "9.h5", "all.h5", &["samples"]);

    let scores = scratch.json("eval --samples 2.h5 --truth data/tiny/3.h5");
    assert_eq!(scores["samples"], 2);
    for command in [
        "eval --samples 0.h5 --truth data/tiny/3.h5",
        "export 0.h5 --to monofonic --out noise.h5",
    ] {
        scratch.refuses(command, &["0.h5", "only the mean", "--keep"]);
    }
}

#[test]
fn parts_share_the_samples_that_are_not_kept() {
    let scratch = Scratch::with_model();
    let sample = "sample --obs data/tiny/3.h5 --samples 7 --keep 2";
    scratch.ok(&format!("{sample} --out one.h5"));

    scratch.ok(&format!("{sample} --out parts.h5 --part 2/3"));
    let (_, log) = scratch.ok(&format!("{sample} --out parts.h5 --part 0/3"));
    assert!(log.contains("5 of 7 samples"), "{log}");
    // A part that is run again finds its sums.
    let (_, log) = scratch.ok(&format!("{sample} --out parts.h5 --part 0/3"));
    assert!(log.contains("resuming after 3 samples"), "{log}");
    scratch.ok(&format!("{sample} --out parts.h5 --part 1/3"));

    // Parts add up their samples in another order than one job does.
    assert_same(&scratch, "parts.h5", "one.h5", &["samples"]);
    let tolerance = 1e-5 * scratch.dataset("one.h5", "samples").std(0.0);
    for name in ["mean", "std"] {
        let difference = largest_difference(
            &scratch.dataset("parts.h5", name),
            &scratch.dataset("one.h5", name),
        );
        assert!(difference < tolerance, "{name}: {difference}");
    }

    scratch.ok(&format!("{sample} --out rescued.h5 --part 1/3"));
    scratch.ok(&format!("{sample} --out rescued.h5"));
    assert_same(
        &scratch,
        "rescued.h5",
        "one.h5",
        &["samples", "mean", "std"],
    );
    assert!(journals(&scratch).is_empty());
}

#[test]
fn surveys_are_sampled_together_and_keep_what_is_asked() {
    let scratch = Scratch::with_mocks(3);
    scratch.ok("train --config flow.toml");
    scratch.ok("sample --obs data/mocks/2.h5 --samples 3 --out all.h5");
    let sample = "sample --obs data/mocks/1.h5 data/mocks/2.h5 --samples 3";
    scratch.ok(&format!("{sample} --keep 2 --batch 1 --out two"));
    scratch.ok(&format!("{sample} --keep 0 --out none"));

    for field in ["density", "velocity", "initial"] {
        let samples = format!("{field}/samples");
        assert_first_samples(&scratch, "two/2.h5", "all.h5", &samples, 2);
        assert!(!has_dataset(&scratch, "none/2.h5", &samples));
        for file in ["two/2.h5", "none/2.h5"] {
            let statistics = [&*format!("{field}/mean"), &format!("{field}/std")];
            assert_same(&scratch, file, "all.h5", &statistics);
        }
    }
    let scores = scratch.json("eval --samples none/2.h5 --truth data/mocks/2.h5");
    assert!(scores["ck"].as_f64().unwrap() > 0.5, "{scores}");
}

#[test]
fn samples_that_are_not_finite_are_refused_even_if_none_is_kept() {
    let scratch = Scratch::with_model();
    // Weights this large are finite, but their products are not.
    let mut weights = scratch.read("runs/tiny/weights.safetensors");
    let (header_length, _) = safetensors::SafeTensors::read_metadata(&weights).unwrap();
    for value in weights[8 + header_length..].chunks_mut(4) {
        value.copy_from_slice(&1e20_f32.to_le_bytes());
    }
    scratch.write("runs/tiny/weights.safetensors", weights);

    for keep in [0, 2] {
        let command = format!("sample --obs data/tiny/3.h5 --keep {keep}");
        scratch.refuses(&command, &["not finite"]);
    }
}
