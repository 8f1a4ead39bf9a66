//! The `cosmoflow` program.

use std::io::Write;
use std::process::ExitCode;

use cosmoflow::kernels::{Allocator, keep_freed_memory};
use cosmoflow::runtime::{interrupt, ranks};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    keep_freed_memory(true);
    abort_ranks_on_panic();

    let outcome = interrupt::install().and_then(|()| cosmoflow::cli::run());
    if let Err(error) = &outcome {
        print_error(error);
    }
    interrupt::pass_on();

    if outcome.is_err() {
        ranks::abort();
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Makes a panic end the other MPI ranks too, which would otherwise wait for this one.
fn abort_ranks_on_panic() {
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        ranks::abort();
    }));
}

fn print_error(error: &anyhow::Error) {
    let message = format!("error: {}{error:#}\n", ranks::before_error());
    // The log may be on the disk that has just filled up.
    std::io::stderr().write_all(message.as_bytes()).ok();
}
