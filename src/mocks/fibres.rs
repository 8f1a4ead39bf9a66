//! Fibre assignment, after the DarkAI paper's Appendix A.
//!
//! Each tile has a lattice of fibres, and each fibre takes one galaxy of those in its own square that are not yet
//! observed. So galaxies are lost where they crowd, and where few tiles overlap.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::MockGalaxy;
use crate::observe::survey::TILE_RADIUS;
use crate::runtime::random::Stream;
use crate::sky::{SkyIndex, Vector, random_rotation};

const PASSES: u64 = 4;
/// As in a pass of DESI's over the whole sky, which leaves small gaps and overlaps.
const TILES_IN_A_PASS: usize = 5762;
/// Across a tile.
const MAX_FIBRES: f32 = 1000.0;

pub struct Fibres {
    tiles: Vec<Vector>,
    /// The share of galaxies to observe, which sets the fibres' spacing.
    completeness: f64,
    /// Whether a lost galaxy's weight goes to the nearest observed one.
    corrects: bool,
}

impl Fibres {
    /// Without `tiles`, the sky is covered four times.
    pub fn new(tiles: Option<Vec<Vector>>, completeness: f64, corrects: bool) -> Self {
        let spiral = |tile: usize| {
            let z = 1.0 - (2 * tile + 1) as f64 / TILES_IN_A_PASS as f64;
            let (sin, cos) = (PI * (3.0 - 5f64.sqrt()) * tile as f64).sin_cos();
            Vector::new(cos * (1.0 - z * z).sqrt(), sin * (1.0 - z * z).sqrt(), z)
        };
        let pass = |pass: u64| {
            let rotation = random_rotation(Stream::new(pass));
            (0..TILES_IN_A_PASS).map(move |tile| rotation * spiral(tile))
        };
        Self {
            tiles: tiles.unwrap_or_else(|| (0..PASSES).flat_map(pass).collect()),
            completeness,
            corrects,
        }
    }

    pub(super) fn assign(&self, galaxies: &mut Vec<MockGalaxy>, stream: Stream) -> Result<()> {
        let directions: Vec<Vector> = galaxies
            .par_iter()
            .map(|galaxy| galaxy.seen.direction())
            .collect();
        let index = SkyIndex::new(&directions);
        // Each tile's galaxies, with their places from 0 to 1 across it, in order of priority.
        let targets = |(number, &tile): (usize, &Vector)| {
            let east = tile
                .cross(&Vector::z())
                .try_normalize(1e-9)
                .unwrap_or(Vector::x());
            let across = |galaxy: usize| {
                [east, tile.cross(&east)]
                    .map(|axis| (0.5 + axis.dot(&directions[galaxy]) / TILE_RADIUS / 2.0) as f32)
            };
            let mut targets: Vec<_> = index
                .within(tile, TILE_RADIUS)
                .map(|galaxy| (galaxy as u32, across(galaxy)))
                .collect();
            targets.shuffle(&mut stream.at(number as u64).rng());
            targets
        };
        let tiles: Vec<_> = self.tiles.par_iter().enumerate().map(targets).collect();
        let observe = |fibres: f32| {
            let (mut is_seen, side) = (vec![false; galaxies.len()], fibres as usize + 1);
            let mut last_used = vec![0; side * side];
            for (tile, targets) in (1..).zip(&tiles) {
                for &(galaxy, [u, v]) in targets {
                    let fibre =
                        &mut last_used[(u * fibres) as usize * side + (v * fibres) as usize];
                    if *fibre != tile && !is_seen[galaxy as usize] {
                        (*fibre, is_seen[galaxy as usize]) = (tile, true);
                    }
                }
            }
            is_seen
        };
        let share = |is_seen: &[bool]| {
            is_seen.iter().filter(|&&seen| seen).count() as f64 / is_seen.len() as f64
        };
        let halve = |[low, high]: [f32; 2], _| match (low * high).sqrt() {
            middle if share(&observe(middle)) < self.completeness => [middle, high],
            middle => [low, middle],
        };
        let is_seen = observe((0..11).fold([1.0, MAX_FIBRES], halve)[1]);
        ensure!(
            (share(&is_seen) - self.completeness).abs() < 0.02,
            "these tiles cannot give a completeness of {}; the nearest is {:.2}",
            self.completeness,
            share(&is_seen)
        );

        let (seen, lost): (Vec<_>, Vec<_>) =
            (0..galaxies.len()).partition(|&galaxy| is_seen[galaxy]);
        *galaxies = seen.iter().map(|&galaxy| galaxies[galaxy]).collect();
        if self.corrects {
            let observed: Vec<Vector> = seen.iter().map(|&galaxy| directions[galaxy]).collect();
            let index = SkyIndex::new(&observed);
            let heirs: Vec<usize> = lost
                .par_iter()
                .filter_map(|&galaxy| index.nearest(directions[galaxy]))
                .collect();
            heirs
                .into_iter()
                .for_each(|heir| galaxies[heir].seen.weight += 1.0);
        }
        Ok(())
    }
}
