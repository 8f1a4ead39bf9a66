//! Fibre assignment, after the DarkAI paper's Appendix A.
//!
//! Each tile has a lattice of fibres, and each fibre takes one galaxy of those in its own square
//! that are not yet observed. So galaxies are lost where they crowd, and where few tiles overlap.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::MockGalaxy;
use crate::observe::survey::TILE_RADIUS;
use crate::runtime::random::Stream;
use crate::sky::{SkyIndex, Vector, random_rotation};

const PASSES: u64 = 4;
/// This is as in a pass of DESI's over the whole sky, which leaves small gaps and overlaps.
const TILES_IN_A_PASS: usize = 5762;
const MAX_FIBRES_ACROSS: f32 = 1000.0;
const BISECTIONS: usize = 11;
/// The share of galaxies that is observed may miss the one that is wanted by this much.
const COMPLETENESS_TOLERANCE: f64 = 0.02;

/// A spectrograph's tiles, and how many galaxies its fibres reach.
pub struct Fibres {
    /// The centre of each tile.
    tiles: Vec<Vector>,
    /// The share of galaxies to observe, which sets the fibres' spacing.
    completeness: f64,
    /// Whether a lost galaxy's weight goes to the nearest observed one.
    upweights_neighbours: bool,
}

/// A galaxy in a tile's field of view.
#[derive(Clone, Copy)]
struct Target {
    galaxy: u32,
    /// The galaxy's position along each of the tile's two axes, from 0 to 1.
    position: [f32; 2],
}

impl Fibres {
    /// Sets up fibres on these `tiles`, or else on tiles that cover the sky four times.
    pub fn new(tiles: Option<Vec<Vector>>, completeness: f64, upweights_neighbours: bool) -> Self {
        Self {
            tiles: tiles.unwrap_or_else(whole_sky_tiles),
            completeness,
            upweights_neighbours,
        }
    }

    /// Removes the galaxies that get no fibre.
    pub(super) fn assign(&self, galaxies: &mut Vec<MockGalaxy>, stream: Stream) -> Result<()> {
        let directions: Vec<Vector> = galaxies
            .par_iter()
            .map(|galaxy| galaxy.seen.direction())
            .collect();
        let targets = self.targets_by_tile(&directions, stream);

        let fibres_across = self.fibres_needed(&targets, galaxies.len());
        let is_observed = observe(&targets, galaxies.len(), fibres_across);
        let completeness = share_observed(&is_observed);
        ensure!(
            (completeness - self.completeness).abs() < COMPLETENESS_TOLERANCE,
            "these tiles cannot give a completeness of {}; the nearest is {completeness:.2}",
            self.completeness,
        );

        let (observed, lost): (Vec<usize>, Vec<usize>) =
            (0..galaxies.len()).partition(|&galaxy| is_observed[galaxy]);
        *galaxies = observed.iter().map(|&galaxy| galaxies[galaxy]).collect();
        if self.upweights_neighbours {
            for neighbour in nearest_observed(&directions, &observed, &lost) {
                galaxies[neighbour].seen.weight += 1.0;
            }
        }
        Ok(())
    }

    /// Lists each tile's targets, in a random order of priority.
    fn targets_by_tile(&self, directions: &[Vector], stream: Stream) -> Vec<Vec<Target>> {
        let index = SkyIndex::new(directions);
        let tiles = self.tiles.par_iter().enumerate();
        tiles
            .map(|(tile, &centre)| {
                let mut targets = targets_round(centre, &index, directions);
                targets.shuffle(&mut stream.at(tile as u64).rng());
                targets
            })
            .collect()
    }

    /// Finds how many fibres across a tile give the completeness, by bisecting their logarithm.
    fn fibres_needed(&self, targets: &[Vec<Target>], galaxies: usize) -> f32 {
        let mut too_few = 1.0_f32;
        let mut enough = MAX_FIBRES_ACROSS;
        for _ in 0..BISECTIONS {
            let middle = (too_few * enough).sqrt();
            if share_observed(&observe(targets, galaxies, middle)) < self.completeness {
                too_few = middle;
            } else {
                enough = middle;
            }
        }
        enough
    }
}

/// Covers the sky in several passes, each of which is a Fibonacci spiral with its own axis.
fn whole_sky_tiles() -> Vec<Vector> {
    let golden_angle = PI * (3.0 - 5f64.sqrt());
    let mut tiles = Vec::new();
    for pass in 0..PASSES {
        let rotation = random_rotation(Stream::new(pass));
        for tile in 0..TILES_IN_A_PASS {
            let z = 1.0 - (2 * tile + 1) as f64 / TILES_IN_A_PASS as f64;
            let radius = (1.0 - z * z).sqrt();
            let (sin, cos) = (golden_angle * tile as f64).sin_cos();
            tiles.push(rotation * Vector::new(cos * radius, sin * radius, z));
        }
    }
    tiles
}

/// Lists the galaxies in the tile with this centre. `index` is that of their `directions`.
fn targets_round(centre: Vector, index: &SkyIndex, directions: &[Vector]) -> Vec<Target> {
    // At a pole, any axis will do.
    let first_axis = centre
        .cross(&Vector::z())
        .try_normalize(1e-9)
        .unwrap_or(Vector::x());
    let axes = [first_axis, centre.cross(&first_axis)];

    let target = |galaxy: usize| Target {
        galaxy: galaxy as u32,
        position: axes.map(|axis| (0.5 + axis.dot(&directions[galaxy]) / TILE_RADIUS / 2.0) as f32),
    };
    index.within(centre, TILE_RADIUS).map(target).collect()
}

/// Observes the tiles in turn, and says for each galaxy whether it got a fibre.
fn observe(targets_by_tile: &[Vec<Target>], galaxies: usize, fibres_across: f32) -> Vec<bool> {
    let side = fibres_across as usize + 1;
    let mut is_observed = vec![false; galaxies];
    // Remembering the tile that last used a fibre saves freeing them all. Tiles count from 1.
    let mut last_tile = vec![0_u32; side * side];

    for (tile, targets) in (1..).zip(targets_by_tile) {
        for target in targets {
            let [row, column] = target.position.map(|x| (x * fibres_across) as usize);
            let fibre = row * side + column;
            let galaxy = target.galaxy as usize;
            if last_tile[fibre] != tile && !is_observed[galaxy] {
                last_tile[fibre] = tile;
                is_observed[galaxy] = true;
            }
        }
    }
    is_observed
}

fn share_observed(is_observed: &[bool]) -> f64 {
    let observed = is_observed.iter().filter(|&&is_observed| is_observed);
    observed.count() as f64 / is_observed.len() as f64
}

/// For each `lost` galaxy, returns the position in `observed` of the nearest one on the sky.
fn nearest_observed(directions: &[Vector], observed: &[usize], lost: &[usize]) -> Vec<usize> {
    let observed: Vec<Vector> = observed.iter().map(|&galaxy| directions[galaxy]).collect();
    let index = SkyIndex::new(&observed);
    lost.par_iter()
        .filter_map(|&galaxy| index.nearest(directions[galaxy]))
        .collect()
}
