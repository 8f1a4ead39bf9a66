//! The grid points that a particle touches along an axis, and their B-spline weights.

use cubecl::prelude::*;

/// A B-spline on a periodic grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Spline {
    /// Its points along an axis, from 1 to 4.
    pub order: usize,
    pub side: usize,
}

#[derive(CubeType)]
pub(super) struct Stencil {
    /// These lie on the grid whatever the position, even if it is NaN.
    pub points: Array<usize>,
    pub weights: Array<f32>,
}

/// Finds the stencil of a position that is in cells.
#[cube]
pub(super) fn stencil(position: f32, #[comptime] spline: Spline) -> Stencil {
    let shift = comptime![1.0 - spline.order as f32 / 2.0];
    let first = (position + shift).floor();
    stencil_from(first, position - first + shift, spline)
}

/// Finds the stencil of a position in other units. The cells in a unit are `scale` + `scale_rest`,
/// since an f32 product alone would misplace a particle by 10⁻⁵ of a cell.
#[cube]
pub(super) fn scaled_stencil(
    position: f32,
    scale: f32,
    scale_rest: f32,
    #[comptime] spline: Spline,
) -> Stencil {
    let shift = comptime![1.0 - spline.order as f32 / 2.0];
    let guess = (position * scale + shift).floor();
    let beyond = fma(position, scale, shift - guess) + position * scale_rest;
    let correction = beyond.floor();
    stencil_from(guess + correction, beyond - correction, spline)
}

/// Takes the first point, not yet wrapped, and how far the position lies through its range.
#[cube]
fn stencil_from(first: f32, fraction: f32, #[comptime] spline: Spline) -> Stencil {
    let order = comptime![spline.order];
    let side = comptime![spline.side];
    let mut points = Array::<usize>::new(order);
    // Two whole turns make the first point positive, however small the grid.
    let start = usize::cast_from(first + comptime![2.0 * side as f32]);
    #[unroll]
    for point in 0..order {
        points[point] = (start + point) % side;
    }

    let rest = 1.0 - fraction;
    let mut weights = Array::<f32>::new(order);
    if comptime![order == 1] {
        weights[0] = 1.0;
    } else if comptime![order == 2] {
        weights[0] = rest;
        weights[1] = fraction;
    } else if comptime![order == 3] {
        weights[0] = 0.5 * rest * rest;
        weights[1] = 0.5 + fraction * rest;
        weights[2] = 0.5 * fraction * fraction;
    } else {
        weights[0] = rest * rest * rest * comptime![1.0_f32 / 6.0];
        weights[1] = inner_cubic(fraction);
        weights[2] = inner_cubic(rest);
        weights[3] = fraction * fraction * fraction * comptime![1.0_f32 / 6.0];
    }
    Stencil { points, weights }
}

/// Gives the cubic B-spline at a distance of at most one cell.
#[cube]
fn inner_cubic(distance: f32) -> f32 {
    distance * distance * (0.5 * distance - 1.0) + comptime![2.0_f32 / 3.0]
}
