//! The noise that a field's spectrum holds, as far as its file says.

use crate::grid::is_start;
use crate::io::fields::FieldStack;

/// Levels of white noise in (Mpc/h)³, before any window. None of them is ever subtracted.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoiseLevels {
    /// This is Poisson's 1/n̄ for the objects that were gridded, or V Σw²/(Σw)² with weights.
    pub shot_noise: Option<f64>,
    /// This is σ² (L/N)³, for noise of σ that was added to each cell.
    pub cell_noise: Option<f64>,
}

impl NoiseLevels {
    pub(super) fn recorded(stack: &FieldStack) -> Self {
        let provenance = &stack.provenance;
        // Only our own files have effects. They are the observation's, and not those of a start or
        // of samples in the same file. A start's lattice of particles has no shot noise either.
        let is_late = provenance
            .redshift
            .is_some_and(|redshift| !is_start(redshift));
        let Some(effects) = provenance.effects.filter(|_| is_late) else {
            return Self::default();
        };

        let of_tracers = (effects.tracer_density > 0.0).then(|| 1.0 / effects.tracer_density);
        let cell_volume = (stack.box_size.mpc_per_h() / stack.grid as f64).powi(3);
        Self {
            shot_noise: provenance.shot_noise.or(of_tracers),
            cell_noise: (effects.noise > 0.0).then(|| effects.noise.powi(2) * cell_volume),
        }
    }
}
