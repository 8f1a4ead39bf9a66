//! Jobs that are really killed, stopped, starved of disk or started twice.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::sampling::{assert_same, journals};
use crate::scratch::Scratch;
use crate::training::{assert_logs, assert_same_arrays, history};

/// Saving after every step puts many kills in the middle of a checkpoint.
const TRAIN: &str = "train --config tiny.toml --set train.epochs=100 --set train.dropout=0.1 \
                     --set train.patience=0 --set train.schedule=plateau \
                     --set train.checkpoint_seconds=0";
/// That command takes this many steps on seven pairs.
const STEPS: u32 = 300;

/// Checks that the run in `parts` has ended as the one in `whole`.
fn assert_parts_make_the_whole(scratch: &Scratch) {
    for file in ["physics", "state", "weights"] {
        assert_same_arrays(scratch, file, ["parts", "whole"]);
    }
    for name in ["train_loss", "validation_loss"] {
        // A restart reads the losses back from JSON, which may round an f64's last bit.
        let losses = |run| -> Vec<f32> {
            let losses = history(scratch, run, name).into_iter();
            losses.map(|loss| loss as f32).collect()
        };
        assert_eq!(losses("parts"), losses("whole"));
    }
    scratch.assert_nothing_is_half_written();
}

fn modified_at(scratch: &Scratch, name: &str) -> Option<SystemTime> {
    scratch.path(name).metadata().ok()?.modified().ok()
}

/// Runs a command that must fail with an error that has these words. Unlike a refusal, it may leave
/// files behind.
fn assert_fails(mut command: std::process::Command, words: &[&str]) {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{log}");
    assert!(words.iter().all(|word| log.contains(word)), "{log}");
}

#[test]
fn training_killed_many_times_ends_with_the_weights_of_an_unbroken_run() {
    let scratch = Scratch::with_pairs(7);
    let start = Instant::now();
    scratch.ok(&format!("{TRAIN} --out whole"));
    let step_time = start.elapsed() / STEPS;
    let train = format!("{TRAIN} --out parts");

    // The first kills come as each kind of file appears.
    let exists = |name: &str| scratch.path(&format!("parts/{name}")).exists();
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

    // The others follow a checkpoint, at a random moment or while the next is being written.
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(5);
    let is_writing = || {
        let mut files = scratch.files().into_iter();
        files.any(|path| path.to_string_lossy().contains("parts/.partial-"))
    };
    for kill in 0..30 {
        let before = modified_at(&scratch, "parts/state.safetensors");
        let delay = step_time.mul_f64(rng.random());
        let mut saved_at = None;
        scratch.signal_when(&train, "KILL", || {
            modified_at(&scratch, "parts/state.safetensors") != before
                && saved_at.get_or_insert(Instant::now()).elapsed() > delay
                && (kill % 2 == 0 || is_writing())
        });
    }
    assert_logs(&scratch, &train, "resuming at step");
    assert_parts_make_the_whole(&scratch);
}

/// Sends a signal so long after training has begun, and returns the step that was then saved.
fn stop_training(scratch: &Scratch, train: &str, signal: &str, delay: Duration) -> Option<usize> {
    let mut began_at = None;
    let (status, log) = scratch.signal_when(train, signal, || {
        scratch.log().contains("preparing examples: done")
            && began_at.get_or_insert(Instant::now()).elapsed() > delay
    });
    let number = if signal == "INT" { 2 } else { 15 };
    assert_eq!(status.signal(), Some(number), "{log}");

    let (_, rest) = log.split_once("saved at step ")?;
    rest.split_once(';')?.0.parse().ok()
}

#[test]
fn sigint_and_sigterm_save_first() {
    let scratch = Scratch::with_pairs(7);
    let train = |out: &str| format!("{TRAIN} --set train.checkpoint_seconds=3600 --out {out}");
    scratch.ok(&train("whole"));

    let mut last_step = 0;
    for signal in ["TERM", "INT", "TERM"] {
        // On a busy machine, a signal may come before there is a new step to save.
        let delays = (4..12).map(|power| Duration::from_millis(1 << power));
        last_step = delays
            .filter_map(|delay| stop_training(&scratch, &train("parts"), signal, delay))
            .find(|&step| step > last_step)
            .expect("some signal saves a new step");
    }
    assert_logs(
        &scratch,
        &train("parts"),
        &format!("resuming at step {last_step}"),
    );
    assert_parts_make_the_whole(&scratch);
}

/// A limit on file size fails a write part of the way through, as a full disk does.
fn assert_cannot_write(scratch: &Scratch, kilobytes: usize, command: &str, file: &str) {
    let limited = scratch.limited(&format!("-f {kilobytes}"), command);
    assert_fails(limited, &["cannot write", file]);
    scratch.assert_nothing_is_half_written();
}

#[test]
fn a_full_disk_costs_training_no_work() {
    let scratch = Scratch::with_pairs(7);
    let train = |out: &str| format!("{TRAIN} --set train.epochs=3 --out {out}");
    scratch.ok(&train("whole"));

    let state_kilobytes = scratch.read("whole/state.safetensors").len() / 1024;
    assert_cannot_write(&scratch, 4, &train("parts"), "stages.safetensors");
    assert_cannot_write(
        &scratch,
        state_kilobytes - 1,
        &train("parts"),
        "state.safetensors",
    );
    scratch.ok(&train("parts"));
    assert_parts_make_the_whole(&scratch);
}

#[test]
fn a_full_disk_costs_sampling_no_work() {
    let scratch = Scratch::with_model();
    let sample = |out: &str| format!("sample --obs data/tiny/3.h5 --samples 6 --out {out}");
    scratch.ok(&sample("whole.h5"));
    let parts = sample("parts.h5");

    // There is no room for the result's outline.
    assert_cannot_write(&scratch, 60, &parts, "parts.h5");
    assert!(journals(&scratch).is_empty());

    // Half the samples are there, and there is no room for the rest.
    scratch.ok(&format!("{parts} --part 0/2"));
    assert_cannot_write(&scratch, 60, &parts, "parts.h5");
    assert!(!scratch.path("parts.h5").exists());

    assert_logs(&scratch, &parts, "resuming after 3 samples");
    assert_same(
        &scratch,
        "parts.h5",
        "whole.h5",
        &["samples", "mean", "std"],
    );
}

#[test]
fn a_full_disk_leaves_no_half_simulation() {
    let scratch = Scratch::new();
    let simulate = "simulate --out set --count 1 --grid 16 --particles 16";
    for kilobytes in [1, 20, 36] {
        assert_cannot_write(&scratch, kilobytes, simulate, "0.h5");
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
    let simulate = "simulate --count 16 --grid 16 --particles 64 --steps 2";
    scratch.ok(&format!("{simulate} --out whole"));
    scratch.ok(&format!("{simulate} --out parts --seed 1"));

    let overwrite = format!("{simulate} --out parts --overwrite");
    let kill_after = |name: &str| {
        let before = modified_at(&scratch, name);
        scratch.signal_when(&overwrite, "KILL", || modified_at(&scratch, name) != before);
    };
    kill_after("parts/3.h5");
    let first_was_written_at = modified_at(&scratch, "parts/0.h5");
    kill_after("parts/7.h5");
    scratch.ok(&overwrite);

    assert_eq!(modified_at(&scratch, "parts/0.h5"), first_was_written_at);
    for id in 0..16 {
        assert_eq!(
            scratch.dataset(&format!("parts/{id}.h5"), "z0"),
            scratch.dataset(&format!("whole/{id}.h5"), "z0")
        );
    }
    scratch.assert_nothing_is_half_written();
}

#[test]
fn two_processes_never_share_a_run_folder() {
    let scratch = Scratch::with_model();
    let endless = "train --config tiny.toml --set train.epochs=100000";
    scratch.signal_when(endless, "KILL", || {
        let is_training = scratch.log().contains("resuming");
        if is_training {
            assert_fails(
                scratch.command("train --config tiny.toml"),
                &["another process"],
            );
        }
        is_training
    });
}

/// Starts two jobs at once, with the seeds 1 and 2, and says which of them succeed.
fn race_samplers(scratch: &Scratch, options: &str) -> [bool; 2] {
    let children = [1, 2].map(|seed| {
        let mut command = scratch.command(&format!(
            "sample --obs data/tiny/3.h5 --samples 64 --steps 4 --seed {seed}{options}"
        ));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().unwrap()
    });
    children.map(|mut child| child.wait().unwrap().success())
}

/// Each job finds the name free when it starts.
#[test]
fn two_processes_never_share_a_result() {
    let scratch = Scratch::with_model();
    assert_eq!(race_samplers(&scratch, ""), [true; 2]);
    assert_ne!(
        scratch.dataset("samples.h5", "mean"),
        scratch.dataset("samples-2.h5", "mean")
    );

    let has_succeeded = race_samplers(&scratch, " --out named.h5");
    let seed = scratch.h5("named.h5", |file| {
        file.attr("seed").unwrap().read_scalar::<u64>().unwrap()
    });
    assert_eq!(has_succeeded, [seed == 1, seed == 2]);
}

#[test]
fn data_that_changes_under_a_run_stops_it() {
    let scratch = Scratch::with_pairs(4);
    let mut train = scratch.command(
        "train --config tiny.toml --set method.recipe=flow --set data.memory_gb=0 \
         --set train.epochs=2000",
    );
    let job = train.stderr(Stdio::piped()).spawn().unwrap();
    while !scratch.path("runs/tiny/weights.safetensors").exists() {
        std::thread::sleep(Duration::from_millis(5));
    }
    std::fs::rename(
        scratch.path("data/tiny/3.h5"),
        scratch.path("data/tiny/0.h5"),
    )
    .unwrap();

    let log = String::from_utf8(job.wait_with_output().unwrap().stderr).unwrap();
    assert!(log.contains("0.h5: this pair has changed"), "{log}");
}

/// Sets a stored state's weights so high that they are finite, but their products are not.
fn with_huge_weights(mut state: Vec<u8>) -> Vec<u8> {
    let (header_length, header) = safetensors::SafeTensors::read_metadata(&state).unwrap();
    let arrays = &mut state[size_of::<u64>() + header_length..];
    for (name, tensor) in header.tensors() {
        if name.starts_with("weights/") {
            let (start, end) = tensor.data_offsets;
            for value in arrays[start..end].chunks_mut(size_of::<f32>()) {
                value.copy_from_slice(&1e20_f32.to_le_bytes());
            }
        }
    }
    state
}

#[test]
fn a_loss_that_is_not_finite_stops_training_and_the_last_good_state_stays() {
    let scratch = Scratch::with_model();
    let train = |rate: &str| {
        format!("train --config tiny.toml --set train.epochs=5 --set train.learning_rate={rate}")
    };
    let weights = scratch.read("runs/tiny/weights.safetensors");
    let sound_state = scratch.read("runs/tiny/state.safetensors");
    let huge_state = with_huge_weights(sound_state.clone());
    scratch.write("runs/tiny/state.safetensors", &huge_state);

    // The lower rate is not refused as a changed config.
    for rate in ["3e-3", "1e-3"] {
        assert_fails(scratch.command(&train(rate)), &["the loss became"]);
    }
    assert!(scratch.read("runs/tiny/state.safetensors") == huge_state);
    assert!(scratch.read("runs/tiny/weights.safetensors") == weights);
    scratch.ok("sample --obs data/tiny/3.h5");

    // Once training goes on, its rate is fixed again.
    scratch.write("runs/tiny/state.safetensors", sound_state);
    assert_logs(&scratch, &train("1e-4"), "resuming at step 1");
    scratch.refuses(&train("1e-5"), &["learning_rate"]);
}
