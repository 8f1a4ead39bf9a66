//! Finds the points near a direction.

use rayon::prelude::*;

use super::{Healpix, Vector};

pub struct SkyIndex<'a> {
    points: &'a [Vector],
    grid: Healpix,
    /// Each point's pixel and number, in order.
    sorted: Vec<(u32, u32)>,
    /// Where each pixel's points start there.
    starts: Vec<u32>,
}

impl<'a> SkyIndex<'a> {
    pub fn new(points: &'a [Vector]) -> Self {
        let grid = Healpix {
            nside: (points.len() / 12).isqrt().clamp(1, 1024),
        };
        let place = |(number, &point): (usize, &Vector)| (grid.pixel(point) as u32, number as u32);
        let mut sorted: Vec<_> = points.par_iter().enumerate().map(place).collect();
        sorted.par_sort_unstable();
        let mut starts = vec![0; grid.pixels() + 1];
        sorted
            .iter()
            .for_each(|&(pixel, _)| starts[pixel as usize + 1] += 1);
        (1..starts.len()).for_each(|pixel| starts[pixel] += starts[pixel - 1]);
        Self {
            points,
            grid,
            sorted,
            starts,
        }
    }

    /// The numbers of the points within `radius` radians.
    pub fn within(&self, centre: Vector, radius: f64) -> impl Iterator<Item = usize> {
        let (runs, cosine) = (
            self.grid.disc(centre, radius + self.grid.pixel_reach()),
            radius.min(3.15).cos(),
        );
        let near = runs.flat_map(|run| {
            &self.sorted[self.starts[run.start] as usize..self.starts[run.end] as usize]
        });
        near.map(|&(_, number)| number as usize)
            .filter(move |&number| self.points[number].dot(&centre) >= cosine)
    }

    pub fn nearest(&self, centre: Vector) -> Option<usize> {
        let closeness = |number: &usize| self.points[*number].dot(&centre);
        let mut radii = (0..16).map(|doublings| self.grid.pixel_reach() * 2f64.powi(doublings - 1));
        radii.find_map(|radius| {
            self.within(centre, radius)
                .max_by(|a, b| closeness(a).total_cmp(&closeness(b)))
        })
    }
}
