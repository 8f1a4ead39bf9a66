//! Between physical fields and what the network sees.

use std::sync::Arc;

use anyhow::Result;

use super::Normalisation;
use crate::grid::Field;
use crate::infer::periodic::{CONTEXT_FIELDS, Gaussian, Observation, Physics};
use crate::runtime::memory::Economy;
use crate::runtime::random::{Stream, normal_values};

#[derive(Clone)]
pub enum Encoding {
    Standardised(Normalisation),
    Whitened(Arc<Physics>),
}

/// The map between x₁ and initial conditions, for one observation.
pub(super) enum Decoder {
    Standardised(Normalisation),
    Whitened(Gaussian),
}

impl Encoding {
    /// x₁ and then the context fields, end to end.
    pub fn example(&self, observation: &Observation, target: &Field) -> Result<Vec<f32>> {
        let (decoder, context) = self.condition(observation, Economy::Time)?;
        let target = match decoder {
            Decoder::Standardised(normalisation) => normalisation.encode_target(target),
            Decoder::Whitened(gaussian) => gaussian.whiten(target),
        };
        Ok([target, context].concat())
    }

    pub fn context_fields(&self) -> usize {
        if let Self::Whitened(_) = self {
            CONTEXT_FIELDS
        } else {
            1
        }
    }

    /// Whether making an example again would cost far more than reading it back.
    pub fn is_costly(&self) -> bool {
        matches!(self, Self::Whitened(_))
    }

    pub(super) fn condition(
        &self,
        observation: &Observation,
        economy: Economy,
    ) -> Result<(Decoder, Vec<f32>)> {
        Ok(match self {
            Self::Standardised(normalisation) => (
                Decoder::Standardised(*normalisation),
                normalisation.encode_observation(&observation.field),
            ),
            Self::Whitened(physics) => {
                let (gaussian, context) = physics.condition(observation, economy)?;
                (Decoder::Whitened(gaussian), context)
            }
        })
    }
}

impl Decoder {
    pub fn inferred_growth(&self) -> Option<f64> {
        if let Self::Whitened(gaussian) = self {
            gaussian.inferred_growth
        } else {
            None
        }
    }

    /// `stream` is the sample's own.
    pub fn decode(&self, values: &[f32], stream: Stream) -> Vec<f32> {
        match self {
            Self::Standardised(normalisation) => normalisation.decode_target(values),
            Self::Whitened(gaussian) => {
                gaussian.colour(values, normal_values(stream.named("growth"), 1)[0])
            }
        }
    }
}
