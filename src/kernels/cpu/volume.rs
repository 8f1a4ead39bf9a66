//! A view of a channels-last tensor. It may be stored in bf16, but all arithmetic is in f32.

use std::borrow::Cow;
use std::ops::Range;

/// `[batch, x, y, z, channel]`.
#[derive(Clone, Copy)]
pub(super) struct Volume<'a> {
    pub values: Values<'a>,
    pub dims: [usize; 5],
}

#[derive(Clone, Copy)]
pub(super) enum Values<'a> {
    F32(&'a [f32]),
    Bf16(&'a [u16]),
}

#[derive(Clone, Copy)]
pub(super) enum Storage {
    F32,
    Bf16,
}

impl Volume<'_> {
    pub fn channels(&self) -> usize {
        self.dims[4]
    }

    pub fn voxels_per_sample(&self) -> usize {
        self.dims[1..4].iter().product()
    }

    pub fn voxels(&self) -> usize {
        self.dims[0] * self.voxels_per_sample()
    }
}

impl<'a> Values<'a> {
    pub fn storage(self) -> Storage {
        match self {
            Self::F32(_) => Storage::F32,
            Self::Bf16(_) => Storage::Bf16,
        }
    }

    #[inline(always)]
    pub fn slice(self, range: Range<usize>) -> Cow<'a, [f32]> {
        match self {
            Self::F32(values) => values[range].into(),
            Self::Bf16(values) => values[range].iter().map(|&bits| widen(bits)).collect(),
        }
    }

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

    /// For prefetching, so `index` may lie anywhere.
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

/// To the nearest bf16, and the even one in a tie.
#[inline(always)]
pub(super) fn narrow(value: f32) -> u16 {
    let bits = value.to_bits();
    (if value.is_nan() {
        bits | 1 << 22
    } else {
        bits.wrapping_add(0x7fff + (bits >> 16 & 1))
    } >> 16) as u16
}
