//! The work behind `survey`, and behind `sample` and `eval` for a survey's model.

pub mod define;
pub mod grid;
pub mod mock;
pub mod model;
mod sample;
