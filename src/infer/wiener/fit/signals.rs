//! The first pass: the spectrum of δ, how the bias changes with depth, and the filters T_v and T_x.

use anyhow::Result;

use super::Average;
use super::mock::Mock;
use super::window::{MeanSpectrum, Window};
use crate::cosmology::interpolate;
use crate::grid::{Grid, Lattice, Modes};
use crate::infer::wiener::Prior;
use crate::infer::wiener::geometry::{Geometry, LAYERS, depth_of};
use crate::infer::wiener::prediction::{fine_part, smoothing_radius};
use crate::infer::wiener::shell_table::ShellTable;

/// The steps in depth at which the bias is measured.
const BIAS_BINS: usize = 8;
/// Each bin borrows this share of the sums over all bins, so that a thin one leans on the mean.
const BORROWED_SHARE: f64 = 0.02;
/// The side, in cells, of the average that picks out the scales on which the bias is measured.
const BIAS_SMOOTHING: usize = 3;

/// What the first pass adds up over the mocks.
#[derive(Default)]
pub(super) struct SignalSums {
    bias: [BiasSums; BIAS_BINS],
    density: MeanSpectrum,
    density_square_in_mask: Average,
    density_square_in_box: Average,
    velocity: GainSums,
    velocity_square: Average,
    initial: GainSums,
}

impl SignalSums {
    pub fn add(&mut self, geometry: &Geometry, mock: &Mock) -> Result<()> {
        self.add_density(geometry, mock)?;

        let window = Window::of_mask(&mock.galaxies, geometry)?;
        let ungrown = geometry.ungrown(&mock.density);
        for (axis, velocity) in mock.velocity.iter().enumerate() {
            let linear = window.modes(&fine_part(geometry.velocity(&ungrown, axis)))?;
            let truth = window.modes(&fine_part(velocity.clone()))?;
            self.velocity.add(&truth, &linear, &window)?;
            self.velocity_square
                .add(mock.galaxies.mean_square_in_mask(velocity)?);
        }

        if let Some(initial) = &mock.initial {
            let window = Window::of_box(geometry)?;
            let linear = window.modes(&ungrown.grid())?;
            self.initial
                .add(&window.modes(initial)?, &linear, &window)?;
        }
        Ok(())
    }

    fn add_density(&mut self, geometry: &Geometry, mock: &Mock) -> Result<()> {
        let density = &mock.density;
        self.density_square_in_mask
            .add(mock.galaxies.mean_square_in_mask(density)?);
        self.density_square_in_box.add(density.squared().mean()?);

        let modes = density.modes();
        self.density.add(&modes, 1.0)?;
        let kaiser = geometry.kaiser.apply(&modes).stored();
        drop(modes);
        self.add_bias(geometry, mock, &kaiser)
    }

    fn add_bias(&mut self, geometry: &Geometry, mock: &Mock, kaiser: &Grid) -> Result<()> {
        let smoothed = mock.density.boxcar(BIAS_SMOOTHING).stored();
        let probe = mock.galaxy_window.applied_to(&smoothed)?;
        let galaxies = &probe * (&mock.galaxies.contrast - kaiser);
        let matter = probe * &mock.density;

        let bins: Vec<f32> = (0..LAYERS)
            .map(|layer| (layer * BIAS_BINS / LAYERS) as f32)
            .collect();
        let bin = geometry.by_layer(&bins);
        let by_bin = |values: &Grid| {
            let in_bin = |index: usize| (&bin - index as f32).abs().select(0.0, values);
            let terms: [Grid; BIAS_BINS] = std::array::from_fn(in_bin);
            Grid::sums(terms.each_ref())
        };

        let galaxy_sums = by_bin(&galaxies)?;
        let matter_sums = by_bin(&matter)?;
        for (index, sums) in self.bias.iter_mut().enumerate() {
            sums.galaxies += galaxy_sums[index];
            sums.matter += matter_sums[index];
        }
        Ok(())
    }

    /// Sets the parts of the prior that this pass measures.
    pub fn fit(&self, geometry: &Geometry, prior: &mut Prior) {
        let lattice = &geometry.lattice;
        let side = lattice.side();
        prior.bias = self.bias_by_layer();

        // The whole box gives the spectrum's shape, and the survey its amplitude.
        let density_square = self.density_square_in_mask.value();
        let amplitude = density_square / self.density_square_in_box.value();
        prior.density = ShellTable::from_fn(side, |shell| match shell {
            0 => 0.0,
            _ => amplitude * self.density.at(shell),
        });

        // Large scales obey linear theory, and have been filtered out of the measurement.
        prior.velocity.gain = ShellTable::from_fn(side, |shell| {
            1.0 + (self.velocity.gain(shell) - 1.0) * fine_share_of_power(lattice, shell)
        });
        prior.initial.gain = ShellTable::from_fn(side, |shell| self.initial.gain(shell));

        let velocity_sigma = self.velocity_square.value().sqrt() as f32;
        prior.density_sigma = density_square.sqrt() as f32;
        prior.displacement_sigma = velocity_sigma / geometry.speed_halfway();
    }

    /// Interpolates between the middles of the bins, and is constant beyond the outer ones.
    fn bias_by_layer(&self) -> Vec<f32> {
        let all_galaxies: f64 = self.bias.iter().map(|sums| sums.galaxies).sum();
        let all_matter: f64 = self.bias.iter().map(|sums| sums.matter).sum();
        let point = |(bin, sums): (usize, &BiasSums)| {
            let galaxies = sums.galaxies + BORROWED_SHARE * all_galaxies;
            let matter = sums.matter + BORROWED_SHARE * all_matter;
            (depth_of(bin, BIAS_BINS), galaxies / matter)
        };
        let points: Vec<_> = self.bias.iter().enumerate().map(point).collect();

        let nearest = depth_of(0, BIAS_BINS);
        let furthest = depth_of(BIAS_BINS - 1, BIAS_BINS);
        (0..LAYERS)
            .map(|layer| depth_of(layer, LAYERS).clamp(nearest, furthest))
            .map(|depth| interpolate(&points, depth) as f32)
            .collect()
    }
}

/// Gives the share of a shell's power that [`fine_part`] keeps.
fn fine_share_of_power(lattice: &Lattice, shell: usize) -> f64 {
    let k = shell as f64 * lattice.box_size().k_fundamental();
    let smoothed = (-0.5 * (k * smoothing_radius(lattice)).powi(2)).exp();
    (1.0 - smoothed).powi(2)
}

/// The two sums whose ratio is the bias at one depth.
#[derive(Clone, Copy, Default)]
struct BiasSums {
    /// This pairs y − K δ with a smoothed δ.
    galaxies: f64,
    /// This pairs δ with the same.
    matter: f64,
}

/// The two spectra whose ratio is the best filter from a source to a target.
#[derive(Default)]
struct GainSums {
    cross: MeanSpectrum,
    source: MeanSpectrum,
}

impl GainSums {
    fn add(&mut self, target: &Modes, source: &Modes, window: &Window) -> Result<()> {
        self.cross.add_cross(target, source, window.mean_square)?;
        self.source.add(source, window.mean_square)
    }

    fn gain(&self, shell: usize) -> f64 {
        // The window takes out the mean, which leaves only rounding errors in shell 0.
        let shell = shell.max(1);
        self.cross.at(shell) / self.source.at(shell).max(f64::MIN_POSITIVE)
    }
}
