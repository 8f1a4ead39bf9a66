//! Dropout masks that depend only on the step's stream and on an example's place in its batch.

use burn::tensor::Tensor;

use crate::kernels::Dropout;
use crate::runtime::random::Stream;

/// Hands each block of one pass its own dropout mask.
pub struct DropoutMasks {
    probability: f64,
    stream: Stream,
    first_example: usize,
}

impl DropoutMasks {
    pub fn new(probability: f64, stream: Stream) -> Self {
        Self {
            probability,
            stream,
            first_example: 0,
        }
    }

    /// Gives the examples in a piece of a batch the masks that they would have in the whole.
    pub fn starting_at(self, first_example: usize) -> Self {
        Self {
            first_example,
            ..self
        }
    }

    /// Makes masks that drop nothing, for sampling and validation.
    pub fn none() -> Self {
        Self::new(0.0, Stream::new(0))
    }

    /// Returns the next block's mask, for a volume of the shape of `masked`.
    pub(super) fn next(&mut self, masked: &Tensor<5>) -> Dropout {
        self.stream = self.stream.at(0);
        let per_example: usize = masked.dims()[1..].iter().product();
        Dropout::new(self.probability, self.stream.key()).skipping(self.first_example * per_example)
    }
}
