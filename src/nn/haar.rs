//! One level of the 3D Haar transform, between cubes `[batch, N, N, N]` and bands
//! `[batch, N/2, N/2, N/2, 8]`.
//!
//! Band 4a + 2b + c is low-pass (0) or high-pass (1) along x, y and z.

use burn::tensor::Tensor;

use crate::kernels::{HaarScales, from_bands, to_bands};

/// The scale 1/√8, at which the sums and differences of a 2³ block keep its norm.
const ORTHONORMAL: f32 = std::f32::consts::FRAC_1_SQRT_2 / 2.0;

/// The scale of band 0. The others are always orthonormal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lowest {
    Orthonormal,
    /// Band 0 is divided by a further √8 (the paper's Eq. 6), which gives the block's mean.
    Mean,
}

impl Lowest {
    fn scale(self) -> f32 {
        match self {
            Self::Orthonormal => ORTHONORMAL,
            Self::Mean => 1.0 / 8.0,
        }
    }
}

/// Transforms cubes to bands.
pub fn dwt(cubes: Tensor<4>, lowest: Lowest) -> Tensor<5> {
    let scales = HaarScales {
        lowest: lowest.scale(),
        others: ORTHONORMAL,
    };
    to_bands(cubes, scales)
}

/// Transforms bands back to cubes.
pub fn idwt(bands: Tensor<5>, lowest: Lowest) -> Tensor<4> {
    // The sums and differences, taken twice, multiply by 8.
    let scales = HaarScales {
        lowest: 0.125 / lowest.scale(),
        others: ORTHONORMAL,
    };
    from_bands(bands, scales)
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::kernels::transfer::{to_device, to_host};
    use crate::runtime::random::{Stream, normal_values};

    #[test]
    fn a_ramp_lands_in_the_mean_and_the_three_first_differences() {
        // The ramp is 100x + 10y + z.
        let ramp = vec![0.0_f32, 1.0, 10.0, 11.0, 100.0, 101.0, 110.0, 111.0];
        let cube = to_device(ramp, [1, 2, 2, 2], &Device::flex());
        let bands = to_host(dwt(cube, Lowest::Mean)).unwrap();

        let unit = -std::f32::consts::SQRT_2;
        let exact = [55.5, unit, 10.0 * unit, 0.0, 100.0 * unit, 0.0, 0.0, 0.0];
        for (found, exact) in bands.iter().zip(exact) {
            assert!((found - exact).abs() < 1e-4, "{found} against {exact}");
        }
    }

    #[test]
    fn the_inverse_restores_the_field() {
        let shape = [2, 6, 6, 6];
        let values = normal_values(Stream::new(3), shape.iter().product());
        let cubes = to_device(values.clone(), shape, &Device::flex());

        for lowest in [Lowest::Mean, Lowest::Orthonormal] {
            let bands = dwt(cubes.clone(), lowest);
            let restored = to_host(idwt(bands, lowest)).unwrap();
            for (found, original) in restored.iter().zip(&values) {
                assert!((found - original).abs() < 1e-5);
            }
        }
    }
}
