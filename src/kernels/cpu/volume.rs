//! A view of a channels-last tensor. It may be stored in bf16, but all arithmetic is in f32.

use std::borrow::Cow;
use std::ops::Range;

/// Borrowed values of the shape `[batch, x, y, z, channel]`.
#[derive(Clone, Copy)]
pub(super) struct Volume<'a> {
    pub values: Values<'a>,
    pub dims: [usize; 5],
}

/// Values as they are stored. A bf16 is the upper half of an f32's bits.
#[derive(Clone, Copy)]
pub(super) enum Values<'a> {
    F32(&'a [f32]),
    Bf16(&'a [u16]),
}

/// The type in which values are stored.
#[derive(Clone, Copy)]
pub(super) enum Storage {
    F32,
    Bf16,
}

impl Volume<'_> {
    pub fn samples(&self) -> usize {
        self.dims[0]
    }

    pub fn channels(&self) -> usize {
        self.dims[4]
    }

    pub fn voxels_per_sample(&self) -> usize {
        self.dims[1..4].iter().product()
    }

    pub fn voxels(&self) -> usize {
        self.samples() * self.voxels_per_sample()
    }

    /// How many values there are in all.
    pub fn length(&self) -> usize {
        self.voxels() * self.channels()
    }
}

impl<'a> Values<'a> {
    pub fn storage(self) -> Storage {
        match self {
            Self::F32(_) => Storage::F32,
            Self::Bf16(_) => Storage::Bf16,
        }
    }

    /// Returns a range as f32, which needs a copy only for bf16.
    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Cow<'a, [f32]> {
        match self {
            Self::F32(values) => values[range].into(),
            Self::Bf16(values) => values[range].iter().map(|&bits| widen(bits)).collect(),
        }
    }

    /// Fills `to` with the values from `start` on.
    #[inline(always)]
    pub fn copy(self, start: usize, to: &mut [f32]) {
        match self {
            Self::F32(values) => to.copy_from_slice(&values[start..][..to.len()]),
            Self::Bf16(values) => {
                let values = &values[start..][..to.len()];
                for index in 0..to.len() {
                    to[index] = widen(values[index]);
                }
            }
        }
    }

    /// Returns a value's address, for prefetching. `index` may lie anywhere.
    #[inline(always)]
    pub fn address(self, index: usize) -> *const u8 {
        match self {
            Self::F32(values) => values.as_ptr().wrapping_add(index).cast(),
            Self::Bf16(values) => values.as_ptr().wrapping_add(index).cast(),
        }
    }
}

#[inline(always)]
fn widen(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// Rounds to the nearest bf16, and to the even one in a tie.
#[inline(always)]
pub(super) fn narrow(value: f32) -> u16 {
    // Without this bit, a NaN whose payload is all in the lower half would become infinite.
    const QUIET_BIT: u32 = 1 << 22;
    const JUST_UNDER_HALF: u32 = 0x7fff;

    let bits = value.to_bits();
    let rounded = if value.is_nan() {
        bits | QUIET_BIT
    } else {
        let is_odd = bits >> 16 & 1;
        bits.wrapping_add(JUST_UNDER_HALF + is_odd)
    };
    (rounded >> 16) as u16
}
