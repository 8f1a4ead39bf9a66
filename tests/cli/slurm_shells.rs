//! Whether a command looks for other ranks, in the processes and variables that Slurm 22.05 makes.

use std::process::{Command, Stdio};

use crate::scratch::Scratch;

/// Runs a script as a task of a step of two, with a `SLURM_PTY_PORT`. `$run` is a command of ours.
/// Returns whether that command expected the other task.
fn expects_company(name: &str, has_terminal: bool, script: &str) -> bool {
    let scratch = Scratch::new();
    scratch.write(name, format!("export SLURM_TASK_PID=$$\n{script}\n"));
    let task = format!("exec bash ./{name}");
    let mut command = if has_terminal {
        let mut terminal = Command::new("script");
        terminal.args(["--quiet", "--command", &task, "/dev/null"]);
        terminal
    } else {
        let mut session = Command::new("setsid");
        session.args(["--wait", "bash", "-c", &task]);
        session
    };
    let binary = shell_words::quote(env!("CARGO_BIN_EXE_cosmoflow"));
    let output = command
        .current_dir(scratch.path(""))
        .env("run", format!("{binary} sample --obs z0.h5 --model none"))
        .env("SLURM_PTY_PORT", "1")
        .env("SLURM_STEP_NUM_TASKS", "2")
        .stdin(Stdio::null())
        .output()
        .unwrap();

    let log = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let expects = log.contains("2 tasks");
    assert!(expects || log.contains("not a run folder"), "{log}");
    expects
}

#[test]
fn the_tasks_of_an_srun_that_is_typed_in_a_shell_join() {
    assert!(expects_company("task", false, "eval exec $run"));
    assert!(expects_company("task", false, "eval timeout 60 $run; exit"));
    // Under `srun --pty`, the first task has a terminal.
    assert!(expects_company("task", true, "eval $run; exit"));
}

#[test]
fn a_command_that_is_typed_or_submitted_in_a_shell_runs_alone() {
    assert!(!expects_company("shell", true, "set -m; eval $run; exit"));
    assert!(!expects_company("slurm_script", false, "eval $run; exit"));
}
