//! What a network is told of a survey and of its Wiener filter. Each field is of order 1, and zero outside the mask.

use super::Linear;
use crate::grid::{derivative, displacement, tabulate};
use crate::observe::survey::Observed;

/// The mask and the log of the expected counts, then the line of sight.
pub(super) fn geometry(observed: &Observed) -> Vec<Vec<f32>> {
    let (Observed { mask, expected, .. }, frame) = (observed, &observed.survey.frame);
    let sight = |axis: usize| {
        tabulate(frame.grid, |cell| {
            if mask[cell] > 0.0 {
                1.5 * frame.line_of_sight(cell).0[axis]
            } else {
                0.0
            }
        })
    };
    vec![
        mask.clone(),
        tabulate(frame.grid, |cell| {
            mask[cell] * (0.7 * (expected[cell] + 0.1).ln() - 0.5)
        }),
        sight(0),
        sight(1),
        sight(2),
    ]
}

pub(super) const GEOMETRY: [usize; 3] = [1, 1, 3];
pub(super) const FILTERED: [usize; 8] = [1, 1, 1, 1, 1, 1, 1, 3];

/// From the filter's δ: what it leaves of the galaxies, Kaiser's term, the radial advection ψᵣ ∂ᵣδ, δ, the products
/// δ² and δ Kδ, the advection ψ·∇δ, and ψ. The products are those of second-order perturbation theory.
pub(super) fn filtered(linear: &Linear, delta: &[f32]) -> Vec<Vec<f32>> {
    let (
        Linear {
            prior,
            observed,
            geometry,
            ..
        },
        grid,
    ) = (linear, linear.grid());
    let modes = &geometry.fft.forward(delta);
    let (signal, kaiser, sigma) = (
        prior.galaxies(geometry, modes),
        geometry.kaiser(modes),
        prior.density_sigma,
    );
    let psi = [0, 1, 2].map(|axis| displacement(&geometry.fft, modes, axis));
    let gradient = [0, 1, 2].map(|axis| derivative(&geometry.fft, modes, axis));
    // Clusters lie tens of σ out on a fine grid.
    let field = |value: &(dyn Fn(usize) -> f32 + Sync)| {
        tabulate(grid, |cell| {
            if observed.mask[cell] > 0.0 {
                4.0 * (value(cell) / 4.0).asinh()
            } else {
                0.0
            }
        })
    };
    let radial = |vector: &[Vec<f32>; 3], cell: usize| {
        vector
            .iter()
            .zip(geometry.frame.line_of_sight(cell).0)
            .map(|(component, sight)| component[cell] * sight)
            .sum::<f32>()
    };
    let (shift, advection) = (prior.displacement_sigma, |cell: usize| {
        (0..3)
            .map(|axis| psi[axis][cell] * gradient[axis][cell])
            .sum::<f32>()
    });
    vec![
        field(&|cell| 3.0 * (observed.contrast(cell) - signal[cell]) * linear.weights[cell].sqrt()),
        field(&|cell| 3.0 * kaiser[cell] / sigma),
        field(&|cell| 1.5 * radial(&psi, cell) * radial(&gradient, cell) / shift / sigma),
        field(&|cell| delta[cell] / sigma),
        field(&|cell| 0.5 * ((delta[cell] / sigma).powi(2) - 1.0)),
        field(&|cell| 2.0 * delta[cell] * kaiser[cell] / sigma / sigma),
        field(&|cell| advection(cell) / shift / sigma),
        field(&|cell| psi[0][cell] / shift),
        field(&|cell| psi[1][cell] / shift),
        field(&|cell| psi[2][cell] / shift),
    ]
}
