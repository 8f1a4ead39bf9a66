//! Compares a survey's counts with its selection, region by region and shell by shell.

use rayon::prelude::*;

use super::{Observed, shell_index};
use crate::sky::Healpix;

/// The smallest regions of the sky in which counts are compared with what is expected.
const REGIONS: Healpix = Healpix { nside: 8 };
/// The regions are also joined in these numbers. In nested order, four pixels in a row make one
/// of twice the width.
const JOINED_REGIONS: [usize; 4] = [1, 4, 16, 64];
/// The shells of depth in which counts are compared with what is expected.
const SHELLS: usize = 8;

impl Observed {
    /// Adds up the counted and the expected galaxies in each part of the survey.
    pub fn census(&self) -> Census {
        let frame = &self.survey.frame;
        let plane = frame.grid * frame.grid;
        let of_plane = |x: usize| {
            let mut census = Census::empty();
            for cell in (x * plane..(x + 1) * plane).filter(|&cell| self.mask[cell] > 0.0) {
                let (direction, distance) = frame.line_of_sight(cell);
                let tally = Tally {
                    counted: self.counts[cell].into(),
                    expected: self.expected[cell].into(),
                };
                let region = REGIONS.nested_pixel(direction.map(f64::from).into());
                census.regions[region].add(tally);
                census.shells[shell_index(distance, self.survey.selection.reach, SHELLS)]
                    .add(tally);
            }
            census
        };

        // The planes are added in order, so that the sums do not depend on the threads.
        let planes: Vec<Census> = (0..frame.grid).into_par_iter().map(of_plane).collect();
        let mut whole = Census::empty();
        for plane in planes {
            let sums = whole.regions.iter_mut().chain(&mut whole.shells);
            for (sum, own) in sums.zip(plane.regions.into_iter().chain(plane.shells)) {
                sum.add(own);
            }
        }
        whole
    }
}

/// A survey's galaxies, by regions of the sky and by shells of depth.
pub struct Census {
    regions: Vec<Tally>,
    shells: [Tally; SHELLS],
}

impl Census {
    fn empty() -> Self {
        Self {
            regions: vec![Tally::default(); REGIONS.pixels()],
            shells: [Tally::default(); SHELLS],
        }
    }

    /// Measures how much of the survey has counts that do not suit its selection.
    ///
    /// The survey is divided into regions of the sky of several sizes, and into shells of depth.
    /// Each division has some share of the expected galaxies in parts whose ratio of counted to
    /// expected galaxies `is_odd`, and the largest such share is returned. Parts that expect fewer
    /// than `least_expected` are not judged.
    pub fn share_where(&self, least_expected: f64, is_odd: impl Fn(f64) -> bool) -> f64 {
        let total = Tally::sum(&self.shells).expected;
        let odd_share = |parts: &[Tally], joined: usize| {
            let odd = parts
                .chunks(joined)
                .map(Tally::sum)
                .filter(|part| part.expected >= least_expected)
                .filter(|part| is_odd(part.counted / part.expected));
            odd.map(|part| part.expected).sum::<f64>() / total
        };

        let mut largest = f64::max(0.0, odd_share(&self.shells, 1));
        for joined in JOINED_REGIONS {
            largest = largest.max(odd_share(&self.regions, joined));
        }
        largest
    }
}

/// The galaxies in a part of the survey.
#[derive(Clone, Copy, Default)]
struct Tally {
    counted: f64,
    expected: f64,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.counted += other.counted;
        self.expected += other.expected;
    }

    fn sum(parts: &[Self]) -> Self {
        let mut total = Self::default();
        for &part in parts {
            total.add(part);
        }
        total
    }
}
