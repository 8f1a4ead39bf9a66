//! One level of the 3D Haar transform, between cubes `[batch, N, N, N]` and bands
//! `[batch, N/2, N/2, N/2, 8]`.
//!
//! Band 4a + 2b + c is low-pass (0) or high-pass (1) along x, y and z.

use burn::tensor::Tensor;

use crate::kernels::{HaarScales, from_bands, to_bands};

const ORTHONORMAL: f32 = std::f32::consts::FRAC_1_SQRT_2 / 2.0;

/// The scale of band 0. The others are always orthonormal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lowest {
    Orthonormal,
    /// Divided by a further √8 (the paper's Eq. 6), which gives the block's mean.
    Mean,
}

impl Lowest {
    fn scale(self) -> f32 {
        if self == Self::Mean {
            1.0 / 8.0
        } else {
            ORTHONORMAL
        }
    }
}

pub fn dwt(cubes: Tensor<4>, lowest: Lowest) -> Tensor<5> {
    to_bands(
        cubes,
        HaarScales {
            lowest: lowest.scale(),
            others: ORTHONORMAL,
        },
    )
}

/// The sums and differences, taken twice, multiply by 8.
pub fn idwt(bands: Tensor<5>, lowest: Lowest) -> Tensor<4> {
    from_bands(
        bands,
        HaarScales {
            lowest: 0.125 / lowest.scale(),
            others: ORTHONORMAL,
        },
    )
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, TensorData};

    use super::*;
    use crate::compute::to_host;
    use crate::runtime::random::{Stream, normal_values};

    #[test]
    fn a_ramp_lands_in_the_mean_and_the_three_first_differences() {
        let ramp: Vec<f32> = (0..8)
            .map(|i| (100 * (i / 4) + 10 * (i / 2 % 2) + i % 2) as f32)
            .collect();
        let cube = Tensor::from_data(TensorData::new(ramp, [1, 2, 2, 2]), &Device::flex());
        let unit = -std::f32::consts::SQRT_2;
        let exact = [55.5, unit, 10.0 * unit, 0.0, 100.0 * unit, 0.0, 0.0, 0.0];
        for (found, exact) in to_host(dwt(cube, Lowest::Mean)).unwrap().iter().zip(exact) {
            assert!((found - exact).abs() < 1e-4, "{found} against {exact}");
        }
    }

    #[test]
    fn the_inverse_restores_the_field() {
        let values = normal_values(Stream::new(3), 2 * 216);
        let cubes = Tensor::from_data(
            TensorData::new(values.clone(), [2, 6, 6, 6]),
            &Device::flex(),
        );
        for lowest in [Lowest::Mean, Lowest::Orthonormal] {
            for (found, original) in to_host(idwt(dwt(cubes.clone(), lowest), lowest))
                .unwrap()
                .iter()
                .zip(&values)
            {
                assert!((found - original).abs() < 1e-5);
            }
        }
    }
}
