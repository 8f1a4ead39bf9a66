//! The work behind each command.

pub mod bench;
pub mod check;
pub mod eval;
pub mod export;
pub mod grid;
pub mod power;
pub mod sample;
pub mod simulate;
pub mod survey;
mod swap;
pub mod train;
pub mod web;
