use std::io::Write;
use std::process::ExitCode;

use cosmoflow::interrupt;
use cosmoflow::kernels::{Allocator, keep_freed_memory};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    keep_freed_memory();
    let outcome = interrupt::install().and_then(|()| cosmoflow::cli::run());
    if let Err(error) = &outcome {
        // The log may be on the disk that has just filled up.
        writeln!(std::io::stderr(), "error: {error:#}").ok();
    }
    interrupt::pass_on();
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
