//! Observation models, which say how matter becomes data.

pub mod survey;
