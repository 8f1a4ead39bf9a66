//! Where a real cube's modes are stored, and formulas of their wave vectors n.

use super::{Binary, Formula};

/// Gives the shape of a real cube's modes. Those with n_z < 0 are conjugates, and are left out.
pub fn modes_shape(side: usize) -> [usize; 3] {
    [side, side, side / 2 + 1]
}

/// Gives an index's signed frequency. The Nyquist frequency counts as positive.
pub fn frequency(index: usize, side: usize) -> i32 {
    if index > side / 2 {
        index as i32 - side as i32
    } else {
        index as i32
    }
}

/// Gives |n|² at the corner of the cube of modes, which no mode exceeds.
pub fn largest_norm_squared(side: usize) -> usize {
    3 * (side / 2).pow(2)
}

/// Makes a formula that depends only on one component of n.
pub fn along_frequency(side: usize, axis: usize, value: impl Fn(i32) -> f32) -> Formula {
    let indices = 0..modes_shape(side)[axis];
    Formula::along_axis(
        indices.map(|index| value(frequency(index, side))).collect(),
        axis,
    )
}

pub fn norm_squared(side: usize) -> Formula {
    let [x, y, z] = [0, 1, 2].map(|axis| along_frequency(side, axis, |n| (n * n) as f32));
    x.binary(Binary::Add, y).binary(Binary::Add, z)
}

/// Makes a formula from a function of |n|², which is called once for each whole number.
pub fn radial(side: usize, value: impl Fn(usize) -> f32) -> Formula {
    let table = (0..=largest_norm_squared(side)).map(value).collect();
    Formula::look_up(table, norm_squared(side))
}

/// Gives how many of all N³ modes a stored one stands for: itself, and its conjugate unless that is
/// stored too.
pub fn multiplicity(side: usize) -> Formula {
    along_frequency(side, 2, |n| {
        if n == 0 || 2 * n == side as i32 {
            1.0
        } else {
            2.0
        }
    })
}
