//! Normal noise on a GPU, by the recipe in `fields/noise.rs`.

use cubecl::prelude::*;

use crate::kernels::fields::noise::{KEY_PARITY, ROTATIONS, ROUND_GROUPS, SINE_SERIES};

/// Draws the value for a key, at place `z` of row x·Ny + y.
#[cube]
pub(super) fn normal(first_key: u32, second_key: u32, row: u32, z: u32) -> f32 {
    let mut keys = Sequence::<u32>::new();
    keys.push(first_key);
    keys.push(second_key);
    keys.push(first_key ^ second_key ^ KEY_PARITY);

    let mut first = row + first_key;
    let mut second = z + second_key;
    #[unroll]
    for group in 0..ROUND_GROUPS {
        #[unroll]
        for round in 0..4usize {
            first += second;
            second = rotated(second, 4 * group + round) ^ first;
        }
        first += keys[(group + 1) % 3];
        second += keys[(group + 2) % 3] + u32::cast_from(group + 1);
    }

    let u = (f32::cast_from(first >> 1u32) + 0.5f32) * comptime![0.5_f32.powi(31)];
    let w = (f32::cast_from(second >> 8u32) + 0.5f32) * comptime![0.5_f32.powi(24)];
    let radius = max(u.ln() * -2.0f32, 0.0f32).sqrt();
    radius * sine((w - 0.5) * comptime![std::f32::consts::PI])
}

#[cube]
fn rotated(word: u32, #[comptime] round: usize) -> u32 {
    let bits = comptime![ROTATIONS[round % ROTATIONS.len()]];
    (word << bits) | (word >> comptime![32 - bits])
}

#[cube]
fn sine(angle: f32) -> f32 {
    let square = angle * angle;
    let mut sum = 0.0f32;
    #[unroll]
    for term in 0..comptime![SINE_SERIES.len()] {
        sum = sum * square + coefficient_from_last(term);
    }
    sum * angle
}

#[cube]
fn coefficient_from_last(#[comptime] term: usize) -> f32 {
    f32::new(comptime![SINE_SERIES[SINE_SERIES.len() - 1 - term]])
}
