//! One level of the 3D Haar transform, between cubes `[batch, N, N, N]` and bands
//! `[batch, N/2, N/2, N/2, 8]`.
//!
//! Band 4a + 2b + c is low-pass (0) or high-pass (1) along x, y and z.

use burn::tensor::Tensor;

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
        if self == Self::Mean { 1.0 / 8.0 } else { ORTHONORMAL }
    }
}

pub fn dwt(cubes: Tensor<4>, lowest: Lowest) -> Tensor<5> {
    let [batch, grid, ..] = cubes.dims();
    let n = grid / 2;
    let corners = cubes.reshape([batch, n, 2, n, 2, n, 2]).permute([2, 4, 6, 0, 1, 3, 5]);
    let bands = scale_bands(sums_and_differences(corners.reshape([8, batch * n * n * n])), lowest.scale());
    bands.transpose().reshape([batch, n, n, n, 8])
}

pub fn idwt(bands: Tensor<5>, lowest: Lowest) -> Tensor<4> {
    let [batch, n, ..] = bands.dims();
    let corners =
        sums_and_differences(scale_bands(bands.reshape([batch * n * n * n, 8]).transpose(), 0.125 / lowest.scale()));
    corners.reshape([2, 2, 2, batch, n, n, n]).permute([3, 4, 0, 5, 1, 6, 2]).reshape([batch, 2 * n, 2 * n, 2 * n])
}

/// (a, b) → (a + b, a − b) along each of the three axes that make up the leading 8. Applied twice, it
/// multiplies by 8. A matrix product would be shorter, but a GPU would round it to TF32.
fn sums_and_differences(mut x: Tensor<2>) -> Tensor<2> {
    let [_, blocks] = x.dims();
    for outer in [1, 2, 4] {
        let pairs = x.reshape([outer, 2, 4 / outer * blocks]);
        let (a, b) = (pairs.clone().narrow(1, 0, 1), pairs.narrow(1, 1, 1));
        x = Tensor::cat(vec![a.clone() + b.clone(), a - b], 1).reshape([8, blocks]);
    }
    x
}

fn scale_bands(bands: Tensor<2>, lowest: f32) -> Tensor<2> {
    let mut scales = [[ORTHONORMAL]; 8];
    scales[0] = [lowest];
    let scales = Tensor::from_floats(scales, &bands.device());
    bands * scales
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, TensorData};

    use super::*;
    use crate::compute::to_host;
    use crate::random::{Stream, normal_values};

    #[test]
    fn a_ramp_lands_in_the_mean_and_the_three_first_differences() {
        let ramp: Vec<f32> = (0..8).map(|i| (100 * (i / 4) + 10 * (i / 2 % 2) + i % 2) as f32).collect();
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
        let cubes = Tensor::from_data(TensorData::new(values.clone(), [2, 6, 6, 6]), &Device::flex());
        for lowest in [Lowest::Mean, Lowest::Orthonormal] {
            for (found, original) in to_host(idwt(dwt(cubes.clone(), lowest), lowest)).unwrap().iter().zip(&values) {
                assert!((found - original).abs() < 1e-5);
            }
        }
    }
}
