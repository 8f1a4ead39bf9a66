//! Galaxies for a simulation that resolves no haloes.
//!
//! A particle hosts a Poisson number of them, with a mean in proportion to (1 + δ)^α of its cell. Their bias is the
//! mean large-scale δ where they are, over its mean where the particles are, and α is solved to give the one wanted.

use anyhow::{Result, ensure};
use rand::RngExt;
use rand_distr::{Poisson, StandardNormal};

use super::cone::{Cone, FARTHEST_SHIFT, Image};
use super::{MockGalaxy, Particles};
use crate::grid::{Assignment, BoxSize, Scheme, SplineMesh, tabulate};
use crate::kernels::fft::{Complex32, Fft3, norm_squared};
use crate::observe::survey::CountBin;
use crate::sky::Vector;

/// Levels of ln(1 + δ), which start here and take these steps.
const LEVELS: usize = 256;
const LOWEST_LOG: f64 = -4.0;
const LOG_STEP: f64 = 0.05;
const SHELLS: usize = 256;
const MAX_MESH: usize = 512;
/// The bias is that of the modes below this wavenumber, in h/Mpc, or in a small box of the first few.
const LARGE_SCALES: f64 = 0.05;
/// In (M☉/h)/(Mpc/h)³.
const CRITICAL_DENSITY: f64 = 2.775e11;
/// Along one axis, in km/s, in a halo of 10¹⁵ M☉/h. It goes as the cube root of the mass.
const CLUSTER_DISPERSION: f64 = 1080.0;

pub struct BiasModel {
    /// Where the bins give none.
    pub bias: f64,
    pub bins: Vec<CountBin>,
    /// The share of galaxies that have virial motions.
    pub satellites: f64,
    /// The least σ of those along an axis, in km/s. It is more in a cell that holds a massive halo's worth of excess.
    pub dispersion: f64,
}

pub(super) struct Hosts<'a> {
    model: &'a BiasModel,
    cone: &'a Cone<'a>,
    mesh: Mesh,
    levels: Vec<u8>,
    /// Through `depth`, which is the survey's and what can shift into it.
    shells: Vec<Shell>,
    depth: [f64; 2],
    /// By level: σ of a galaxy's distance from its particle in Mpc/h, and of a satellite's velocity in km/s.
    spreads: Vec<[f64; 2]>,
}

struct Shell {
    /// The most galaxies that the survey may want from here, in (h/Mpc)³.
    density: f64,
    /// By level, the number that a particle hosts at that density.
    numbers: Vec<Option<Poisson<f32>>>,
}

#[derive(Clone, Copy)]
struct Mesh {
    side: usize,
    cells_per_length: f32,
}

impl Mesh {
    fn nearest(self, position: [f32; 3]) -> usize {
        let index = |x: f32| {
            Some((x * self.cells_per_length + 0.5) as usize)
                .filter(|&i| i < self.side)
                .unwrap_or(0)
        };
        position
            .into_iter()
            .fold(0, |cell, x| cell * self.side + index(x))
    }
}

fn density_of(level: usize) -> f64 {
    (LOWEST_LOG + LOG_STEP * level as f64).exp()
}

impl BiasModel {
    fn at(&self, redshift: f64) -> f64 {
        let bin = self
            .bins
            .iter()
            .find(|bin| redshift < bin.redshifts[1])
            .or(self.bins.last());
        bin.and_then(|bin| bin.bias).unwrap_or(self.bias)
    }

    pub(super) fn calibrate<'a>(
        &'a self,
        particles: &dyn Particles,
        box_size: BoxSize,
        cone: &'a Cone,
    ) -> Result<Hosts<'a>> {
        let (side, length) = (
            ((particles.count() as f64).cbrt().round() as usize).clamp(4, MAX_MESH),
            box_size.mpc_per_h(),
        );
        let mesh = Mesh {
            side,
            cells_per_length: (side as f64 / length) as f32,
        };
        let mut assignment = Assignment::new(side, Scheme::Tsc, length, particles.count());
        particles.visit(&mut |positions, _| assignment.add(positions, None))?;
        let (delta, fft) = (assignment.into_overdensity(), Fft3::new(side));
        let levels = tabulate(side, |cell| {
            ((delta[cell].ln_1p() - LOWEST_LOG as f32) / LOG_STEP as f32).round() as u8
        });
        let limit = (LARGE_SCALES / box_size.k_fundamental())
            .min(side as f64 / 8.0)
            .max(4.0)
            .powi(2) as usize;
        let low_pass = |n, mode| {
            if norm_squared(n) <= limit {
                mode
            } else {
                Complex32::ZERO
            }
        };
        let large =
            SplineMesh::<1, 2>::smoothing(side, [fft.filtered(&fft.forward(&delta), low_pass)]);
        // By level: the particles, and the sum of their large-scale δ.
        let mut tally = [[0.0; 2]; LEVELS];
        particles.visit(&mut |positions, _| {
            let in_cells = |position: &[f32; 3]| {
                position.map(|x| (x * mesh.cells_per_length).min(side as f32))
            };
            for (&position, [large]) in positions
                .iter()
                .zip(large.read(&Vec::from_iter(positions.iter().map(in_cells))))
            {
                let [count, sum] = &mut tally[usize::from(levels[mesh.nearest(position)])];
                (*count, *sum) = (*count + 1.0, *sum + f64::from(large));
            }
        })?;
        let weighted = |alpha: f64, term: usize| {
            (0..LEVELS)
                .map(|i| density_of(i).powf(alpha) * tally[i][term])
                .sum::<f64>()
        };
        let bias_at = |alpha: f64| {
            weighted(alpha, 1) / weighted(alpha, 0) / (weighted(0.0, 1) / weighted(0.0, 0))
        };

        let (selection, volume) = (&cone.recipe.survey.selection, length.powi(3));
        let depth @ [near, far] = [
            (selection.reach[0] - FARTHEST_SHIFT).max(0.0),
            selection.reach[1] + FARTHEST_SHIFT,
        ];
        let shell = |index: usize| {
            let thickness = (far - near) / SHELLS as f64;
            let (distance, around) = (
                near + thickness * (index as f64 + 0.5),
                FARTHEST_SHIFT + thickness,
            );
            let mut density = selection.most_within(distance - around..distance + around);
            if let Some(limit) = cone.recipe.flux_limit {
                let nearest = (distance - thickness - length / side as f64).max(1e-3);
                density = cone.recipe.luminosities.brighter_than(
                    limit - super::luminosity::dimming(nearest, cone.redshift(nearest)),
                );
            }
            // Galaxies and matter drift alike, so b − 1 falls as 1/D.
            let wanted = self
                .at(cone.redshift(distance.clamp(selection.reach[0], selection.reach[1] - 1e-6)));
            let bias = 1.0 + (wanted - 1.0) * cone.growth(distance);
            let halve = |[low, high]: [f64; 2], _| match (low + high) / 2.0 {
                middle if bias_at(middle) < bias => [middle, high],
                middle => [low, middle],
            };
            let [alpha, _] = (0..16).fold([-1.0, 3.0], halve);
            ensure!(
                (bias_at(alpha) / bias - 1.0).abs() < 0.01,
                "no power of the density gives a bias of {wanted}; use more particles, or haloes"
            );
            let scale = density * volume / weighted(alpha, 0);
            let numbers = (0..LEVELS)
                .map(|level| Poisson::new((scale * density_of(level).powf(alpha)) as f32).ok())
                .collect();
            Ok(Shell { density, numbers })
        };
        let cell = length / side as f64;
        let spread = |level: usize| {
            let excess = (density_of(level) - 1.0)
                * cone.recipe.survey.cosmology.omega_m
                * CRITICAL_DENSITY
                * cell.powi(3);
            let virial = if self.dispersion > 0.0 {
                CLUSTER_DISPERSION * (excess / 1e15).cbrt()
            } else {
                0.0
            };
            [
                0.25 * cell / density_of(level).max(1.0).cbrt(),
                self.dispersion.max(virial),
            ]
        };
        let (shells, spreads) = (
            (0..SHELLS).map(shell).collect::<Result<_>>()?,
            (0..LEVELS).map(spread).collect(),
        );
        Ok(Hosts {
            model: self,
            cone,
            mesh,
            levels,
            shells,
            depth,
            spreads,
        })
    }
}

impl Hosts<'_> {
    /// Adds the galaxies that are seen of one image of the particle at `position`.
    pub fn populate(
        &self,
        position: [f32; 3],
        image: Image,
        rng: &mut impl RngExt,
        seen: &mut Vec<MockGalaxy>,
    ) {
        let (distance, [near, far]) = (image.offset.norm(), self.depth);
        if !(near..far).contains(&distance) {
            return;
        }
        let level = usize::from(self.levels[self.mesh.nearest(position)]);
        let shell = &self.shells
            [(((distance - near) / (far - near) * SHELLS as f64) as usize).min(SHELLS - 1)];
        let [length, speed] = self.spreads[level];
        for _ in 0..shell.numbers[level].map_or(0, |number| rng.sample(number) as usize) {
            let speed = if rng.random_bool(self.model.satellites) {
                speed
            } else {
                0.0
            };
            // Only the motion along the line of sight can be seen.
            let velocity = image.velocity
                + image.offset * (speed * rng.sample::<f64, _>(StandardNormal) / distance);
            let offset = image.offset
                + Vector::from_fn(|_, _| length * rng.sample::<f64, _>(StandardNormal));
            let rank = shell.density * rng.random::<f64>();
            let magnitude = || self.cone.recipe.luminosities.magnitude(rank);
            seen.extend(
                self.cone
                    .observe(Image { offset, velocity }, rank, magnitude, rng),
            );
        }
    }
}
