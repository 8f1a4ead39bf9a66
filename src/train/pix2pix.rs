//! Training the pix2pix baseline, on whole mock surveys.

use anyhow::Result;
use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};

use super::{ExampleSet, Examples, Piece, Task, Validation};
use crate::baselines::pix2pix::{Baseline, Batch};
use crate::compute::Compute;
use crate::grid::{Crop, Lattice, Orientation};
use crate::kernels::transfer::moved;
use crate::nn::{DropoutMasks, Pix2Pix};
use crate::runtime::random::Stream;
use crate::runtime::{interrupt, ranks};
use crate::score::survey::Moments;

pub struct Pix2PixTask<'a> {
    pub examples: Examples<'a>,
    pub baseline: Baseline<'a>,
    /// The mocks' lattice, on the device.
    pub lattice: Lattice,
    /// Whether training examples are turned at random.
    pub augments: bool,
    pub compute: &'a Compute,
}

/// How the network does on one validation mock.
#[derive(Default, Serialize, Deserialize)]
struct MockScore {
    loss: f64,
    /// These are of the first quantity, inside the mask.
    moments: Moments,
}

impl Task for Pix2PixTask<'_> {
    type Model = Pix2Pix;
    type Batch = Batch;

    fn examples(&self) -> &Examples<'_> {
        &self.examples
    }

    fn crop(&self, split: ExampleSet, slot: usize, stream: Stream) -> Crop {
        let whole = Crop::whole(self.lattice.side());
        if self.augments && split == ExampleSet::Training {
            whole.turned(Orientation::random(stream.at(slot as u64)))
        } else {
            whole
        }
    }

    fn batch(&self, piece: &Piece) -> Batch {
        self.baseline.batch(&piece.excerpts)
    }

    fn loss(&self, network: &Pix2Pix, batch: Batch, masks: &mut DropoutMasks) -> Tensor<1> {
        Baseline::loss(network, batch, masks, self.compute)
    }

    fn validate(&self, network: &Pix2Pix) -> Result<Validation> {
        let count = self.examples.count(ExampleSet::Validation);
        let scores = ranks::gather(count, |index| self.score(network, index))?;
        let moments: Vec<_> = scores.iter().map(|score| score.moments).collect();
        // JSON has no NaN, which this turns into the worst score.
        let f_sc = Moments::pooled(&moments).line().f_sc().min(f64::MAX);
        Ok(Validation {
            loss: scores.iter().map(|score| score.loss).sum::<f64>() / count as f64,
            f_sc: Some(f_sc),
        })
    }
}

impl Pix2PixTask<'_> {
    fn score(&self, network: &Pix2Pix, index: usize) -> Result<MockScore> {
        if interrupt::is_pending() {
            return Ok(MockScore::default());
        }
        let whole = Crop::whole(self.lattice.side());
        let example = self
            .examples
            .excerpt(ExampleSet::Validation, index, whole)?
            .cubes;
        let example = moved(example, self.lattice.device())?;
        let comparison = self
            .baseline
            .compare(network, example, &self.lattice, self.compute)?;

        let mask = comparison.mask.into_vec()?;
        let mut moments = Moments::default();
        for (truth, estimate) in comparison.truth.iter().zip(&comparison.estimate) {
            let truth = truth.to_vec()?;
            let estimate = estimate.to_vec()?;
            for cell in (0..mask.len()).filter(|&cell| mask[cell] > 0.0) {
                moments.add(truth[cell], estimate[cell]);
            }
        }
        Ok(MockScore {
            loss: comparison.loss,
            moments,
        })
    }
}
