//! Adds particles to a padded grid.
//!
//! Particles are sorted into pencils along z by where their stencils begin, to within a cell. No stencil
//! reaches past the next pencil, so every second one in x and in y can be filled at once, in four rounds.
//! There are no atomics and no copies of the grid, and the sums do not depend on the thread count.

#![allow(
    clippy::needless_range_loop,
    reason = "register arrays read best with indices"
)]

use std::ops::{AddAssign, Mul};

use rayon::prelude::*;

use super::stencil::{BATCH, PADDING, Spline, Stencils, wrapped};
use crate::kernels::Isa;

/// A pencil's width in x.
const PLANES: usize = 4;
/// Particles that are sorted together.
const PIECE: usize = 1 << 14;

pub(super) trait Count: Copy + From<f32> + AddAssign + Mul<Output = Self> + Send {}
impl Count for f32 {}
impl Count for f64 {}

pub(super) fn deposit<C: Count, const ORDER: usize>(
    counts: &mut [C],
    spline: Spline<ORDER>,
    positions: &[[f32; 3]],
    weight: impl Fn(usize) -> f32 + Sync,
) {
    let pencils = Pencils::new(spline.side);
    let pieces: Vec<Sorted> = positions
        .par_chunks(PIECE)
        .map(|piece| Sorted::new(pencils, spline, piece))
        .collect();
    for round in 0..4 {
        let regions = pencils
            .regions(counts, [round / 2, round % 2])
            .into_par_iter()
            .with_max_len(4);
        regions.for_each_init(Stencils::new, |stencils, mut region| {
            let mut particles = Vec::with_capacity(2 * BATCH);
            let mut flush = |particles: &[usize], region: &mut Region<C>| {
                let batch: Vec<_> = particles
                    .iter()
                    .map(|&particle| positions[particle])
                    .collect();
                Isa::best().run(
                    #[inline(always)]
                    |_| {
                        stencils.find(spline, &batch);
                        region.add(spline, stencils, batch.len(), |index| {
                            weight(particles[index])
                        });
                    },
                );
            };
            for (first, piece) in (0..).step_by(PIECE).zip(&pieces) {
                for members in piece.members(region.pencil).chunks(BATCH) {
                    if particles.len() + members.len() > BATCH {
                        flush(&particles, &mut region);
                        particles.clear();
                    }
                    particles.extend(members.iter().map(|&member| first + usize::from(member)));
                }
            }
            flush(&particles, &mut region);
        });
    }
}

#[derive(Clone, Copy)]
struct Pencils {
    side: usize,
    /// A pencil's width in y, a power of two.
    rows: usize,
}

impl Pencils {
    fn new(side: usize) -> Self {
        Self {
            side,
            rows: ((side - PADDING) / 16).next_power_of_two().max(4),
        }
    }

    fn along_y(self) -> usize {
        self.side.div_ceil(self.rows)
    }

    /// Those of the pencils whose places in x and y have this parity.
    fn regions<C>(self, counts: &mut [C], [odd_x, odd_y]: [usize; 2]) -> Vec<Region<'_, C>> {
        let (Self { side, rows }, mut regions) = (self, Vec::new());
        for (x, planes) in (odd_x..)
            .step_by(2)
            .zip(counts[odd_x * PLANES * side * side..].chunks_mut(2 * PLANES * side * side))
        {
            let first = regions.len();
            regions.extend((odd_y..self.along_y()).step_by(2).map(|y| Region {
                pencil: x * self.along_y() + y,
                origin: [x * PLANES, y * rows],
                planes: Vec::new(),
            }));
            for plane in planes.chunks_mut(side * side) {
                let strips = plane[odd_y * rows * side..].chunks_mut(2 * rows * side);
                regions[first..]
                    .iter_mut()
                    .zip(strips)
                    .for_each(|(region, strip)| region.planes.push(strip));
            }
        }
        regions
    }
}

/// The cells that one pencil's particles can touch.
struct Region<'a, C> {
    pencil: usize,
    origin: [usize; 2],
    planes: Vec<&'a mut [C]>,
}

impl<C: Count> Region<'_, C> {
    #[inline(always)]
    fn add<const ORDER: usize>(
        &mut self,
        spline: Spline<ORDER>,
        stencils: &Stencils<ORDER>,
        particles: usize,
        weight: impl Fn(usize) -> f32,
    ) {
        // Neighbours' rows partly overlap, and a load that partly overlaps a fresh store must wait for it.
        const STRIDE: usize = 16;
        let (planes, [x0, y0]) = (&mut self.planes[..], self.origin);
        for start in 0..STRIDE {
            for particle in (start..particles).step_by(STRIDE) {
                let (along_x, along_y) = (stencils.along(particle, 0), stencils.along(particle, 1));
                let (along_z, mut shares) =
                    (stencils.along(particle, 2), [[C::from(0.0); ORDER]; ORDER]);
                for y in 0..ORDER {
                    for z in 0..ORDER {
                        shares[y][z] = C::from(along_y[y] * weight(particle)) * C::from(along_z[z]);
                    }
                }
                let [first_x, first_y, first_z] = stencils.first(particle);
                let (planes, corner) = (
                    &mut planes[first_x - x0..][..ORDER],
                    spline.row(0, first_y - y0) + first_z,
                );
                for x in 0..ORDER {
                    let cells = &mut planes[x][corner..corner + spline.row(0, ORDER - 1) + ORDER];
                    for y in 0..ORDER {
                        let row: &mut [C; ORDER] = cells[spline.row(0, y)..]
                            .first_chunk_mut()
                            .expect("it is within");
                        let mut sums = *row;
                        for z in 0..ORDER {
                            sums[z] += C::from(along_x[x]) * shares[y][z];
                        }
                        *row = sums;
                    }
                }
            }
        }
    }
}

/// A piece's particles, by their place in it, in the order of their pencils.
struct Sorted {
    order: Vec<u16>,
    /// Where each pencil's particles begin, and where the last one's end.
    starts: Vec<u16>,
}

impl Sorted {
    fn new<const ORDER: usize>(
        pencils: Pencils,
        spline: Spline<ORDER>,
        piece: &[[f32; 3]],
    ) -> Self {
        let (mut keys, along_y, shift) = (
            vec![0_u32; piece.len()],
            pencils.along_y() as u32,
            pencils.rows.ilog2(),
        );
        Isa::best().run(
            #[inline(always)]
            |_| {
                for (key, &[x, y, _]) in keys.iter_mut().zip(piece) {
                    *key = spline.locate_roughly(x) / PLANES as u32 * along_y
                        + (spline.locate_roughly(y) >> shift);
                }
            },
        );
        let mut starts = vec![0_u16; spline.side.div_ceil(PLANES) * pencils.along_y() + 1];
        keys.iter().for_each(|&key| starts[key as usize] += 1);
        (1..starts.len()).for_each(|pencil| starts[pencil] += starts[pencil - 1]);
        let mut order = vec![0; piece.len()];
        for (particle, &key) in keys.iter().enumerate().rev() {
            starts[key as usize] -= 1;
            order[usize::from(starts[key as usize])] = particle as u16;
        }
        Self { order, starts }
    }

    fn members(&self, pencil: usize) -> &[u16] {
        &self.order[self.starts[pencil].into()..self.starts[pencil + 1].into()]
    }
}

pub(super) fn zeros<C: Count>(grid: usize) -> Vec<C> {
    rayon::iter::repeat_n(0.0.into(), (grid + PADDING).pow(3)).collect()
}

/// Adds the padding to the points that it stands for, and closes the gaps in place.
pub(super) fn unpadded<C: Count>(mut counts: Vec<C>, grid: usize) -> Vec<C> {
    let side = grid + PADDING;
    let fold = |values: &mut [C], stride: usize, length: usize| {
        for index in [0].into_iter().chain(grid + 1..side) {
            let (from, to) = (index * stride, (1 + wrapped(index, grid)) * stride);
            let [from, to] = values
                .get_disjoint_mut([from..from + length, to..to + length])
                .expect("they differ");
            to.iter_mut()
                .zip(from)
                .for_each(|(sum, count)| *sum += *count);
        }
        (0..grid).for_each(|index| {
            values.copy_within(
                (index + 1) * stride..(index + 1) * stride + length,
                index * length,
            )
        });
    };
    counts.par_chunks_mut(side * side).for_each(|plane| {
        plane.chunks_mut(side).for_each(|row| fold(row, 1, 1));
        fold(plane, side, grid);
    });
    fold(&mut counts, side * side, grid * grid);
    counts.truncate(grid.pow(3));
    counts
}
