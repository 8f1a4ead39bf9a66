//! The work behind each command.

pub mod bench;
pub mod check;
mod draws;
pub mod eval;
pub mod export;
mod footprint;
pub mod grid;
pub mod sample;
pub mod simulate;
pub mod survey;
pub mod train;
pub mod web;
