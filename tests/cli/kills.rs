//! Jobs that are really killed, stopped, starved of disk or started twice.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::sampling::{assert_same, journals};
use crate::scratch::Scratch;

/// Saving after every step puts many kills in the middle of a checkpoint.
const TRAIN: &str = "train --config tiny.toml --set train.epochs=100 --set train.dropout=0.1 --set train.patience=0 \
                     --set train.schedule=plateau --set train.checkpoint_seconds=0";

fn assert_same_run(scratch: &Scratch, run: &str) {
    for name in ["physics", "state", "weights"] {
        let arrays = |run: &str| scratch.arrays(&format!("{run}/{name}.safetensors"));
        assert!(arrays(run) == arrays("whole"), "{name} differs");
    }
    let losses = |run: &str| -> Vec<_> {
        let loss = |epoch: serde_json::Value| {
            ["train_loss", "validation_loss"].map(|name| epoch[name].as_f64().unwrap() as f32)
        };
        let text = String::from_utf8(scratch.read(&format!("{run}/metrics.jsonl"))).unwrap();
        text.lines()
            .map(|line| loss(serde_json::from_str(line).unwrap()))
            .collect()
    };
    assert_eq!(losses(run), losses("whole"));
    scratch.assert_nothing_is_half_written();
}

fn date(scratch: &Scratch, name: &str) -> Option<std::time::SystemTime> {
    scratch.path(name).metadata().ok()?.modified().ok()
}

#[test]
fn training_killed_many_times_ends_with_the_weights_of_an_unbroken_run() {
    let scratch = Scratch::with_pairs(7);
    let start = Instant::now();
    scratch.ok(&format!("{TRAIN} --out whole"));
    let (train, step_time) = (format!("{TRAIN} --out parts"), start.elapsed() / 300);
    let exists = |name: &str| scratch.path(&format!("parts/{name}")).exists();
    // First as each kind of file appears.
    for name in [
        "stages.safetensors",
        "run.json",
        "physics.safetensors",
        "state.safetensors",
        "weights.safetensors",
    ] {
        scratch.signal_when(&train, "KILL", || {
            exists(name) || exists("weights.safetensors")
        });
    }
    // Then, after a checkpoint, at a random moment or while the next is being written.
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(5);
    let is_writing = || {
        scratch
            .files()
            .iter()
            .any(|path| path.to_string_lossy().contains("parts/.partial-"))
    };
    for kill in 0..30 {
        let (before, delay, mut saved) = (
            date(&scratch, "parts/state.safetensors"),
            step_time.mul_f64(rng.random()),
            None,
        );
        scratch.signal_when(&train, "KILL", || {
            date(&scratch, "parts/state.safetensors") != before
                && saved.get_or_insert(Instant::now()).elapsed() > delay
                && (kill % 2 == 0 || is_writing())
        });
    }
    assert!(scratch.ok(&train).1.contains("resuming at step"));
    assert_same_run(&scratch, "parts");
}

#[test]
fn sigint_and_sigterm_save_first() {
    let scratch = Scratch::with_pairs(7);
    let train = |out: &str| format!("{TRAIN} --set train.checkpoint_seconds=3600 --out {out}");
    scratch.ok(&train("whole"));
    let mut last_step = 0;
    for (signal, number) in [("TERM", 15), ("INT", 2), ("TERM", 15)] {
        // On a busy machine, a signal may come before there is a new step to save.
        let stop_after = |milliseconds: u128| {
            let mut began = None;
            let (status, log) = scratch.signal_when(&train("parts"), signal, || {
                scratch.log().contains("preparing examples: done")
                    && began.get_or_insert(Instant::now()).elapsed().as_millis() > milliseconds
            });
            assert_eq!(status.signal(), Some(number), "{log}");
            log.split_once("saved at step ")?
                .1
                .split(';')
                .next()?
                .parse()
                .ok()
                .filter(|&step| step > last_step)
        };
        last_step = (4..12)
            .map(|power| 1 << power)
            .find_map(stop_after)
            .expect("some signal saves a new step");
    }
    assert!(
        scratch
            .ok(&train("parts"))
            .1
            .contains(&format!("resuming at step {last_step}"))
    );
    assert_same_run(&scratch, "parts");
}

/// A limit on file size fails a write part of the way through, as a full disk does.
#[test]
fn a_write_that_fails_leaves_no_half_file_and_loses_no_work() {
    let scratch = Scratch::with_pairs(7);
    let (train, sample) = (
        |out| format!("{TRAIN} --set train.epochs=3 --out {out}"),
        "sample --model whole --obs data/tiny/6.h5",
    );
    let fails = |kilobytes: usize, command: &str| {
        let output = scratch
            .limited(&format!("-f {kilobytes}"), command)
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(
            output.status.code() == Some(1) && log.contains("cannot write"),
            "{}: {log}",
            output.status
        );
        scratch.assert_nothing_is_half_written();
        log
    };
    scratch.ok(&train("whole"));
    let kilobytes = |name: &str| scratch.read(&format!("whole/{name}.safetensors")).len() / 1024;
    assert!(fails(4, &train("parts")).contains("stages.safetensors"));
    assert!(fails(kilobytes("state") - 1, &train("parts")).contains("state.safetensors"));
    scratch.ok(&train("parts"));
    assert_same_run(&scratch, "parts");

    // First there is no room for the result's outline. Then half the samples are there, and there
    // is no room for the rest.
    scratch.ok(&format!("{sample} --samples 6 --out whole.h5"));
    let parts = format!("{sample} --samples 6 --out parts.h5");
    fails(60, &parts);
    assert!(journals(&scratch).is_empty());
    scratch.ok(&format!("{parts} --part 0/2"));
    fails(60, &parts);
    assert!(!scratch.path("parts.h5").exists());
    let (_, log) = scratch.ok(&parts);
    assert!(log.contains("resuming after 3 samples"), "{log}");
    assert_same(
        &scratch,
        "parts.h5",
        "whole.h5",
        &["samples", "mean", "std"],
    );

    for kilobytes in [1, 20, 36] {
        fails(
            kilobytes,
            "simulate --out set --count 1 --grid 16 --particles 16",
        );
        assert!(!scratch.path("set/0.h5").exists());
    }
}

#[test]
fn a_killed_sample_job_goes_on_to_the_same_file_and_another_job_does_not_take_its_samples() {
    let scratch = Scratch::with_model();
    let sample = |options: &str| {
        format!("sample --obs data/tiny/3.h5 --samples 120 --steps 16 --batch 2 {options}")
    };
    scratch.ok(&sample("--out whole.h5"));
    // Each sample that is stored adds a checksum of four bytes.
    let stored = || {
        let checksums = journals(&scratch).first()?.join("checksums");
        Some(checksums.metadata().ok()?.len() / 4)
    };
    for signal in ["KILL", "TERM", "KILL", "INT"] {
        let enough = stored().unwrap_or(0) + 4;
        scratch.signal_when(&sample("--out parts.h5"), signal, || {
            stored() >= Some(enough)
        });
        assert!(!scratch.path("parts.h5").exists());
    }

    // As after a power cut, one sample is not what was written.
    let unfinished = journals(&scratch)[0].join("result");
    let mut bytes = std::fs::read(&unfinished).unwrap();
    let victim = scratch.dataset("whole.h5", "samples")[[7, 0, 0, 0]].to_le_bytes();
    let place = bytes.windows(4).rposition(|value| value == victim);
    bytes[place.unwrap()] ^= 1;
    std::fs::write(&unfinished, bytes).unwrap();

    // A shorter job takes its samples from there, and leaves the rest.
    let (_, log) = scratch.ok(&sample("--out parts.h5").replace("120", "2"));
    assert!(log.contains("resuming after 2"), "{log}");
    let (_, log) = scratch.ok(&sample("--out parts.h5 --seed 1 --overwrite"));
    assert!(!log.contains("resuming"), "{log}");
    assert!(log.contains("unfinished"), "{log}");

    let intact = format!("resuming after {} samples", stored().unwrap() - 1);
    let (_, log) = scratch.ok(&sample("--out parts.h5 --overwrite"));
    assert!(log.contains(&intact), "{log}");
    assert_same(
        &scratch,
        "parts.h5",
        "whole.h5",
        &["samples", "mean", "std"],
    );
    assert!(journals(&scratch).is_empty());
}

#[test]
fn a_killed_simulation_goes_on_even_when_it_overwrites() {
    let scratch = Scratch::new();
    let simulate =
        |options: &str| format!("simulate --count 16 --grid 16 --particles 64 --steps 2 {options}");
    scratch.ok(&simulate("--out whole"));
    scratch.ok(&simulate("--out parts --seed 1"));
    let mut first = None;
    for id in [3, 7] {
        let (name, command) = (
            format!("parts/{id}.h5"),
            simulate("--out parts --overwrite"),
        );
        let before = date(&scratch, &name);
        scratch.signal_when(&command, "KILL", || date(&scratch, &name) != before);
        first.get_or_insert(date(&scratch, "parts/0.h5"));
    }
    scratch.ok(&simulate("--out parts --overwrite"));
    assert_eq!(first, Some(date(&scratch, "parts/0.h5")));
    for id in 0..16 {
        assert_eq!(
            scratch.dataset(&format!("parts/{id}.h5"), "z0"),
            scratch.dataset(&format!("whole/{id}.h5"), "z0")
        );
    }
    scratch.assert_nothing_is_half_written();
}

#[test]
fn two_processes_never_share_a_run_folder_or_a_result() {
    let scratch = Scratch::with_model();
    scratch.signal_when(
        "train --config tiny.toml --set train.epochs=100000",
        "KILL",
        || {
            scratch.log().contains("resuming") && {
                let second = scratch
                    .command("train --config tiny.toml")
                    .output()
                    .unwrap();
                assert!(
                    !second.status.success()
                        && String::from_utf8_lossy(&second.stderr).contains("another process")
                );
                true
            }
        },
    );
    // Each of these finds the name free when it starts.
    let race = |options: &str| {
        let start = |seed| {
            format!("sample --obs data/tiny/3.h5 --samples 64 --steps 4 --seed {seed}{options}")
        };
        let children = [1, 2].map(|seed| {
            scratch
                .command(&start(seed))
                .stdout(std::process::Stdio::null())
                .stderr(std::process::Stdio::null())
                .spawn()
                .unwrap()
        });
        children.map(|mut child| child.wait().unwrap().success())
    };
    assert_eq!(race(""), [true; 2]);
    assert_ne!(
        scratch.dataset("samples.h5", "mean"),
        scratch.dataset("samples-2.h5", "mean")
    );
    let [first, second] = race(" --out named.h5");
    let seed = scratch.h5("named.h5", |file| {
        file.attr("seed").unwrap().read_scalar::<u64>().unwrap()
    });
    assert_eq!([first, second], [seed == 1, seed == 2]);
}

#[test]
fn data_that_changes_under_a_run_stops_it() {
    let scratch = Scratch::with_pairs(4);
    let mut train = scratch
        .command("train --config tiny.toml --set method.recipe=flow --set data.memory_gb=0 --set train.epochs=2000");
    let job = train.stderr(std::process::Stdio::piped()).spawn().unwrap();
    while !scratch.path("runs/tiny/weights.safetensors").exists() {
        std::thread::sleep(Duration::from_millis(5));
    }
    std::fs::rename(
        scratch.path("data/tiny/3.h5"),
        scratch.path("data/tiny/0.h5"),
    )
    .unwrap();
    assert!(
        String::from_utf8_lossy(&job.wait_with_output().unwrap().stderr)
            .contains("0.h5: this pair has changed")
    );
}

#[test]
fn a_loss_that_is_not_finite_stops_training_and_the_last_good_state_stays() {
    let scratch = Scratch::with_model();
    // Weights this large are finite, but their products are not.
    let sound = scratch.read("runs/tiny/state.safetensors");
    let mut state = sound.clone();
    let (header_length, header) = safetensors::SafeTensors::read_metadata(&state).unwrap();
    for (_, tensor) in header
        .tensors()
        .iter()
        .filter(|(name, _)| name.starts_with("weights/"))
    {
        let values = &mut state[8 + header_length..][tensor.data_offsets.0..tensor.data_offsets.1];
        values
            .chunks_mut(4)
            .for_each(|value| value.copy_from_slice(&1e20_f32.to_le_bytes()));
    }
    scratch.write("runs/tiny/state.safetensors", &state);
    let weights = scratch.read("runs/tiny/weights.safetensors");
    for rate in ["3e-3", "1e-3"] {
        // A lower rate is not refused as a changed config.
        let train = format!(
            "train --config tiny.toml --set train.epochs=5 --set train.learning_rate={rate}"
        );
        let output = scratch.command(&train).output().unwrap();
        assert!(
            output.status.code() == Some(1)
                && String::from_utf8_lossy(&output.stderr).contains("the loss became")
        );
    }
    assert!(
        scratch.read("runs/tiny/state.safetensors") == state
            && scratch.read("runs/tiny/weights.safetensors") == weights
    );
    scratch.ok("sample --obs data/tiny/3.h5");
    scratch.write("runs/tiny/state.safetensors", sound);
    let lower = |rate| {
        format!("train --config tiny.toml --set train.epochs=5 --set train.learning_rate={rate}")
    };
    assert!(scratch.ok(&lower("1e-4")).1.contains("resuming at step 1"));
    scratch.refuses(&lower("1e-5"), &["learning_rate"]);
}
