use std::io::Write;
use std::process::ExitCode;

use cosmoflow::kernels::{Allocator, keep_freed_memory};
use cosmoflow::runtime::{interrupt, ranks};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    keep_freed_memory(true);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        ranks::abort();
    }));
    let outcome = interrupt::install().and_then(|()| cosmoflow::cli::run());
    if let Err(error) = &outcome {
        let message = format!("error: {}{error:#}\n", ranks::before_error());
        // The log may be on the disk that has just filled up.
        std::io::stderr().write_all(message.as_bytes()).ok();
    }
    interrupt::pass_on();
    outcome
        .inspect_err(|_| ranks::abort())
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
