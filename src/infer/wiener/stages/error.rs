//! What the stages miss of the linear field, as a Gaussian that can be drawn.
//!
//! ```text
//! error = A(k) e + B(k) n
//! ```
//!
//! Here e is a draw of the Wiener filter's error in δ, which grows from the survey's dense parts to
//! the prior's own outside it, and n is independent noise. A and B give the error its measured
//! power inside the survey, and the linear field's whole power outside.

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

/// The power of a true field and of its estimate's error, in one shell.
#[derive(Clone, Copy)]
pub struct ShellPowers {
    pub truth: f64,
    pub error: f64,
}

impl InitialError {
    /// Takes each shell's powers inside the survey: the stages' for the `linear` field, and the
    /// Wiener filter's for the `density`.
    pub fn new(
        side: usize,
        linear: impl Fn(usize) -> ShellPowers,
        density: impl Fn(usize) -> ShellPowers,
    ) -> Self {
        let shared = |shell: usize| {
            let linear = linear(shell);
            let density = density(shell);
            let explained = |powers: ShellPowers| (powers.truth - powers.error).max(0.0);
            let ratio = explained(linear) / explained(density).max(f64::MIN_POSITIVE);
            // Where little is explained the ratio is uncertain, and B² must not be negative.
            ratio.min(linear.error / density.error.max(f64::MIN_POSITIVE))
        };
        let own = |shell: usize| linear(shell).error - shared(shell) * density(shell).error;
        // The window takes out the mean, which leaves only rounding errors in shell 0.
        Self {
            shared: ShellTable::from_fn(side, |shell| shared(shell.max(1))),
            own: ShellTable::from_fn(side, |shell| own(shell.max(1)).max(0.0)),
        }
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
            truth: 10.0,
            error: 6.0,
        };
        let density = ShellPowers {
            truth: 20.0,
            error: 4.0,
        };
        let error = InitialError::new(8, |_| linear, |_| density);
        let power = |wiener: f32| error.shared.0[2] * wiener + error.own.0[2];
        assert_eq!(power(4.0), 6.0);
        assert_eq!(power(20.0), 10.0);
    }
}
