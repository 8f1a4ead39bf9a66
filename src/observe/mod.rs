//! Observation models, which say how matter becomes data.

pub mod periodic;
pub mod survey;
