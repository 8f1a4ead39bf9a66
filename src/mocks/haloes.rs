//! Abundance matching: the n-th most massive (sub)halo has the n-th brightest galaxy, give or take
//! a scatter.

use rayon::prelude::*;

use super::galaxies::Telescope;
use super::light_cone::LightCone;
use super::{GROUP_SIZE, LuminosityFunction, MockGalaxy};
use crate::gravity::PhaseSpace;
use crate::grid::BoxSize;
use crate::runtime::random::{Stream, normal_values};

const MAGNITUDES_PER_DEX: f64 = 2.5;

/// A box's haloes, each with one galaxy, in order from the brightest.
pub struct Haloes {
    positions: Vec<[f32; 3]>,
    velocities: Vec<[f32; 3]>,
    /// The absolute magnitude of each halo's galaxy.
    magnitudes: Vec<f32>,
    /// The volume of the box, in (Mpc/h)³.
    volume: f64,
}

/// A halo's number in its catalogue, and its galaxy's absolute magnitude.
struct Match {
    halo: usize,
    magnitude: f32,
}

impl Haloes {
    /// Gives each halo a galaxy. Only the order of the `masses` matters, and `scatter` is the σ of
    /// log₁₀ L at a given mass.
    pub fn new(
        haloes: PhaseSpace,
        masses: &[f32],
        box_size: BoxSize,
        luminosities: &LuminosityFunction,
        scatter: f64,
        stream: Stream,
    ) -> Self {
        let volume = box_size.mpc_per_h().powi(3);
        let noise = normal_values(stream, masses.len());
        let mut heaviest_first: Vec<usize> = (0..masses.len()).collect();
        heaviest_first.par_sort_by(|&a, &b| masses[b].total_cmp(&masses[a]));

        let match_galaxy = |(order, halo): (usize, usize)| {
            let matched = luminosities.magnitude(rank(order, volume));
            let brightening = MAGNITUDES_PER_DEX * scatter * f64::from(noise[order]);
            let magnitude = (matched - brightening) as f32;
            Match { halo, magnitude }
        };
        let ordered = heaviest_first.into_par_iter().enumerate();
        let mut matches: Vec<Match> = ordered.map(match_galaxy).collect();
        matches.par_sort_by(|a, b| a.magnitude.total_cmp(&b.magnitude));

        let brightest_first =
            |vectors: Vec<[f32; 3]>| matches.iter().map(|own| vectors[own.halo]).collect();
        Self {
            positions: brightest_first(haloes.positions),
            velocities: brightest_first(haloes.velocities),
            magnitudes: matches.iter().map(|own| own.magnitude).collect(),
            volume,
        }
    }

    /// Returns the haloes' number density, in (h/Mpc)³.
    pub fn density(&self) -> f64 {
        self.magnitudes.len() as f64 / self.volume
    }

    /// Returns the density of galaxies brighter than an absolute magnitude, in (h/Mpc)³.
    pub(super) fn brighter_than(&self, magnitude: f64) -> f64 {
        let count = self
            .magnitudes
            .partition_point(|&own| f64::from(own) < magnitude);
        count as f64 / self.volume
    }

    /// Returns the haloes' galaxies that the survey sees.
    pub(super) fn observe(
        &self,
        cone: &LightCone,
        telescope: &Telescope,
        stream: Stream,
    ) -> Vec<MockGalaxy> {
        // The particles of an epoch take the streams after 0.
        let stream = stream.at(0);
        (0..self.magnitudes.len())
            .into_par_iter()
            .step_by(GROUP_SIZE)
            .flat_map_iter(|first| {
                self.observe_group(first, cone, telescope, stream.at(first as u64))
            })
            .collect()
    }

    fn observe_group(
        &self,
        first: usize,
        cone: &LightCone,
        telescope: &Telescope,
        stream: Stream,
    ) -> Vec<MockGalaxy> {
        let end = self.magnitudes.len().min(first + GROUP_SIZE);
        let mut rng = stream.rng();
        let mut seen = Vec::new();
        for halo in first..end {
            let rank = rank(halo, self.volume);
            let magnitude = || self.magnitudes[halo].into();
            cone.for_each_image(self.positions[halo], self.velocities[halo], |image| {
                seen.extend(telescope.observe(image, rank, magnitude, &mut rng));
            });
        }
        seen
    }
}

/// Returns the density in (h/Mpc)³ of the objects that come before the one at `order` in a box.
fn rank(order: usize, volume: f64) -> f64 {
    (order as f64 + 0.5) / volume
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::mean_and_variance;
    use crate::mocks::Schechter;

    /// For α = 0, the galaxy that has a density n of brighter ones has L/L* = −ln(n/φ*).
    #[test]
    fn luminosity_follows_mass_with_the_stated_scatter() {
        let count = 10_000;
        let scatter = 0.15;
        let box_size = BoxSize::new(100.0).unwrap();
        let schechter = Schechter {
            phi_star: 0.02,
            m_star: -20.0,
            alpha: 0.0,
        };
        // A halo's x is its mass, so that the mass is still known after sorting.
        let masses: Vec<f32> = (1..=count).map(|mass| mass as f32).collect();
        let catalogue = PhaseSpace {
            positions: masses.iter().map(|&mass| [mass, 0.0, 0.0]).collect(),
            velocities: vec![[0.0; 3]; count],
        };

        let luminosities = LuminosityFunction::new(schechter);
        let stream = Stream::new(0);
        let haloes = Haloes::new(catalogue, &masses, box_size, &luminosities, scatter, stream);

        let mut residuals = Vec::new();
        for (position, &magnitude) in haloes.positions.iter().zip(&haloes.magnitudes) {
            let heavier = count as f64 + 0.5 - f64::from(position[0]);
            let density = heavier / box_size.mpc_per_h().powi(3);
            let matched_luminosity = -(density / schechter.phi_star).ln();
            let log_luminosity = 0.4 * (schechter.m_star - f64::from(magnitude));
            residuals.push((log_luminosity - matched_luminosity.log10()) as f32);
        }
        let (mean, variance) = mean_and_variance(&residuals);
        assert!(mean.abs() < 0.005, "mean {mean}");
        assert!(
            (variance.sqrt() - scatter).abs() < 0.004,
            "variance {variance}"
        );
    }
}
