//! The third pass: the spectra of what the fitted filters leave unexplained.

use anyhow::Result;

use super::Average;
use super::mock::Mock;
use super::window::{MeanSpectrum, Window};
use crate::grid::Modes;
use crate::infer::wiener::Prior;
use crate::infer::wiener::geometry::Geometry;
use crate::infer::wiener::prediction::wave_direction;
use crate::infer::wiener::shell_table::ShellTable;

/// What the third pass adds up over the mocks.
#[derive(Default)]
pub(super) struct RemainderSums {
    /// The spectrum of all the noise in y.
    galaxies: MeanSpectrum,
    /// The part of that spectrum that is Poisson's.
    poisson: Average,
    /// The spectrum of one component of e_v.
    velocity: MeanSpectrum,
    velocity_along_wave: MeanSpectrum,
    velocity_square: Average,
    initial: MeanSpectrum,
    initial_square: Average,
}

impl RemainderSums {
    pub fn add(&mut self, prior: &Prior, geometry: &Geometry, mock: &Mock) -> Result<()> {
        self.add_galaxies(prior, geometry, mock)?;

        let window = Window::of_mask(&mock.galaxies, geometry)?;
        let ungrown = geometry.ungrown(&mock.density);
        let direction = wave_direction(&geometry.lattice);
        let mut along_wave = Modes::zeros(&geometry.lattice);
        for (axis, velocity) in mock.velocity.iter().enumerate() {
            let remainder = prior.velocity_remainder(geometry, &ungrown, axis, velocity);
            let modes = window.modes(&remainder)?;
            self.velocity.add(&modes, window.mean_square)?;
            self.velocity_square
                .add(mock.galaxies.mean_square_in_mask(&remainder)?);
            along_wave = (along_wave + modes * &direction[axis]).stored();
        }
        self.velocity_along_wave
            .add(&along_wave, window.mean_square)?;

        if let Some(initial) = &mock.initial {
            let window = Window::of_box(geometry)?;
            let remainder = initial - prior.predict_initial(&ungrown);
            self.initial
                .add(&window.modes(&remainder)?, window.mean_square)?;
            self.initial_square
                .add(mock.galaxies.mean_square_in_mask(&remainder)?);
        }
        Ok(())
    }

    fn add_galaxies(&mut self, prior: &Prior, geometry: &Geometry, mock: &Mock) -> Result<()> {
        let window = &mock.galaxy_window;
        let signal = prior.galaxy_signal(geometry, &mock.density.modes());
        let noise = window.modes(&(&mock.galaxies.contrast - signal))?;
        self.galaxies.add(&noise, window.mean_square)?;

        let expected = &mock.galaxies.expected;
        let variance = expected.select(window.values.squared() / expected, 0.0);
        self.poisson.add(variance.mean()? / window.mean_square);
        Ok(())
    }

    /// Sets the parts of the prior that this pass measures.
    pub fn fit(&self, side: usize, prior: &mut Prior) {
        prior.extra_noise = ShellTable::from_fn(side, |shell| {
            (self.galaxies.at(shell) - self.poisson.value()).max(0.0)
        });

        prior.velocity.noise =
            ShellTable::from_fn(side, |shell| self.velocity_along_wave.at(shell));
        prior.velocity.sigma = self.velocity_square.value().sqrt() as f32;
        // The two directions across k share what is not along it.
        prior.vorticity = ShellTable::from_fn(side, |shell| {
            let all_directions = 3.0 * self.velocity.at(shell);
            (all_directions - self.velocity_along_wave.at(shell)).max(0.0) / 2.0
        });

        prior.initial.noise = ShellTable::from_fn(side, |shell| self.initial.at(shell));
        prior.initial.sigma = self.initial_square.value().sqrt() as f32;
    }
}
