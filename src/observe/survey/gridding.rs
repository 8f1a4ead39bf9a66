//! Galaxies on a survey's grid, beside the number that each cell would have without clustering.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::{Galaxy, Survey};
use crate::grid::{mean_of, tabulate, weighted_counts};
use crate::sky::{Healpix, Rotation};

/// By cloud-in-cell assignment.
#[derive(Clone)]
pub struct Observed {
    pub survey: Survey,
    /// The galaxies' weights, scaled to a mean of 1.
    pub counts: Vec<f32>,
    /// With the same total.
    pub expected: Vec<f32>,
    /// 1 where a grid point lies in the survey, and otherwise 0.
    pub mask: Vec<f32>,
}

/// Numbers of objects.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeftOut {
    pub redshift: usize,
    pub footprint: usize,
    pub outside_box: usize,
}

impl Observed {
    /// `expected` may have any scale.
    pub fn new(survey: &Survey, counts: Vec<f32>, mut expected: Vec<f32>) -> Result<Self> {
        let scale = mean_of(&counts, |count| count) / mean_of(&expected, |count| count);
        ensure!(
            scale.is_normal(),
            "no galaxy lies in the survey's footprint, redshifts and box"
        );
        expected
            .par_iter_mut()
            .for_each(|count| *count *= scale as f32);
        let (frame, to_sky) = (&survey.frame, survey.frame.matrix().transpose());
        let mask = tabulate(frame.grid, |cell| {
            let place = frame.indices(cell).map(|index| index as f64);
            f32::from(expected[cell] > 0.0 && survey.density_at(place, &to_sky) > 0.0)
        });
        ensure!(
            mask.contains(&1.0),
            "the survey is too thin to hold a point of this grid; use a finer --grid"
        );
        Ok(Self {
            survey: survey.clone(),
            counts,
            expected,
            mask,
        })
    }

    /// The largest share of the expected galaxies that lies in regions of the sky or shells of depth where the ratio of
    /// the counts to them `is_odd`. Regions that expect fewer than `least` are not judged.
    pub fn share_where(&self, least: f64, is_odd: impl Fn(f64) -> bool) -> f64 {
        const SHELLS: usize = 8;
        let (frame, [near, far], sky) = (
            &self.survey.frame,
            self.survey.selection.reach,
            Healpix { nside: 8 },
        );
        let (mut pixels, mut shells) = (vec![[0.0; 2]; sky.pixels()], vec![[0.0; 2]; SHELLS]);
        for cell in (0..frame.cells()).filter(|&cell| self.mask[cell] > 0.0) {
            let (sight, distance) = frame.line_of_sight(cell);
            let shell =
                (((distance - near) / (far - near) * SHELLS as f64) as usize).min(SHELLS - 1);
            for [counts, expected] in [
                &mut pixels[sky.nested_pixel(sight.map(f64::from).into())],
                &mut shells[shell],
            ] {
                (*counts, *expected) = (
                    *counts + f64::from(self.counts[cell]),
                    *expected + f64::from(self.expected[cell]),
                );
            }
        }
        // In nested order, four pixels in a row make one of twice the size.
        let share = |(regions, merged): (&Vec<[f64; 2]>, usize)| {
            let sums = regions
                .chunks(merged)
                .map(|parts| [0, 1].map(|term| parts.iter().map(|part| part[term]).sum::<f64>()));
            let odd =
                sums.filter(|&[counts, expected]| expected >= least && is_odd(counts / expected));
            odd.map(|[_, expected]| expected).sum::<f64>()
                / shells.iter().map(|[_, expected]| expected).sum::<f64>()
        };
        [
            (&pixels, 1),
            (&pixels, 4),
            (&pixels, 16),
            (&pixels, 64),
            (&shells, 1),
        ]
        .map(share)
        .into_iter()
        .fold(0.0, f64::max)
    }

    /// The galaxies' overdensity in redshift space, which is zero outside the mask.
    pub fn delta(&self) -> Vec<f32> {
        tabulate(self.survey.frame.grid, |cell| {
            self.mask[cell] * self.contrast(cell)
        })
    }

    /// The same wherever any are expected, which includes cells that the survey only touches.
    pub fn contrast(&self, cell: usize) -> f32 {
        if self.expected[cell] > 0.0 {
            self.counts[cell] / self.expected[cell] - 1.0
        } else {
            0.0
        }
    }
}

impl Survey {
    /// Returns their counts, how many there are, and how many are not in the survey.
    pub fn assign(&self, galaxies: &[Galaxy]) -> (Vec<f32>, usize, LeftOut) {
        let (distances, to_box) = (self.distances(), self.frame.matrix());
        // A redshift in single precision may round to just beyond a limit that it set itself.
        let [near, far] = self.selection.reach;
        let place = |galaxy: &Galaxy| {
            let (distance, direction) = (
                distances.comoving(galaxy.redshift.into()),
                galaxy.direction(),
            );
            let place = self.frame.place(to_box * direction * distance);
            match () {
                _ if !(near * (1.0 - 1e-6)..=far * (1.0 + 1e-6)).contains(&distance) => Err(0_u8),
                _ if self.footprint.at(direction) == 0.0 => Err(1),
                _ if !self.frame.holds(place) => Err(2),
                _ => Ok((place.map(|x| x as f32), galaxy.weight)),
            }
        };
        let placed: Vec<_> = galaxies.par_iter().map(place).collect();
        let [redshift, footprint, outside_box] =
            [0, 1, 2].map(|why| placed.iter().filter(|&&x| x == Err(why)).count());
        let (positions, mut weights): (Vec<_>, Vec<_>) = placed.into_iter().flatten().unzip();
        let mean = mean_of(&weights, |weight| weight) as f32;
        weights.iter_mut().for_each(|weight| *weight /= mean);
        let counts = weighted_counts(&positions, &weights, self.frame.grid);
        (
            counts,
            positions.len(),
            LeftOut {
                redshift,
                footprint,
                outside_box,
            },
        )
    }

    /// What [`Self::assign`] gives on average: the selection under each grid point's tent, by the midpoint rule.
    pub fn expected_counts(&self) -> Vec<f32> {
        let (grid, to_sky) = (self.frame.grid, self.frame.matrix().transpose());
        let points = (512 / grid).clamp(2, 6);
        let shares: Vec<f32> = (0..points)
            .map(|point| (point as f32 + 0.5) / points as f32)
            .collect();
        let volume = (self.frame.cell_size() / points as f64).powi(3) as f32;
        let along =
            || (0..grid - 1).flat_map(|cell| shares.iter().map(move |&share| (cell, share)));
        let at = |(cell, share): (usize, f32)| cell as f64 + f64::from(share);
        // The slab between two planes of grid points adds to both.
        let slab = |x: usize| {
            let mut planes = [(); 2].map(|()| vec![0.0; grid * grid]);
            for (&share_x, (y, share_y)) in shares
                .iter()
                .flat_map(|share| along().map(move |y| (share, y)))
            {
                let mut row = vec![0.0; grid];
                for (z, share_z) in along() {
                    let count = volume
                        * self.density_at(
                            [(x, share_x), (y, share_y), (z, share_z)].map(at),
                            &to_sky,
                        );
                    row[z] += (1.0 - share_z) * count;
                    row[z + 1] += share_z * count;
                }
                for (plane, weight_x) in planes.iter_mut().zip([1.0 - share_x, share_x]) {
                    for (sums, weight_y) in plane[y * grid..]
                        .chunks_mut(grid)
                        .zip([1.0 - share_y, share_y])
                    {
                        sums.iter_mut()
                            .zip(&row)
                            .for_each(|(sum, count)| *sum += weight_x * weight_y * count);
                    }
                }
            }
            planes
        };
        let slabs: Vec<_> = (0..grid - 1).into_par_iter().map(slab).collect();
        tabulate(grid, |cell| {
            let (x, within) = (cell / grid / grid, cell % (grid * grid));
            let from = |slab: usize, side: usize| {
                slabs.get(slab).map_or(0.0, |planes| planes[side][within])
            };
            from(x, 0) + from(x.wrapping_sub(1), 1)
        })
    }

    /// In (h/Mpc)³, at a place in cells.
    fn density_at(&self, place: [f64; 3], to_sky: &Rotation) -> f32 {
        let offset = self.frame.offset(place);
        let distance = offset.norm().max(1e-9);
        self.selection.at(distance).map_or(0.0, |density| {
            density * self.footprint.at(to_sky * offset / distance)
        })
    }

    /// In the whole footprint, which a given box may cut.
    pub fn expected_galaxies(&self) -> f64 {
        self.selection.galaxies_per_steradian() * self.footprint.solid_angle()
    }
}
