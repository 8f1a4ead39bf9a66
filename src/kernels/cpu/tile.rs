//! Tiles of a volume, copied with their halo into dense blocks so that the convolution's inner
//! loops have constant strides and no boundary cases.

use std::ops::Range;

use crate::kernels::Padding;

/// Voxels along x, y and z.
pub(super) const TILE: [usize; 3] = [4, 8, 8];
pub(super) const TILE_VOXELS: usize = TILE[0] * TILE[1] * TILE[2];
/// Input channels in a block: one cache line for each voxel.
pub(super) const DEPTH: usize = 16;

/// Voxels in a tile with the halo of a `size`³ kernel.
pub(super) const fn halo_voxels(size: usize) -> usize {
    (TILE[0] + size - 1) * (TILE[1] + size - 1) * (TILE[2] + size - 1)
}

/// The index of a voxel in such a block.
#[inline(always)]
pub(super) const fn halo_index(size: usize, x: usize, y: usize, z: usize) -> usize {
    (x * (TILE[1] + size - 1) + y) * (TILE[2] + size - 1) + z
}

/// A channels-last volume `[batch, x, y, z, channel]`.
#[derive(Clone, Copy)]
pub(super) struct Volume<'a> {
    pub values: &'a [f32],
    pub dims: [usize; 5],
}

#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub sample: usize,
    pub origin: [usize; 3],
    /// Less than [`TILE`] at the far faces.
    pub extent: [usize; 3],
}

impl Volume<'_> {
    pub fn channels(&self) -> usize {
        self.dims[4]
    }

    pub fn voxels_per_sample(&self) -> usize {
        self.dims[1..4].iter().product()
    }

    #[inline(always)]
    pub fn voxel_index(&self, sample: usize, [x, y, z]: [usize; 3]) -> usize {
        ((sample * self.dims[1] + x) * self.dims[2] + y) * self.dims[3] + z
    }

    pub fn tiles(&self) -> Vec<Tile> {
        let starts = |axis: usize| (0..self.dims[axis + 1]).step_by(TILE[axis]);
        let mut tiles = Vec::new();
        for sample in 0..self.dims[0] {
            for x in starts(0) {
                for origin in starts(1).flat_map(|y| starts(2).map(move |z| [x, y, z])) {
                    let extent = [0, 1, 2].map(|axis| TILE[axis].min(self.dims[axis + 1] - origin[axis]));
                    tiles.push(Tile { sample, origin, extent });
                }
            }
        }
        tiles
    }

    /// Copies `channels` of a tile and its halo for a `size`³ kernel into `blocks`, laid out as
    /// `[channel / depth][x][y][z][channel % depth]`. Cells past the tile's extent or the last
    /// channel keep their old values, which must not reach a result.
    #[inline(always)]
    pub fn gather(
        &self,
        tile: Tile,
        size: usize,
        padding: Padding,
        channels: Range<usize>,
        depth: usize,
        blocks: &mut [f32],
    ) {
        let source = |axis: usize, offset: usize| {
            let side = self.dims[axis + 1];
            let position = (tile.origin[axis] + offset).wrapping_sub(size / 2);
            match padding {
                _ if position < side => Some(position),
                Padding::Periodic => Some(if position == side { 0 } else { side - 1 }),
                Padding::Zero => None,
            }
        };
        let block_length = halo_voxels(size) * depth;
        let (whole_blocks, remainder) = (channels.len() / depth, channels.len() % depth);
        for x in 0..tile.extent[0] + size - 1 {
            for y in 0..tile.extent[1] + size - 1 {
                for z in 0..tile.extent[2] + size - 1 {
                    let cell = halo_index(size, x, y, z) * depth;
                    let (Some(x), Some(y), Some(z)) = (source(0, x), source(1, y), source(2, z)) else {
                        for block in 0..channels.len().div_ceil(depth) {
                            blocks[block * block_length + cell..][..depth].fill(0.0);
                        }
                        continue;
                    };
                    let start = self.voxel_index(tile.sample, [x, y, z]) * self.channels();
                    let values = &self.values[start..][channels.clone()];
                    for (block, values) in values.chunks_exact(depth).enumerate() {
                        blocks[block * block_length + cell..][..depth].copy_from_slice(values);
                    }
                    if remainder > 0 {
                        blocks[whole_blocks * block_length + cell..][..remainder]
                            .copy_from_slice(&values[whole_blocks * depth..]);
                    }
                }
            }
        }
    }
}

/// Calls `$kernel::<Vector, REGISTERS, WIDTH, SIZE>` for an instruction set. `WIDTH` is the vectors
/// of output channels held at once, and `REGISTERS` is `$large` with 32 registers, else `$small`.
macro_rules! for_isa {
    ($isa:expr, $size:expr, $outputs:expr, $kernel:ident::<$large:literal, $small:literal> $arguments:tt) => {{
        use super::simd::Level;
        #[cfg(target_arch = "x86_64")]
        use std::arch::x86_64::{__m256, __m512};
        match ($isa.0, $size) {
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, 3) if $outputs <= 16 => $kernel::<__m512, $large, 1, 3> $arguments,
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, 3) => $kernel::<__m512, $large, 2, 3> $arguments,
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, _) => $kernel::<__m512, $large, 2, 1> $arguments,
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, 3) => $kernel::<__m256, $small, 2, 3> $arguments,
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, _) => $kernel::<__m256, $small, 2, 1> $arguments,
            (Level::Portable, 3) => $kernel::<[f32; 4], $small, 2, 3> $arguments,
            (Level::Portable, _) => $kernel::<[f32; 4], $small, 2, 1> $arguments,
        }
    }};
}
pub(super) use for_isa;
