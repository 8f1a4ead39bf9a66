//! The recipe for normal noise, which every device follows so that all draw the same numbers.
//!
//! Threefry-2x32 with 20 rounds (Salmon et al. 2011) turns a key and the counter (x·Ny + y, z) into
//! two words. With u and w those words as fractions, Box and Muller's transform gives
//!
//! ```text
//! u = ((first >> 1) + ½) / 2³¹      w = ((second >> 8) + ½) / 2²⁴
//! value = √max(0, −2 ln u) · sin(π (w − ½))
//! ```

/// Threefry's rotations, which repeat every eight rounds.
pub(super) const ROTATIONS: [u32; 8] = [13, 15, 26, 6, 17, 29, 16, 24];
/// The third word of Threefry's key is this, exclusive-or the other two.
pub(super) const KEY_PARITY: u32 = 0x1bd1_1bda;
/// The key is added again after each group of four rounds.
pub(super) const ROUND_GROUPS: usize = 5;

/// The series of sin(x)/x in x², which is exact to rounding for |x| ≤ π/2. A GPU's own sine may be
/// wrong in the fourth digit.
pub(super) const SINE_SERIES: [f32; 6] = [
    1.0,
    -1.0 / 6.0,
    1.0 / 120.0,
    -1.0 / 5040.0,
    1.0 / 362_880.0,
    -1.0 / 39_916_800.0,
];
