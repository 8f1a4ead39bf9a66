//! The command line: a file for each command. Results go to stdout, and everything else to stderr.

mod bench;
mod check;
mod demo;
mod doctor;
mod eval;
mod export;
mod flags;
mod grid;
mod grid_suite;
mod options;
mod power;
mod sample;
mod simulate;
mod survey;
mod terminal;
mod train;
mod web;

use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use terminal::Terminal;

use crate::runtime::choice::Choice;
use crate::runtime::memory::Limit;
use crate::runtime::progress::{Progress, Silent};
use crate::runtime::ranks;

/// Sample the universe's initial conditions from a map of matter today, or its dark matter from a galaxy survey.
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
    /// CPU threads [default: all that this process may use, or an MPI rank's share of them]
    #[arg(long, global = true, value_parser = options::count_up_to(4096))]
    threads: Option<usize>,
    /// Plan for at most this much memory [default: what the machine, Slurm and ulimit allow]
    #[arg(long, global = true, value_name = "GB", value_parser = options::number_within(0.001, 1e6))]
    memory_gb: Option<f64>,
    /// Under mpirun or srun, do all the work and not this rank's share
    #[arg(long, global = true)]
    alone: bool,
    /// End the job if an MPI rank does not answer for this long
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 600, value_parser = options::count_up_to(1_000_000))]
    rank_timeout: usize,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Simulate(simulate::Args),
    Grid(grid::Args),
    GridSuite(grid_suite::Args),
    Train(train::Args),
    Sample(sample::Args),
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
            Self::Eval(args) => args.run(progress),
            Self::Export(args) => args.run(progress),
            Self::Power(args) => args.run(progress),
            Self::Survey(command) => command.run(progress),
            Self::Web(args) => args.run(progress),
            Self::Bench(args) => args.run(progress),
            Self::Check(args) => args.run(progress),
            Self::Doctor(args) => args.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "cosmoflow", &mut script);
                Ok(String::from_utf8(script)?)
            }
        }
    }
}

pub fn run() -> Result<()> {
    Choice::name_all(flags::flag);
    let (Cli { command, process }, terminal) = (Cli::parse(), Terminal::default());
    if command.is_shared_by_ranks() && !process.alone {
        ranks::join(Duration::from_secs(process.rank_timeout as u64))?
            .inspect(|warning| terminal.note(warning));
    }
    process.memory_gb.into_iter().for_each(Limit::state);
    let threads = process
        .threads
        .or((ranks::count() > 1).then(ranks::own_cores).transpose()?);
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads.unwrap_or(0))
        .build_global()?;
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
    let result = command.run(progress)?;
    ranks::dismiss();
    drop(terminal);
    match writeln!(std::io::stdout(), "{result}") {
        // As when piped into `head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
