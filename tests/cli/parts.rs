//! Work that is cut up without MPI: a batch into pieces, and a job into the tasks of a Slurm
//! array.

use std::process::Command;

use crate::sampling::{assert_same, journals};
use crate::scratch::Scratch;
use crate::snapshots::write_snapshot;

#[test]
fn a_batch_in_pieces_reaches_the_whole_batchs_weights_and_the_pieces_may_change() {
    let scratch = Scratch::with_pairs(7);
    let train = "train --config tiny.toml --set train.batch=5 --set train.dropout=0.3 \
                 --set train.spectrum_weight=0.1 --set train.schedule=plateau";
    scratch.ok(&format!("{train} --out start"));
    scratch.ok(&format!("{train} --set train.epochs=8 --out whole"));
    scratch.ok(&format!(
        "{train} --set train.epochs=4 --set train.micro_batch=2 --out pieces"
    ));
    scratch.ok(&format!(
        "{train} --set train.epochs=8 --set train.micro_batch=1 --out pieces"
    ));
    let difference = scratch.weight_difference(["whole", "pieces"], "start");
    assert!(difference < 1e-3, "{difference}");
}

/// Makes the command of one task of `sbatch --array=10-14:2`.
fn task(scratch: &Scratch, id: usize, arguments: &str) -> Command {
    let mut command = scratch.command(arguments);
    command
        .env("SLURM_ARRAY_TASK_ID", id.to_string())
        .env("SLURM_ARRAY_TASK_MIN", "10")
        .env("SLURM_ARRAY_TASK_MAX", "14")
        .env("SLURM_ARRAY_TASK_STEP", "2")
        .env("SLURM_ARRAY_TASK_COUNT", "3");
    command
}

#[test]
fn an_arrays_tasks_simulate_what_one_job_would() {
    let scratch = Scratch::with_pairs(4);
    let simulate = "simulate --count 4 --grid 16 --particles 32 --steps 2 --out";
    scratch.succeeds(task(&scratch, 10, &format!("{simulate} shared --array")));
    let exists = |id| scratch.path(&format!("shared/{id}.h5")).exists();
    assert_eq!([0, 1, 2, 3].map(exists), [true, false, false, true]);

    scratch.refuses(
        &format!("{simulate} shared --part 1/3 --seed 1"),
        &["another seed"],
    );
    scratch.ok(&format!("{simulate} shared --part 1/3"));
    scratch.succeeds(task(&scratch, 14, &format!("{simulate} shared --array")));
    // Without --array, a task does all the work.
    scratch.succeeds(task(&scratch, 12, &format!("{simulate} own")));
    for folder in ["shared", "own"] {
        for id in 0..4 {
            let expected = format!("data/tiny/{id}.h5");
            assert_same(&scratch, &format!("{folder}/{id}.h5"), &expected, &["z0"]);
        }
    }

    scratch.refuses(&format!("{simulate} none --array"), &["sbatch --array"]);
    scratch.refuses(&format!("{simulate} none --part 3/3"), &["I from 0"]);
    let mut uneven = task(&scratch, 10, &format!("{simulate} none --array"));
    uneven.env("SLURM_ARRAY_TASK_COUNT", "2");
    scratch.assert_refused(uneven, &["evenly spaced", "--part"]);
}

#[test]
fn an_arrays_tasks_sample_what_one_job_would() {
    let scratch = Scratch::with_model();
    let sample = "sample --obs data/tiny/3.h5 --samples 7 --out";
    scratch.ok(&format!("{sample} one.h5"));

    for id in [14, 10, 12] {
        assert!(!scratch.path("in_turn.h5").exists());
        scratch.succeeds(task(&scratch, id, &format!("{sample} in_turn.h5 --array")));
    }
    std::thread::scope(|scope| {
        for id in [10, 12, 14] {
            let scratch = &scratch;
            let command = task(scratch, id, &format!("{sample} at_once.h5 --array"));
            scope.spawn(move || scratch.succeeds(command));
        }
    });

    // Parts of another seed finish their own file, and leave this seed's part for a whole job.
    scratch.ok(&format!("{sample} rescued.h5 --part 1/2"));
    let (_, log) = scratch.ok(&format!("{sample} rescued.h5 --part 0/2 --seed 1"));
    assert!(log.contains("4 of 7 samples"), "{log}");
    assert!(log.contains("another model"), "{log}");
    scratch.ok(&format!("{sample} rescued.h5 --part 1/2 --seed 1"));
    let (_, log) = scratch.ok(&format!("{sample} rescued.h5 --overwrite"));
    assert!(log.contains("resuming after 3 samples"), "{log}");

    for file in ["in_turn.h5", "at_once.h5", "rescued.h5"] {
        assert_same(&scratch, file, "one.h5", &["samples", "mean", "std"]);
    }
    assert!(journals(&scratch).is_empty());
}

#[test]
fn a_suite_is_gridded_in_parts() {
    let scratch = Scratch::new();
    for id in [0, 2, 4] {
        write_snapshot(&scratch, &format!("tree/{id}/ICs/ics"), 127.0, 0.001);
        write_snapshot(
            &scratch,
            &format!("tree/{id}/snapdir_004/snap_004"),
            0.0,
            0.1,
        );
    }
    let grid = "grid-suite --config tiny.toml --set data.path=tree --set data.grid=8";
    let pairs = || {
        let mut files = scratch.files();
        files.retain(|path| path.extension().is_some_and(|end| end == "h5"));
        files.len()
    };
    for (part, made) in [("1/2", 1), ("0/2", 3)] {
        scratch.ok(&format!("{grid} --part {part}"));
        assert_eq!(pairs(), made);
    }
    assert!(!scratch.ok(grid).1.contains("gridding"));
    scratch.refuses(
        "grid-suite --config tiny.toml --set data.path=tree/0",
        &["no numbered folders"],
    );
}
