//! The first stage's features, from the observation alone.

use serde::{Deserialize, Serialize};

use super::features::{Scene, root_density};
use crate::grid::{CubicMesh, weighted_counts};
use crate::kernels::fft::Modes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FirstGuess {
    /// δ alone, which makes the stage a Wiener filter.
    Linear,
    /// Standard reconstruction (Eisenstein, Seo, Sirko and Spergel 2007).
    Zeldovich,
    Pullback,
}

impl FirstGuess {
    pub(super) fn feature_count(self) -> usize {
        if self == Self::Pullback { 8 } else { 1 }
    }

    /// Returns the two fields for the network: the best view of the density, and δ as it is.
    pub(super) fn features(self, scene: &Scene, emit: &mut dyn FnMut(Modes)) -> [Vec<f32>; 2] {
        let view = match self {
            Self::Linear => {
                emit(scene.delta().into_owned());
                scene.field.values().to_vec()
            }
            Self::Zeldovich => {
                let reconstructed = zeldovich(scene);
                emit(scene.fft.forward(&reconstructed));
                reconstructed
            }
            Self::Pullback => pull_back(scene, emit),
        };
        [view, scene.field.values().to_vec()]
    }
}

/// Moves the matter and a uniform lattice back by the displacement of δ smoothed at 10 Mpc/h, and
/// takes the difference of their densities.
fn zeldovich(scene: &Scene) -> Vec<f32> {
    let sharp = scene.sharpened(&scene.delta(), 1);
    let positions = scene.displaced(&scene.smoothed(&sharp, 10.0), -1.0);
    // The matter is the lattice with weights 1 + δ, so the difference has weights δ.
    weighted_counts(&positions, &scene.fft.inverse(&sharp), scene.grid)
}

/// Undoes the bulk motion: from c = ℓ, three times over, c(q) ← ℓ(q + ψ(q)) with ψ from c smoothed.
fn pull_back(scene: &Scene, emit: &mut dyn FnMut(Modes)) -> Vec<f32> {
    let root = scene.transform(|i| root_density(scene.field.values()[i]));
    let mesh = CubicMesh::<2>::through(&scene.fft, [scene.log().into_owned(), root]);
    let (mut pulled_log, mut source, mut pulled) = (
        scene.log().into_owned(),
        scene.log().into_owned(),
        Vec::new(),
    );
    for radius in [15.0, 8.0, 5.0] {
        source = scene.smoothed(&pulled_log, radius);
        pulled = mesh.read(&scene.displaced(&source, 1.0));
        pulled_log = scene.transform(|i| pulled[i][0]);
    }
    emit(pulled_log);
    emit(scene.transform(|i| pulled[i][0].powi(2)));
    emit(scene.transform(|i| pulled[i][1]));
    emit(scene.fft.forward(&scene.tidal_product(&source, None)));

    // Second-order perturbation theory's terms, in the observation's own coordinates.
    let smooth = scene.smoothed(&scene.log(), 10.0);
    emit(scene.fft.forward(&scene.advection(&smooth, &scene.delta())));
    emit(
        scene
            .fft
            .forward(&scene.tidal_product(&smooth, Some(&scene.delta()))),
    );
    emit(scene.delta().into_owned());
    emit(scene.log().into_owned());
    scene.values(|i| pulled[i][0])
}
