//! Finds the points near a direction.

use std::ops::Range;

use rayon::prelude::*;

use super::{Healpix, Vector};

const MAX_NSIDE: usize = 1024;
/// An angle just over π, so that a disc of this radius holds the whole sky.
const WHOLE_SKY_RADIUS: f64 = 3.15;

/// Unit vectors sorted into HEALPix pixels, with about one in each.
pub struct SkyIndex<'a> {
    points: &'a [Vector],
    grid: Healpix,
    /// An entry for each point, in the order of their pixels.
    entries: Vec<Entry>,
    /// Where each pixel's entries start, and last of all their total.
    starts: Vec<u32>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    pixel: u32,
    /// The point's place in the caller's list.
    number: u32,
}

impl<'a> SkyIndex<'a> {
    pub fn new(points: &'a [Vector]) -> Self {
        let nside = (points.len() / 12).isqrt().clamp(1, MAX_NSIDE);
        let grid = Healpix { nside };

        let mut entries: Vec<_> = points
            .par_iter()
            .enumerate()
            .map(|(number, &point)| Entry {
                pixel: grid.pixel(point) as u32,
                number: number as u32,
            })
            .collect();
        entries.par_sort_unstable();

        let mut starts = vec![0; grid.pixels() + 1];
        for entry in &entries {
            starts[entry.pixel as usize + 1] += 1;
        }
        for pixel in 1..starts.len() {
            starts[pixel] += starts[pixel - 1];
        }
        Self {
            points,
            grid,
            entries,
            starts,
        }
    }

    /// Lists the numbers of the points within `radius` radians.
    pub fn within(&self, centre: Vector, radius: f64) -> impl Iterator<Item = usize> {
        let min_cosine = radius.min(WHOLE_SKY_RADIUS).cos();
        self.grid
            .disc(centre, radius + self.grid.pixel_reach())
            .flat_map(|pixels| self.entries_in(pixels))
            .map(|entry| entry.number as usize)
            .filter(move |&number| self.points[number].dot(&centre) >= min_cosine)
    }

    /// Finds the number of the nearest point, by searching ever larger discs.
    pub fn nearest(&self, centre: Vector) -> Option<usize> {
        // This many take half a pixel of the finest grid past the whole sky.
        const DOUBLINGS: usize = 16;

        let cosine = |number: usize| self.points[number].dot(&centre);
        let mut radius = self.grid.pixel_reach() / 2.0;
        for _ in 0..DOUBLINGS {
            let candidates = self.within(centre, radius);
            if let Some(nearest) = candidates.max_by(|&a, &b| cosine(a).total_cmp(&cosine(b))) {
                return Some(nearest);
            }
            radius *= 2.0;
        }
        None
    }

    fn entries_in(&self, pixels: Range<usize>) -> &[Entry] {
        let start = self.starts[pixels.start] as usize;
        let end = self.starts[pixels.end] as usize;
        &self.entries[start..end]
    }
}
