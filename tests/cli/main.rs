//! Drives the real binary in scratch folders.

mod bad_input;
mod fields;
mod pipeline;
mod scratch;
mod snapshots;
mod stored;
mod training;
