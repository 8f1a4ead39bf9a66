//! Resampling, Haar bands, concatenation and sums of volumes.

use super::*;
use crate::kernels::{HaarScales, add, concat, downsample, from_bands, to_bands, upsample};

#[test]
fn resampling_and_concatenation() {
    for (fine_channels, coarse_channels) in [(3, 2), (8, 24)] {
        let fine_dims = [2, 6, 2, 10, fine_channels];
        let coarse_dims = [2, 3, 1, 5, coarse_channels];
        let ours = |inputs: &[Tensor<1>], dtype| {
            let fine = shaped(&inputs[0], fine_dims).cast(dtype);
            let coarse = shaped(&inputs[1], coarse_dims).cast(dtype);
            flat(upsample(concat(downsample(fine), coarse)))
        };

        // The batch merges with x, and each axis splits into a block and a corner in it.
        let in_blocks = |corners, channels| [6, corners, 1, corners, 5, corners, channels];
        let stock = |inputs: &[Tensor<1>], _| {
            let pooled = shaped(&inputs[0], in_blocks(2, fine_channels)).mean_dims(&[1, 3, 5]);
            let coarse = shaped(&inputs[1], in_blocks(1, coarse_channels));
            let joined = Tensor::cat(vec![pooled, coarse], 6);
            flat(joined.expand(in_blocks(2, fine_channels + coarse_channels)))
        };
        check(
            "layout",
            &[length_of(fine_dims), length_of(coarse_dims)],
            &ours,
            &stock,
        );
    }
}

#[test]
fn haar_bands_and_sums() {
    let scales = HaarScales {
        lowest: 0.3,
        others: 0.7,
    };
    let cube_dims = [2, 6, 2, 10];
    let band_dims = [2, 3, 1, 5, 8];
    let ours = |inputs: &[Tensor<1>], _| {
        let bands = to_bands(shaped(&inputs[0], cube_dims), scales);
        let sum = add(bands, shaped(&inputs[1], band_dims));
        flat(from_bands(sum, scales))
    };

    // The cubes are [block in x, corner in x, corner in y, block in z, corner in z].
    let stock = |inputs: &[Tensor<1>], _| {
        let by_block = shaped(&inputs[0], [6, 2, 2, 5, 2]).permute([0, 3, 1, 2, 4]);
        let bands = by_block.reshape([30, 8]).matmul(haar_matrix(scales));
        let sum = bands + shaped(&inputs[1], [30, 8]);
        let corners = sum.matmul(haar_matrix(scales).transpose());
        flat(corners.reshape([6, 5, 2, 2, 2]).permute([0, 2, 3, 1, 4]))
    };
    check(
        "Haar",
        &[length_of(cube_dims), length_of(band_dims)],
        &ours,
        &stock,
    );
}

/// Makes the matrix `[corner, band]`. The sign flips for each axis on which the band is a
/// difference and the corner is the far one.
fn haar_matrix(scales: HaarScales) -> Tensor<2> {
    let mut entries = Vec::new();
    for corner in 0..8_u32 {
        for band in 0..8 {
            let scale = if band == 0 {
                scales.lowest
            } else {
                scales.others
            };
            let flips = (corner & band).count_ones();
            entries.push(if flips.is_multiple_of(2) {
                scale
            } else {
                -scale
            });
        }
    }
    on_cpu(&entries).reshape([8, 8])
}

#[test]
fn bf16_results_are_rounded_as_burn_rounds_them() {
    let first = random_tensor(0, [1, 9, 9, 9, 7]).cast(FloatDType::BF16);
    let second = random_tensor(1, [1, 9, 9, 9, 7]).cast(FloatDType::BF16);

    let unrounded = first.clone().cast(FloatDType::F32) + second.clone().cast(FloatDType::F32);
    let exact = unrounded.cast(FloatDType::BF16);
    assert_eq!(add(first, second).into_data(), exact.into_data());
}
