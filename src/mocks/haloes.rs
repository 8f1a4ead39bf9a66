//! Abundance matching: the n-th most massive (sub)halo has the n-th brightest galaxy, give or take a scatter.

use rayon::prelude::*;

use super::cone::Cone;
use super::{GROUP, LuminosityFunction, MockGalaxy};
use crate::gravity::PhaseSpace;
use crate::grid::BoxSize;
use crate::runtime::random::{Stream, normal_values};

/// Brightest first.
pub struct Haloes {
    positions: Vec<[f32; 3]>,
    velocities: Vec<[f32; 3]>,
    magnitudes: Vec<f32>,
    /// Of the box, in (Mpc/h)³.
    volume: f64,
}

impl Haloes {
    /// Only the order of the `masses` matters. The `scatter` is σ of log₁₀ L.
    pub fn new(
        (haloes, masses): (PhaseSpace, Vec<f32>),
        box_size: BoxSize,
        luminosities: &LuminosityFunction,
        scatter: f64,
        stream: Stream,
    ) -> Self {
        let (volume, noise) = (
            box_size.mpc_per_h().powi(3),
            normal_values(stream, masses.len()),
        );
        let mut by_mass: Vec<usize> = (0..masses.len()).collect();
        by_mass.par_sort_by(|&a, &b| masses[b].total_cmp(&masses[a]));
        let light = |(rank, halo): (usize, usize)| {
            let matched = luminosities.magnitude((rank as f64 + 0.5) / volume);
            (
                (matched - 2.5 * scatter * f64::from(noise[rank])) as f32,
                halo,
            )
        };
        let mut lit: Vec<_> = by_mass.into_par_iter().enumerate().map(light).collect();
        lit.par_sort_by(|a, b| a.0.total_cmp(&b.0));
        let [positions, velocities] = [haloes.positions, haloes.velocities]
            .map(|vectors| lit.iter().map(|&(_, halo)| vectors[halo]).collect());
        Self {
            positions,
            velocities,
            magnitudes: lit.into_iter().map(|(magnitude, _)| magnitude).collect(),
            volume,
        }
    }

    /// In (h/Mpc)³.
    pub fn density(&self) -> f64 {
        self.magnitudes.len() as f64 / self.volume
    }

    pub(super) fn brighter_than(&self, magnitude: f64) -> f64 {
        self.magnitudes
            .partition_point(|&own| f64::from(own) < magnitude) as f64
            / self.volume
    }

    pub(super) fn observe(&self, cone: &Cone, stream: Stream) -> Vec<MockGalaxy> {
        let group = |first: usize| {
            let (mut rng, mut seen) = (stream.at(0).at(first as u64).rng(), Vec::new());
            for halo in first..self.magnitudes.len().min(first + GROUP) {
                let (rank, magnitude) = ((halo as f64 + 0.5) / self.volume, || {
                    self.magnitudes[halo].into()
                });
                let look = |image| seen.extend(cone.observe(image, rank, magnitude, &mut rng));
                cone.images(self.positions[halo], self.velocities[halo], look);
            }
            seen
        };
        (0..self.magnitudes.len())
            .into_par_iter()
            .step_by(GROUP)
            .flat_map_iter(group)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::mean_and_variance;

    #[test]
    fn luminosity_follows_mass_with_the_stated_scatter() {
        let luminosities = LuminosityFunction::new("0.02,-20,0".parse().unwrap());
        // A halo's mass is its x, and the heaviest is number 10,000.
        let positions: Vec<_> = (1..=10_000).map(|mass| [mass as f32, 0.0, 0.0]).collect();
        let masses = positions.iter().map(|[mass, ..]| *mass).collect();
        let catalogue = (
            PhaseSpace {
                velocities: positions.clone(),
                positions,
            },
            masses,
        );
        let haloes = Haloes::new(
            catalogue,
            BoxSize::new(100.0).unwrap(),
            &luminosities,
            0.15,
            Stream::new(0),
        );
        let excess = |([mass, ..], magnitude): (&[f32; 3], &f32)| {
            let matched = -((10_000.5 - mass) / 1e6 / 0.02).ln();
            0.4 * (-20.0 - magnitude) - matched.log10()
        };
        let excesses: Vec<f32> = haloes
            .positions
            .iter()
            .zip(&haloes.magnitudes)
            .map(excess)
            .collect();
        let (mean, variance) = mean_and_variance(&excesses);
        assert!(
            mean.abs() < 0.005 && (variance.sqrt() - 0.15).abs() < 0.004,
            "{mean}, {variance}"
        );
    }
}
