//! The command line: a file for each command. Results go to stdout, and everything else to stderr.

mod activity;
mod bench;
mod check;
mod demo;
mod doctor;
mod eval;
mod export;
mod flags;
mod grid;
mod grid_suite;
mod models;
mod options;
mod plot;
mod power;
mod sample;
mod sampling;
mod simulate;
mod simulate_boxes;
mod simulate_haloes;
mod survey;
mod terminal;
mod train;
mod web;

use std::io::{ErrorKind, Write};
use std::time::Duration;

use activity::MeteredProgress;
use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser, Subcommand};
use options::{count_up_to, number_within};
use terminal::Terminal;

use crate::runtime::choice::Choice;
use crate::runtime::memory::Limit;
use crate::runtime::progress::{Progress, Silent};
use crate::runtime::ranks;

/// A worker that waits takes up other work on top of its own, and more so with many threads.
const WORKER_STACK_BYTES: usize = 8 << 20;

/// Parses the command line, runs its command, and prints the result.
pub fn run() -> Result<()> {
    Choice::name_all(flags::flag);
    let Cli { command, process } = Cli::parse();
    let terminal = Terminal::default();

    if command.is_shared_by_ranks() {
        process.join_ranks(&terminal)?;
    }
    if matches!(command, Command::Survey(survey::Command::Reconstruct(_))) {
        process.check_one_task()?;
    }
    process.set_limits()?;

    let progress: &dyn Progress = if ranks::is_leader() {
        &terminal
    } else {
        &Silent
    };
    if ranks::count() > 1 {
        progress.note(&format!(
            "ranks: {}; this is the log of the first, which has {} threads",
            ranks::count(),
            rayon::current_num_threads()
        ));
    }

    let result = if process.activity {
        let metered = MeteredProgress::start(progress);
        let result = command.run(&metered)?;
        metered.report();
        result
    } else {
        command.run(progress)?
    };
    ranks::dismiss();
    // This clears the last progress bar, which the result would otherwise be printed into.
    drop(terminal);
    print_result(&result)
}

/// Sample the universe's initial conditions from a map of matter today, or its dark matter from a
/// galaxy survey.
#[derive(Parser)]
#[command(version, after_help = "Start with: cosmoflow demo")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    process: ProcessArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The process")]
struct ProcessArgs {
    /// The number of CPU threads [default: all available, divided among a node's MPI ranks]
    #[arg(long, global = true, value_parser = count_up_to(4096))]
    threads: Option<usize>,
    /// The most memory to plan for, in GB [default: what the machine, Slurm and ulimit allow]
    #[arg(long, global = true, value_name = "GB", value_parser = number_within(0.001, 1e6))]
    memory_gb: Option<f64>,
    /// Under mpirun or srun, run each process independently, without sharing the work
    #[arg(long, global = true)]
    alone: bool,
    /// End the job if an MPI rank does not answer for this many seconds
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = count_up_to(1_000_000))]
    rank_timeout: usize,
    /// End the log with a profile: each task's time, GPU launches and bytes copied to and from the
    /// GPU
    #[arg(long, global = true)]
    activity: bool,
}

impl ProcessArgs {
    /// Joins any other MPI ranks, unless the user has said to work alone.
    fn join_ranks(&self, progress: &dyn Progress) -> Result<()> {
        if self.alone {
            return Ok(());
        }
        let timeout = Duration::from_secs(self.rank_timeout as u64);
        if let Some(warning) = ranks::join(timeout)? {
            progress.note(&warning);
        }
        Ok(())
    }

    /// Refuses to be one of several tasks that would all write the same files.
    fn check_one_task(&self) -> Result<()> {
        let tasks = ranks::launched_tasks();
        ensure!(
            tasks <= 1 || self.alone,
            "this command takes one task, and {tasks} were started; give one task all the cores, \
             or pass --alone if each has its own --out. Ranks can share `survey mock`, `train` \
             and `sample`"
        );
        Ok(())
    }

    /// Sets the memory and the threads that this process may use.
    fn set_limits(&self) -> Result<()> {
        if let Some(gigabytes) = self.memory_gb {
            Limit::state(gigabytes);
        }

        let mut pool = rayon::ThreadPoolBuilder::new().stack_size(WORKER_STACK_BYTES);
        if ranks::count() > 1 {
            // The ranks work this out together, so each takes part even if it has `--threads`.
            pool = pool.num_threads(ranks::own_cores()?);
        }
        if let Some(threads) = self.threads {
            pool = pool.num_threads(threads);
        }
        Ok(pool.build_global()?)
    }
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Simulate(simulate::Args),
    Grid(grid::Args),
    GridSuite(grid_suite::Args),
    Train(train::Args),
    Sample(sample::Args),
    Models(models::Args),
    Plot(plot::Args),
    Eval(Box<eval::Args>),
    Export(export::Args),
    Power(power::Args),
    #[command(subcommand)]
    Survey(survey::Command),
    Web(web::Args),
    Bench(bench::Args),
    Check(check::Args),
    Doctor(doctor::Args),
    /// Print a script that completes commands and options in your shell
    #[command(after_help = "Example:\n  cosmoflow completions bash")]
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Says whether MPI ranks divide this command's work among them.
    fn is_shared_by_ranks(&self) -> bool {
        matches!(
            self,
            Self::Train(_)
                | Self::Simulate(_)
                | Self::GridSuite(_)
                | Self::Sample(_)
                | Self::Survey(survey::Command::Mock(_))
        )
    }

    fn run(self, progress: &dyn Progress) -> Result<String> {
        match self {
            Self::Demo(args) => args.run(progress),
            Self::Simulate(args) => args.run(progress),
            Self::Grid(args) => args.run(progress),
            Self::GridSuite(args) => args.run(progress),
            Self::Train(args) => args.run(progress),
            Self::Sample(args) => args.run(progress),
            Self::Models(args) => args.run(),
            Self::Plot(args) => args.run(progress),
            Self::Eval(args) => args.run(progress),
            Self::Export(args) => args.run(progress),
            Self::Power(args) => args.run(progress),
            Self::Survey(command) => command.run(progress),
            Self::Web(args) => args.run(progress),
            Self::Bench(args) => args.run(progress),
            Self::Check(args) => args.run(progress),
            Self::Doctor(args) => args.run(),
            Self::Completions { shell } => completion_script(shell),
        }
    }
}

fn completion_script(shell: clap_complete::Shell) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "cosmoflow", &mut script);
    Ok(String::from_utf8(script)?)
}

fn print_result(result: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{result}") {
        // A reader such as `head` may have had all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
