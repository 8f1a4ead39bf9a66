//! What the stages miss of the linear field, as a Gaussian that can be drawn.
//!
//! ```text
//! error = A(k) e + B(k) n
//! ```
//!
//! Here e is a draw of the Wiener filter's error in δ, which grows from the survey's dense parts to
//! the prior's own outside it, and n is independent noise. A and B give the error its measured
//! share of the linear spectrum inside the survey, and all of that spectrum outside.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::grid::{Grid, Modes, Noise};
use crate::infer::wiener::LinearModel;
use crate::infer::wiener::shell_table::ShellTable;
use crate::runtime::random::Stream;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InitialError {
    /// This is A².
    pub(in crate::infer::wiener) shared: ShellTable,
    /// This is B².
    pub(in crate::infer::wiener) own: ShellTable,
}

/// What is known of a field in one shell.
#[derive(Clone, Copy)]
pub struct ShellPowers {
    /// This is its power where nothing is observed.
    pub prior: f64,
    /// This is the share of that which its estimate explains inside the survey.
    pub explained: f64,
}

impl InitialError {
    /// Takes each shell's powers: the stages' for the `linear` field, and the Wiener filter's for
    /// the `density`.
    pub fn new(
        side: usize,
        linear: impl Fn(usize) -> ShellPowers,
        density: impl Fn(usize) -> ShellPowers,
    ) -> Self {
        let fraction = |shell: usize| {
            let ratio = linear(shell).explained / density(shell).explained.max(f64::MIN_POSITIVE);
            ratio.clamp(0.0, 1.0)
        };
        Self::of_fractions(
            &ShellTable::from_fn(side, fraction),
            &ShellTable::from_fn(side, |shell| linear(shell).prior),
            &ShellTable::from_fn(side, |shell| density(shell).prior),
        )
    }

    /// Takes the `fractions` of the `linear` spectrum that A e supplies outside the survey, where e
    /// has the whole spectrum of the `density`.
    pub(in crate::infer::wiener) fn of_fractions(
        fractions: &ShellTable,
        linear: &ShellTable,
        density: &ShellTable,
    ) -> Self {
        let mut error = Self::default();
        for (shell, fraction) in fractions.0.iter().enumerate() {
            let shared = match density.0[shell] {
                0.0 => 0.0,
                power => fraction * linear.0[shell] / power,
            };
            error.shared.0.push(shared);
            error.own.0.push((1.0 - fraction) * linear.0[shell]);
        }
        error
    }

    /// Finds the fractions that [`Self::of_fractions`] was given with this spectrum of the `density`.
    pub(in crate::infer::wiener) fn shared_fractions(&self, density: &ShellTable) -> ShellTable {
        let fraction = |(shell, power): (usize, &f32)| {
            let shared = self.shared.0[shell] * power;
            shared / (shared + self.own.0[shell]).max(f32::MIN_POSITIVE)
        };
        ShellTable(density.0.iter().enumerate().map(fraction).collect())
    }

    /// Draws the error that goes with a draw of the Wiener filter's.
    pub fn draw(&self, wiener_error: &Modes, noise: &dyn Noise, stream: Stream) -> Modes {
        let lattice = wiener_error.lattice();
        wiener_error * self.shared.filter(lattice).sqrt() + self.own.draw(lattice, noise, stream)
    }

    /// Gives about the σ of a draw in each cell.
    pub fn scale(&self, model: &LinearModel) -> Result<Grid> {
        model.local_sigma(|shell, wiener_error| {
            self.shared.0[shell] * wiener_error + self.own.0[shell]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draw_has_the_errors_power_inside_and_the_truths_outside() {
        let linear = ShellPowers {
            prior: 10.0,
            explained: 0.4,
        };
        let density = ShellPowers {
            prior: 20.0,
            explained: 0.8,
        };
        let error = InitialError::new(8, |_| linear, |_| density);
        let power = |wiener: f32| error.shared.0[2] * wiener + error.own.0[2];
        assert_eq!(power(4.0), 6.0);
        assert_eq!(power(20.0), 10.0);
    }
}
