//! Keeps a sample's initial conditions as symmetric as real ones are.
//!
//! A sample's density has sharper peaks than the quick forward model can make, so settling raises
//! the start's peaks more than it deepens its troughs. A simulation of that would form too many
//! clusters. The excess is taken out by a quadratic term, whose size is found on mocks.

use anyhow::Result;

use crate::grid::Grid;

/// The skewness is that of the field smoothed by a Gaussian of this σ, in cells.
const SMOOTHING: f64 = 1.0;
/// A quadratic term of size 1 would change that skewness by about this much.
const RESPONSE: f64 = 5.0;

/// Takes the quadratic term of this `size` from a field, as far as each cell's `weight` says.
pub(super) fn unskewed(field: &Grid, size: f32, weight: &Grid) -> Result<Grid> {
    let smooth = smoothed(field);
    let product = field * &smooth;
    let [product_sum, square_sum] = Grid::sums([&product, &smooth.squared()])?;
    let cells = field.lattice().cells() as f64;
    let sigma = (square_sum / cells).sqrt() as f32;
    let term = (product - (product_sum / cells) as f32) / sigma;
    Ok((field - term * weight * size).stored())
}

fn smoothed(field: &Grid) -> Grid {
    let lattice = field.lattice();
    (field.modes() * lattice.gaussian(SMOOTHING * lattice.cell_size())).grid()
}

/// The moments of samples and of the truth where the weight is, summed over mocks.
#[derive(Default)]
pub(super) struct SkewSums {
    truth: Moments,
    sample: Moments,
}

#[derive(Default)]
struct Moments {
    weight: f64,
    square: f64,
    cube: f64,
    /// This is the sum of the weight's square, which sets how much the term can do.
    weight_squared: f64,
}

impl SkewSums {
    pub fn add(&mut self, truth: &Grid, sample: &Grid, weight: &Grid) -> Result<()> {
        self.truth.add(truth, weight)?;
        self.sample.add(sample, weight)
    }

    /// Gives what must be added to the size of the term.
    pub fn excess(&self) -> f32 {
        let usual_weight = self.sample.weight_squared / self.sample.weight;
        ((self.sample.skewness() - self.truth.skewness()) / (RESPONSE * usual_weight)) as f32
    }
}

impl Moments {
    fn add(&mut self, field: &Grid, weight: &Grid) -> Result<()> {
        let smooth = smoothed(field);
        let [total, square, cube, weight_squared] = Grid::sums([
            weight,
            &(smooth.squared() * weight),
            &(smooth.cubed() * weight),
            &weight.squared(),
        ])?;
        self.weight += total;
        self.square += square;
        self.cube += cube;
        self.weight_squared += weight_squared;
        Ok(())
    }

    fn skewness(&self) -> f64 {
        self.cube / self.weight / (self.square / self.weight).powf(1.5)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};
    use crate::runtime::random::Stream;

    /// The sample is g + 0.05 (g² − 1), whose skewness is 6 × 0.05.
    #[test]
    fn the_search_takes_the_skewness_out_of_a_squared_gaussian() {
        let lattice = Lattice::on_host(48, BoxSize::QUIJOTE);
        let truth = smoothed(&lattice.white_noise(Stream::new(0)));
        let truth = (&truth / truth.variance().unwrap().sqrt() as f32).stored();
        let sample = &truth + (truth.squared() - 1.0) * 0.05;
        let weight = lattice.constant(1.0);
        let skewness = |field: &Grid| field.cubed().mean().unwrap();
        assert!((skewness(&sample) - 0.3).abs() < 0.08);

        let mut size = 0.0;
        for _ in 0..4 {
            let mut sums = SkewSums::default();
            let corrected = unskewed(&sample, size, &weight).unwrap();
            sums.add(&truth, &corrected, &weight).unwrap();
            size += sums.excess();
        }
        let corrected = unskewed(&sample, size, &weight).unwrap();
        assert!((skewness(&corrected) - skewness(&truth)).abs() < 0.15);
        assert!((skewness(&smoothed(&corrected)) - skewness(&smoothed(&truth))).abs() < 0.01);
    }
}
