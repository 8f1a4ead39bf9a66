//! What the stages of boxes and of surveys both make their features with.

use crate::grid::{Grid, Mesh, Modes, Positions};

/// Moves the grid points by a field's Zel'dovich displacement.
pub(super) fn displaced_by(delta: &Modes) -> Positions {
    Positions::displaced(0.0, [0, 1, 2].map(|axis| delta.displacement(axis).grid()))
}

/// Reads a vector field at the `particles`, and gives its divergence in their starting places.
pub(super) fn divergence_at(particles: &Positions, vector: [Modes; 3]) -> Modes {
    let mut divergence = Modes::zeros(particles.lattice());
    for (axis, component) in Mesh::through(vector).read(particles).iter().enumerate() {
        divergence = (divergence + component.modes().derivative(axis)).stored();
    }
    divergence
}

/// Gives Σᵢⱼ (∂ᵢ∂ⱼ∇⁻²δ)².
pub(super) fn shear(delta: &Modes) -> Grid {
    contraction(|i, j| delta.tidal(i, j).grid().squared())
}

/// Gives Σᵢⱼ (∂ᵢ∂ⱼ∇⁻²a)(∂ᵢ∂ⱼ∇⁻²b).
pub(super) fn tidal_product(a: &Modes, b: &Modes) -> Grid {
    contraction(|i, j| a.tidal(i, j).grid() * b.tidal(i, j).grid())
}

/// Sums a symmetric term over both of its indices.
fn contraction(term: impl Fn(usize, usize) -> Grid) -> Grid {
    let mut sum = term(0, 0);
    for (i, j) in [(1, 1), (2, 2), (0, 1), (0, 2), (1, 2)] {
        let copies = if i == j { 1.0 } else { 2.0 };
        // Storing each partial sum frees the term's grids.
        sum = (sum + term(i, j) * copies).stored();
    }
    sum
}
